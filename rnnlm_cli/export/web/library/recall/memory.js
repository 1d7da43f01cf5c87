// The tokens that a model has read, and where a context has appeared among them before.
// Nothing here ever changes: reading makes a new memory. It follows models/recall/memory.py.

/** @import { Vector } from "../network/matrix.js" */

export const ORDERS = [1, 2, 3, 4, 6, 10, 16]; // the lengths of the contexts that are looked for
const LATEST = 16; // so many appearances of each are used
export const WINDOW = 2000; // so many tokens are kept with their notes and the network's states
const LIMIT = 600000; // older tokens are forgotten
export const COUNT_FADING = 1 - 1 / 100000;
const LONGEST_COPY = 64;
const MOST_FRESH = 512;
const STAY_FRESH = 64;

/** @typedef {{token: number, notes: number[], direction: Vector}} Entry */

/** All but the newest tokens, in a form that is quick to search, and slower to add to. */
export class Archive {
  /** The branches of a search all ask for the same addition. @type {{entry?: Entry, archive?: WeakRef<Archive>}} */
  #last = {};

  /** @param {Int32Array} tokens @param {Entry[]} window @param {Float64Array} counts */
  constructor(tokens, window, counts, length = 0) {
    this.length = length; // of all the text, with what has been forgotten
    this.tokens = tokens;
    this.window = window;
    this.counts = counts;
    this.total = counts.reduce((a, b) => a + b);
    // Where each token last appeared, and for each place, where its token appeared before.
    this.lastPlaces = new Int32Array(counts.length).fill(-1);
    this.earlierPlaces = new Int32Array(tokens.length);
    tokens.forEach((token, place) => {
      this.earlierPlaces[place] = this.lastPlaces[token];
      this.lastPlaces[token] = place;
    });
  }

  /** @param {Entry[]} entries @returns {Archive} */
  plus(entries) {
    const known = this.#last.entry === entries.at(-1) && this.#last.archive?.deref();
    if (known) return known;
    const tokens = entries.map(({ token }) => token);
    const archive = this.plusTokens(tokens, [...this.window, ...entries].slice(-WINDOW));
    this.#last = { entry: entries.at(-1), archive: new WeakRef(archive) };
    return archive;
  }

  /** @param {number[]} added @param {Entry[]} window */
  plusTokens(added, window) {
    const tokens = new Int32Array(this.tokens.length + added.length);
    tokens.set(this.tokens);
    tokens.set(added, this.tokens.length);
    const fading = COUNT_FADING ** added.length;
    const counts = this.counts.map((count) => count * fading);
    added.forEach((token, i) => (counts[token] += COUNT_FADING ** (added.length - i)));
    return new Archive(tokens.slice(-LIMIT), window, counts, this.length + added.length);
  }
}

export class Memory {
  /** @type {{follower: number, age: number}[][] | undefined} */
  #matches;

  /** @param {Archive} archive @param {Entry[]} fresh the newest tokens */
  constructor(archive, fresh = []) {
    this.archive = archive;
    this.fresh = fresh;
  }

  /** @param {number} token @param {number} probability the plain model's @param {Vector} direction */
  after(token, probability, direction) {
    // Its surprisal, and the same if the memory would have guessed it from a short or a long context.
    const surprisal = Math.min(30, 0.05 - Math.min(0, Math.log(probability)));
    const [short, ...long] = this.matches().map((found) => found[0]?.follower === token);
    const notes = [surprisal, short ? surprisal : 0, long.includes(true) ? surprisal : 0];
    const fresh = [...this.fresh, { token, notes, direction }];
    if (fresh.length < MOST_FRESH) return new Memory(this.archive, fresh);
    return new Memory(this.archive.plus(fresh.slice(0, -STAY_FRESH)), fresh.slice(-STAY_FRESH));
  }

  /** The surprisal of the last tokens, as far back as each followed a known context. @param {number} remembered the first so many do not count */
  copiedNats(remembered) {
    const most = Math.min(LONGEST_COPY, this.archive.length + this.fresh.length - remembered);
    const last = [...this.archive.window.slice(-LONGEST_COPY), ...this.fresh].slice(
      -most || Infinity,
    );
    const copy = last.slice(last.findLastIndex(({ notes }) => !notes[2]) + 1);
    return copy.reduce((total, { notes }) => total + Math.min(6, Math.max(1, notes[2])), 0);
  }

  /** For each order, what has followed the present context, the latest first. */
  matches() {
    if (this.#matches) return this.#matches;
    const { fresh, archive } = this;
    const archived = archive.tokens.length;
    const end = archived + fresh.length;
    /** @param {number} place */
    const tokenAt = (place) =>
      place < archived ? archive.tokens[place] : fresh[place - archived].token;
    /** @type {{follower: number, age: number}[][]} */
    const matches = ORDERS.map(() => []);
    /** The token at that place is the same as the last one. @param {number} place */
    const consider = (place) => {
      const age = end - 1 - place;
      if (!age || age > LIMIT) return;
      let length = 1;
      for (let index = 0; index < ORDERS.length; index++) {
        for (; length < ORDERS[index]; length++) {
          if (length > place || tokenAt(place - length) !== tokenAt(end - 1 - length)) return;
        }
        if (matches[index].length < LATEST) {
          matches[index].push({ follower: tokenAt(place + 1), age });
        }
      }
    };
    if (end) {
      const last = tokenAt(end - 1);
      for (let i = fresh.length - 1; i >= 0; i--) {
        if (fresh[i].token === last) consider(archived + i);
      }
      let place = archive.lastPlaces[last];
      for (; place >= 0; place = archive.earlierPlaces[place]) consider(place);
    }
    return (this.#matches = matches);
  }
}
