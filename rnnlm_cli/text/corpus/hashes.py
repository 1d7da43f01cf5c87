"""Sets of 32-bit hashes that a run keeps of its text, made in bounded memory."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rnnlm_cli.text.tokenizers.tokenizer import Encoded

Hashes = NDArray[np.uint32]
NONE: Hashes = np.zeros(0, "<u4")

_AT_ONCE = 2_000_000
_MIXERS = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9], np.uint64)


def hashes_of(text: Encoded) -> Hashes:
    """One for each sequence's token ids. Runs keep these, so the formula must never change."""
    if not len(text.lengths):
        return NONE
    starts = text.lengths.cumsum() - text.lengths
    places = np.arange(1, len(text.ids) + 1) - starts.repeat(text.lengths)
    mixed = (places << 32 | text.ids).view(np.uint64)
    for mixer in _MIXERS:
        mixed *= mixer
        mixed ^= mixed >> np.uint64(29)
    return (np.add.reduceat(mixed, starts) >> np.uint64(32)).astype("<u4")


def contains(sorted_hashes: NDArray[Any], wanted: NDArray[Any]) -> NDArray[np.bool_]:
    if not len(sorted_hashes):
        return np.zeros(len(wanted), bool)
    return sorted_hashes[sorted_hashes[:-1].searchsorted(wanted)] == wanted


class HashFile:
    """Collects hashes on disk, and then leaves them in `path`, sorted and each once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._unsorted = path.with_suffix(".unsorted")
        self._unsorted.write_bytes(b"")

    def add(self, hashes: Hashes) -> None:
        with self._unsorted.open("ab") as file:
            file.write(distinct(hashes).tobytes())

    def finish(self) -> None:
        """One range of values at a time. Hashes are spread evenly, so each range is small."""
        ranges = 1 + self._unsorted.stat().st_size // (4 * _AT_ONCE)
        width = math.ceil(2**32 / ranges)
        with self.path.open("wb") as file:
            for index in range(ranges):
                found = [some[some.astype(np.int64) // width == index] for some in self._blocks()]
                file.write(distinct(np.concatenate([NONE, *found])).tobytes())
        self._unsorted.unlink()

    def _blocks(self) -> Iterator[Hashes]:
        with self._unsorted.open("rb") as file:
            while data := file.read(_AT_ONCE):
                yield np.frombuffer(data, "<u4")


def distinct(hashes: NDArray[Any]) -> NDArray[Any]:
    """As `np.unique`, which is several times slower."""
    ordered = np.sort(hashes)
    is_new = np.ones(len(ordered), bool)
    is_new[1:] = ordered[1:] != ordered[:-1]
    return ordered[is_new]
