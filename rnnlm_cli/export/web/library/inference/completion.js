// The likeliest whole words after some typed text, by a best-first search over tokens.
// In a script without spaces, each character is a word, unless the model's tokens are words.

/** @import { Vector } from "../network/matrix.js" */
/** @import { Predictor } from "../network/network.js" */
/** @import { Bytes } from "../text/normalise.js" */
/** @import { Tokenizer } from "../text/tokenizer.js" */
/** @import { Opening } from "./prompt.js" */
import { argmax, scale, sum } from "../network/matrix.js";
import { asBytes, asText, SPACE, UNSPACED, withoutPrefix, WORD } from "../text/normalise.js";
import { STAND_IN, WORD_START } from "../text/subwords.js";
import { compare } from "../text/tokenizer.js";

const LONGEST_WORD = 200; // characters
const BATCH = 16;
const MOST_ROUNDS = 400; // and one more for each word that is asked for
const SPARE_ENDINGS = 20; // beyond those asked for, since other paths may add to them
const SHARE_TO_FOLLOW = 0.7; // of the last listed word's probability, which a path must have
const SHARE_TO_ADD = 1e-3; // of a listed word's probability, down to which other spellings count
const NEVER_OFFERED = /<(unk|[be]os|\/?s)>|\[unk\]|[\0-\x08\x0b-\x1f\x7f-\x9f\ufffd]/i;

/** Tokens after the prompt, which have `added` to the word. @typedef {Opening & {added: Bytes, peak?: number}} Path */
/** @typedef {{path: Path, token: number}} Step */

export class WordSearch {
  /** @type {Map<string, {endings: Bytes[], closing: number[], endingOf: number[]}>} */
  #effects = new Map();

  /** @param {Tokenizer} tokenizer @param {Predictor} network */
  constructor(tokenizer, network) {
    this.tokenizer = tokenizer;
    this.network = network;
    this.wordBreak = new RegExp(`[${SPACE}${tokenizer.kind === "word" ? "" : UNSPACED}]`, "u");
  }

  /** @param {string} typed */
  begun(typed) {
    const end = [...typed.slice(-2 * LONGEST_WORD)].slice(-LONGEST_WORD).join("");
    return end.split(this.wordBreak).at(-1) ?? "";
  }

