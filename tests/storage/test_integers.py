"""The code in which a model file holds whole numbers."""

import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rnnlm_cli.storage.integers import IntegerReader, IntegerWriter


@st.composite
def lists(draw):
    """Mostly small numbers, and a few at the very ends of their type."""
    dtype = draw(st.sampled_from([np.int8, np.int16, np.int32, np.int64]))
    limits = np.iinfo(dtype)
    usual = min(limits.max, draw(st.sampled_from([0, 1, 7, 127, 10**4, 10**9])))
    random = np.random.default_rng(draw(st.integers(0, 99)))
    numbers = random.integers(-usual, usual, draw(st.integers(0, 3000)), dtype, endpoint=True)
    ends = draw(st.lists(st.sampled_from([limits.min, limits.max]), max_size=3))
    return random.permutation(np.append(numbers, np.array(ends, dtype)))


@given(st.lists(lists(), max_size=4))
def test_what_is_written_is_read(written):
    writer = IntegerWriter()
    for numbers in written:
        writer.write_signed(numbers)
    reader = IntegerReader(writer.finish(), 1 + sum(map(len, written)))
    for numbers in written:
        assert reader.read_signed(len(numbers), numbers.dtype.type).tolist() == numbers.tolist()


def test_the_bytes_are_those_that_the_manual_describes():
    writer = IntegerWriter()
    writer.write_signed(np.array([0, -1, 1, 0, 0, 0, 0, 0, 5], np.int8))
    writer.write(np.array([300, 600]))
    assert list(zlib.decompress(writer.finish())) == [
        *(2, 0b00_10_01_00, 0, 0b11),  # 5 is written as 10, which is too large
        *(4, 10 - 3),
        *(16, 300 % 256, 600 % 256, 300 // 256, 600 // 256),
    ]


@pytest.mark.parametrize("deviation", [0.3, 0.6, 2, 10, 300])
def test_rounded_weights_take_little_more_than_their_entropy(deviation):
    numbers = np.random.default_rng(0).normal(0, deviation, 50_000).round().astype(np.int16)
    shares = np.unique(numbers, return_counts=True)[1] / len(numbers)
    writer = IntegerWriter()
    writer.write_signed(numbers)
    assert 8 * len(writer.finish()) / len(numbers) < 0.1 - 1.05 * (shares @ np.log2(shares))


def test_data_that_swells_past_its_numbers_is_refused():
    with pytest.raises(ValueError, match="too long"):
        IntegerReader(zlib.compress(bytes(10**6)), most_numbers=100).read(100)
