"""The hashes that a run keeps of its training text, and how much of another text they know.

Two texts count as the same if they have the same letters and digits, in any case, whatever their
punctuation, spacing and line breaks. Runs keep these hashes, so no formula may change.
"""

import functools
import math
import unicodedata
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from rnnlm_cli.arrays import Floats, Ids, Mask
from rnnlm_cli.settings.modes import Mode
from rnnlm_cli.text.tokenizers.tokenizer import Encoded

Hashes = NDArray[np.uint32]
NONE: Hashes = np.zeros(0, "<u4")

_AT_ONCE = 2_000_000
_MIXERS = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9], np.uint64)

PASSAGE_BYTES = 48  # of letters: about ten English words, or 16 Chinese characters
NEARLY_ALL = 0.75  # a text is a copy if this much of it is
_STREAM_LINE_BYTES = 24  # a shorter line, such as "Yes.", recurs in any running text
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_APART = b"\r"  # normalised text has none
_ASCII_NON_LETTERS = bytes(byte for byte in range(128) if not chr(byte).isalnum() and byte != 13)

# A figure is called a training figure if more of its sequences than this were trained on.
TRAINING_SHARE = 0.1
HASHES_FORMAT = 4

_IN_A_ROW = 4  # so many of those must be known. Fewer may be only a set phrase
_NEAR = 3  # sequences on each side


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


def letters_of(texts: Sequence[bytes]) -> list[bytes]:
    """The letters and digits of each text, in lower case."""
    data = _APART.join(texts).translate(None, _ASCII_NON_LETTERS).lower()
    if not data.isascii():
        folded = data.decode(errors="ignore").casefold().replace("ı", "i")
        codes = np.frombuffer(folded.encode("utf-32-le"), "<u4")
        data = codes[_is_kept().take(codes, mode="clip")].tobytes().decode("utf-32-le").encode()
    return data.split(_APART)


@functools.cache
def _is_kept() -> Mask:
    """For each code point. The last entry serves all higher ones, which are Chinese characters."""
    kept = np.array([unicodedata.category(chr(code))[0] in "LMN" for code in range(0x20001)])
    kept[ord(_APART)] = True
    kept[[ord("ʼ"), 0x307]] = False  # an apostrophe, and the dot that İ leaves in lower case
    return kept


def keys_of(texts: Sequence[bytes], letters: Sequence[bytes], mode: Mode) -> list[bytes]:
    """What whole sequences are compared by. One with an empty key is known only in its passage."""
    if not mode.restarts:
        return [own if len(own) >= _STREAM_LINE_BYTES else b"" for own in letters]
    # A sequence that is nearly all symbols is compared as it is.
    return [
        own if 4 * len(own) >= len(text) else b"".join(text.split())
        for text, own in zip(texts, letters, strict=True)
    ]


def openings(letters: bytes) -> NDArray[np.uint64]:
    """For each place, a quick hash of the eight bytes that begin there."""
    return _eight_bytes_at(letters) * _MIXER


def passage_hashes(letters: bytes, starts: Ids) -> NDArray[np.uint64]:
    eight_bytes_at = _eight_bytes_at(letters)
    hashes = np.zeros(len(starts), np.uint64)
    for offset in range(0, PASSAGE_BYTES, 8):
        hashes = ((hashes >> np.uint64(29)) ^ hashes ^ eight_bytes_at[starts + offset]) * _MIXER
    return hashes


def _eight_bytes_at(data: bytes) -> NDArray[np.uint64]:
    return np.ndarray((max(0, len(data) - 7),), "<u8", data, strides=(1,))


def training_hashes(texts: Sequence[str], mode: Mode) -> Hashes:
    """Of each sequence, of each long line inside one, and of some passages."""
    letters, keys = Seen.compared_by(texts, mode)
    lines = "\n".join(text for text in texts if "\n" in text).split("\n")
    keys += Seen.compared_by(lines, Mode.STREAM)[1]
    return np.append(hashed(keys), Seen.kept_passages(b"".join(letters))[1])


