// What a program uses: `load`, and the model that it gives.

/** @import { Sampling } from "./inference/sample.js" */
/** @import { Completing } from "./keyboard/keyboard.js" */
/** @import { Predictor } from "./network/network.js" */
import { knownQuotes, openingsOf, splitPrompt } from "./inference/prompt.js";
import { Reader } from "./inference/reader.js";
import { indexAtShare, sampledPieces, seededRandom } from "./inference/sample.js";
import { Keyboard, REMEMBERED_CHARACTERS } from "./keyboard/keyboard.js";
import { CachingNetwork } from "./network/recent_steps.js";
import { RecallingNetwork } from "./recall/recalling.js";
import { openModelFile, RnnlmError } from "./storage/model_file.js";
import { folded, sequencesOf } from "./text/normalise.js";
import { SpellingCost } from "./text/spelling_cost.js";
import { Tokenizer } from "./text/tokenizer.js";

/**
 * @param {string | URL | ArrayBuffer | Uint8Array} source its URL, or its bytes
 * @param {{label?: string, cache?: boolean}} [options]
 */
export async function load(source, options = {}) {
  const { label, cache } = withDefaults(options, { label: "", cache: false });
  if (typeof source === "string" || source instanceof URL) source = await download(source);
  requireThat(source?.byteLength >= 0, "The source", "a URL, an ArrayBuffer or a Uint8Array");
  try {
    const { description, weightBytes } = await openModelFile(new Uint8Array(source));
    return new Model(description, weightBytes, label, cache);
  } catch (cause) {
    if (cause instanceof RnnlmError) throw cause;
    throw new RnnlmError("The model file is cut off or damaged. Export it again.", { cause });
  }
}

/** @param {string | URL} url */
async function download(url) {
  const advice = "Check its URL. In Node, give `load` the bytes of the file.";
  const response = await fetch(url).catch((cause) => {
    throw new RnnlmError(`Cannot fetch the model. ${advice}`, { cause });
  });
  if (!response.ok) throw new RnnlmError(`Cannot fetch ${url}: HTTP status ${response.status}.`);
  return response.arrayBuffer();
}

class Model {
  #tokenizer;
  #plain;
  #cache;
  /** @type {Predictor} */
  #network;
  #keyboard;
  #remembered = "";
  #quotes;
  /** Each one's token, and its count of training texts. @type {Record<string, number[]>} */
  #labels;
  #label = "";
  /** @type {Record<string, Reader>} */
  #readers = {};
  /** @type {SpellingCost | undefined} */
  #spellingCost;

  /** @param {any} description @param {Uint8Array} weightBytes @param {string} label @param {boolean} cache */
  constructor({ settings, tokenizer: saved }, weightBytes, label, cache) {
    const tokenizer = (this.#tokenizer = new Tokenizer(saved));
    const { tokens, neverPredicted } = tokenizer;
    this.#plain = new CachingNetwork(weightBytes, settings, tokens.length, neverPredicted);
    this.#cache = cache;
    this.#network = cache ? this.#withNoMemory() : this.#plain;
    this.#keyboard = new Keyboard(tokenizer, this.#plain, (text) =>
      this.#open(text, this.#reader("keyboard", this.#plain)),
    );
    this.#quotes = knownQuotes(tokenizer);
    this.#labels = saved.labels ?? {};
    this.labels = Object.keys(this.#labels);
    this.label = label;
    /** @type {string} */
    this.sequence = settings.sequence;
    this.tokenizer = tokenizer.kind;
  }

  get label() {
    return this.#label;
  }

  set label(label) {
    this.#label = label && this.#knownLabel(label);
    this.#readers = {};
  }

  /** From now on, the model recalls this text, and the text of each call. @param {string} text */
  remember(text) {
    const { bos, eos, unk } = this.#tokenizer;
    const sequences = this.#sequences(text);
    const encoded = sequences.some(Boolean) ? this.#tokenizer.encode(sequences) : [];
    const ids = encoded.filter((id) => id !== unk); // or any junk would gain
    const counts = Object.values(this.#labels).sort((a, b) => b[1] - a[1]);
    const [start] = this.#labels[this.label] ?? counts[0] ?? [bos];
    this.#remembered = `${this.#remembered}${sequences.join("\n")}\n`.slice(-REMEMBERED_CHARACTERS);
    const network = this.#recalling() ?? this.#withNoMemory();
    const isStream = this.sequence === "stream";
    this.#use(isStream ? network.remembering(ids, eos) : network.remembering(ids, start, eos));
  }

  /** Undo every `remember`. */
  forget() {
    this.#remembered = "";
    this.#use(this.#cache ? this.#withNoMemory() : this.#plain);
  }

  #withNoMemory() {
    return new RecallingNetwork(this.#plain, this.#tokenizer.spellings);
  }

  #recalling() {
    return this.#network instanceof RecallingNetwork ? this.#network : undefined;
  }

  /** @param {Predictor} network */
  #use(network) {
    this.#network = network;
    this.#readers = {};
  }

