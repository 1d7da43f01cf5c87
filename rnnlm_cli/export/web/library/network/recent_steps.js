// While a word is typed, each key asks for many of the steps that the key before it did.

/** @import { Vector } from "./matrix.js" */
/** @import { State } from "./network.js" */
import { Network } from "./network.js";

const MOST_STEPS = 256;
const MOST_NUMBERS = 3e6;

export class CachingNetwork extends Network {
  /** By the state before and the token, oldest first. @type {Map<string, State>} */
  #steps = new Map();
  #count = 0;

  /** @param {State} before @param {number} token */
  step(before, token) {
    const key = `${before.id} ${token}`;
    const state = this.#steps.get(key) ?? { ...super.step(before, token), id: ++this.#count };
    this.#steps.delete(key);
    this.#steps.set(key, state);
    for (const [oldKey, old] of this.#steps) {
      if (this.#steps.size <= Math.min(MOST_STEPS, 1 + MOST_NUMBERS / this.bias.length)) break;
      old.probs = null; // for good
      this.#steps.delete(oldKey);
    }
    return state;
  }

  /** The caller may change the result. @param {State} state @returns {Vector} */
  predict(state) {
    return state.probs === null
      ? super.predict(state)
      : (state.probs ??= super.predict(state)).slice();
  }
}
