// The likeliest whole words that fit what was typed, by a best-first search over tokens.

/** @import { Opening } from "../inference/prompt.js" */
/** @import { Predictor, State } from "../network/network.js" */
/** @import { Bytes } from "../text/normalise.js" */
/** @import { Tokenizer } from "../text/tokenizer.js" */
/** @import { Found, Words } from "./words.js" */
import { largest } from "../network/matrix.js";
import { asBytes, asText } from "../text/normalise.js";
import { compare } from "../text/tokenizer.js";
import { bare, isCapital, weightsOf } from "./slips.js";
import { LONGEST_WORD } from "./words.js";

const BATCH = 8;
const MOST_SEARCH_STEPS = 35;
const STEPS_PER_WORD = 10;
const OF_LAST_WORD = 0.7;
const OF_FIRST_WORD = 0.01;
const OF_BEST_PATH = 0.02;
const DOUBTFUL = 0.02;
const ENDS_THE_WORD = -1;
const PART_OF_A_LETTER = "\ufffd";

/**
 * @typedef {{score: number, probability: number, letters: Bytes, covers: boolean,
 *   isDoubtful: boolean, before: State, token: number}} Path
 * @typedef {{key: string, added: Bytes, token: number, isCapital: boolean, tokens: number[]}} Move
 */

export class WordSearch {
  /** @type {Map<string, {keys: string[], moves: Move[]}>} */
  #moves = new Map();

  /** @param {Tokenizer} tokenizer @param {Predictor} network @param {Words} words */
  constructor(tokenizer, network, words) {
    this.tokenizer = tokenizer;
    this.network = network;
    this.words = words;
  }

  /** @param {Opening[]} openings @param {number} share @param {Found} found */
  addFitting(openings, share, found) {
    const [covers, isDoubtful] = [!found.typed.text, false];
    const start = { score: share, probability: share, letters: "", covers, isDoubtful };
    let paths = openings.flatMap((opening) => this.#branches(start, opening, found, 0));
    for (let stepsLeft = MOST_SEARCH_STEPS + STEPS_PER_WORD * found.count; stepsLeft > 0;) {
      const scores = found.best().map(({ score }) => score);
      const [last = 0, first = 0] = [scores[found.count - 1], scores[0]];
      const floor = Math.max(OF_LAST_WORD * last, (OF_FIRST_WORD * first) / found.count);
      paths = paths.filter(({ score, isDoubtful }) => found.mayList(score, isDoubtful));
      paths.sort((a, b) => b.score - a.score);
      const least = Math.max(floor, OF_BEST_PATH * paths[0]?.score);
      const taken = paths
        .slice(0, Math.max(BATCH, found.count >> 1))
        .filter((p) => p.score > least);
      if (!taken.length) break;
      paths.splice(0, taken.length);
      stepsLeft -= taken.length;
      for (const path of taken) {
        const state = this.network.step(path.before, path.token);
        const next = { probs: this.network.predict(state), state, shown: "" };
        paths.push(...this.#branches(path, next, found, floor));
      }
    }
    for (const { score, covers } of paths) if (covers) found.total += score;
  }

  /** @param {Omit<Path, "before" | "token">} path @param {Opening} next @param {Found} found @param {number} floor @returns {Path[]} */
  #branches(path, { probs, state, shown }, found, floor) {
    const [text, { typed }] = [asText(path.letters), found];
    const isInLetter = text.endsWith(PART_OF_A_LETTER);
    if (text && !isInLetter && !this.words.mayGoOn(text)) {
      this.#endWord(path, found);
      return [];
    }
    const { keys, moves } = this.#movesAfter(shown, Boolean(text), isInLetter);
    const fit = path.covers ? null : weightsOf(keys, typed, bare(text.replace(/\ufffd$/, "")));
    const [moveProbs, scores] = [new Float64Array(moves.length), new Float64Array(moves.length)];
    const [wantsCapital, hasCapital] = [isCapital(typed.text), isCapital(text)];
    for (let i = 0; i < moves.length; i++) {
      if (fit && !fit.weights[i]) continue;
      let p = 0;
      for (const token of moves[i].tokens) p += probs[token];
      moveProbs[i] = p *= text ? Math.min(1, p / DOUBTFUL) : 1;
      const byCase =
        wantsCapital === (text ? hasCapital : moves[i].isCapital) ? 1 : typed.otherCase;
      scores[i] = fit ? path.probability * p * fit.weights[i] * byCase : path.score * p;
    }

    const branches = [];
    for (const i of largest(scores, found.candidates, floor / 10)) {
      const branch = {
        score: scores[i],
        probability: path.probability * moveProbs[i],
        letters: path.letters + moves[i].added,
        covers: !fit || Boolean(fit.covers[i]),
        isDoubtful: path.isDoubtful || (Boolean(text) && moveProbs[i] < DOUBTFUL),
        before: state,
        token: moves[i].token,
      };
      if (branch.token === ENDS_THE_WORD) this.#endWord(branch, found);
      else if (branch.score > floor) branches.push(branch);
      else continue;
      scores[i] = 0;
    }
    for (let i = 0; i < scores.length; i++) if (!fit || fit.covers[i]) found.total += scores[i];
    return branches;
  }

  /** @param {Omit<Path, "before" | "token">} path @param {Found} found */
  #endWord({ letters, probability, isDoubtful }, found) {
    const text = asText(letters);
    const word = text.match(this.words.whole)?.[0];
    if (word && text.startsWith(word) && [...word].length <= LONGEST_WORD) {
      found.add(word, probability, isDoubtful);
    }
  }

  /** @param {Bytes} shown @param {boolean} hasBegun @param {boolean} isInLetter */
  #movesAfter(shown, hasBegun, isInLetter) {
    const known = this.#moves.get(`${hasBegun}${isInLetter}${shown}`);
    if (known) return known;
    const { tokenizer, words } = this;
    /** @type {Map<number | string, Move>} */
    const byEffect = new Map();
    /** @param {number} token @param {Bytes} added @param {string} letters @param {boolean} goesOn */
    function note(token, added, letters, goesOn) {
      const move = byEffect.get(goesOn ? token : added) ?? {
        key: bare(letters),
        added,
        token: goesOn ? token : ENDS_THE_WORD,
        isCapital: isCapital(letters),
        tokens: /** @type {number[]} */ ([]),
      };
      move.tokens.push(token);
      byEffect.set(goesOn ? token : added, move);
    }
    const ends = hasBegun && !isInLetter ? [tokenizer.eos, tokenizer.unk] : [];
    for (const token of ends) note(token, "", "", false);
    for (const token of tokenizer.beginningWith(shown)) {
      const spelling = tokenizer.spellings[token].slice(shown.length);
      if (token === tokenizer.unk || /^[\x80-\xbf]/.test(spelling) !== isInLetter) continue;
      const [text, isWord] = [asText(spelling), tokenizer.kind === "word"];
      const letters = text.match(isWord ? words.whole : hasBegun ? words.rest : words.unfinished);
      if (!text || text === PART_OF_A_LETTER) note(token, spelling, "", true);
      else if (letters && (isWord || text.startsWith(letters[0]))) {
        const goesOn = !isWord && letters[0] === text && !words.single.test(text);
        note(token, asBytes(letters[0]), letters[0], goesOn);
      }
    }
    const moves = [...byEffect.values()].sort((a, b) => compare(a.key, b.key));
    const sorted = { keys: moves.map(({ key }) => key), moves };
    this.#moves.set(`${hasBegun}${isInLetter}${shown}`, sorted);
    return sorted;
  }
}
