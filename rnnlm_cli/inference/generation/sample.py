"""Generation: each sampled token is the next input, with the state kept."""

from collections.abc import Iterator

import numpy as np

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.config import Sampling
from rnnlm_cli.inference.generation.prompt import Continuation, Prompt, Sample
from rnnlm_cli.models.interface import LanguageModel

BATCH = 64
_GREEDY_BELOW = 1e-5
_BLOCK = 128


def generate(
    model: LanguageModel, prompt: Prompt, options: Sampling, seed: int | None
) -> Iterator[str | Sample]:
    """For each sample in turn: its text, in pieces as they are made, and then the Sample."""
    seeds = np.random.SeedSequence(seed)
    for first in range(0, options.count, BATCH):
        random = np.random.default_rng(seeds.spawn(1)[0])
        texts = [Continuation(model, prompt) for _ in range(min(BATCH, options.count - first))]
        log_probs = np.zeros(len(texts))
        shown = 0
        for _ in _steps(model, prompt, texts, log_probs, options, random):
            yield from texts[0].parts[shown:]
            shown = len(texts[0].parts)
        for index, text in enumerate(texts):
            if index:
                yield "".join(text.parts)
            yield text.sample(log_probs[index])


def _steps(
    model: LanguageModel,
    prompt: Prompt,
    texts: list[Continuation],
    log_probs: Floats,
    options: Sampling,
    random: np.random.Generator,
) -> Iterator[None]:
    """The sampling loop. It extends `texts` and `log_probs`, and yields after each token."""
    always = banned_tokens(model, options)
    banned = sorted({*always, *prompt.ruled_out})
    alive = np.arange(len(texts))
    logits, state = prompt.read()
    logits, state = logits.repeat(len(texts), axis=0), model.select(state, np.zeros_like(alive))
    for remaining in reversed(range(options.max_tokens)):
        # Always BATCH numbers: a sample does not depend on how many others are asked for.
        tokens, token_log_probs = choose(logits, random.random(BATCH)[alive], options, banned)
        log_probs[alive] += token_log_probs
        banned = always
        for index, token in zip(alive.tolist(), tokens.tolist(), strict=True):
            texts[index].push(token)
        yield
        going = [column for column, index in enumerate(alive.tolist()) if not texts[index].ended]
        if not going or not remaining:
            return
        if len(going) < len(alive):
            alive, tokens, state = alive[going], tokens[going], model.select(state, np.array(going))
        logits, state = model.predict(tokens[None], state)


def banned_tokens(model: LanguageModel, options: Sampling) -> list[int]:
    return model.tokenizer.never_predicted + ([] if options.allow_unk else [model.tokenizer.unk])


def choose(
    logits: Floats, uniforms: Floats, options: Sampling, banned: list[int]
) -> tuple[Ids, Floats]:
    """A token for each row of `[batch, vocab]` logits, and its untempered log probability."""
    held = logits[:, banned]
    logits[:, banned] = -np.inf
    logits -= (peak := logits.max(1, keepdims=True))
    weights = np.exp(logits)
    with np.errstate(over="ignore"):
        log_total = np.log(weights.sum(1) + np.exp(held - peak, dtype=np.float64).sum(1))
        if options.temperature < _GREEDY_BELOW:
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
    block_weights = np.add.reduceat(weights, np.arange(0, vocab_size, _BLOCK), axis=1)
    mass = block_weights.cumsum(1, dtype=np.float64)
    point = uniforms * mass[:, -1]
    block = (mass <= point[:, None]).sum(1)
    within = 1 - (mass[rows, block] - point) / block_weights[rows, block]
    ids = block[:, None] * _BLOCK + np.arange(_BLOCK)
    mass = (weights[rows[:, None], ids % vocab_size] * (ids < vocab_size)).cumsum(1, np.float64)
    return ids[rows, (mass <= within.clip(0, 1 - 1e-12)[:, None] * mass[:, -1:]).sum(1)]
