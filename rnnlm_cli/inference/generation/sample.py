"""Generation: each sampled token is the next input, with the state kept."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from rnnlm_cli.arrays import Floats, Ids, log_softmax
from rnnlm_cli.inference.generation.prompt import Continuation, Prompt, Sample
from rnnlm_cli.inference.generation.rules import Rules
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.network.weights import IMPOSSIBLE
from rnnlm_cli.settings.inference import Sampling

BATCH = 64
_BLOCK = 128


def generate(
    model: LanguageModel, prompt: Prompt, options: Sampling, seed: int | None, endless: bool = False
) -> Iterator[str | Sample]:
    """For each sample in turn: its text, in pieces as they are made, and then the Sample."""
    seeds, rules = np.random.SeedSequence(seed), Rules(model, prompt, options)
    left = math.inf if endless else options.count
    while left > 0:
        random = np.random.default_rng(seeds.spawn(1)[0])
        texts = [Continuation(model, prompt, rules.final) for _ in range(int(min(BATCH, left)))]
        log_probs, left = np.zeros(len(texts)), left - BATCH
        shown = 0
        for _ in _steps(model, prompt, rules, texts, log_probs, options, random):
            yield from texts[0].parts[shown:]
            shown = len(texts[0].parts)
        for index, text in enumerate(texts):
            if index:
                yield "".join(text.parts)
            yield text.sample(log_probs[index])


def _steps(
    model: LanguageModel,
    prompt: Prompt,
    rules: Rules,
    texts: list[Continuation],
    log_probs: Floats,
    options: Sampling,
    random: np.random.Generator,
) -> Iterator[None]:
    """The sampling loop. It extends `texts` and `log_probs`, and yields after each token."""
    alive, state, places = np.arange(len(texts)), prompt.openings.state, rules.places
    # Always BATCH numbers: a sample does not depend on how many others are asked for.
    ways, tokens = _choose_first(rules.first, random.random(BATCH)[alive], options)
    log_probs += rules.first[ways, tokens]
    for text, way, token in zip(texts, ways.tolist(), tokens.tolist(), strict=True):
        text.push(token, prompt.openings.shown[way])
    yield
    state, places = model.select(state, ways), [places[way] for way in ways if places]
    for left in reversed(range(1, options.max_tokens)):
        if rules.final in tokens.tolist():
            if not len(going := np.flatnonzero(tokens != rules.final)):
                return
            alive, tokens, state = alive[going], tokens[going], model.select(state, going)
            places = [places[column] for column in going if places]
        places = rules.advance(places, tokens)
        logits, state = model.predict(tokens[None], state)
        banned = rules.ruled_out(places, left) if places else rules.banned
        tokens, token_log_probs = choose(logits, random.random(BATCH)[alive], options, banned)
        log_probs[alive] += token_log_probs
        for index, token in zip(alive.tolist(), tokens.tolist(), strict=True):
            texts[index].push(token)
        yield


def _choose_first(log_probs: Floats, uniforms: Floats, options: Sampling) -> tuple[Ids, Ids]:
    """A way to spell the end of the prompt and the first new token, drawn together."""
    possible = np.flatnonzero(log_probs > -np.inf)
    chosen, _ = choose(np.tile(log_probs.flat[possible], (len(uniforms), 1)), uniforms, options, [])
    return np.divmod(possible[chosen], log_probs.shape[1])


def choose(
    logits: Floats, uniforms: Floats, options: Sampling, banned: list[int] | NDArray[np.bool_]
) -> tuple[Ids, Floats]:
    """A token for each row of `[batch, vocab]` logits, and its untempered log probability.

    `banned` lists tokens for all rows, or marks them row by row.
    """
    if not isinstance(banned, list):
        log_probs = log_softmax(logits)
        allowed = np.where(banned, np.float32(-np.inf), logits.clip(min=IMPOSSIBLE))
        tokens, _ = choose(allowed, uniforms, options, [])
        return tokens, log_probs[np.arange(len(logits)), tokens]
    held = logits[:, banned]
    logits[:, banned] = -np.inf
    logits -= (peak := logits.max(1, keepdims=True))
    weights = np.exp(logits)
    with np.errstate(over="ignore"):
        log_total = np.log(weights.sum(1) + np.exp(held - peak, dtype=np.float64).sum(1))
        if options.is_greedy:
            tokens = logits.argmax(1)
        else:
            if options.temperature != 1:
                weights = np.exp(logits * np.float32(max(1 / options.temperature, 1e-12)))
            tokens = _inverse_cdf(_truncated(weights, options.top_k, options.top_p), uniforms)
    return tokens, logits[np.arange(len(logits)), tokens] - log_total


def _truncated(weights: Floats, top_k: int, top_p: float) -> Floats:
    """Zero all but the top k, then all but the fewest that hold top_p of what is left."""
    if not top_k and top_p == 1:
        return weights
    ranked = np.sort(weights, axis=1)[:, ::-1][:, : top_k or None]
    mass = ranked.cumsum(1, dtype=np.float64)
    kept = (mass < top_p * mass[:, -1:]).sum(1, keepdims=True) + 1
    least = np.take_along_axis(ranked, kept - 1, axis=1)
    above, tied = weights > least, weights == least
    if ((above | tied).sum(1, keepdims=True) > kept).any():  # ties go to the lower ids
        tied &= tied.cumsum(1) <= kept - above.sum(1, keepdims=True)
    return weights * (above | tied)


def _inverse_cdf(weights: Floats, uniforms: Floats) -> Ids:
    """Draw a block of tokens, then a token in it: a running sum of every weight is slow."""
    rows, vocab_size = np.arange(len(weights)), weights.shape[1]
    if vocab_size <= _BLOCK:
        mass = weights.cumsum(1, dtype=np.float64)
        return (mass <= uniforms[:, None] * mass[:, -1:]).sum(1)
    block_weights = np.add.reduceat(weights, np.arange(0, vocab_size, _BLOCK), axis=1)
    mass = block_weights.cumsum(1, dtype=np.float64)
    point = uniforms * mass[:, -1]
    block = (mass <= point[:, None]).sum(1)
    within = 1 - (mass[rows, block] - point) / block_weights[rows, block]
    ids = block[:, None] * _BLOCK + np.arange(_BLOCK)
    mass = (weights[rows[:, None], ids % vocab_size] * (ids < vocab_size)).cumsum(1, np.float64)
    return ids[rows, (mass <= within.clip(0, 1 - 1e-12)[:, None] * mass[:, -1:]).sum(1)]
