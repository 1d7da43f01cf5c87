"""The one interface behind `eval`, `score`, `sample` and `rescore`. It does not import torch."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from rnnlm_cli.text.tokenizer import Ids, Tokenizer

Floats = NDArray[np.floating[Any]]
State = Any  # what a model remembers of each column of a batch; None before the first input
ScoreFunction = Callable[[Ids, Ids, State], tuple[Floats, State]]


class LanguageModel(Protocol):
    tokenizer: Tokenizer
    sequence: str

    def score(self, inputs: Ids, targets: Ids, state: State) -> tuple[Floats, State]:
        """The natural-log probability of each target, all `[time, batch]`; 0 where it is PAD."""

    def predict(self, inputs: Ids, state: State) -> tuple[Floats, State]:
        """`[batch, vocab]` logits of the token that follows `[time, batch]` inputs."""

    def select(self, state: State, columns: Ids) -> State:
        """The state of those columns of the batch."""


def log_softmax(logits: Floats) -> Floats:
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
