// The lists of whole numbers in which a model file holds its weights.

const LIST_LENGTH = 65536; // about so many weights are one list

export class IntegerReader {
  #unread;

  /** @param {Uint8Array} bytes */
  constructor(bytes) {
    this.#unread = bytes;
  }

  /** @param {number} count @returns {Int32Array} */
  read(count) {
    if (!count) return new Int32Array(0);
    const bits = this.#unread[0];
    const size = Math.ceil((count * bits) / 8);
    const bytes = this.#unread.subarray(1, 1 + size);
    if (bytes.length !== size) throw new Error("too few bytes");
    this.#unread = this.#unread.subarray(1 + size);

    const numbers = new Int32Array(count);
    const allOnes = 2 ** bits - 1;
    const tooLarge = [];
    for (let i = 0; i < count; i++) {
      if (bits < 8) numbers[i] = (bytes[(i * bits) >> 3] >> ((i * bits) & 7)) & allOnes;
      else for (let k = 0; k < bits / 8; k++) numbers[i] |= bytes[k * count + i] << (8 * k);
      if (numbers[i] === allOnes) tooLarge.push(i);
    }
    const more = this.read(tooLarge.length);
    tooLarge.forEach((i, k) => (numbers[i] += more[k]));
    return numbers;
  }

  /** 0, 1, 2, 3, 4 stand for 0, −1, 1, −2, 2. @param {number} count */
  readSigned(count) {
    const numbers = this.read(count);
    for (let i = 0; i < count; i++) numbers[i] = (numbers[i] >> 1) ^ -(numbers[i] & 1);
    return numbers;
  }

  /**
   * Fills a table with whole numbers, and gives the step that each row's are multiples of.
   * @param {Int8Array | Float32Array} table @param {number} rows @param {number} width
   */
  readRounded(table, rows, width) {
    const [highest] = this.readSigned(1);
    const levels = this.read(rows).map((drop) => highest - drop);
    const ordered = [...levels.keys()].sort((a, b) => levels[a] - levels[b]);
    const rowsInList = Math.max(1, Math.floor(LIST_LENGTH / width));
    for (let first = 0; first < rows; first += rowsInList) {
      const listed = ordered.slice(first, first + rowsInList);
      const multiples = this.readSigned(listed.length * width);
      listed.forEach((row, k) => {
        for (let i = 0; i < width; i++) table[row * width + i] = multiples[k * width + i];
      });
    }
    return new Float32Array(levels).map((level) => 2 ** (level / 2));
  }
}
