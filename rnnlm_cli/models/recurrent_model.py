"""A trained recurrent network behind the model interface."""

import sys
import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from rnnlm_cli.arrays import Arrays, Floats, Ids, log_softmax
from rnnlm_cli.models.interface import LanguageModel, State
from rnnlm_cli.network.forward import NetworkState, Stepper
from rnnlm_cli.settings.training import Running, Settings
from rnnlm_cli.storage.model_file import ModelFile
from rnnlm_cli.text.tokenizers.tokenizer import Tokenizer

if TYPE_CHECKING:
    from rnnlm_cli.models.batched import BatchedNetwork

# Roughly what numpy takes to score. torch is quicker, but importing it takes over a second.
_STEP_SECONDS, _SECONDS_PER_WEIGHT = 4e-5, 6e-11
_NO_TIME_AT_ALL, _WORTH_IMPORTING_TORCH = 0.02, 0.4  # seconds: of one call, and of all calls


class RecurrentModel(LanguageModel):
    """Single steps and short texts run in numpy. torch is imported only for long texts."""

    file: ModelFile | None = None  # as it was when the weights were read from it

    def __init__(
        self, settings: Settings, tokenizer: Tokenizer, weights: Arrays, running: Running
    ) -> None:
        self.settings, self.tokenizer, self.weights = settings, tokenizer, weights
        self.mode, self.labels = settings.mode, tokenizer.labels
        self.running = running
        self.stepper = Stepper(settings, weights, tokenizer.never_predicted)
        self._batched: BatchedNetwork | None = None
        self._numpy_seconds = 0.0

    @property
    def batched(self) -> "BatchedNetwork":
        from rnnlm_cli.models.batched import BatchedNetwork

        if not (self._batched and self._batched.is_usable):
            parts = self.settings, self.tokenizer, self.weights, self.running
            self._batched = BatchedNetwork.build(*parts)
        return self._batched

    def score(self, inputs: Ids, targets: Ids, state: State) -> tuple[Floats, State]:
        log_probs, _, state = self._network_for(inputs).score_with_features(inputs, targets, state)
        return log_probs, state

    def score_with_features(
        self, inputs: Ids, targets: Ids, state: State
    ) -> tuple[Floats, Floats, State]:
        log_probs, h, state = self._network_for(inputs).score_with_features(inputs, targets, state)
        network = self.stepper
        logits = np.vecdot(h, network.output_weight[targets]) + network.output_bias[targets]
        log_sums = (logits - log_probs)[..., None]
        return log_probs, np.concatenate([h, log_sums], axis=2, dtype=np.float32), state

    def predict_with_features(self, inputs: Ids, state: State) -> tuple[Floats, Floats, State]:
        h, state = self.stepper.read(inputs, state)
        logits = self.stepper.logits(h[-1])
        log_probs = log_softmax(logits)
        log_sums = logits.max(1, keepdims=True) - log_probs.max(1, keepdims=True)
        return log_probs, np.concatenate([h[-1], log_sums], axis=1), state

    def _network_for(self, inputs: Ids) -> "Stepper | BatchedNetwork":
        return self.stepper if self._does_without_torch(inputs) else self.batched

    def _does_without_torch(self, inputs: Ids) -> bool:
        if len(inputs) == 1:
            return True
        if "torch" in sys.modules or self.running.device not in ("auto", "cpu"):
            return False
        weights = sum(array.size for name, array in self.weights.items() if "lookup" not in name)
        seconds = len(inputs) * _STEP_SECONDS + inputs.size * weights * _SECONDS_PER_WEIGHT
        if seconds > _NO_TIME_AT_ALL:
            self._numpy_seconds += seconds
        return self._numpy_seconds < _WORTH_IMPORTING_TORCH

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
