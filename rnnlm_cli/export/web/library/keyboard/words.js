// What a word is to a keyboard, which words it lists, and how a chosen one goes into the text.

/** @import { Tokenizer } from "../text/tokenizer.js" */
import { knownQuotes } from "../inference/prompt.js";
import { asText, folded, UNSPACED } from "../text/normalise.js";
import { compare } from "../text/tokenizer.js";
import { isCapital, Typed } from "./slips.js";

export const LONGEST_WORD = 60;
const SPARE_CANDIDATES = 30;
const JOINER = "['’\\u200c\\u200d]";
const LETTER = "[\\p{L}\\p{N}\\p{M}]";
const ENDS_A_PHRASE = new RegExp(
  `(?:\\p{Term}|\\p{So}|\\ufe0f|[^\\p{White_Space}\\p{Ps}\\p{Pd}][\\p{Pe}\\p{Pf}"'…%])(?<![${UNSPACED}])$`,
  "u",
);
const NEEDS_NO_SPACE_BEFORE = /^(?:[ \t\p{Term}\p{Pe}\p{Pf}…'-]|"(?![\p{L}\p{N}]))/u;

export class Words {
  /** @param {Tokenizer} tokenizer */
  constructor(tokenizer) {
    this.lowercase = tokenizer.lowercase;
    this.quotes = knownQuotes(tokenizer);
    const allI = tokenizer.tokens.join("").match(/[iIıİ]/g) ?? [];
    this.isTurkish = allI.filter((i) => i > "i").length > 0.2 * allI.length;
    if (typeof this.lowercase === "string") this.isTurkish = this.lowercase === "ı";
    const singleLetter = singleLetters(tokenizer);
    this.hasSpaces = singleLetter !== LETTER;
    const [single, letter] = [`(?=${singleLetter})${LETTER}`, `(?:(?!${singleLetter})${LETTER})`];
    const run = `(?!\\p{M})${letter}(?:${JOINER}?${letter})*`;
    this.single = new RegExp(`^${single}`, "u");
    this.whole = new RegExp(`${single}|${run}`, "gu");
    this.unfinished = new RegExp(`${single}|${run}${JOINER}?`, "gu");
    this.rest = new RegExp(`^(?:${letter}|${JOINER})*`, "u");
  }

  /** @param {string} prompt */
  begun(prompt) {
    const end = lastCharacters(prompt, 2 * LONGEST_WORD);
    const last = end.match(this.unfinished)?.at(-1) ?? "";
    return end.endsWith(last) && !this.single.test(last) ? last : "";
  }

  /** @param {string} text */
  mayGoOn(text) {
    return text.match(this.unfinished)?.[0] === text && !this.single.test(text);
  }

  /** @param {string} begun */
  typed(begun, exact = false) {
    return new Typed(this.asRead(begun), exact);
  }

  /** @param {string} text */
  asRead(text) {
    for (const [typed, known] of this.quotes) text = text.replaceAll(typed, known);
    return this.lowercase ? this.caseless(text) : text.normalize("NFC");
  }

  /** @param {string} word */
  caseless(word) {
    word = word.normalize("NFC").replaceAll("İ", "i");
    return (this.isTurkish ? word.replaceAll("I", "ı") : word).toLowerCase();
  }

  /** @param {string} word @param {string} begun */
  asTyped(word, begun) {
    for (const [apostrophe, other] of ["'’", "’'"]) {
      if (begun.includes(apostrophe)) word = word.replaceAll(other, apostrophe);
    }
    /** @param {string} text */
    const upper = (text) => (this.isTurkish ? text.replaceAll("i", "İ") : text).toUpperCase();
    if ([...begun].filter(isCapital).length > 1 && !/\p{Lowercase}/u.test(begun))
      return upper(word);
    return isCapital(begun) && ![...word].some(isCapital) ? word.replace(/./u, upper) : word;
  }

  /** @param {string} before */
  gap(before) {
    return this.hasSpaces && ENDS_A_PHRASE.test(lastCharacters(before, 2)) ? " " : "";
  }

  /** @param {string} prompt @param {string} word @param {string} after */
  accept(prompt, word, after) {
    if (this.single.test(word)) return prompt + word;
    let begun = this.begun(prompt);
    const part = afterApostrophe(begun);
    if (part && this.typed(part).weight(word) > this.typed(begun).weight(word)) begun = part;
    const before = begun ? prompt.slice(0, -begun.length) : prompt + this.gap(prompt);
    return before + word + (NEEDS_NO_SPACE_BEFORE.test(after) ? "" : " ");
  }
}

/** @param {string} begun */
export const afterApostrophe = (begun) => /['’]([^'’]{3,})$/u.exec(begun)?.[1] ?? "";
/** @param {string} text @param {number} count */
const lastCharacters = (text, count) => [...text.slice(-2 * count)].slice(-count).join("");

/** @param {Tokenizer} tokenizer */
function singleLetters({ kind, spellings }) {
  if (kind === "word") return "(?!)";
  const [texts, unspaced] = [spellings.flatMap(asText), new RegExp(`[${UNSPACED}]`, "u")];
  if (texts.filter((each) => unspaced.test(each)).length <= texts.length / 2)
    return unspaced.source;
  const spaced = texts.filter((each) => each.startsWith(" "));
  return (kind === "char" ? texts[0] === " " : spaced.length > texts.length / 5) ? "(?!)" : LETTER;
}

export class BlockList {
  /** @param {Words} words @param {string[]} entries */
  constructor(words, entries) {
    this.entries = [...entries];
    /** @param {string} text @returns {string[]} */
    this.parts = (text) => folded(text).replaceAll("'", " ").match(words.whole) ?? [];
    const phrases = entries
      .join("\n")
      .split(/#[^\n]*|[\n\t,;，；、]| \d+(?=\s|$)|(?<!\S)\d+[.)]? /)
      .filter((phrase) => !/[$*@]|!\p{L}/u.test(phrase))
      .map(this.parts)
      .filter((parts) => parts.length);
    this.phrases = new Set(phrases.map(String));
    this.lengths = [...new Set(phrases.map((parts) => parts.length))];
  }

  /** @param {string} before @returns {(word: string) => boolean} */
  after(before) {
    if (!this.phrases.size) return () => false;
    const earlier = this.parts(lastCharacters(before, LONGEST_WORD * Math.max(...this.lengths)));
    return (word) =>
      this.parts(word).some((_, last, own) => {
        const parts = [...earlier, ...own.slice(0, last + 1)];
        return this.lengths.some((length) => this.phrases.has(String(parts.slice(-length))));
      });
  }
}

export class Found {
  total = 0;
  /** @type {Map<string, {key: string, score: number, forms: Map<string, number>, isReal?: boolean}>} */
  #places = new Map();
  #bestRealScore = 0;

  /** @param {Words} words @param {Typed} typed @param {number} count @param {(word: string) => boolean} isBlocked */
  constructor(words, typed, count, isBlocked) {
    this.words = words;
    this.typed = typed;
    this.count = count;
    this.candidates = count + SPARE_CANDIDATES;
    this.isBlocked = isBlocked;
  }

  /** @param {string} word @param {number} probability */
  add(word, probability, isDoubtful = false) {
    const score = probability * this.typed.weight(word);
    this.total += score;
    if (!score || this.isBlocked(word)) return;
    const key = this.words.caseless(word);
    const place = this.#places.get(key) ?? { key, score: 0, forms: new Map(), isReal: false };
    this.#places.set(key, place);
    place.score += score;
    place.forms.set(word, score + (place.forms.get(word) ?? 0));
    if (isDoubtful) return;
    place.isReal = true;
    this.#bestRealScore = Math.max(this.#bestRealScore, place.score);
  }

  /** @param {number} score @param {boolean} isDoubtful */
  mayList(score, isDoubtful) {
    return !isDoubtful || score > this.#bestRealScore;
  }

  best() {
    return [...this.#places.values()]
      .filter(({ score, isReal }) => this.mayList(score, !isReal))
      .sort((a, b) => b.score - a.score || compare(a.key, b.key))
      .slice(0, this.count)
      .map(({ score, forms }) => ({ word: [...forms].sort((a, b) => b[1] - a[1])[0][0], score }));
  }
}
