"""Rounded weights, and the lists of whole numbers that a model file holds them in. No torch.

Each weight is a table of rows; a vector is one row. A row is whole multiples of its own step.
That step is 2 ** (level / 2) for a whole number `level`.
training/packing.py chooses the steps.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rnnlm_cli.arrays import Arrays, Floats, Ids
from rnnlm_cli.network.lookup import place_values
from rnnlm_cli.network.weights import Weight, describe_weights
from rnnlm_cli.settings.training import Shape
from rnnlm_cli.storage.integers import IntegerReader, Integers, IntegerWriter

LEVELS_TO_DOUBLE = 2
_MOST_LEVEL = 250  # above or below 0; past it, a step is no float32
_LIST_LENGTH = 65_536  # about so many numbers are written as one list


class Rounded(NamedTuple):
    multiples: Integers  # `[rows, columns]`
    levels: Integers  # of each row

    @property
    def steps(self) -> Floats:
        """`[rows, 1]`"""
        return steps_at(self.levels)[:, None]

    @property
    def values(self) -> Floats:
        return self.multiples.astype(np.float32) * self.steps


def steps_at(levels: Integers) -> Floats:
    return np.exp2(levels / LEVELS_TO_DOUBLE).astype(np.float32)


class PackedWeights(NamedTuple):
    rounded: dict[str, Rounded]
    keys: Ids  # of the lookup rows; none without a table

    def arrays(self, shape: Shape, vocab_size: int) -> Arrays:
        """As a model uses them. The lookup rows stay in 8 bits."""
        arrays: Arrays = {}
        for weight in trained_weights(shape, vocab_size):
            rounded = self.rounded[weight.name]
            if weight.name == "lookup":
                arrays["lookup"], arrays["lookup_steps"] = rounded.multiples, rounded.steps
                arrays["lookup_keys"] = self.keys
            else:
                arrays[weight.name] = rounded.values.reshape(weight.shape)
        return arrays


def trained_weights(shape: Shape, vocab_size: int) -> list[Weight]:
    return [weight for weight in describe_weights(shape, vocab_size) if weight.update]


def unpacked_bytes(shape: Shape, vocab_size: int) -> int:
    """In memory."""
    total = 0
    for weight in describe_weights(shape, vocab_size):
        total += weight.size * (1 if weight.name == "lookup" else 4)
    return total + 12 * shape.lookup_rows  # the rest of a key, a step and a level


def write_weights(weights: PackedWeights, shape: Shape, vocab_size: int) -> bytes:
    writer = IntegerWriter()
    for weight in trained_weights(shape, vocab_size):
        write_rounded(writer, weights.rounded[weight.name])
    if shape.lookup_rows:
        _write_keys(writer, weights.keys, vocab_size, shape.lookup_order)
    return writer.finish()


def read_weights(data: bytes, shape: Shape, vocab_size: int) -> PackedWeights:
    """Raises ValueError or zlib.error if `data` is not what `write_weights` made."""
    described = trained_weights(shape, vocab_size)
    numbers = sum(2 * weight.size + 1 for weight in described)
    reader = IntegerReader(data, numbers + shape.lookup_rows * shape.lookup_order)
    rounded = {weight.name: _read_rounded(reader, weight) for weight in described}
    keys = np.zeros(0, np.int64)
    if shape.lookup_rows:
        keys = _read_keys(reader, shape.lookup_rows, vocab_size, shape.lookup_order)
    return PackedWeights(rounded, keys)


def write_rounded(writer: IntegerWriter, rounded: Rounded) -> None:
    highest = rounded.levels.max(keepdims=True)
    writer.write_signed(highest)
    writer.write(highest - rounded.levels)
    for rows in _rows_by_level(rounded.levels, rounded.multiples.shape[1]):
        writer.write_signed(rounded.multiples.take(rows, axis=0))


def _read_rounded(reader: IntegerReader, weight: Weight) -> Rounded:
    width = weight.shape[-1]
    highest = reader.read_signed(1, np.int16)
    levels = highest - reader.read(weight.size // width, np.uint16)
    if levels.min() < -_MOST_LEVEL or levels.max() > _MOST_LEVEL:
        raise ValueError("impossible steps")
    dtype = np.int8 if weight.name == "lookup" else np.int16
    multiples = np.empty((len(levels), width), dtype)
    for rows in _rows_by_level(levels, width):
        multiples[rows] = reader.read_signed(len(rows) * width, dtype).reshape(-1, width)
    return Rounded(multiples, levels)


def _rows_by_level(levels: Integers, width: int) -> Iterator[Ids]:
    """The rows of each list. Those of one level have numbers of one size, which compress best."""
    ordered = np.argsort(levels.astype(np.int16), kind="stable")  # it is fastest in 16 bits
    count = max(1, _LIST_LENGTH // width)
    for first in range(0, len(ordered), count):
        yield ordered[first : first + count]


def _write_keys(writer: IntegerWriter, keys: Ids, vocab_size: int, order: int) -> None:
    """A list for each digit, the highest first.

    Where a key has begun as the one before it, only the rise of its digit is written. Those rises
    come first, and then the digits of the other keys.
    """
    same_so_far = np.ones(len(keys), bool)
    for place in place_values(vocab_size, order)[::-1]:
        digits = keys // place % (vocab_size + 1)
        rises = np.diff(digits, prepend=0)
        writer.write(rises[same_so_far])
        writer.write(digits[~same_so_far])
        same_so_far &= rises == 0


def _read_keys(reader: IntegerReader, count: int, vocab_size: int, order: int) -> Ids:
    keys = np.zeros(count, np.int64)
    for _ in range(order):
        starts = np.flatnonzero(keys[1:] != keys[:-1]) + 1  # of each run of keys that began alike
        same_so_far = np.ones(count, bool)
        same_so_far[starts] = False
        digits = np.zeros(count, np.int64)
        digits[same_so_far] = reader.read(count - len(starts))
        digits.cumsum(out=digits)
        offsets = np.append(0, reader.read(len(starts)) - digits[starts])
        digits += offsets.repeat(np.diff(starts, prepend=0, append=count))
        keys *= vocab_size + 1
        keys += digits
    if keys[0] != 0 or (keys[1:] <= keys[:-1]).any():
        raise ValueError("keys out of order")
    return keys
