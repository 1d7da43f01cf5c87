// A prompt may stop inside a token: after "unbel", a model would have written " unbelievable" as
// one. So its end stays open, as bytes that the next tokens must agree with.

/** @import { Vector } from "../network/matrix.js" */
/** @import { Predictor, State } from "../network/network.js" */
/** @import { Bytes } from "../text/normalise.js" */
/** @import { Tokenizer } from "../text/tokenizer.js" */
import { scale, sum } from "../network/matrix.js";
import { asBytes, LAST_SPACES, normalisedPrompt, WORD } from "../text/normalise.js";

const MOST_OPEN_BYTES = 48;
// Of the ways to spell the same letters, only the likeliest are followed.
const MOST_WAYS = 8;
const MOST_NATS_BEHIND = 12;
// Phones type curly quotes, whatever the training text had.
const LIKE_QUOTES = { "’": "'", "‘": "'", ʼ: "'’", "'": "’", "“": '"', "”": '"' };

/**
 * A way to go on from a prompt. `probs` are those of the way and then each token. The prompt
 * already shows the beginning of that token, which is `shown`.
 * @typedef {{probs: Vector, state: State, shown: Bytes}} Opening
 */

/** Each quote that no token has, with one that some token has. @param {Tokenizer} tokenizer */
export function knownQuotes(tokenizer) {
  const all = tokenizer.tokens.join("");
  return Object.entries(LIKE_QUOTES).map(([typed, others]) => [
    typed,
    [typed, ...others].find((quote) => all.includes(quote)) ?? typed,
  ]);
}

/**
 * The final ids of a prompt, and its open end.
 * @param {Tokenizer} tokenizer @param {string} mode @param {string} typed
 * @param {boolean} recalls whether the model remembers earlier sequences
 */
export function splitPrompt(tokenizer, mode, typed, recalls) {
  const { kind } = tokenizer;
  const text = normalisedPrompt(typed);
  const lines = mode === "document" ? [text] : text.split(mode === "paragraph" ? "\n\n" : "\n");
  let last = (lines.pop() ?? "").replace(/^\n+/, "");
  const recalled = recalls ? lines.map((line) => line.replace(/^\n+/, "")).filter(Boolean) : [];
  const earlier = mode === "stream" ? lines : recalled;
  const finalIds = () => tokenizer.encode([...earlier, last]).slice(0, -1);

  const endsInSpace = kind === "word" ? LAST_SPACES.test(last) : last.endsWith(" ");
  if (!last || last.endsWith("\n") || (kind === "word" && endsInSpace)) {
    return { ids: finalIds(), openEnd: "", impliedSpace: tokenizer.marksLineStart ? " " : "" };
  }
  let openEnd = "";
  if (kind === "char") {
    if (!tokenizer.ids.has(" ")) last = last.replace(/(?<! ) +$/, "");
  } else if (endsInSpace && !tokenizer.writesSpaceInBytes) {
    [last, openEnd] = [last.slice(0, -1), " "]; // the space belongs to the next word's token
  }
  const ids = finalIds();

  while (kind === "bpe" && openEnd.length < MOST_OPEN_BYTES) {
    const spelling = tokenizer.spellings[ids[ids.length - 1]];
    if (!spelling || spelling.endsWith("\n")) break;
    if (openEnd.startsWith(" ") && /[^ ]/.test(spelling)) break; // it is of an earlier word
    openEnd = spelling + openEnd;
    ids.pop();
  }
  if (kind === "word" && !openEnd && ids.length && ids.at(-1) !== tokenizer.eos) {
    const word = tokenizer.prepared(last.match(WORD)?.at(-1) ?? "");
    if (word && !tokenizer.ids.has(word) && tokenizer.beginningWith(asBytes(" " + word)).length) {
      openEnd = asBytes(" " + word);
      ids.pop();
    }
  }
  return { ids, openEnd };
}

/**
 * Spells the open end in every likely way. The probabilities of all openings add up to 1.
 * @param {Tokenizer} tokenizer @param {Predictor} network @param {State} state
 * @param {{openEnd: Bytes, impliedSpace?: Bytes}} prompt @returns {Opening[]}
 */
export function openingsOf(tokenizer, network, state, { openEnd, impliedSpace = "" }) {
  if (!openEnd) return [{ probs: network.predict(state), state, shown: impliedSpace }];
  /** By the number of bytes that they spell. @type {{logProb: number, before: State, token: number}[][]} */
  const waysTo = [[{ logProb: 0, before: state, token: -1 }], ...Array.from(openEnd, () => [])];
  const openings = [];
  for (const [offset, ways] of waysTo.entries()) {
    const shown = openEnd.slice(offset);
    const longer = tokenizer.extending(shown);
    ways.sort((a, b) => b.logProb - a.logProb);
    for (const { logProb, before, token } of ways.slice(0, MOST_WAYS)) {
      if (logProb < ways[0].logProb - MOST_NATS_BEHIND) break;
      const state = offset ? network.step(before, token) : before;
      const all = network.predict(state);
      // A token that fits inside the rest gives a longer way.
      for (const token of tokenizer.beginningsOf(shown)) {
        const way = { logProb: logProb + Math.log(all[token]), before: state, token };
        waysTo[offset + tokenizer.spellings[token].length].push(way);
      }
      // A token that goes beyond the rest can be the first new token.
      if (shown && !longer.length) continue;
      const probs = shown ? new Float32Array(all.length) : all;
      if (shown) for (const token of longer) probs[token] = all[token];
      openings.push({ probs, state, shown, logProb });
    }
  }
  const peak = Math.max(...openings.map((opening) => opening.logProb));
  let total = 0;
  for (const { probs, logProb } of openings) total += sum(scale(probs, Math.exp(logProb - peak)));
  for (const { probs } of openings) scale(probs, 1 / total);
  return openings;
}