  /** @param {string} begun @param {Opening[]} openings @param {number} count */
  likeliest(begun, openings, count) {
    if (NEVER_OFFERED.test(begun)) return [];
    /** The probability of each way to finish the word. @type {Map<Bytes, number>} */
    const found = new Map();
    /** @type {[Bytes, number][]} */
    let best = [];
    /** @type {Path[]} */
    let paths = [];
    /** @type {Path[]} */
    let newPaths = openings.map((opening) => ({ ...opening, added: "" }));
    for (let round = 0; round < MOST_ROUNDS + count && newPaths.length; round++) {
      for (const path of newPaths) {
        for (const [rest, probability] of this.#closeWords(path, begun, count)) {
          const word = begun + asText(rest);
          if (word && !NEVER_OFFERED.test(word))
            found.set(rest, probability + (found.get(rest) ?? 0));
        }
      }
      best = [...found].sort((a, b) => b[1] - a[1] || compare(a[0], b[0])).slice(0, count);
      const floor = best.length === count ? SHARE_TO_FOLLOW * best[count - 1][1] : 1e-30;
      for (const path of newPaths) path.peak = path.probs[argmax(path.probs)];
      paths = [...paths, ...newPaths].filter(({ peak = 0 }) => peak > SHARE_TO_ADD * floor);
      let steps = likeliestSteps(paths, floor, Math.max(BATCH, count >> 1));
      if (!steps.length) steps = paths.flatMap((path) => this.#otherSpellings(path, best));
      newPaths = steps.map((step) => this.#take(step));
    }
    return best.map(([rest, probability]) => ({
      word: begun + asText(rest).replaceAll(STAND_IN, WORD_START),
      probability,
    }));
  }

  /** @param {Step} step @returns {Path} */
  #take({ path, token }) {
    const state = this.network.step(path.state, token);
    const probs = scale(this.network.predict(state), path.probs[token]);
    path.probs[token] = 0;
    const added = path.added + withoutPrefix(this.tokenizer.spellings[token], path.shown);
    return { added, shown: "", probs, state };
  }

  /**
   * The likeliest words that end with the path's next token. Those tokens are taken out of it.
   * @param {Path} path @param {string} begun @param {number} count @returns {[Bytes, number][]}
   */
  #closeWords({ added, shown, probs }, begun, count) {
    const text = asText(added);
    if (this.wordBreak.test(text)) {
      // A character that came in several bytes has ended the word.
      const probability = sum(probs);
      probs.fill(0);
      return [[asBytes(this.#ending(text, Boolean(begun)) ?? ""), probability]];
    }
    const { endings, closing, endingOf } = this.#tokenEffects(shown, Boolean(begun || added));
    const endingProbs = new Float64Array(endings.length);
    for (let i = 0; i < closing.length; i++) {
      endingProbs[endingOf[i]] += probs[closing[i]];
      probs[closing[i]] = 0;
    }
    probs[this.tokenizer.unk] = 0;
    if ([...text].length >= LONGEST_WORD) probs.fill(0);
    return largest(endingProbs, count + SPARE_ENDINGS, 0).map((i) => [
      added + endings[i],
      endingProbs[i],
    ]);
  }

  /** What `text` adds to a word before it ends it, or null. @param {string} text @param {boolean} hasBegun */
  #ending(text, hasBegun) {
    const wordBreak = this.wordBreak.exec(text);
    if (!wordBreak) return this.tokenizer.kind === "word" ? text : null;
    if (wordBreak.index > 0 || hasBegun) return text.slice(0, wordBreak.index);
    return wordBreak[0].match(WORD)?.[0] ?? ""; // an unspaced character is itself the word
  }

  /** The tokens that end a word, and what each adds first. @param {Bytes} shown @param {boolean} hasBegun */
  #tokenEffects(shown, hasBegun) {
    let effects = this.#effects.get(hasBegun + shown);
    if (effects) return effects;
    const { eos, spellings } = this.tokenizer;
    const numbers = new Map([["", 0]]);
    const [closing, endingOf] = [[eos], [0]];
    for (const token of shown && shown !== " "
      ? this.tokenizer.extending(shown)
      : this.tokenizer.sorted) {
      const ending = this.#ending(asText(withoutPrefix(spellings[token], shown)), hasBegun);
      if (ending === null) continue;
      const number = numbers.get(ending) ?? numbers.size;
      numbers.set(ending, number);
      closing.push(token);
      endingOf.push(number);
    }
    effects = { endings: [...numbers.keys()].map(asBytes), closing, endingOf };
    this.#effects.set(hasBegun + shown, effects);
    return effects;
  }

  /** The steps that can still add to a listed word. @param {Path} path @param {[Bytes, number][]} best */
  #otherSpellings(path, best) {
    const tokens = best.flatMap(([rest, probability]) => {
      if (!rest.startsWith(path.added)) return [];
      const missing = rest.slice(path.added.length);
      return [missing, path.shown + missing]
        .flatMap((bytes) => this.tokenizer.beginningsOf(bytes))
        .filter((token) => path.probs[token] > SHARE_TO_ADD * probability);
    });
    return [...new Set(tokens)].map((token) => ({ path, token }));
  }
}

/** @param {Path[]} paths @param {number} floor @param {number} count @returns {Step[]} */
function likeliestSteps(paths, floor, count) {
  const steps = paths
    .filter(({ peak = 0 }) => peak > floor)
    .flatMap((path) => largest(path.probs, BATCH, floor).map((token) => ({ path, token })));
  return steps.sort((a, b) => b.path.probs[b.token] - a.path.probs[a.token]).slice(0, count);
}

/** The indices of the largest values above `floor`. @param {Vector | Float64Array} values @param {number} count @param {number} floor */
function largest(values, count, floor) {
  /** @type {number[]} */
  const best = [];
  for (let i = 0; i < values.length; i++) {
    if (values[i] <= floor) continue;
    let place = best.length;
    while (place && values[best[place - 1]] < values[i]) place--;
    best.splice(place, 0, i);
    if (best.length > count) best.pop();
    if (best.length === count) floor = values[best[count - 1]];
  }
  return best;
}
