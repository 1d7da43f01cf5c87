// A network together with a memory. models/recall/evidence.py explains the parts and the gate.

/** @import { Vector } from "../network/matrix.js" */
/** @import { Network, State } from "../network/network.js" */
/** @import { Entry } from "./memory.js" */
import { scale, sum } from "../network/matrix.js";
import { GATE } from "./gate.js";
import { Archive, COUNT_FADING, Memory, WINDOW } from "./memory.js";

const SHARPNESS = 8;
const MOST_COPIED_NATS = 20;
const COMMONEST = 256;
const LEAST_PROBABILITY = Math.exp(-20);
/** The weight of a token in three averages, by its age. */
const BY_AGE = Array.from({ length: WINDOW + 1 }, (_, age) => [
  1 / (age + 20),
  age ** -0.4,
  age < 40 ? 0.6 ** age : 0,
]);

/**
 * The plain network's state and the memory. `id` is missing until a first token has been read.
 * @typedef {State & {plain: State, memory: Memory}} RecallingState
 */

export class RecallingNetwork {
  #plain;
  #spellings;
  #commonest;

  /** @param {Network} plain @param {(string | undefined)[]} spellings the bytes of each token */
  constructor(plain, spellings, archive = emptyArchive(plain)) {
    const { bias, zeroState } = plain;
    this.#plain = plain;
    this.#spellings = spellings;
    this.#commonest = [...bias.keys()].sort((a, b) => bias[b] - bias[a] || 0).slice(0, COMMONEST);
    /** @type {RecallingState} */
    this.zeroState = { ...zeroState, plain: zeroState, memory: new Memory(archive) };
  }

