"""The one interface behind `eval`, `score`, `sample` and `rescore`. It does not import torch."""

import copy
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.errors import InputError
from rnnlm_cli.models.scoring import State, TextScorer, text_scorer
from rnnlm_cli.models.spelling_cost import SpellingCost
from rnnlm_cli.settings.modes import Mode
from rnnlm_cli.text.labels import LabelField, listed
from rnnlm_cli.text.normalise import normalise
from rnnlm_cli.text.tokenizers.tokenizer import Encoded, Tokenizer


class LanguageModel(ABC):
    tokenizer: Tokenizer
    mode: Mode
    order = 0  # tokens in its longest n-gram; 0 where the context has no limit
    mix_weight: float | None = None  # of a mixture's second model
    fitted_on: Path | None = None  # the text that this weight was fitted on
    label: str | None = None  # the category that it writes in and scores by
    paths: tuple[Path, ...] = ()  # the run folders and files that it was loaded from
    # Whether Python's KenLM-style methods add `spelling_cost`. With an ARPA file they equal KenLM.
    scores_spellings = True

    @abstractmethod
    def score(self, inputs: Ids, targets: Ids, state: State) -> tuple[Floats, State]:
        """The natural-log probability of each target, all `[time, batch]`; 0 where it is PAD."""

    @abstractmethod
    def step(self, inputs: Ids, targets: Ids, state: State) -> tuple[Floats, State]:
        """`score` for `[1, batch]` inputs, without torch. Its state is that of `predict`."""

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

    @cached_property
    def spelling_cost(self) -> SpellingCost:
        """What an unknown token pays on top of <unk>. No method of the model adds it."""
        return SpellingCost(self.tokenizer)

    def start(self, bos: bool = True) -> int:
        """The first input. Without `bos` it gives no context, if the model can do without."""
        if self.label:
            return self.tokenizer.label_id(self.label)
        if self.labels:
            raise InputError(f"This model needs a label. {self._give_a_label}")
        return self.tokenizer.start(self.mode)

    def starts(self, text: Encoded) -> Ids:
        """The first input of each sequence."""
        return np.full(len(text.lengths), self.start()) if text.starts is None else text.starts

    @property
    def labels(self) -> Mapping[str, Sequence[int]]:
        """Each one's token and its count of training sequences."""
        return self.tokenizer.labels

    @property
    def label_blind_share(self) -> float:
        """Of the probability, what comes from a part that knows no labels."""
        return 0.0 if self.labels else 1.0

    def with_label(self, label: str, name: str = "This model") -> Self:
        if not self.labels:
            raise InputError(
                f"{name} has no labels, so leave out --label. `train --label` learns them."
            )
        chosen = copy.copy(self)
        chosen.label = self.tokenizer.known_label(" ".join(normalise(label).split()))
        return chosen

    def label_field(self, always: bool = False) -> LabelField | None:
        """Where the records to score have their labels. A chosen label outranks them."""
        if not self.labels:
            return None
        overruled = bool(self.label) and not always
        return LabelField(self.tokenizer.label_field, self._give_a_label, False, overruled)

    @property
    def _give_a_label(self) -> str:
        return f"Give --label one of {listed(self.labels)}."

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
