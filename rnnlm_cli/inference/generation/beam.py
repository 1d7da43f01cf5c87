"""Beam search: the likeliest continuations of a prompt."""

import numpy as np

from rnnlm_cli.arrays import log_softmax
from rnnlm_cli.config import Sampling
from rnnlm_cli.inference.generation.prompt import Continuation, Prompt, Sample
from rnnlm_cli.inference.generation.sample import banned_tokens
from rnnlm_cli.models.interface import LanguageModel


def beam_search(
    model: LanguageModel, prompt: Prompt, width: int, options: Sampling
) -> list[Sample]:
    """The best `width` found, best first. Each ends at <eos> or at `options.max_tokens`."""
    final = None if model.sequence == "stream" else model.tokenizer.eos
    found: list[tuple[float, list[int]]] = []
    paths: list[list[int]] = [[]]
    scores = np.zeros(1)
    logits, state = prompt.read()
    for step in range(options.max_tokens):
        extended = scores[:, None] + log_softmax(logits)
        extended[:, banned_tokens(model, options) + ([] if step else prompt.ruled_out)] = -np.inf
        if final is not None:
            found += [
                (s, [*path, final])
                for s, path in zip(extended[:, final], paths, strict=True)
                if s > -np.inf
            ]
            found = sorted(found, reverse=True)[:width]
            extended[:, final] = -np.inf
        # A path only gets less likely, so one that already trails `width` whole ones is dropped.
        floor = found[-1][0] if len(found) == width else -np.inf
        best = np.argpartition(-extended, min(width, extended.size - 1), axis=None)[:width]
        columns, tokens = np.divmod(best[extended.flat[best] > floor], extended.shape[1])
        scores = extended[columns, tokens]
        paths = [[*paths[c], t] for c, t in zip(columns.tolist(), tokens.tolist(), strict=True)]
        if not paths:
            break
        logits, state = model.predict(tokens[None], model.select(state, columns))

    samples = []
    for log_prob, path in sorted([*found, *zip(scores, paths, strict=True)], reverse=True)[:width]:
        text = Continuation(model, prompt)
        for token in path:
            text.push(token)
        samples.append(text.sample(log_prob))
    return samples
