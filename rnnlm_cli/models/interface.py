"""The one interface behind `eval`, `score`, `sample` and `rescore`. It does not import torch.

After it come the functions that take any number of sequences, of any length, through a model in
bounded batches.
"""

import copy
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from rnnlm_cli.arrays import PAD, Floats, Ids
from rnnlm_cli.settings.modes import Mode
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.text.buckets import length_buckets, rounded_up
from rnnlm_cli.text.items import Note
from rnnlm_cli.text.labels import Labels
from rnnlm_cli.text.sequences import read_texts
from rnnlm_cli.text.tokenizers.tokenizer import Encoded, Tokenizer

BATCH_TOKENS = 4096
_WINDOW = 256

State = Any  # what a model remembers of each column of a batch; None before the first input
ScoreFunction = Callable[[Ids, Ids, State], tuple[Floats, State]]
# Takes a text block after block, and gives each token's natural-log probability.
TextScorer = Callable[[Encoded], Floats]


class LanguageModel(ABC):
    tokenizer: Tokenizer
    mode: Mode
    order = 0  # tokens in its longest n-gram; 0 where the context has no limit
    mix_weight: float | None = None  # of a mixture's second model
    fitted_on: Path | None = None  # the text that this weight was fitted on
    labels = Labels()
    paths: tuple[Path, ...] = ()  # the run folders and files that it was loaded from
    # Whether Python's KenLM-style methods charge for spellings. With an ARPA file they equal KenLM.
    scores_spellings = True
    recalls = False  # the text that it has read, across sequences
    memory_mark = b""  # stands for any text that it was told to remember

    @abstractmethod
    def score(self, inputs: Ids, targets: Ids, state: State) -> tuple[Floats, State]:
        """The natural-log probability of each target, all `[time, batch]`; 0 where it is PAD.

        `predict` can go on from its state.
        """

    @abstractmethod
    def predict(self, inputs: Ids, state: State) -> tuple[Floats, State]:
        """`[batch, vocab]` logits of the token that follows `[time, batch]` inputs."""

    @abstractmethod
    def select(self, state: State, columns: Ids | slice) -> State:
        """The state of those columns of the batch."""

    @abstractmethod
    def join(self, states: Sequence[State]) -> State:
        """One batch with the columns of all those states, in order."""

    @abstractmethod
    def empty_state(self) -> State:
        """One column that has read nothing. Unlike None, it can be joined with others."""

    @abstractmethod
    def fingerprint(self) -> int:
        """The same wherever this model is loaded, and almost surely not that of another."""

    def score_with_features(
        self, inputs: Ids, targets: Ids, state: State
    ) -> tuple[Floats, Floats, State]:
        """Also what a network's softmax has read, as `[time, batch, width + 1]`.

        The last number is the log of that softmax's sum. A model without a network has none.
        """
        log_probs, state = self.score(inputs, targets, state)
        return log_probs, np.zeros((*inputs.shape, 0), np.float32), state

    def predict_with_features(self, inputs: Ids, state: State) -> tuple[Floats, Floats, State]:
        """`[batch, vocab]` log probabilities, and the features of the last time step."""
        log_probs, state = self.predict(inputs, state)
        return log_probs, np.zeros((len(log_probs), 0), np.float32), state

    def for_sampling(self, logits: Floats, state: State, temperature: float) -> Floats:
        """What `predict` gave with that state, as the logits to draw from."""
        return logits / temperature

    def restarted(self, inputs: Ids, state: State) -> tuple[Ids, State]:
        """The `[batch]` inputs and the state to go on with, where an <eos> ends a sequence."""
        is_end = inputs == self.tokenizer.eos
        if not (self.mode.restarts and is_end.any()) or state is None:
            return inputs, state
        states = [
            self.empty_state() if ends else self.select(state, np.array([column]))
            for column, ends in enumerate(is_end)
        ]
        return np.where(is_end, self.start(), inputs), self.join(states)

    def with_memory_of(self, state: State) -> Self:
        """A model that recalls all that this one column has scored, if it recalls at all."""
        return self

    def start(self, bos: bool = True, label: str | None = None) -> int:
        """The first input. Without `bos` it gives no context, if the model can do without."""
        return self.labels.first_input(label, self.tokenizer.start(self.mode))

    def starts(self, text: Encoded) -> Ids:
        """The first input of each sequence."""
        return np.full(len(text.lengths), self.start()) if text.starts is None else text.starts

    @property
    def label_blind_share(self) -> float:
        """Of the probability, what comes from a part that knows no labels."""
        return 0.0 if self.labels else 1.0

    def with_label(self, label: str, name: str = "This model") -> Self:
        chosen = copy.copy(self)
        chosen.labels = self.labels.choose(label, name)
        return chosen

    def read_texts(
        self,
        paths: Sequence[Path],
        reading: Reading,
        most_characters: int = 200_000,
        note: Note = None,
        own_labels: bool = False,
    ) -> Iterator[list[str]]:
        """Blocks of sequences for this model. With `own_labels`, a chosen label is ignored."""
        label = self.labels.field_to_read(always=own_labels)
        return read_texts(paths, reading, self.mode, most_characters, note, label)

    def text_scorer(self, adapted: TextScorer | None = None) -> TextScorer:
        """A new pass through a text. `adapted` takes the place of the recurrent part."""
        scorer = adapted or text_scorer(self.score, self.tokenizer.start(self.mode), self.mode)
        return lambda text: scorer(self.started(text))

    def started(self, text: Encoded) -> Encoded:
        """With the chosen label, where the text has none of its own."""
        return dataclasses.replace(text, starts=self.starts(text)) if self.labels else text

    def matched_lengths(self, ids: Ids, bos: bool) -> Ids:
        """The length of the n-gram that gives each token of a sentence its probability."""
        return np.arange(len(ids)) + 1 + bos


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

    def __init__(self, score: ScoreFunction, start: int, state: State = None) -> None:
        self._score, self._previous, self.state = score, start, state

    def read(self, ids: Ids) -> Floats:
        inputs = np.concatenate([[self._previous], ids[:-1]])
        scores, self.state = _in_windows(self._score, inputs[:, None], ids[:, None], self.state)
        self._previous = ids[-1]
        return scores[:, 0]


def text_scorer(score: ScoreFunction, start: int, mode: Mode) -> TextScorer:
    if not mode.restarts:
        stream = Stream(score, start)
        return lambda text: stream.read(text.ids)
    return lambda text: np.concatenate(
        score_rows(score, text.rows(text.ids), start if text.starts is None else text.starts)
    )
