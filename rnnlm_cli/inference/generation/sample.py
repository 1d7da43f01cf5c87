"""Generation: each sampled token is the next input, with the state kept."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from rnnlm_cli.arrays import Floats, Ids, log_softmax
from rnnlm_cli.inference.generation.constraints import Constraints
from rnnlm_cli.inference.generation.prompt import Continuation, Prompt, Sample
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.network.weights import IMPOSSIBLE
from rnnlm_cli.settings.inference import Sampling

_BATCH = 64
_BLOCK = 128  # tokens


def generate(
    model: LanguageModel, prompt: Prompt, options: Sampling, seed: int | None, endless: bool = False
) -> Iterator[str | Sample]:
    """For each sample in turn: its text, in pieces as they are made, and then the Sample."""
    seeds = np.random.SeedSequence(seed)
    constraints = Constraints(model, prompt, options)
    samples_left = math.inf if endless else options.count
    while samples_left > 0:
        batch_size = int(min(_BATCH, samples_left))
        samples_left -= batch_size
        random = np.random.default_rng(seeds.spawn(1)[0])
        texts = [Continuation(model, prompt, constraints.end_token) for _ in range(batch_size)]
        log_probs = np.zeros(batch_size)
        # The first sample is shown while it grows, and the others when the batch is done.
        parts_shown = 0
        for _ in _steps(model, prompt, constraints, texts, log_probs, options, random):
            yield from texts[0].parts[parts_shown:]
            parts_shown = len(texts[0].parts)
        yield texts[0].sample(log_probs[0])
        for text, log_prob in zip(texts[1:], log_probs[1:], strict=True):
            yield "".join(text.parts)
            yield text.sample(log_prob)


def _steps(
    model: LanguageModel,
    prompt: Prompt,
    constraints: Constraints,
    texts: list[Continuation],
    log_probs: Floats,
    options: Sampling,
    random: np.random.Generator,
) -> Iterator[None]:
    """The sampling loop. It extends `texts` and `log_probs`, and yields after each token."""
    unfinished = np.arange(len(texts))
    # Always a whole batch of numbers: a sample does not depend on how many others are asked for.
    uniforms = random.random(_BATCH)[unfinished]
    ways, tokens = _choose_first(constraints.first_log_probs, uniforms, options)
    log_probs += constraints.first_log_probs[ways, tokens]
    for text, way, token in zip(texts, ways.tolist(), tokens.tolist(), strict=True):
        text.push(token, prompt.openings.shown[way])
    yield
    state = model.select(prompt.openings.state, ways)
    places = constraints.select(constraints.first_places, ways)

    for tokens_left in reversed(range(1, options.max_tokens)):
        if constraints.end_token in tokens.tolist():
            going_on = np.flatnonzero(tokens != constraints.end_token)
            if not len(going_on):
                return
            unfinished = unfinished[going_on]
            tokens = tokens[going_on]
            state = model.select(state, going_on)
            places = constraints.select(places, going_on)
        logits, state = model.predict(tokens[None], state)
        uniforms = random.random(_BATCH)[unfinished]
        if places:
            places = constraints.advance(places, tokens)
            ruled_out = constraints.ruled_out(places, tokens_left)
            tokens, token_log_probs = _choose_in_pattern(logits, uniforms, options, ruled_out)
        else:
            tokens, token_log_probs = choose(logits, uniforms, options, constraints.banned)
        log_probs[unfinished] += token_log_probs
        for index, token in zip(unfinished.tolist(), tokens.tolist(), strict=True):
            texts[index].push(token)
        yield


def choose(
    logits: Floats, uniforms: Floats, options: Sampling, banned: list[int]
) -> tuple[Ids, Floats]:
    """A token for each row of `[batch, vocab]` logits, and its untempered log probability.

    `uniforms` has a random number from 0 to 1 for each row. The logits are overwritten.
    """
    banned_logits = logits[:, banned]
    logits[:, banned] = -np.inf
    peak = logits.max(1, keepdims=True)
    logits -= peak
    weights = np.exp(logits)
    with np.errstate(over="ignore"):
        # A banned token is never drawn, but it keeps its share of the probability.
        banned_weight = np.exp(banned_logits - peak, dtype=np.float64).sum(1)
        log_total = np.log(weights.sum(1) + banned_weight)
        if options.is_greedy:
            tokens = logits.argmax(1)
        else:
            if options.temperature != 1:
                weights = np.exp(logits * np.float32(max(1 / options.temperature, 1e-12)))
            tokens = _inverse_cdf(_truncated(weights, options.top_k, options.top_p), uniforms)
    return tokens, logits[np.arange(len(logits)), tokens] - log_total


def _choose_first(log_probs: Floats, uniforms: Floats, options: Sampling) -> tuple[Ids, Ids]:
    """A way to spell the end of the prompt and the first new token, drawn together."""
    possible = np.flatnonzero(log_probs > -np.inf)
    rows = np.tile(log_probs.flat[possible], (len(uniforms), 1))
    chosen, _ = choose(rows, uniforms, options, banned=[])
    return np.divmod(possible[chosen], log_probs.shape[1])


def _choose_in_pattern(
    logits: Floats, uniforms: Floats, options: Sampling, ruled_out: NDArray[np.bool_]
) -> tuple[Ids, Floats]:
    """As `choose`, but each row has its own banned tokens."""
    allowed = np.where(ruled_out, np.float32(-np.inf), logits.clip(min=IMPOSSIBLE))
    tokens, _ = choose(allowed, uniforms, options, banned=[])
    return tokens, log_softmax(logits)[np.arange(len(logits)), tokens]


def _truncated(weights: Floats, top_k: int, top_p: float) -> Floats:
    """Zero all but the top k, then all but the fewest that hold top_p of what is left."""
    if not top_k and top_p == 1:
        return weights
    ranked = np.sort(weights, axis=1)[:, ::-1]
    if top_k:
        ranked = ranked[:, :top_k]
    running_sum = ranked.cumsum(1, dtype=np.float64)
    kept_count = (running_sum < top_p * running_sum[:, -1:]).sum(1, keepdims=True) + 1
    least_kept = np.take_along_axis(ranked, kept_count - 1, axis=1)
    above = weights > least_kept
    tied = weights == least_kept
    if ((above | tied).sum(1, keepdims=True) > kept_count).any():  # ties go to the lower ids
        room_for_ties = kept_count - above.sum(1, keepdims=True)
        tied &= tied.cumsum(1) <= room_for_ties
    return np.where(above | tied, weights, 0)


def _inverse_cdf(weights: Floats, uniforms: Floats) -> Ids:
    """Draw a block of tokens, then a token in it: a running sum of every weight is slow."""
    vocab_size = weights.shape[1]
    if vocab_size <= _BLOCK:
        return _index_at_share(weights, uniforms)
    rows = np.arange(len(weights))
    block_weights = np.add.reduceat(weights, np.arange(0, vocab_size, _BLOCK), axis=1)
    running_sum = block_weights.cumsum(1, dtype=np.float64)
    point = uniforms * running_sum[:, -1]
    block = (running_sum <= point[:, None]).sum(1)
    share_of_block = 1 - (running_sum[rows, block] - point) / block_weights[rows, block]

    ids = block[:, None] * _BLOCK + np.arange(_BLOCK)
    token_weights = weights[rows[:, None], ids % vocab_size]
    token_weights[ids >= vocab_size] = 0  # the last block is not full
    return ids[rows, _index_at_share(token_weights, share_of_block.clip(0, 1 - 1e-12))]


def _index_at_share(weights: Floats, shares: Floats) -> Ids:
    """In each row, the first index at which the running sum passes that share of the total."""
    running_sum = weights.cumsum(1, dtype=np.float64)
    return (running_sum <= shares[:, None] * running_sum[:, -1:]).sum(1)
