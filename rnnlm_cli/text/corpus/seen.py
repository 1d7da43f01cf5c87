"""Which sequences count as the same, and whether a run was trained on one."""

import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from rnnlm_cli.arrays import Floats, Ids, Mask
from rnnlm_cli.text.corpus.hashes import NONE, Hashes, contains

# A figure is called a training figure if more of its sequences than this were trained on.
TRAINING_SHARE = 0.1
PASSAGE_CHARACTERS = 30  # anything shorter, such as a name or "Yes.", recurs in any running text
FORMAT_2_HASHES = 200_000  # it kept only the smallest

_MIXER = np.uint64(0x9E3779B97F4A7C15)
_WINDOW_BYTES = 48
_WINDOW_BITS = 6  # one place in 2⁶ begins a window
_WINDOWS_IN_A_ROW = 6  # that must be known. Fewer may be only a set phrase
_NEAR = 3  # sequences on each side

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
    pieces = [key.encode() for key in _keys(texts, mode)]
    for text in texts:
        if "\n" in text or (mode == "stream" and len(text) < PASSAGE_CHARACTERS):
            pieces += _lines(text)
    return np.concatenate([_hashed(pieces), _windows(texts)[0]])


def _keys(texts: Sequence[str], mode: str) -> list[str]:
    return [key for _, key in with_keys(enumerate(texts), mode)]


def _lines(text: str) -> list[bytes]:
    """A short one is marked, so that it does not pass for a whole sequence."""
    lines = [plain(line).encode() for line in text.split("\n") if line.strip()]
    return [line if len(line) >= PASSAGE_CHARACTERS else b"\n" + line for line in lines]


def _windows(texts: Sequence[str]) -> tuple[Hashes, Ids]:
    """Hashes of short stretches of the running text, and which sequence each begins in.

    Their content chooses them, so the same are found wherever the lines were broken.
    """
    pieces = [plain(text).encode() for text in texts]
    data = b" ".join(filter(None, pieces))
    if len(data) < _WINDOW_BYTES:
        return NONE, np.zeros(0, np.int64)
    eight_bytes_at = np.ndarray((len(data) - 7,), "<u8", data, strides=(1,))
    scrambled = eight_bytes_at[: len(data) - _WINDOW_BYTES + 1] * _MIXER
    starts = np.flatnonzero(scrambled < np.uint64(1 << (64 - _WINDOW_BITS)))
    hashes = np.zeros(len(starts), np.uint64)
    for offset in range(0, _WINDOW_BYTES, 8):
        hashes = ((hashes >> np.uint64(29)) ^ hashes ^ eight_bytes_at[starts + offset]) * _MIXER
    ends = np.cumsum([len(piece) + 1 if piece else 0 for piece in pieces])
    return (hashes >> np.uint64(32)).astype("<u4"), ends.searchsorted(starts, "right")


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
        if not len(self.hashes) or not texts:
            return np.full(len(texts), np.nan)
        if self.of_format_2:
            return np.array([self._judge_lines(text, mode) for text in texts])
        keys = keys or _keys(texts, mode)
        whole = contains(self.hashes, _hashed([key.encode() for key in keys]))
        # Windows are rough, and not needed where half the neighbours are known whole.
        same_breaks = np.convolve(whole, np.ones(2 * _NEAR + 1))[_NEAR:-_NEAR] >= _NEAR
        verdicts = (whole | (self._in_known_passages(texts) & ~same_breaks)).astype(float)
        if mode == "stream":  # the text ends before the passages of its last lines do
            verdicts[[len(key) < PASSAGE_CHARACTERS for key in keys]] = np.nan
        return verdicts

    def _in_known_passages(self, texts: Sequence[str]) -> Mask:
        """Which sequences lie mostly in long passages that it read, with any line breaks."""
        hashes, owners = _windows(texts)
        if len(hashes) < _WINDOWS_IN_A_ROW:
            return np.zeros(len(texts), bool)
        row = np.ones(_WINDOWS_IN_A_ROW)
        begins_a_row = np.convolve(contains(self.hashes, hashes), row, "valid") == len(row)
        is_known = np.convolve(begins_a_row, row) > 0
        known = np.bincount(owners, is_known, len(texts))
        windows = np.bincount(owners, minlength=len(texts))
        # A sequence without a window of its own goes by those on both sides of it.
        after = owners.searchsorted(np.arange(len(texts))).clip(1, len(owners) - 1)
        return np.where(windows > 0, known > windows / 2, is_known[after - 1] & is_known[after])

    def _judge_lines(self, text: str, mode: str) -> float:
        if mode == "stream" and len(text) < PASSAGE_CHARACTERS:
            return np.nan
        hashes = _hashed(_as_written(text))
        if not self.is_complete:
            hashes = hashes[hashes <= self.hashes[-1]]
        return float(contains(self.hashes, hashes).all()) if len(hashes) else np.nan

    def knows_part_of(self, text: str, mode: str) -> bool:
        """Whether it was trained on a passage of the text, or on a line that is all of it."""
        pieces = _lines(text) + _as_written(text)
        if mode == "stream" or "\n" in text.strip():
            pieces = [piece for piece in pieces if len(piece) >= PASSAGE_CHARACTERS]
        hashes = np.concatenate([_hashed(pieces), _windows([text])[0]])
        return bool(contains(self.hashes, hashes).any())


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
