// Lookup tables: a learnt row for each frequent n-gram of the input tokens.
// A key has `order` digits: the tokens' ids + 1, oldest first, after zeros if it is shorter.

/** @import { IntegerReader } from "../storage/integers.js" */

export class LookupTable {
  /** @param {IntegerReader} reader @param {number} rows @param {number} width @param {number} order */
  constructor(reader, rows, width, order) {
    this.width = width;
    this.order = order;
    this.multiples = new Int8Array(rows * width);
    this.steps = reader.readRounded(this.multiples, rows, width);
    this.keys = new Int32Array(rows * order);
  }

  /** Where a key begins as the one before it, a digit is a rise. @param {IntegerReader} reader */
  readKeys(reader) {
    const beginsAlike = new Uint8Array(this.steps.length).fill(1);
    for (let place = 0; place < this.order; place++) {
      const alike = beginsAlike.reduce((count, flag) => count + flag);
      const rises = reader.read(alike);
      const digits = reader.read(beginsAlike.length - alike);
      let [digit, risesUsed] = [0, 0];
      for (let row = 0; row < beginsAlike.length; row++) {
        const before = digit;
        digit = beginsAlike[row] ? before + rises[risesUsed++] : digits[row - risesUsed];
        if (digit !== before) beginsAlike[row] = 0;
        this.keys[row * this.order + place] = digit;
      }
    }
  }

  /** The sum of the rows for the last 1, 2... tokens. @param {number[]} digits oldest first */
  summedRows(digits) {
    const summed = new Float32Array(this.width);
    for (let zeros = this.order - 1; zeros >= 0; zeros--) {
      const row = digits[zeros] ? this.#find([...digits].fill(0, 0, zeros)) : 0;
      for (let i = 0; i < this.width; i++) {
        summed[i] += this.steps[row] * this.multiples[row * this.width + i];
      }
    }
    return summed;
  }

  /** A binary search. All n-grams without a row share row 0. @param {number[]} key */
  #find(key) {
    let [low, high] = [0, this.steps.length];
    while (low < high) {
      const row = (low + high) >> 1;
      const place = key.findIndex((digit, i) => digit !== this.keys[row * this.order + i]);
      if (place < 0) return row;
      if (key[place] < this.keys[row * this.order + place]) high = row;
      else low = row + 1;
    }
    return 0;
  }
}
