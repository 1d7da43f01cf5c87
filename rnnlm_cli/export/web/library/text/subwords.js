// The `bpe` tokenizer: what SentencePiece does with the settings that rnnlm gives it.

import { asArray } from "./normalise.js";

export const WORD_START = "▁"; // how SentencePiece writes a space
export const STAND_IN = "\ufeff"; // for a real ▁ in the text
const [NORMAL_PIECE, USERS_PIECE, UNUSED_PIECE] = [1, 4, 5];
const MOST_CACHED_WORDS = 50000;

export class Subwords {
  /** @type {Map<string, number>} */
  #scores = new Map();
  /** @type {Map<string, string[]>} */
  #cache = new Map();

  /** @param {string[]} tokens @param {{settings: string, types: number[], score_bit_steps: number[]}} saved */
  constructor(tokens, { settings, types, score_bit_steps }) {
    let bits = 0;
    const scores = new Float32Array(
      Int32Array.from(score_bit_steps, (step) => (bits += step)).buffer,
    );
    types.forEach((type, id) => type === NORMAL_PIECE && this.#scores.set(tokens[id], scores[id]));

    const { 2: training, 3: normalising } = protoFields(asArray(atob(settings)));
    const { 3: algorithm, 24: spaceIsSuffix, 35: usesBytes } = protoFields(training);
    const { 2: rules, 3: addsSpace, 4: dropsSpaces, 5: marksSpaces } = protoFields(normalising);
    this.addsSpace = addsSpace !== 0;
    this.isAsOurs =
      algorithm === 2 &&
      usesBytes &&
      !spaceIsSuffix &&
      !rules?.length &&
      dropsSpaces === 0 &&
      marksSpaces !== 0 &&
      !types.includes(USERS_PIECE) &&
      !types.includes(UNUSED_PIECE) &&
      !tokens.slice(0, types.length).some((token) => /[^▁]▁/.test(token));
  }

  /** The pieces of one line. A character that has no token is still a piece. @param {string} line */
  cut(line) {
    line = line.replaceAll(WORD_START, STAND_IN).replaceAll(" ", WORD_START);
    if (line && this.addsSpace) line = WORD_START + line;
    if (this.#cache.size > MOST_CACHED_WORDS) this.#cache.clear();
    return (line.match(/▁+[^▁]*|[^▁]+/g) ?? []).flatMap((word) => {
      const pieces = this.#cache.get(word) ?? this.#joined([...word]);
      if (word.length < 100) this.#cache.set(word, pieces);
      return pieces;
    });
  }

  /** Joins the two neighbours with the best score, again and again. @param {string[]} pieces */
  #joined(pieces) {
    const count = pieces.length;
    const before = pieces.map((_, i) => i - 1);
    const after = pieces.map((_, i) => i + 1);
    const scores = pieces.map(() => -Infinity); // of joining each piece with the one after it
    // A tournament: node n holds the better of nodes 2n and 2n + 1, so node 1 holds the best.
    const winners = [...pieces.keys(), ...pieces.keys()];
    /** @param {number} i */
    const update = (i) => {
      const canJoin = pieces[i] && after[i] < count;
      scores[i] = (canJoin ? this.#scores.get(pieces[i] + pieces[after[i]]) : null) ?? -Infinity;
      for (let node = (count + i) >> 1; node; node >>= 1) {
        const [a, b] = [winners[2 * node], winners[2 * node + 1]];
        winners[node] = scores[a] > scores[b] || (scores[a] === scores[b] && a < b) ? a : b;
      }
    };
    for (const i of pieces.keys()) update(i);
    while (scores[winners[1]] > -Infinity) {
      const left = winners[1];
      const right = after[left];
      [pieces[left], pieces[right]] = [pieces[left] + pieces[right], ""];
      after[left] = after[right];
      before[after[left]] = left;
      for (const i of [before[left], left, right]) if (i >= 0) update(i);
    }
    return pieces.filter(Boolean);
  }
}

/** The fields of a protocol buffer by number: numbers, or bytes. @param {Uint8Array} bytes */
function protoFields(bytes = new Uint8Array()) {
  let place = 0;
  /** @returns {number} */
  const readNumber = () => {
    const byte = bytes[place++];
    return byte >= 128 ? byte - 128 + 128 * readNumber() : byte;
  };
  /** @type {Record<number, any>} */
  const fields = {};
  while (place < bytes.length) {
    const tag = readNumber();
    const kind = tag & 7; // 0 is a number, 2 has a size, and 5 has four bytes
    const number = kind === 5 ? 4 : readNumber();
    fields[tag >> 3] = kind === 0 ? number : bytes.subarray(place, (place += number));
  }
  return fields;
}
