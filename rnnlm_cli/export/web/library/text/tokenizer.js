// Text to tokens, and the spellings of tokens.

/** @import { Bytes } from "./normalise.js" */
import { RnnlmError } from "../storage/model_file.js";
import { asArray, asBytes, SPACE, WORD } from "./normalise.js";
import { Subwords, WORD_START } from "./subwords.js";

// <s> at the beginning of a line, or </s> at its end.
const SENTENCE_MARKERS = new RegExp(
  `(?<![^\\n])[${SPACE}]*<s>(?:[${SPACE}]+|$)|(?:^|[${SPACE}]|(?<=<s> |\\n))</s>(?![^\\n])`,
  "gu",
);
const BYTE_TOKENS = Array.from(
  { length: 256 },
  (_, byte) => `<0x${byte.toString(16).toUpperCase().padStart(2, "0")}>`,
);

export class Tokenizer {
  /**
   * @param {{kind: string, tokens: string[], unk: number, bos: number, eos: number,
   *   padding: number[], lowercase: boolean | string, numbers?: string, separator?: number, subwords?: any}} saved
   */
  constructor({ kind, tokens, unk, bos, eos, padding, lowercase, numbers, separator, subwords }) {
    this.kind = kind;
    this.tokens = tokens;
    this.unk = unk;
    this.bos = bos;
    this.eos = eos;
    this.lowercase = lowercase;
    this.numbers = numbers && new RegExp(numbers, "g");
    this.neverPredicted = [bos, ...padding].filter((id) => id !== eos && id !== unk);
    if (kind === "bpe") this.subwords = new Subwords(tokens, subwords);
    if (kind !== "word" && kind !== "char" && !this.subwords?.isAsOurs) {
      throw new RnnlmError("rnnlm.mjs cannot run this tokenizer. Train with --tokenizer bpe.");
    }

    /** @type {Map<string, number>} */
    this.ids = new Map();
    if (kind === "word") this.ids.set("<unk>", unk).set("<UNK>", unk);
    if (separator !== undefined) for (const space of " \t\n") this.ids.set(space, separator);
    /** What each token adds to a text, with its leading space. @type {Bytes[]} */
    this.spellings = [];
    const specials = new Set([bos, eos, ...padding]);
    tokens.forEach((token, id) => {
      if (specials.has(id)) return;
      this.ids.set(token, id);
      if (kind === "char" && token === "<space>") this.ids.set(" ", id);
      if (id !== unk || kind === "word") this.spellings[id] = this.#spell(token, id === separator);
    });
    /** The tokens that have a spelling, in its order. */
    this.sorted = [...tokens.keys()].filter((id) => id in this.spellings);
    this.sorted.sort((a, b) => compare(this.spellings[a], this.spellings[b]));
    this.sortedSpellings = this.sorted.map((id) => this.spellings[id]);

    // Subwords that were learnt without spaces write one as the three bytes of WORD_START.
    this.writesSpaceInBytes = kind === "bpe" && !tokens.some((token) => token.includes(WORD_START));
    this.marksLineStart = kind === "word" || Boolean(this.subwords?.addsSpace);
  }

  /** @param {string} token @param {boolean} isSeparator */
  #spell(token, isSeparator) {
    if (this.kind === "word") return asBytes(" " + token);
    if (this.kind === "char") return isSeparator || token === "<space>" ? " " : asBytes(token);
    if (/^<0x..>$/.test(token)) return String.fromCharCode(BYTE_TOKENS.indexOf(token));
    return asBytes(token.replaceAll(WORD_START, " "));
  }

  /** @param {string} text */
  prepared(text) {
    if (this.numbers) text = text.replace(this.numbers, "0");
    const smallI = this.lowercase;
    if (typeof smallI === "string") text = text.replaceAll("I", smallI).replaceAll("İ", "i");
    if (this.lowercase) text = text.toLowerCase().normalize("NFC");
    return this.kind === "word" && text.includes("s>") ? text.replace(SENTENCE_MARKERS, "") : text;
  }

  /** The tokens of a normalised text, the unknown ones too. @param {string} text @returns {string[]} */
  split(text) {
    text = this.prepared(text);
    const { subwords } = this;
    if (!subwords) return this.kind === "char" ? [...text] : (text.match(WORD) ?? []);
    const pieces = text
      .split(/(\n)/)
      .flatMap((line) => (line === "\n" ? line : subwords.cut(line)));
    return pieces.flatMap((piece) =>
      this.ids.has(piece) && piece !== "\n"
        ? piece
        : Array.from(asArray(asBytes(piece)), (byte) => BYTE_TOKENS[byte]),
    );
  }

  /** Each sequence's ids, and then <eos>. @param {string[]} sequences */
  encode(sequences) {
    return sequences.flatMap((text) => [
      ...this.split(text).map((piece) => this.ids.get(piece) ?? this.unk),
      this.eos,
    ]);
  }

  /** The tokens that `bytes` begins with. One may be all of it. @param {Bytes} bytes */
  beginningsOf(bytes) {
    return [...bytes].flatMap((_, last) => {
      const beginning = bytes.slice(0, last + 1);
      return this.#between(beginning, beginning + "\0");
    });
  }

  /** The tokens that begin with `bytes` and are longer. @param {Bytes} bytes */
  extending(bytes) {
    return this.#between(bytes + "\0", bytes + "\uffff");
  }

  /** One may be all of it. @param {Bytes} bytes */
  beginningWith(bytes) {
    return this.#between(bytes, bytes + "\uffff");
  }

  /** @param {Bytes} first @param {Bytes} stop */
  #between(first, stop) {
    const { sorted, sortedSpellings } = this;
    return sorted.slice(placeAmong(sortedSpellings, first), placeAmong(sortedSpellings, stop));
  }
}

/** @param {Bytes} a @param {Bytes} b */
export const compare = (a, b) => Number(a > b) - Number(a < b);

/** How many sorted keys come before that one. @param {string[]} keys @param {string} key */
export function placeAmong(keys, key) {
  let [low, high] = [0, keys.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (keys[middle] < key) low = middle + 1;
    else high = middle;
  }
  return low;
}
