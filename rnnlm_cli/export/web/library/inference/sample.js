// Generation: each sampled token is the next input, with the state kept.

/** @import { Vector } from "../network/matrix.js" */
/** @import { Tokenizer } from "../text/tokenizer.js" */
/** @import { Opening } from "./prompt.js" */
/** @import { Reader } from "./reader.js" */
import { argmax, sum } from "../network/matrix.js";
import { asArray, withoutPrefix } from "../text/normalise.js";
import { STAND_IN, WORD_START } from "../text/subwords.js";

/** @typedef {{minTokens: number, maxTokens: number, temperature: number, topK: number, topP: number, seed: number}} Sampling */

/**
 * @param {Tokenizer} tokenizer @param {Reader} reader @param {Opening[]} openings
 * @param {Sampling} options @param {string} mode @param {boolean} recalls
 */
export function* sampledPieces(tokenizer, { network, first }, openings, options, mode, recalls) {
  const vocab = tokenizer.tokens.length;
  const random = seededRandom(options.seed);
  const utf8 = new TextDecoder("utf-8", { ignoreBOM: true }); // a character comes with its last byte
  let atLineStart = false;
  // A network that recalls applies a low temperature itself.
  const ownTemperature = isGreedy(options) ? 0.5 : Math.min(1, options.temperature);
  const appliesAll = recalls && !isGreedy(options) && ownTemperature < 1;
  for (let count = 0; count < options.maxTokens; count++) {
    // At first there may be several openings. One of them and its token are drawn together.
    const probs = new Float32Array(openings.length * vocab);
    openings.forEach((opening, way) => {
      probs.set(opening.probs, way * vocab);
      probs[way * vocab + tokenizer.unk] = 0;
    });
    if (!sum(probs)) return;
    const chosen = choose(probs, options, random());
    const { state: before, shown } = openings[Math.floor(chosen / vocab)];
    const token = chosen % vocab;
    const endsSequence = token === tokenizer.eos && mode !== "stream";
    if (endsSequence && count + 1 >= options.minTokens) return;

    let bytes = withoutPrefix(tokenizer.spellings[token] ?? "\n", shown);
    if (endsSequence && mode !== "line") bytes += "\n";
    if (atLineStart && tokenizer.marksLineStart) bytes = withoutPrefix(bytes, " ");
    atLineStart = bytes.endsWith("\n");
    let text = utf8.decode(asArray(bytes), { stream: true }).replaceAll("\ufffd", "");
    if (tokenizer.writesSpaceInBytes) text = text.replaceAll(WORD_START, " ");
    yield text.replaceAll(STAND_IN, WORD_START);

    const state = endsSequence
      ? network.restart(before, token, first)
      : network.step(before, token);
    const next = network.predict(state, ownTemperature);
    openings = [{ probs: next, state, shown: "" }];
    if (appliesAll) options = { ...options, temperature: 1 };
  }
}

/** @param {{temperature: number, topK: number}} options */
const isGreedy = ({ temperature, topK }) => temperature < 1e-5 || topK === 1;

/** @param {Vector} probs @param {Sampling} options @param {number} uniform from 0 to 1 */
function choose(probs, { temperature, topK, topP }, uniform) {
  const likeliest = argmax(probs);
  if (isGreedy({ temperature, topK })) return likeliest;
  const weights =
    temperature === 1 ? probs : probs.map((p) => (p / probs[likeliest]) ** (1 / temperature));
  if (!topK && topP === 1) return indexAtShare(weights, uniform);
  // Keep the top k, and then the fewest that hold topP of what is left.
  const ranked = [...weights.keys()].sort((a, b) => weights[b] - weights[a]);
  const top = Float32Array.from(topK ? ranked.slice(0, topK) : ranked, (i) => weights[i]);
  return ranked[indexAtShare(top.subarray(0, indexAtShare(top, topP) + 1), uniform)];
}

/** Where the running sum reaches that share of the total. @param {Vector} weights @param {number} share */
export function indexAtShare(weights, share) {
  const goal = share * sum(weights);
  let index = 0;
  for (let running = weights[0]; running < goal; running += weights[index]) index++;
  return index;
}

/** Numbers between 0 and 1: a counter, scrambled by a hash. @param {number} seed */
export function seededRandom(seed) {
  let counter = (seed % 2 ** 32) ^ Math.floor(seed / 2 ** 32);
  return () => {
    let bits = (counter = (counter + 0x9e3779b9) | 0);
    bits = Math.imul(bits ^ (bits >>> 16), 0x85ebca6b);
    bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
    return (((bits ^ (bits >>> 16)) >>> 0) + 0.5) / 2 ** 32;
  };
}
