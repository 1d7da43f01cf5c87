"""Any number of sequences, of any length, through a model in bounded batches."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rnnlm_cli.arrays import PAD, Floats, Ids
from rnnlm_cli.settings.modes import Mode
from rnnlm_cli.text.buckets import length_buckets, rounded_up
from rnnlm_cli.text.tokenizers.tokenizer import Encoded

BATCH_TOKENS = 4096
_WINDOW = 256

State = Any  # what a model remembers of each column of a batch; None before the first input
ScoreFunction = Callable[[Ids, Ids, State], tuple[Floats, State]]
# Takes a text block after block, and gives each token's natural-log probability.
TextScorer = Callable[[Encoded], Floats]


def score_rows(
    score: ScoreFunction, rows: Sequence[Ids], start: int | Ids, wanted: Sequence[Ids] | None = None
) -> list[Floats]:
    """Score each row from a zero state: fed `start w1 .. wn-1`, the model predicts `w1 .. wn`.

    `start` is one input, or one for each row.
    `wanted` is `rows` with PAD for any token whose score is not needed.
    """
    lengths = np.array([len(row) for row in rows], np.int64)
    results: dict[int, Floats] = {}
    starts = np.broadcast_to(start, len(rows))
    for group in length_buckets(lengths, BATCH_TOKENS, _WINDOW):
        inputs = np.full((rounded_up(int(lengths[group[0]])), len(group)), starts[group])
        targets = np.full_like(inputs, PAD)
        for column, index in enumerate(group):
            inputs[1 : lengths[index], column] = rows[index][:-1]
            targets[: lengths[index], column] = (wanted or rows)[index]
        scores, _ = _in_windows(score, inputs, targets, None)
        results |= {index: scores[: lengths[index], column] for column, index in enumerate(group)}
    return [results[index] for index in range(len(rows))]


def _in_windows(
    score: ScoreFunction, inputs: Ids, targets: Ids, state: State
) -> tuple[Floats, State]:
    window = max(_WINDOW, BATCH_TOKENS // inputs.shape[1])
    parts = []
    for time in range(0, len(inputs), window):
        part, state = score(inputs[time : time + window], targets[time : time + window], state)
        parts.append(part)
    return np.concatenate(parts), state


class Stream:
    """One pass through a text from a zero state, however it is cut into blocks."""

    def __init__(self, score: ScoreFunction, start: int) -> None:
        self._score, self._previous, self._state = score, start, None

    def read(self, ids: Ids) -> Floats:
        inputs = np.concatenate([[self._previous], ids[:-1]])
        scores, self._state = _in_windows(self._score, inputs[:, None], ids[:, None], self._state)
        self._previous = ids[-1]
        return scores[:, 0]


def text_scorer(score: ScoreFunction, start: int, mode: Mode) -> TextScorer:
    if not mode.restarts:
        stream = Stream(score, start)
        return lambda text: stream.read(text.ids)
    return lambda text: np.concatenate(
        score_rows(score, text.rows(text.ids), start if text.starts is None else text.starts)
    )
