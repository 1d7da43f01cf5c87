// What was typed is evidence for a word. This folder follows inference/keyboard, which explains it.

import { folded } from "../text/normalise.js";
import { placeAmong } from "../text/tokenizer.js";

const OTHER_MARKS = 0.05;
const OTHER_CASE = 0.02;
export const SLIP = 0.02;
const STRAY_LETTER = 0.004;
const AT_FIRST_LETTER = 0.2;
const LETTERS_FOR_A_SLIP = 3;
const CHANCE_TO_GO_ON = [1, 0.3, 0.1, 0.03];
const AFTER_EVERY_LETTER = "\uffff";

/** @param {string} text */
export const bare = (text) => folded(text).replace(/\p{Mn}|'|\u200c|\u200d/gu, "");
/** @param {string} text */
export const isCapital = (text) => /^\p{Uppercase}/u.test(text);
/** @param {string} a @param {string} b */
const agree = (a, b) => a.startsWith(b) || b.startsWith(a);

export class Typed {
  /** @param {string} text @param {boolean} exact */
  constructor(text, exact) {
    this.text = text;
    this.exact = exact;
    this.letters = bare(text);
    this.otherCase = exact ? 0 : OTHER_CASE;
  }

  /** The bare letters that may have been meant. @param {string} spelt @param {(head: string) => string[]} lettersAfter */
  readings(spelt, lettersAfter = () => []) {
    /** @type {[string, number][]} */
    const readings = [[this.letters, 1]];
    const [letters, known] = [[...this.letters], [...spelt]];
    const maySlip = !this.exact && letters.length >= LETTERS_FOR_A_SLIP;
    for (const [place, typed] of maySlip ? letters.entries() : []) {
      if (known[place] === typed) continue;
      const [head, tail] = [letters.slice(0, place).join(""), letters.slice(place + 1).join("")];
      /** @param {string} rest @param {number} weight */
      const meant = (rest, weight) =>
        readings.push([head + rest, place ? weight : weight * AT_FIRST_LETTER]);
      meant(tail, head.endsWith(typed) ? SLIP : STRAY_LETTER);
      if (tail) meant(letters[place + 1] + typed + letters.slice(place + 2).join(""), SLIP);
      for (const letter of known[place] ?? lettersAfter(head)) {
        meant(letter + tail, STRAY_LETTER);
        meant(letter + typed + tail, SLIP);
      }
      if (known[place]) break;
    }
    return readings.filter(([letters]) => agree(letters, spelt));
  }

  /** How well a word fits, from 0 to 1. @param {string} word */
  weight(word) {
    if (this.exact || word.startsWith(this.text)) return Number(word.startsWith(this.text));
    const spelt = bare(word);
    const fitting = this.readings(spelt).filter(([letters]) => spelt.startsWith(letters));
    let weight = Math.max(0, ...fitting.map(([, weight]) => weight));
    if (weight === 1 && !folded(word).startsWith(folded(this.text))) {
      weight = this.letters === folded(this.text) ? OTHER_MARKS : STRAY_LETTER;
    }
    return weight * (isCapital(word) === isCapital(this.text) ? 1 : OTHER_CASE);
  }
}

/** How well each key after `spelt` can fit, and whether it covers all that was typed. @param {string[]} keys @param {Typed} typed */
export function weightsOf(keys, typed, spelt = "") {
  /** @param {string} head */
  function lettersAfter(head) {
    head = head.slice(spelt.length);
    const letters = [];
    for (let place = placeAmong(keys, head + "\0"); keys[place]?.startsWith(head);) {
      const [letter] = keys[place].slice(head.length);
      letters.push(letter);
      place = placeAmong(keys, head + letter + AFTER_EVERY_LETTER);
    }
    return letters;
  }

  const spans = [];
  for (const [letters, weight] of typed.readings(spelt, lettersAfter)) {
    const rest = [...letters.slice(spelt.length)];
    for (let length = 0; length <= rest.length; length++) {
      const [beginning, left] = [rest.slice(0, length).join(""), rest.length - length];
      const first = placeAmong(keys, beginning);
      if (!keys[first]?.startsWith(beginning)) break;
      const stop = placeAmong(keys, beginning + (left ? "\0" : AFTER_EVERY_LETTER));
      const chance = weight < 1 ? CHANCE_TO_GO_ON[Math.min(left, 3)] : 1;
      spans.push([weight * chance, Number(!left), first, stop]);
    }
  }
  const [weights, covers] = [new Float64Array(keys.length), new Uint8Array(keys.length)];
  for (const [weight, isLong, first, stop] of spans.sort((a, b) => a[0] - b[0] || a[1] - b[1])) {
    weights.fill(weight, first, stop);
    covers.fill(isLong, first, stop);
  }
  return { weights, covers };
}
