// Reads token ids. It remembers the last ones, so a text that begins as the last did is quick.

/** @import { Predictor, State } from "../network/network.js" */

const RECENT_STATES = 64; // of the states before those, only one in so many is kept

export class Reader {
  /** @type {number[]} */
  #ids = [];
  /** After 0, 1, 2... of those ids. @type {(State | null)[]} */
  #states;
  /** Of the first of those ids. @type {number[]} */
  #probs = [];

  /** @param {Predictor} network @param {number} start the first input @param {number} [reset] a token that begins a new text */
  constructor(network, start, reset) {
    this.network = network;
    this.reset = reset;
    this.first = network.step(network.zeroState, start);
    this.#states = [this.first];
  }

  /** @param {number[]} ids */
  read(ids, scores = false) {
    let known = 0;
    const limit = Math.min(ids.length, scores ? this.#probs.length : this.#ids.length);
    while (known < limit && ids[known] === this.#ids[known]) known++;
    while (!this.#states[known]) known--;
    this.#ids = ids;
    this.#states.length = known + 1;
    this.#probs.splice(known);

    let state = this.#states[known] ?? this.first;
    for (let place = known; place < ids.length; place++) {
      const token = ids[place];
      if (scores) this.#probs.push(this.network.predict(state)[token]);
      if (token === this.reset) state = this.network.restart(state, token, this.first);
      else state = this.network.step(state, token);
      this.#states.push(state);
      if (place > RECENT_STATES && place % RECENT_STATES)
        this.#states[place - RECENT_STATES] = null;
    }
    return state;
  }

  /** @param {number[]} ids */
  probabilities(ids) {
    this.read(ids, true);
    return [...this.#probs];
  }
}
