"""From a trained network to the bytes of a .rnnlm file within a size. No torch.

Each weight is rounded to a step that suits how much it matters. A row of importance F gets a step
of about coarseness / √F. Every weight then adds the same loss, which is the best use of the bytes.
So the one number `coarseness` sets the trade.
"""

import dataclasses
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rnnlm_cli.arrays import Arrays, Floats, Ids, Mask
from rnnlm_cli.models.ngram_model import NgramModel
from rnnlm_cli.models.recurrent_model import RecurrentModel
from rnnlm_cli.network.lookup import UNUSED, with_plain_rows
from rnnlm_cli.network.packing import (
    LEVELS_TO_DOUBLE,
    PackedWeights,
    Rounded,
    steps_at,
    write_rounded,
    write_weights,
)
from rnnlm_cli.network.weights import count_parameters
from rnnlm_cli.ngram.table import read_table
from rnnlm_cli.settings.training import Running
from rnnlm_cli.storage.integers import IntegerWriter
from rnnlm_cli.storage.model_file import Description, file_bytes

FINEST, COARSEST = 1e-7, 1e3
_HARMLESS_LOSS = 0.0005  # as a share of the model's own
# A network with fewer weights is allowed less. Its real loss can be far from the estimate, and
# finer steps cost it few bytes.
_MANY_WEIGHTS = 1e6
# The coarsest step, in standard deviations of the weight. Past it, a matrix is mostly zeros.
_COARSEST_IN_MATRIX, _COARSEST_IN_VECTOR = 1.5, 0.25
# A weight that was rounded before may lie midway between two multiples. It gets the smaller one.
_NUDGE_TO_ZERO = 1.00001
_KEY_BITS = 12  # of a lookup row, with its level
_WORTH_OF_A_BIT = 0.2  # in units of coarseness²: a row has to save this for each bit that it takes
_FEWEST_BITS_FOR_A_NUMBER = 0.15  # in a row that is only just worth keeping

_SLACK = 0.01  # of the limit may stay unused, for each trial so far
_USUAL_TRIALS, _MOST_TRIALS = 3, 12
_WEIGHTS_IN_A_BYTE = 4  # when the limit binds
_UNHARMED_WEIGHTS_IN_A_BYTE = 3  # when it does not
_SETTING_UP_SHARE = 0.3  # of the time of one trial
_PROBE_ROWS = 4000
# These are kept free for what is found after the packing.
RECITED_BYTES, NGRAM_FACTS_BYTES = 8, 60


class Importance(NamedTuple):
    by_row: dict[str, Floats]  # for each weight, the mean F in each of its rows
    loss_nats: float  # of a token of the text that it was measured on


class _Table:
    """One weight, as rows."""

    dtype: type[np.signedinteger] = np.int16
    bits_for_a_row = 3

    def __init__(self, values: Floats, importance: Floats, earlier: Rounded | None) -> None:
        """If it was rounded `earlier`, a finer step than it had then can only add an error."""
        self._values = np.atleast_2d(values).astype(np.float32, copy=False)
        self._width = self._values.shape[1]
        self._importance = np.nan_to_num(importance).clip(1e-30, 1e30)
        self._squares = np.vecdot(self._values, self._values).astype(np.float64)
        largest = np.maximum(self._values.max(1), -self._values.min(1)).astype(np.float64)
        steps_to_fit = largest / (np.iinfo(self.dtype).max - 1)
        self._lowest_levels = np.ceil(_level_of(steps_to_fit))
        if earlier:
            self._lowest_levels = np.maximum(self._lowest_levels, earlier.levels)
        self._highest_level = np.rint(_level_of(self._find_coarsest_step()))
        self._levels_at_1 = _level_of(1 / np.sqrt(self._importance))  # for a coarseness of 1

    def _find_coarsest_step(self) -> float:
        is_vector = len(self._values) == 1
        return float(self._values.std()) * (
            _COARSEST_IN_VECTOR if is_vector else _COARSEST_IN_MATRIX
        )

    def kept(self, coarseness: float) -> Mask:
        return np.ones(len(self._values), bool)

    def _levels(self, coarseness: float) -> Ids:
        wanted = np.rint(self._levels_at_1 + _level_of(coarseness))
        return wanted.clip(max=self._highest_level).clip(min=self._lowest_levels).astype(np.int16)

    def _steps(self, coarseness: float) -> Floats:
        return steps_at(self._levels(coarseness))

    def rounded(self, coarseness: float) -> Rounded:
        kept = self.kept(coarseness)
        levels = self._levels(coarseness)[kept]
        multiples = self._values[kept]
        multiples /= _NUDGE_TO_ZERO * steps_at(levels)[:, None]
        return Rounded(np.rint(multiples, out=multiples).astype(self.dtype), levels)

    def likely_loss(self, coarseness: float) -> float:
        """Nats a token. Rounding errors are even within a step, but no larger than the weight."""
        errors = np.minimum(self._width * self._steps(coarseness) ** 2 / 12, self._squares)
        return float(self._importance @ np.where(self.kept(coarseness), errors, self._squares)) / 2

    def likely_bytes(self, coarseness: float) -> float:
        """From the entropy of a rounded normal distribution."""
        variances = self._squares / (self._width * self._steps(coarseness) ** 2)
        bits = self._width * np.log2(1 + 2 * math.pi * math.e * variances) / 2
        return float((bits + self.bits_for_a_row) @ self.kept(coarseness)) / 8