  /** The text that is cut into tokens. @param {string} text */
  prepared(text) {
    return this.#tokenizer.prepared(text);
  }

  /** @param {string} text */
  tokenize(text) {
    const ids = this.#tokenizer.encode(this.#sequences(text));
    return ids.slice(0, -1).map((id) => this.#tokenizer.tokens[id]);
  }

  /** The log10 probability of a text, and of its ending there. @param {string} text */
  score(text) {
    requireThat(arguments[1]?.constructor !== Object, "Options", "left out of `score`");
    return this.tokenScores(text).reduce((total, { log10Prob }) => total + log10Prob, 0);
  }

  /** The parts of `score`. An unknown token is given as it was written. @param {string} text */
  tokenScores(text) {
    const tokenizer = this.#tokenizer;
    const sequences = this.#sequences(text);
    const pieces = sequences.flatMap((sequence) => [...tokenizer.split(sequence), ""]);
    const probs = this.#reader("scores").probabilities(tokenizer.encode(sequences));
    return pieces.map((token, i) => {
      let log10Prob = Math.log10(probs[i]);
      if (token && !tokenizer.ids.has(token)) {
        log10Prob += (this.#spellingCost ??= new SpellingCost(tokenizer)).log10Prob(token);
      }
      return { token, log10Prob };
    });
  }

  /**
   * The likeliest next words, or those that finish the last one.
   * @param {string} prompt @param {Partial<Completing>} [options]
   */
  complete(prompt = "", options = {}) {
    requireThat(typeof prompt === "string", "The prompt", "a string");
    /** @type {Completing} */
    const chosen = withDefaults(options, { count: 5, exact: false, block: [], cache: true });
    requireWhole("count", chosen.count, 1, 1000);
    const isList = Array.isArray(chosen.block) && chosen.block.every((e) => typeof e === "string");
    requireThat(isList, "block", "an array of strings");
    return this.#keyboard.suggest(prompt, chosen, this.#remembered);
  }

  /** The prompt after that suggestion is taken. @param {string} prompt @param {string} word */
  accept(prompt, word, after = "") {
    for (const [name, text] of Object.entries({ prompt, word, after })) {
      requireThat(typeof text === "string", name, "a string");
    }
    return this.#keyboard.words.accept(prompt, word, after);
  }

  /** @param {string} prompt @param {Partial<Sampling>} [options] */
  sample(prompt = "", options = {}) {
    return prompt + [...this.generate(prompt, options)].join("");
  }

  /** The new text of `sample`, a token at a time. @param {string} prompt @param {Partial<Sampling>} [options] */
  generate(prompt = "", options = {}) {
    const sampling = withDefaults(options, {
      minTokens: 0,
      maxTokens: (options?.minTokens ?? 0) + (this.sequence === "document" ? 10000 : 200),
      temperature: 1,
      topK: 0,
      topP: 1,
      seed: Math.floor(Math.random() * 2 ** 32),
    });
    const { minTokens, maxTokens, temperature, topK, topP, seed } = sampling;
    requireWhole("minTokens", minTokens, 0);
    requireWhole("maxTokens", maxTokens, Math.max(1, minTokens));
    requireThat(temperature >= 0 && temperature < Infinity, "temperature", "0 or more");
    requireWhole("topK", topK, 0);
    requireThat(topP > 0 && topP <= 1, "topP", "above 0 and at most 1");
    requireThat(Number.isInteger(seed), "seed", "a whole number");

    let label = this.label;
    if (!label && this.labels.length) {
      const counts = Float32Array.from(this.labels, (name) => this.#labels[name][1]);
      label = this.labels[indexAtShare(counts, seededRandom(~seed)())];
    }
    const reader = label === this.label ? this.#reader("prompts") : this.#newReader(label);
    const openings = this.#open(prompt, reader);
    const recalls = Boolean(this.#recalling());
    return sampledPieces(this.#tokenizer, reader, openings, sampling, this.sequence, recalls);
  }

  /** @param {string} text */
  #sequences(text) {
    requireThat(typeof text === "string", "The text", "a string");
    return sequencesOf(text, this.sequence);
  }

  /** @param {string} prompt @param {Reader} reader */
  #open(prompt, reader) {
    requireThat(typeof prompt === "string", "The prompt", "a string");
    for (const [typed, known] of this.#quotes) prompt = prompt.replaceAll(typed, known);
    const { network } = reader;
    const split = splitPrompt(this.#tokenizer, this.sequence, prompt, network !== this.#plain);
    return openingsOf(this.#tokenizer, network, reader.read(split.ids), split);
  }

  /** @param {string} use */
  #reader(use, network = this.#network) {
    return (this.#readers[use] ??= this.#newReader(this.label, network));
  }

  /** A label's token takes the place of <bos>. A stream starts as if a line had ended. @param {string} label */
  #newReader(label, network = this.#network) {
    const { bos, eos } = this.#tokenizer;
    if (this.sequence === "stream") return new Reader(network, eos);
    requireThat(Boolean(label) || !this.labels.length, "label", this.#oneOfTheLabels());
    return new Reader(network, label ? this.#labels[label][0] : bos, eos);
  }

  /** Case matters only if it tells two labels apart. @param {string} label */
  #knownLabel(label) {
    label = label.normalize("NFC").trim().replace(/\s+/g, " ");
    if (this.labels.includes(label)) return label;
    const alike = this.labels.filter((known) => folded(known) === folded(label));
    requireThat(alike.length === 1, "label", this.#oneOfTheLabels());
    return alike[0];
  }

  #oneOfTheLabels() {
    if (!this.labels.length) return "left out, because this model has no labels";
    return `given to \`load\` as one of ${JSON.stringify(this.labels.slice(0, 50))}`;
  }
}

/** @template {Record<string, any>} T @param {Partial<T>} given @param {T} defaults @returns {T} */
function withDefaults(given, defaults) {
  requireThat(typeof given === "object", "The options", "an object");
  const entries = Object.entries(given ?? {}).filter(([, value]) => value != null);
  for (const [name, value] of entries) {
    requireThat(name in defaults, `The option "${name}"`, `one of ${Object.keys(defaults)}`);
    requireThat(
      typeof value === typeof defaults[name],
      name,
      Array.isArray(defaults[name]) ? "an array" : `a ${typeof defaults[name]}`,
    );
  }
  return { ...defaults, ...Object.fromEntries(entries) };
}

/** @param {string} name @param {number} value @param {number} least */
function requireWhole(name, value, least, most = Infinity) {
  const holds = Number.isInteger(value) && value >= least && value <= most;
  requireThat(holds, name, `a whole number from ${least} to ${most}`);
}

/** @param {boolean} holds @param {string} name @param {string} rule */
function requireThat(holds, name, rule) {
  if (!holds) throw new RnnlmError(`${name} must be ${rule}.`);
}
