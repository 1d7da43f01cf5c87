"""Beam search: the likeliest continuations of a prompt."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rnnlm_cli.arrays import Floats, Ids, log_softmax
from rnnlm_cli.inference.generation.constraints import Constraints
from rnnlm_cli.inference.generation.prompt import Continuation, Prompt, Sample
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.settings.inference import Sampling


class _Path(NamedTuple):
    shown: bytes  # the beginning of its first token, which the prompt already shows
    tokens: tuple[int, ...] = ()

    def then(self, token: int) -> "_Path":
        return _Path(self.shown, (*self.tokens, token))


class _BestTexts:
    """The best `width` texts so far. Of two spellings of one text, the likelier counts."""

    def __init__(self, width: int, accept: Callable[[str], bool]) -> None:
        self._width = width
        self._accept = accept
        self._found: dict[tuple[str, bool], tuple[float, Sample]] = {}
        self.floor = -np.inf  # the log probability that a new text must beat

    def offer(self, sample: Sample, log_prob: float) -> None:
        found = self._found
        key = (sample.text, sample.finished)
        is_likelier = key not in found or found[key][0] < log_prob
        if is_likelier and self._accept(sample.text):
            found[key] = (log_prob, sample)
        if len(found) > self._width:
            del found[min(found, key=lambda other: found[other][0])]
        if len(found) == self._width:
            self.floor = min(kept_log_prob for kept_log_prob, _ in found.values())

    def ranked(self) -> list[Sample]:
        return [sample for _, sample in sorted(self._found.values(), key=lambda pair: -pair[0])]


def beam_search(
    model: LanguageModel,
    prompt: Prompt,
    width: int,
    options: Sampling,
    accept: Callable[[str], bool] = lambda text: True,
) -> list[Sample]:
    """The best `width` texts found, best first. Each ends at <eos> or at `options.max_tokens`."""
    constraints = Constraints(model, prompt, options)
    end_token = constraints.end_token
    best = _BestTexts(width, accept)

    def offer(path: _Path, log_prob: float) -> None:
        text = Continuation(model, prompt, end_token)
        text.push(path.tokens[0], path.shown)
        for token in path.tokens[1:]:
            text.push(token)
        best.offer(text.sample(log_prob), log_prob)

    paths = [_Path(shown) for shown in prompt.openings.shown]
    state = prompt.openings.state
    places = constraints.first_places
    extended = constraints.first_log_probs.astype(np.float64)  # of each path and then each token
    for tokens_left in reversed(range(options.max_tokens)):
        if end_token is not None:
            for path, log_prob in zip(paths, extended[:, end_token].tolist(), strict=True):
                if log_prob > best.floor:
                    offer(path.then(end_token), log_prob)
            extended[:, end_token] = -np.inf
        # A path only gets less likely, so one that is below the floor can be dropped.
        columns, tokens = _largest_above(best.floor, extended, width)
        log_probs = extended[columns, tokens]
        pairs = zip(columns.tolist(), tokens.tolist(), strict=True)
        paths = [paths[column].then(token) for column, token in pairs]
        if not paths or not tokens_left:
            break
        logits, state = model.predict(tokens[None], model.select(state, columns))
        extended = log_probs[:, None] + log_softmax(logits)
        extended[:, constraints.banned] = -np.inf
        if places:
            places = constraints.advance(constraints.select(places, columns), tokens)
            extended[constraints.ruled_out(places, tokens_left)] = -np.inf
    for path, log_prob in zip(paths, log_probs.tolist(), strict=True):
        offer(path, log_prob)
    return best.ranked()


def _largest_above(floor: float, table: Floats, count: int) -> tuple[Ids, Ids]:
    """The two indices of each of the `count` largest numbers, if it is above `floor`."""
    largest = np.argpartition(-table, min(count, table.size - 1), axis=None)[:count]
    return np.divmod(largest[table.flat[largest] > floor], table.shape[1])
