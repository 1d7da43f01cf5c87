// Runs the model beside the page, so that the page never waits for it.
// A job gives its results in parts, and stops when a newer request for the same job comes.

/** @typedef {Awaited<ReturnType<typeof import("../library/model.js").load>>} Model */
/** @typedef {import("./colours.js").Span} Span */

const MOST_WRITTEN_TOKENS = 400;
const FEWEST_WRITTEN_TOKENS = 20;
const WRITING_PAUSE_MS = 20; // slow enough to follow, and to stop
const COLOURED_AT_ONCE = 500; // characters
const UNSPACED = String.raw`\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\u3001-\u303f\uff01-\uff5e`;

/** @type {Promise<Model> | undefined} */
let loading;
/** The words that are never suggested. @type {string[]} */
let block = [];
/** @type {Record<string, unknown>} */
const newestRequests = {};
let colouredText = ""; // which the model remembers, and so scores again at once

/** @type {Record<string, (model: Model, request: any) => Iterable<unknown>>} */
const JOBS = {
  *label(model, { label }) {
    // The page may have been exported with another model, whose label this one lacks.
    model.label = model.labels.includes(label) ? label : (model.labels[0] ?? "");
    colouredText = "";
    yield { labels: model.labels, label: model.label };
  },

  *remember(model, { text }) {
    model.forget();
    if (text) model.remember(text);
    colouredText = "";
    yield;
  },

  *suggest(model, { prompt, after }) {
    const suggestions = model.complete(prompt, { count: 3, block });
    yield suggestions.map((one) => ({ ...one, accepted: model.accept(prompt, one.word, after) }));
  },

  *write(model, { prompt, temperature, stop }) {
    if (stop) return;
    const options = {
      temperature,
      minTokens: FEWEST_WRITTEN_TOKENS,
      maxTokens: MOST_WRITTEN_TOKENS,
    };
    for (const text of model.generate(prompt, options)) yield { text };
    yield { isDone: true };
  },

  *colour(model, { text }) {
    let end = 0;
    while (end < text.length && text[end] === colouredText[end]) end++;
    do {
      end += COLOURED_AT_ONCE + Math.floor(end / 20);
      colouredText = text.slice(0, end);
      yield surprisals(model, colouredText);
    } while (end < text.length);
  },
};

self.onmessage = async ({ data: request }) => {
  const { job, id } = request;
  if (job === "load") {
    loading = import(request.library).then(({ load }) => load(request.model));
    block = request.block;
    return;
  }
  if (!loading) return; // The page has said why it cannot load the model.
  newestRequests[job] = request;
  try {
    const model = await loading;
    await pause(0);
    if (newestRequests[job] !== request) return;
    for (const result of JOBS[job](model, request)) {
      self.postMessage({ job, id, result });
      await pause(job === "write" ? WRITING_PAUSE_MS : 0);
      if (newestRequests[job] !== request) return;
    }
  } catch (error) {
    self.postMessage({ job, id, error: error instanceof Error ? error.message : String(error) });
  }
};

/** @param {number} milliseconds */
function pause(milliseconds) {
  return new Promise((resume) => setTimeout(resume, milliseconds));
}

/**
 * Each token's bits are shared among its letters, and each word gets those of its own letters.
 * @param {Model} model @param {string} text @returns {Span[]}
 */
function surprisals(model, text) {
  const utf8 = new TextDecoder("utf-8", { ignoreBOM: true });
  /** @type {number[]} */
  const letterBits = [];
  let bits = 0; // a token without a letter, such as a space, leaves its bits to the next one
  for (let { token, log10Prob } of model.tokenScores(text)) {
    if (!token) continue; // <eos>
    bits -= log10Prob / Math.log10(2);
    if (model.tokenizer === "bpe") {
      const byte = /^<0x(..)>$/.exec(token);
      if (byte) token = utf8.decode(Uint8Array.of(parseInt(byte[1], 16)), { stream: true });
      token = token.replaceAll("▁", " ").replaceAll("\ufeff", "▁");
    }
    const letters = countLetters(token);
    for (let i = 0; i < letters; i++) letterBits.push(bits / letters);
    if (letters) bits = 0;
  }

  const isOfWords = model.tokenizer === "word";
  const words = isOfWords ? /\S+/g : new RegExp(`[${UNSPACED}]|[^\\s${UNSPACED}]+`, "gu");
  let place = 0;
  return Array.from(text.matchAll(words), ({ 0: word, index }) => {
    const own = letterBits.slice(place, (place += countLetters(model.prepared(word))));
    const bits = own.reduce((total, share) => total + share, 0);
    return { start: index, end: index + word.length, bits };
  });
}

/** A count that stays the same when the text is normalised. @param {string} text */
function countLetters(text) {
  return text
    .toLowerCase()
    .normalize("NFD")
    .replace(/[\s\x1c-\x1f\x85]/g, "").length;
}