def hashed(pieces: Sequence[bytes]) -> Hashes:
    return np.fromiter(map(zlib.crc32, pieces), "<u4", len(pieces))


@dataclass(frozen=True)
class Seen:
    """What a run was trained on, with any parents of the same format."""

    hashes: Hashes  # none, if that is not known
    file_name: ClassVar[str] = "trained.hashes"  # in which a child run keeps these
    kept_one_in: ClassVar[int] = 32  # of the passages

    @property
    def is_complete(self) -> bool:
        return len(self.hashes) > 0

    @staticmethod
    def compared_by(texts: Sequence[str], mode: Mode) -> tuple[list[bytes], list[bytes]]:
        """Each sequence's part of the running text, and its key."""
        encoded = [text.encode(errors="replace") for text in texts]
        letters = letters_of(encoded)
        return letters, keys_of(encoded, letters, mode)

    @classmethod
    def kept_passages(cls, letters: bytes) -> tuple[Ids, Hashes]:
        """Their starts and hashes. Their content chooses them, so every copy has the same ones."""
        starts = np.flatnonzero(openings(letters) < np.uint64(2**64 // cls.kept_one_in))
        starts = starts[starts <= len(letters) - PASSAGE_BYTES]
        return starts, (passage_hashes(letters, starts) >> np.uint64(32)).astype("<u4")

    def judge(self, texts: Sequence[str], mode: Mode, in_passages: bool = True) -> Floats:
        """For each sequence: 1 if it was trained on, 0 if not, and NaN if that cannot be told."""
        if not len(self.hashes) or not texts:
            return np.full(len(texts), np.nan)
        letters, keys = self.compared_by(texts, mode)
        has_key = np.array([bool(key) for key in keys])
        whole = has_key & contains(self.hashes, hashed(keys))
        known = self._known_shares(letters) if in_passages else np.full(len(texts), np.nan)
        # Passages are rough, and not needed where half the neighbours are known whole.
        same_breaks = np.convolve(whole, np.ones(2 * _NEAR + 1))[_NEAR:-_NEAR] >= _NEAR
        trained = np.where(has_key & same_breaks, whole, whole | (known >= NEARLY_ALL))
        return np.where(has_key | ~np.isnan(known), trained, np.nan)

    def knows_part_of(self, text: str, mode: Mode) -> bool:
        """Whether it was trained on the text, on a long line of it, or on any passage."""
        verdicts = [*self.judge([text], mode), *self.judge(text.split("\n"), Mode.STREAM)]
        (letters,), _ = self.compared_by([text], mode)
        return 1 in verdicts or bool(contains(self.hashes, self.kept_passages(letters)[1]).any())

    def _known_shares(self, letters: list[bytes]) -> Floats:
        """Of each sequence's letters. A letter goes by the nearest passage that has a hash."""
        starts, hashes = self.kept_passages(b"".join(letters))
        if len(hashes) < _IN_A_ROW:
            return np.full(len(letters), np.nan)
        row = np.ones(_IN_A_ROW)
        begins_a_row = np.convolve(contains(self.hashes, hashes), row, "valid") == _IN_A_ROW
        is_known = np.convolve(begins_a_row, row) > 0

        edges = np.cumsum([0, *map(len, letters)])
        borders = np.concatenate([[0], (starts[:-1] + starts[1:] + PASSAGE_BYTES) / 2, edges[-1:]])
        known_so_far = np.append(0, np.cumsum(is_known * np.diff(borders)))
        with np.errstate(invalid="ignore"):  # a blank line has no share
            return np.diff(np.interp(edges, borders, known_so_far)) / np.diff(edges)


class TrainedShare:
    """Counts the sequences of a text that any of some runs was trained on."""

    def __init__(self, runs: Sequence[Seen], mode: Mode) -> None:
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
