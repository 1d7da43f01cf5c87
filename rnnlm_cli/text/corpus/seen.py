"""Which sequences count as the same, and whether a run was trained on one."""

import itertools
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from rnnlm_cli.arrays import Floats
from rnnlm_cli.text.corpus.hashes import Hashes, contains

# A figure is called a training figure if more of its sequences than this were trained on.
TRAINING_SHARE = 0.1
PASSAGE_CHARACTERS = 30  # anything shorter, such as a name or "Yes.", recurs in any running text
FORMAT_2_HASHES = 200_000  # it kept only the smallest

_LONG_LINE_BYTES = 1000
_LONG_TEXT_CHARACTERS = 200
_MOSTLY = 0.75

Item = TypeVar("Item")


def plain(text: str) -> str:
    """Texts that differ only in letter case or spacing count as the same."""
    return " ".join(text.lower().split())


def with_keys(items: Iterable[tuple[Item, str]], mode: str) -> Iterator[tuple[Item, str]]:
    """For each item and its text, a key that is equal for sequences that are the same.

    A short line of a stream is known by the passage that begins with it.
    """
    if mode != "stream":
        yield from ((item, plain(text)) for item, text in items)
        return
    waiting: deque[tuple[Item, str]] = deque()
    for item, text in items:
        line = plain(text)
        if not line and len(waiting) >= PASSAGE_CHARACTERS:  # a long run of blank lines
            yield waiting.popleft()
        waiting.append((item, ""))
        waiting = deque((first, f"{key} {line}".strip()) for first, key in waiting)
        while waiting and len(waiting[0][1]) >= PASSAGE_CHARACTERS:
            yield waiting.popleft()
    yield from waiting


def training_hashes(texts: list[str], mode: str) -> Hashes:
    """What a run keeps of a block of its training sequences."""
    keys = _keys(texts, mode)
    pieces = [key.encode() for key in keys]
    for text in texts:
        is_its_own_key = len(text) >= PASSAGE_CHARACTERS or mode != "stream"
        if "\n" in text or len(text) > _LONG_LINE_BYTES / 4 or not is_its_own_key:
            pieces += _pieces(text)
    return _hashed(pieces)


def _keys(texts: Sequence[str], mode: str) -> list[str]:
    return [key for _, key in with_keys(enumerate(texts), mode)]


def _pieces(text: str) -> list[bytes]:
    """Its lines. A long one is cut where its content says, so a part of it is cut alike."""
    pieces = []
    for line in text.split("\n"):
        data = plain(line).encode()
        if len(data) > _LONG_LINE_BYTES:
            eights = np.ndarray((len(data) - 7,), "<u8", data, strides=(1,))
            cuts = np.flatnonzero((eights * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(56) == 0)
            edges = [0, *cuts.tolist(), len(data)]
            pieces += [data[start:stop] for start, stop in itertools.pairwise(edges)]
        elif len(data) >= PASSAGE_CHARACTERS:
            pieces.append(data)
        elif data:  # marked, so that it does not pass for a whole sequence
            pieces.append(b"\n" + data)
    return pieces


def _hashed(pieces: Sequence[bytes]) -> Hashes:
    return np.fromiter(map(zlib.crc32, pieces), "<u4", len(pieces))


@dataclass(frozen=True)
class Seen:
    """What a run was trained on, with any parents of the same format."""

    hashes: Hashes
    of_format_2: bool = False  # which hashed only lines, as they are written

    @property
    def is_complete(self) -> bool:
        is_sample = self.of_format_2 and len(self.hashes) == FORMAT_2_HASHES
        return len(self.hashes) > 0 and not is_sample

    def judge(self, texts: Sequence[str], mode: str, keys: Sequence[str] = ()) -> Floats:
        """For each sequence: 1 if it was trained on, 0 if not, and NaN if that cannot be told."""
        if not len(self.hashes):
            return np.full(len(texts), np.nan)
        if self.of_format_2:
            return np.array([self._judge_lines(text, mode) for text in texts])
        keys = keys or _keys(texts, mode)
        verdicts = contains(self.hashes, _hashed([key.encode() for key in keys])).astype(float)
        for index, text in enumerate(texts):
            if mode == "stream" and len(keys[index]) < PASSAGE_CHARACTERS:
                verdicts[index] = np.nan  # the text ends before this passage does
            elif not verdicts[index] and len(keys[index]) >= _LONG_TEXT_CHARACTERS:
                pieces = _pieces(text)
                lengths = np.array([len(piece) for piece in pieces], int)
                found = contains(self.hashes, _hashed(pieces))
                verdicts[index] = lengths[found].sum() > _MOSTLY * lengths.sum()
        return verdicts

    def _judge_lines(self, text: str, mode: str) -> float:
        if mode == "stream" and len(text) < PASSAGE_CHARACTERS:
            return np.nan
        hashes = _hashed(_as_written(text))
        if not self.is_complete:
            hashes = hashes[hashes <= self.hashes[-1]]
        return float(contains(self.hashes, hashes).all()) if len(hashes) else np.nan

    def knows_part_of(self, text: str, mode: str) -> bool:
        """Whether it was trained on a passage of the text, or on a line that is all of it."""
        pieces = _pieces(text) + _as_written(text)
        if mode == "stream" or "\n" in text.strip():
            pieces = [piece for piece in pieces if len(piece) >= PASSAGE_CHARACTERS]
        return bool(contains(self.hashes, _hashed(pieces)).any())


def _as_written(text: str) -> list[bytes]:
    return [line.strip() for line in text.encode().splitlines() if line.strip()]


class TrainedShare:
    """Counts the sequences of a text that any of some runs was trained on."""

    def __init__(self, runs: Sequence[Seen], mode: str) -> None:
        self._runs, self._mode = runs, mode
        self._trained = self._judged = 0

    def watch(self, blocks: Iterable[list[str]]) -> Iterator[list[str]]:
        for block in blocks:
            self._add(block)
            yield block

    def _add(self, texts: Sequence[str]) -> None:
        verdicts = np.array([s.judge(texts, self._mode) for s in self._runs if len(s.hashes)])
        if not verdicts.size:
            return
        trained = (verdicts == 1).any(0)
        self._trained += int(trained.sum())
        self._judged += int((trained | ~np.isnan(verdicts).any(0)).sum())

    @property
    def share(self) -> float | None:
        """None if it cannot be told. One run that has seen much of the text is enough to tell."""
        if not self._judged:
            return None
        share = self._trained / self._judged
        all_have_records = all(len(seen.hashes) for seen in self._runs)
        return share if all_have_records or share > TRAINING_SHARE else None


def is_training_figure(trained_share: float | None) -> bool:
    return trained_share is not None and trained_share > TRAINING_SHARE