  /**
   * One that has also read those ids. The plain network reads only the last of them.
   * @param {number[]} ids @param {number} start the first input @param {number} [reset] a token that begins a new text
   */
  remembering(ids, start, reset) {
    const { archive } = this.zeroState.memory;
    const memory = new Memory(archive.plusTokens(ids.slice(0, -WINDOW), archive.window));
    const first = this.step({ ...this.zeroState, memory }, start);
    let state = first;
    for (const token of ids.slice(-WINDOW)) {
      state = token === reset ? this.restart(state, token, first) : this.step(state, token);
    }
    const whole = state.memory.archive.plus(state.memory.fresh);
    return new RecallingNetwork(this.#plain, this.#spellings, whole);
  }

  /** @param {any} state @param {number} token @returns {RecallingState} */
  step(state, token) {
    const plain = this.#plain.step(state.plain, token);
    return { ...plain, plain, memory: state.id ? this.#memoryAfter(state, token) : state.memory };
  }

  /** The memory goes on. @param {any} state @param {number} token @param {any} first @returns {RecallingState} */
  restart(state, token, first) {
    return { ...first, memory: this.#memoryAfter(state, token) };
  }

  /** @param {RecallingState} state @param {number} token */
  #memoryAfter({ plain, memory }, token) {
    return memory.after(token, this.#plain.predict(plain)[token], directionOf(plain.output));
  }

  /**
   * Only a sampler gives a temperature. Recall would feed on itself, and loop. So that sharpens
   * only the plain network, which alone chooses the token after a long copy.
   * @param {any} state @param {number} [temperature]
   */
  predict(state, temperature) {
    /** @type {RecallingState} */
    const { plain, memory } = state;
    const { archive, fresh } = memory;
    let probs = this.#plain.predict(plain);
    const matches = memory.matches();
    const last = matches.map((found) => found[0]?.follower);
    const ofFollowers = matches.map((found) => {
      const weights = Float32Array.from(found, ({ age }) => (age + 20) ** -0.25);
      return scale(weights, 1 / sum(weights));
    });
    const fading = COUNT_FADING ** fresh.length;
    const freshCount = (COUNT_FADING * (1 - fading)) / (1 - COUNT_FADING);
    const read = fading * archive.total + freshCount;
    const recent = [...archive.window, ...fresh].slice(-WINDOW);
    const { ofRecent, totals, sums } = weigh(recent, directionOf(plain.output), probs);

    const common = Float32Array.from(this.#commonest, (token) => probs[token]);
    const logProbs = last.map((token) => Math.log(Math.max(LEAST_PROBABILITY, probs[token])));
    const inputs = [
      ...matches.map((found) => Math.log1p(found.length)),
      ...matches.map((found) => Math.log1p(found[0]?.age ?? 0)),
      ...matches.map((found, n) =>
        sum(ofFollowers[n].filter((_, i) => found[i].follower === last[n])),
      ),
      ...last.slice(1).map((token, n) => Number(token !== undefined && token === last[n])),
      Math.log1p(read),
      ...totals.map((total) => Math.log(total + 1e-12)),
      ...sums.map(([all]) => Math.log1p(all)),
      ...sums.flatMap(([all, short, long]) => [short / (all + 1), long / (all + 1)]),
      ...logProbs.map((logProb) => logProb || 0),
      ...logProbs.map((logProb) => Math.exp(logProb) || 0),
      sum(common),
      Math.max(...common),
    ];
    const hasMatches = matches.map((found) => found.length > 0);
    const isPresent = [...hasMatches, ...hasMatches, ...Array(5).fill(read > 0)];
    const [plainShare, ...shares] = gateShares(inputs, isPresent);

    if (temperature) {
      const peak = probs.reduce((a, b) => Math.max(a, b));
      probs = probs.map((p) => (p / peak) ** (1 / temperature));
      scale(probs, 1 / sum(probs));
      const isInWord = /^[\w\x80-\xdf]/.test(this.#spellings[last[1]] ?? "");
      const copied = memory.copiedNats(this.zeroState.memory.archive.length);
      if (copied > MOST_COPIED_NATS * (isInWord ? 4 : 1)) return probs;
    }
    scale(probs, plainShare);
    if (!read) return probs;
    matches.forEach((found, n) => {
      found.forEach(({ follower }, i) => (probs[follower] += shares[n] * ofFollowers[n][i]));
      if (found.length) probs[last[n]] += shares[matches.length + n];
    });
    const [countShare, ...recentShares] = shares.slice(2 * matches.length);
    for (let token = 0; token < probs.length; token++) {
      probs[token] += (countShare * fading * archive.counts[token]) / read;
    }
    fresh.forEach(({ token }, i) => {
      probs[token] += (countShare * COUNT_FADING ** (fresh.length - i)) / read;
    });
    ofRecent.forEach((weights, part) => {
      const factor = recentShares[part] / totals[part];
      for (let i = 0; i < recent.length; i++) probs[recent[i].token] += factor * weights[i];
    });
    return probs;
  }
}

/** @param {Network} network */
function emptyArchive(network) {
  return new Archive(new Int32Array(), [], new Float64Array(network.bias.length));
}

/** @param {Vector} h */
function directionOf(h) {
  return scale(h.slice(), 1 / (Math.sqrt(sum(h.map((value) => value * value))) + 1e-9));
}

/**
 * The recent tokens' weights in four parts, and three averages of their notes.
 * @param {Entry[]} recent @param {Vector} now @param {Vector} probs the plain network's
 */
function weigh(recent, now, probs) {
  const ofRecent = Array.from({ length: 4 }, () => new Float32Array(recent.length));
  const sums = BY_AGE[0].map(() => [0, 0, 0]);
  for (let place = 0; place < recent.length; place++) {
    const { token, notes, direction } = recent[place];
    const byAge = BY_AGE[recent.length - place];
    let cosine = 0;
    for (let i = 0; i < now.length; i++) cosine += now[i] * direction[i];
    const kernel = Math.exp(SHARPNESS * (cosine - 1));
    const similar = kernel * byAge[1] * notes[0];
    ofRecent[0][place] = byAge[0] * notes[0] * notes[0];
    const gain = Math.max(LEAST_PROBABILITY, probs[token]) * Math.exp(notes[0]);
    ofRecent[1][place] = similar * Math.sqrt(gain);
    ofRecent[2][place] = similar * kernel;
    ofRecent[3][place] = similar * kernel * kernel * kernel;
    for (let n = 0; n < 3; n++) {
      for (let note = 0; note < 3; note++) sums[n][note] += byAge[n] * notes[note];
    }
  }
  return { ofRecent, totals: ofRecent.map((weights) => sum(weights) + 1e-37), sums };
}

/** The plain network's share, and then each part's. @param {number[]} inputs @param {boolean[]} isPresent */
function gateShares(inputs, isPresent) {
  let x = inputs;
  for (const layer of GATE.layers) {
    const withBias = [...x, 1];
    const z = layer[0].map(() => 0);
    layer.forEach((row, i) => row.forEach((weight, j) => (z[j] += withBias[i] * weight)));
    const activation = layer === GATE.layers.at(-1) ? Math.exp : Math.tanh;
    x = z.map((value) => activation(value / GATE.scale));
  }
  const odds = [1, ...x.map((value, part) => (isPresent[part] ? value : 0))];
  const total = odds.reduce((a, b) => a + b);
  return odds.map((value) => value / total);
}
