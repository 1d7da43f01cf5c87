"""From a trained network to the bytes of a .rnnlm file within a size. No torch."""

import dataclasses
import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from rnnlm_cli.models.ngram_model import NgramModel
from rnnlm_cli.models.recurrent_model import RecurrentModel
from rnnlm_cli.network.packing import PackedWeights, write_rounded, write_weights
from rnnlm_cli.network.weights import count_parameters
from rnnlm_cli.ngram.packing import read_table
from rnnlm_cli.settings.training import Running
from rnnlm_cli.storage.packed.integers import IntegerWriter
from rnnlm_cli.storage.packed.model_file import Description, file_bytes
from rnnlm_cli.training.pack.rounding import COARSEST, Importance, Rounder

_SLACK = 0.01  # of the limit may stay unused, for each trial so far
_USUAL_TRIALS, _MOST_TRIALS = 3, 12
_WEIGHTS_IN_A_BYTE = 4  # when the limit binds
_UNHARMED_WEIGHTS_IN_A_BYTE = 3  # when it does not
_SETTING_UP_SHARE = 0.3  # of the time of one trial
_PROBE_ROWS = 4000
# These are kept free for what is found after the packing.
RECITED_BYTES, NGRAM_FACTS_BYTES = 8, 60


@dataclass(frozen=True)
class Packed:
    """A model as its file will hold it."""

    description: Description
    weights: PackedWeights
    weight_bytes: bytes
    ngram_bytes: bytes

    def as_bytes(self) -> bytes:
        return file_bytes(self.description, self.weight_bytes, self.ngram_bytes)

    def described_as(self, **facts: Any) -> "Packed":
        return dataclasses.replace(self, description=dataclasses.replace(self.description, **facts))

    @property
    def parameters(self) -> int:
        return count_parameters(self.description.settings, len(self.description.tokenizer))

    def network(self, running: Running) -> RecurrentModel:
        settings, tokenizer = self.description.settings, self.description.tokenizer
        weights = self.weights.arrays(settings, len(tokenizer))
        return RecurrentModel(settings, tokenizer, weights, running)

    def ngram(self) -> NgramModel:
        table = read_table(self.ngram_bytes, self.description.ngram_entries)
        return NgramModel(table, self.description.tokenizer, self.description.settings.sequence)


@dataclass(frozen=True)
class Packer:
    """All that goes into the file beside the network's weights, and the limit of its size."""

    description: Description
    ngram_bytes: bytes = b""
    most_bytes: float = math.inf

    def holding(self, weights: PackedWeights) -> Packed:
        settings = dataclasses.replace(self.description.settings, lookup_rows=len(weights.keys))
        description = dataclasses.replace(self.description, settings=settings)
        data = write_weights(weights, settings, len(description.tokenizer))
        return Packed(description, weights, data, self.ngram_bytes)

    def size_of(self, packed: Packed) -> int:
        size = len(packed.described_as(recited=0, recited_by_network=0).as_bytes()) + RECITED_BYTES
        return size + (NGRAM_FACTS_BYTES if self.ngram_bytes else 0)

    def fits(self, packed: Packed) -> bool:
        return self.size_of(packed) <= self.most_bytes

    def pack(self, rounder: Rounder) -> Packed:
        """The best model that fits. If none does, the smallest."""
        low, high = rounder.harmless_coarseness(), COARSEST  # the answer lies between them
        fitting = None
        # The rounder's estimate of the size is rough, so each trial corrects the aim of the next.
        aim = self.most_bytes - len(file_bytes(self.description, b"", self.ngram_bytes))
        for trial in range(1, _MOST_TRIALS + 1):
            coarseness = rounder.coarseness_for(aim, low, high)
            if trial > _USUAL_TRIALS:  # the estimate is of no help here
                coarseness = math.sqrt(low * min(high, 2 ** (trial - _USUAL_TRIALS) * low))
            packed = self.holding(rounder.rounded(coarseness))
            size = self.size_of(packed)
            if size <= self.most_bytes:
                fitting, high = packed, coarseness
                if coarseness == low or size >= (1 - trial * _SLACK) * self.most_bytes:
                    break
            else:
                low = coarseness
                if coarseness >= COARSEST:
                    break
            wanted = (1 - trial * _SLACK / 2) * self.most_bytes
            aim = rounder.likely_bytes(coarseness) + wanted - size
        return fitting or self.holding(rounder.rounded(COARSEST))


def likely_seconds(packer: Packer) -> float:
    """How long `pack` will take on this machine, going by a small table."""
    values = np.random.default_rng(0).standard_normal((_PROBE_ROWS, 32), np.float32)
    timings = []
    for _ in range(3):
        began = time.perf_counter()
        rounder = Rounder({"probe": values}, Importance({"probe": np.ones(_PROBE_ROWS)}, 1.0))
        write_rounded(IntegerWriter(), rounder.rounded(1.0).rounded["probe"])
        timings.append(time.perf_counter() - began)
    description = packer.description
    weights = count_parameters(description.settings, len(description.tokenizer))
    kept = min(weights, packer.most_bytes * _WEIGHTS_IN_A_BYTE)
    trials = 1 if weights <= packer.most_bytes * _UNHARMED_WEIGHTS_IN_A_BYTE else _USUAL_TRIALS
    return min(timings) / values.size * (_SETTING_UP_SHARE * weights + trials * kept)
