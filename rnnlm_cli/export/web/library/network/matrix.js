// Vectors and matrices.

/** @import { IntegerReader } from "../storage/integers.js" */
/** @typedef {Float64Array} Vector */

export class Matrix {
  /** @param {IntegerReader} reader @param {number} rows @param {number} width */
  constructor(reader, rows, width) {
    this.rows = rows;
    this.width = width;
    this.values = new Float32Array((rows + 3) * width); // `times` reads four rows at once
    reader.readRounded(this.values, rows, width).forEach((step, row) => {
      for (let i = row * width; i < (row + 1) * width; i++) this.values[i] *= step;
    });
  }

  /** @param {number} row @returns {Vector} */
  row(row) {
    return new Float64Array(this.values.subarray(row * this.width, (row + 1) * this.width));
  }

  /** M x. Four sums side by side are much quicker than one. @param {Vector} x @returns {Vector} */
  times(x) {
    const { rows, width, values } = this;
    const product = new Float64Array(rows + 3);
    for (let row = 0; row < rows; row += 4) {
      let [a, b, c, d] = [0, 0, 0, 0];
      for (let i = 0, place = row * width; i < width; i++, place++) {
        a += x[i] * values[place];
        b += x[i] * values[place + width];
        c += x[i] * values[place + 2 * width];
        d += x[i] * values[place + 3 * width];
      }
      product[row] = a;
      product[row + 1] = b;
      product[row + 2] = c;
      product[row + 3] = d;
    }
    return product.subarray(0, rows);
  }

  /** x M. @param {Vector} x @returns {Vector} */
  weightedRows(x) {
    const { rows, width, values } = this;
    const product = new Float64Array(width);
    for (let row = 0; row < rows; row++) {
      for (let i = 0; i < width; i++) product[i] += x[row] * values[row * width + i];
    }
    return product;
  }
}

/** Adds `b` to `a`, and returns `a`. @param {Vector} a @param {Vector} b */
export function add(a, b) {
  for (let i = 0; i < a.length; i++) a[i] += b[i];
  return a;
}

/** Multiplies `a` by a number, and returns it. @param {Vector} a @param {number} factor */
export function scale(a, factor) {
  for (let i = 0; i < a.length; i++) a[i] *= factor;
  return a;
}

/** @param {Vector} a */
export function sum(a) {
  let total = 0;
  for (let i = 0; i < a.length; i++) total += a[i];
  return total;
}

/** The index of the first largest value. @param {Vector} a */
export function argmax(a) {
  let best = 0;
  for (let i = 1; i < a.length; i++) if (a[i] > a[best]) best = i;
  return best;
}

/** Turns logits into probabilities. @param {Vector} logits */
export function softmax(logits) {
  const peak = logits[argmax(logits)];
  for (let i = 0; i < logits.length; i++) logits[i] = Math.exp(logits[i] - peak);
  return scale(logits, 1 / sum(logits));
}
