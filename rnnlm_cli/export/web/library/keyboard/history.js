// The words that a person has written, and what they say of the next one.

/** @import { Found, Words } from "./words.js" */
import { largest, sum } from "../network/matrix.js";
import { placeAmong } from "../text/tokenizer.js";
import { bare, weightsOf } from "./slips.js";
import { LONGEST_WORD } from "./words.js";

const RECALLED_WORDS = 100000;
const SHARES = [0.1, 0.3, 0.4];
const WORDS_FOR_HALF_THE_SHARE = 20;

export class History {
  share = 0;
  #text = "";
  /** Of each different word. @type {Map<string, number>} */
  #numbers = new Map();
  /** The number of each word of the text, and where it ends. @type {number[]} */
  #written = [];
  /** @type {number[]} */
  #ends = [];
  /** The words that can be suggested, in the order of their bare letters. @type {string[]} */
  #keys = [];
  /** @type {{word: string, number: number}[]} */
  #listed = [];
  #probs = new Float64Array();

  /** @param {Words} words */
  constructor(words) {
    this.words = words;
    this.pattern = new RegExp(`${words.whole.source}|\\P{White_Space}`, "gu");
  }

  /** How many words it holds from earlier texts, at least. */
  get unused() {
    return this.#numbers.size - this.#written.length;
  }

  /** This takes the place of the last text. @param {string} text */
  read(text) {
    if (text === this.#text) return;
    let same = text.startsWith(this.#text) ? this.#text.length : 0;
    while (same < text.length && text[same] === this.#text[same]) same++;
    this.#written.length = this.#ends.length =
      this.#ends.findLastIndex((end) => end < same - 2) + 1;
    this.pattern.lastIndex = this.#ends.at(-1) ?? 0;
    for (const { 0: word, index } of text.matchAll(this.pattern)) {
      this.#written.push(this.#numberOf(this.words.asRead(word)));
      this.#ends.push(index + word.length);
    }
    this.#text = text;
    this.#predict();
  }

  /** @param {string} word */
  #numberOf(word) {
    const number = this.#numbers.get(word) ?? this.#numbers.size;
    const isNew = number === this.#numbers.size;
    if (isNew && [...word].length <= LONGEST_WORD && word.match(this.words.whole)) {
      const place = placeAmong(this.#keys, bare(word));
      this.#keys.splice(place, 0, bare(word));
      this.#listed.splice(place, 0, { word, number });
    }
    this.#numbers.set(word, number);
    return number;
  }

  #predict() {
    const written = this.#written.slice(-RECALLED_WORDS);
    let places = written.map((_, place) => place);
    let probs = new Float64Array(this.#numbers.size);
    for (const [context, most] of SHARES.entries()) {
      if (context) places = places.filter((at) => written[at - context] === written.at(-context));
      if (!places.length) break;
      const counts = new Float64Array(probs.length);
      for (const at of places) counts[written[at]] += 1 / Math.sqrt(20 + written.length - at);
      const doubt = context ? 2 * counts.filter(Boolean).length : WORDS_FOR_HALF_THE_SHARE;
      const [share, total] = [(most * places.length) / (places.length + doubt), sum(counts)];
      probs = probs.map((p, number) => (1 - share) * p + (share * counts[number]) / total);
    }
    [this.#probs, this.share] = [probs, sum(probs)];
  }

  /** @param {Found} found */
  addFitting(found) {
    const { weights, covers } = weightsOf(this.#keys, found.typed);
    const scores = weights.map((w, i) => w * covers[i] * this.#probs[this.#listed[i].number]);
    for (const place of largest(scores, found.candidates)) {
      const { word, number } = this.#listed[place];
      found.add(word, this.#probs[number]);
      scores[place] = 0;
    }
    found.total += sum(scores);
  }
}
