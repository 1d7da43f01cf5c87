// <unk> stands for every text that the vocabulary lacks, so such a text also pays for its spelling.

/** @import { Tokenizer } from "./tokenizer.js" */
import { asBytes } from "./normalise.js";

const MOST_WORDS = 20000;
const CHARACTERS_BY_BYTES = [0x80, 0x800 - 0x80, 0x10000 - 0x800, 0x110000 - 0x10000];

/** A trigram model of the letters in a vocabulary of words, with Witten-Bell smoothing. */
export class SpellingCost {
  /** The letters after each context. @type {Map<string, {total: number, counts: Map<string, number>}>} */
  #contexts = new Map();
  #ending = 1; // the probability that a word ends after a letter

  /** @param {Tokenizer} tokenizer */
  constructor({ kind, sorted, tokens, unk }) {
    if (kind !== "word") return;
    const all = sorted.filter((id) => id !== unk);
    const words = all.filter((_, i) => i % (1 + Math.floor(all.length / MOST_WORDS)) === 0);
    const letters = words.flatMap((id) => lettersInContext(tokens[id]));
    for (const { letter, contexts } of letters) {
      for (const context of contexts) {
        const seen = this.#contexts.get(context) ?? { total: 0, counts: new Map() };
        seen.total++;
        seen.counts.set(letter, (seen.counts.get(letter) ?? 0) + 1);
        this.#contexts.set(context, seen);
      }
    }
    this.#ending = (words.length + 20) / (letters.length + 140); // with 20 imagined words
  }

  /** log10 P(piece | <unk>). @param {string} piece */
  log10Prob(piece) {
    let total = Math.log10(this.#ending);
    lettersInContext(piece).forEach(({ letter, contexts }, place) => {
      // Each length in UTF-8 has a quarter of the probability, shared equally.
      let prob = 0.25 / CHARACTERS_BY_BYTES[asBytes(letter).length - 1];
      for (const context of contexts) {
        const seen = this.#contexts.get(context);
        if (!seen) break;
        const kinds = seen.counts.size;
        prob = ((seen.counts.get(letter) ?? 0) + kinds * prob) / (seen.total + kinds);
      }
      total += Math.log10(place ? prob * (1 - this.#ending) : prob);
    });
    return total;
  }
}

/** Each letter, with the 0, 1 and 2 letters before it. @param {string} word */
function lettersInContext(word) {
  const padded = [" ", " ", ...word];
  return [...word].map((letter, i) => ({
    letter,
    contexts: ["", padded[i + 1], padded[i] + padded[i + 1]],
  }));
}
