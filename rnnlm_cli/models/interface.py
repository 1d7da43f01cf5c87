"""The one interface behind `eval`, `score`, `sample` and `rescore`. It does not import torch."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.models.scoring import State, TextScorer, text_scorer
from rnnlm_cli.text.tokenizers.tokenizer import Tokenizer

if TYPE_CHECKING:
    from rnnlm_cli.models.recurrent_model import RecurrentModel


class LanguageModel(ABC):
    tokenizer: Tokenizer
    sequence: str
    order = 0  # tokens in its longest n-gram; 0 where the context has no limit
    mix_weight: float | None = None  # of a mixture's second model
    fitted_on: Path | None = None  # the text that this weight was fitted on
    paths: tuple[Path, ...] = ()  # the run folders and ARPA files that it was loaded from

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
    def select(self, state: State, columns: Ids) -> State:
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

    @property
    def recurrent(self) -> "RecurrentModel | None":
        """The network that this model is, or that leads its mixture."""
        return None

    def start(self, bos: bool = True) -> int:
        """The first input. Without `bos` it gives no context, if the model can do without."""
        return self.tokenizer.start(self.sequence)

    def text_scorer(self, adapted: TextScorer | None = None) -> TextScorer:
        """A new pass through a text. `adapted` takes the place of the recurrent part."""
        return adapted or text_scorer(self.score, self.start(), self.sequence)

    def matched_lengths(self, ids: Ids, bos: bool) -> Ids:
        """The length of the n-gram that gives each token of a sentence its probability."""
        return np.arange(len(ids)) + 1 + bos