def _level_of(step: Floats | float) -> Floats:
    return LEVELS_TO_DOUBLE * np.log2(np.maximum(step, 1e-9))


class _LookupTable(_Table):
    """Its rows stay in 8 bits in memory, and any but the first can be dropped."""

    dtype = np.int8
    bits_for_a_row = _KEY_BITS

    def _find_coarsest_step(self) -> float:
        return math.sqrt(self._squares.max() / self._width)

    def kept(self, coarseness: float) -> Mask:
        bits = _KEY_BITS + _FEWEST_BITS_FOR_A_NUMBER * self._width
        kept = self._importance * self._squares > _WORTH_OF_A_BIT * bits * coarseness**2
        kept[0] = True
        return kept


class Rounder:
    def __init__(
        self, weights: Arrays, importance: Importance, earlier: PackedWeights | None = None
    ) -> None:
        """`earlier` are the same weights, if they come from a model file."""
        weights = with_plain_rows(weights)
        count = sum(weights[name].size for name in importance.by_row)
        self._harmless_nats = _HARMLESS_LOSS * min(1, count / _MANY_WEIGHTS) * importance.loss_nats
        self._keys = weights.get("lookup_keys", np.zeros(0, np.int64))
        self._tables: dict[str, _Table] = {}
        for name, by_row in importance.by_row.items():
            before = earlier.rounded[name] if earlier else None
            if name == "lookup":
                used = np.count_nonzero(self._keys != UNUSED)  # spare rows come last
                self._keys = self._keys[:used]
                self._tables[name] = _LookupTable(weights[name][:used], by_row[:used], before)
            else:
                self._tables[name] = _Table(weights[name], by_row, before)

    def rounded(self, coarseness: float) -> PackedWeights:
        keys = self._keys
        if len(keys):
            keys = keys[self._tables["lookup"].kept(coarseness)]
        return PackedWeights(
            {n: table.rounded(coarseness) for n, table in self._tables.items()}, keys
        )

    def likely_bytes(self, coarseness: float) -> float:
        return sum(table.likely_bytes(coarseness) for table in self._tables.values())

    def harmless_coarseness(self) -> float:
        def harms(coarseness: float) -> bool:
            loss = sum(table.likely_loss(coarseness) for table in self._tables.values())
            return loss > self._harmless_nats

        return least_for_which(harms, FINEST, COARSEST)

    def coarseness_for(self, size_bytes: float, low: float, high: float) -> float:
        if self.likely_bytes(low) <= size_bytes:
            return low
        return least_for_which(lambda value: self.likely_bytes(value) <= size_bytes, low, high)


def least_for_which(holds: Callable[[float], bool], low: float, high: float) -> float:
    """A coarseness, by bisection on a log scale."""
    while high > 1.005 * low:
        middle = math.sqrt(low * high)
        if holds(middle):
            high = middle
        else:
            low = middle
    return high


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

    def pack(self, rounder: Rounder, most_seconds: float = math.inf) -> Packed:
        """The best model that fits, or that it finds in the time. If none fits, the smallest."""
        deadline = time.monotonic() + most_seconds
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
            if fitting and time.monotonic() > deadline:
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
