// The lists of whole numbers in which a model file holds its weights.

const LIST_LENGTH = 65536; // about so many weights are one list

/** 0, 1, 2, 3, 4 stand for 0, −1, 1, −2, 2. @param {Int32Array} n */
function signed(n) {
  for (let i = 0; i < n.length; i++) n[i] = (n[i] >> 1) ^ ((n[i] << 31) >> 31);
  return n;
}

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
    const allOnes = (2 ** bits - 1) | 0;
    const tooLarge = [];
    for (let i = 0; i < count; i++) {
      let number = 0;
      if (bits < 8) number = (bytes[(i * bits) >> 3] >> ((i * bits) & 7)) & allOnes;
      else for (let k = 0; k < bits / 8; k++) number |= bytes[k * count + i] << (8 * k);
      numbers[i] = number;
      if (number === allOnes) tooLarge.push(i);
    }
    const more = this.read(tooLarge.length);
    tooLarge.forEach((i, k) => (numbers[i] += more[k]));
    return numbers;
  }

  /**
   * Fills a table with whole numbers, and gives the step that each row's are multiples of.
   * @param {Int8Array | Float32Array} table @param {number} rows @param {number} width
   */
  readRounded(table, rows, width) {
    const [highest] = signed(this.read(1));
    const drops = this.read(rows);
    // The rows come with the finest steps first.
    const ordered = new Float64Array(drops).map((drop, row) => (1e6 - drop) * rows + row).sort();
    const rowsInList = Math.max(1, Math.floor(LIST_LENGTH / width));
    for (let first = 0; first < rows; first += rowsInList) {
      const listed = ordered.slice(first, first + rowsInList);
      const multiples = signed(this.read(listed.length * width));
      listed.forEach((key, k) => {
        table.set(multiples.subarray(k * width, (k + 1) * width), (key % rows) * width);
      });
    }
    return new Float32Array(drops).map((drop) => 2 ** ((highest - drop) / 2));
  }
}
