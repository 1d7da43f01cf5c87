"""A trained recurrent network behind the model interface."""

import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from rnnlm_cli.arrays import Arrays, Floats, Ids, log_softmax
from rnnlm_cli.models.interface import LanguageModel, State
from rnnlm_cli.network.forward import NetworkState, Stepper
from rnnlm_cli.settings.training import Running, Settings
from rnnlm_cli.text.tokenizers.tokenizer import Tokenizer

if TYPE_CHECKING:
    from rnnlm_cli.models.batched import BatchedNetwork


class RecurrentModel(LanguageModel):
    """Single steps run in numpy. torch is imported only when whole texts are scored."""

    def __init__(
        self, settings: Settings, tokenizer: Tokenizer, weights: Arrays, running: Running
    ) -> None:
        self.settings, self.tokenizer, self.weights = settings, tokenizer, weights
        self.mode, self.labels = settings.mode, tokenizer.labels
        self.running = running
        self.stepper = Stepper(settings, weights, tokenizer.never_predicted)
        self._batched: BatchedNetwork | None = None

    @property
    def batched(self) -> "BatchedNetwork":
        from rnnlm_cli.models.batched import BatchedNetwork

        if not (self._batched and self._batched.is_usable):
            parts = self.settings, self.tokenizer, self.weights, self.running
            self._batched = BatchedNetwork.build(*parts)
        return self._batched

    def score(self, inputs: Ids, targets: Ids, state: State) -> tuple[Floats, State]:
        return self.batched.score(inputs, targets, state)

    def step(self, inputs: Ids, targets: Ids, state: State) -> tuple[Floats, State]:
        logits, state = self.predict(inputs, state)
        return np.take_along_axis(log_softmax(logits), targets.T, 1).T, state

    def predict(self, inputs: Ids, state: State) -> tuple[Floats, State]:
        return self.stepper.predict(inputs, state)

    def select(self, state: State, columns: Ids | slice) -> State:
        return state.map(lambda part: part[:, columns])

    def join(self, states: Sequence[State]) -> State:
        by_part = zip(*(state.parts for state in states), strict=True)
        return NetworkState(*(np.concatenate(part, axis=1) for part in by_part))

    def empty_state(self) -> State:
        return self.stepper.zero_state(1)

    def fingerprint(self) -> int:
        return zlib.crc32(self.weights["bias"].tobytes())
