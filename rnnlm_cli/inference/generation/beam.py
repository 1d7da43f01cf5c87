"""Beam search: the likeliest continuations of a prompt."""

from collections.abc import Callable

import numpy as np

from rnnlm_cli.arrays import log_softmax
from rnnlm_cli.inference.generation.prompt import Continuation, Prompt, Sample
from rnnlm_cli.inference.generation.rules import Rules
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.settings.inference import Sampling


def beam_search(
    model: LanguageModel,
    prompt: Prompt,
    width: int,
    options: Sampling,
    accept: Callable[[str], bool] = lambda text: True,
) -> list[Sample]:
    """The best `width` texts found, best first. Each ends at <eos> or at `options.max_tokens`."""
    rules = Rules(model, prompt, options)
    found: dict[tuple[str, bool], tuple[float, Sample]] = {}
    extended, state, places = rules.first.astype(np.float64), prompt.openings.state, rules.places
    paths = [[way] for way in range(len(extended))]  # each is an opening, and then its tokens
    floor = -np.inf  # a path only gets less likely, so one that trails `width` texts is dropped

    def keep(path: list[int], log_prob: float) -> float:
        """Returns the new floor. Of two spellings of one text, the likelier counts."""
        text = Continuation(model, prompt, rules.final)
        for index, token in enumerate(path[1:]):
            text.push(token, b"" if index else prompt.openings.shown[path[0]])
        sample = text.sample(log_prob)
        key = sample.text, sample.finished
        if (key not in found or found[key][0] < log_prob) and accept(sample.text):
            found[key] = log_prob, sample
        if len(found) > width:
            del found[min(found, key=lambda key: found[key][0])]
        return min(score for score, _ in found.values()) if len(found) == width else -np.inf

    for left in reversed(range(options.max_tokens)):
        if rules.final is not None:
            for path, score in zip(paths, extended[:, rules.final].tolist(), strict=True):
                floor = keep([*path, rules.final], score) if score > floor else floor
            extended[:, rules.final] = -np.inf
        best = np.argpartition(-extended, min(width, extended.size - 1), axis=None)[:width]
        columns, tokens = np.divmod(best[extended.flat[best] > floor], extended.shape[1])
        scores = extended[columns, tokens]
        paths = [[*paths[c], t] for c, t in zip(columns.tolist(), tokens.tolist(), strict=True)]
        if not paths or not left:
            break
        logits, state = model.predict(tokens[None], model.select(state, columns))
        extended = scores[:, None] + log_softmax(logits)
        extended[:, rules.banned] = -np.inf
        if places := rules.advance([places[column] for column in columns if places], tokens):
            extended[rules.ruled_out(places, left)] = -np.inf
    for path, score in zip(paths, scores.tolist(), strict=True):
        keep(path, score)
    return [sample for _, sample in sorted(found.values(), key=lambda pair: -pair[0])]
