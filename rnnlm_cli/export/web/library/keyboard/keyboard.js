// Suggestions while a text is typed.

/** @import { Opening } from "../inference/prompt.js" */
/** @import { Predictor } from "../network/network.js" */
/** @import { Tokenizer } from "../text/tokenizer.js" */
import { History } from "./history.js";
import { WordSearch } from "./search.js";
import { SLIP } from "./slips.js";
import { afterApostrophe, BlockList, Found, LONGEST_WORD, Words } from "./words.js";

export const REMEMBERED_CHARACTERS = 600000;
const MOST_UNUSED = 5000;

/** @typedef {{count: number, exact: boolean, block: string[], cache: boolean}} Completing */

export class Keyboard {
  /** @param {Tokenizer} tokenizer @param {Predictor} network @param {(text: string) => Opening[]} open */
  constructor(tokenizer, network, open) {
    this.tokensAreWords = tokenizer.kind === "word";
    this.open = open;
    this.words = new Words(tokenizer);
    this.search = new WordSearch(tokenizer, network, this.words);
    this.history = new History(this.words);
    this.blockList = new BlockList(this.words, []);
  }

  /** @param {string} prompt @param {Completing} options @param {string} remembered */
  suggest(prompt, options, remembered) {
    const begun = this.words.begun(prompt);
    if ([...begun].length > LONGEST_WORD) return [];
    const { entries } = this.blockList;
    if (entries.length !== options.block.length || entries.some((e, i) => e !== options.block[i])) {
      this.blockList = new BlockList(this.words, options.block);
    }
    const listed = this.#finishing(prompt, begun, options, remembered);
    const part = this.tokensAreWords && afterApostrophe(begun);
    if (!part || listed.some(({ word }) => this.words.typed(begun).weight(word) > SLIP))
      return listed;
    const ofPart = this.#finishing(prompt, part, options, remembered);
    return ofPart.length ? ofPart : listed;
  }

  /** @param {string} prompt @param {string} begun @param {Completing} options @param {string} remembered */
  #finishing(prompt, begun, { count, exact, cache }, remembered) {
    const { words } = this;
    let before = prompt.slice(0, prompt.length - begun.length);
    const found = new Found(words, words.typed(begun, exact), count, this.blockList.after(before));
    if (this.history.unused > MOST_UNUSED) this.history = new History(words);
    if (cache) {
      this.history.read(remembered + before);
      this.history.addFitting(found);
    }
    if (!begun) before += words.gap(before);
    if (this.tokensAreWords) before = before.replace(/(?<!\P{White_Space})\P{White_Space}+$/u, "");
    const openings = this.open(before.replace(/(?<=\P{White_Space}) +$/u, " "));
    this.search.addFitting(openings, cache ? 1 - this.history.share : 1, found);
    return found.best().map(({ word, score }) => ({
      word: words.asTyped(word, begun),
      probability: begun ? score / found.total : score,
    }));
  }
}
