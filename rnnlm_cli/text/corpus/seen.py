"""The hashes that a run keeps of its training text, and how much of another text they know."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.text.corpus.hashes import Hashes, contains
from rnnlm_cli.text.corpus.passages import (
    NEARLY_ALL,
    PASSAGE_BYTES,
    keys_of,
    letters_of,
    openings,
    passage_hashes,
)

# A figure is called a training figure if more of its sequences than this were trained on.
TRAINING_SHARE = 0.1
HASHES_FORMAT = 4
PARENT_FILES = {2: "parent.hashes", 3: "parent-3.hashes"}  # for parents of those older formats

_KEPT_ONE_IN = {3: 64, 4: 32}  # of the passages, in each format
_IN_A_ROW = 4  # so many of those must be known. Fewer may be only a set phrase
_NEAR = 3  # sequences on each side
_FORMAT_2_HASHES = 200_000  # it kept only the smallest


def training_hashes(texts: Sequence[str], mode: str) -> Hashes:
    """Of each sequence, of each long line inside one, and of some passages."""
    letters, keys = _compared_by(texts, mode, HASHES_FORMAT)
    lines = "\n".join(text for text in texts if "\n" in text).split("\n")
    keys += _compared_by(lines, "stream", HASHES_FORMAT)[1]
    return np.append(_hashed(keys), _kept_passages(b"".join(letters), HASHES_FORMAT)[1])


def _compared_by(texts: Sequence[str], mode: str, format: int) -> tuple[list[bytes], list[bytes]]:
    """Each sequence's part of the running text, and its key."""
    if format == 3:  # which ignored only letter case and spacing
        keys = [" ".join(text.lower().split()).encode() for text in texts]
        return [key and key + b" " for key in keys], keys_of(keys, keys, mode)
    encoded = [text.encode(errors="replace") for text in texts]
    letters = letters_of(encoded)
    return letters, keys_of(encoded, letters, mode)


def _kept_passages(letters: bytes, format: int) -> tuple[Ids, Hashes]:
    """Their starts and hashes. Their content chooses them, so every copy has the same ones."""
    starts = np.flatnonzero(openings(letters) < np.uint64(2**64 // _KEPT_ONE_IN[format]))
    starts = starts[starts <= len(letters) - PASSAGE_BYTES]
    return starts, (passage_hashes(letters, starts) >> np.uint64(32)).astype("<u4")


def _hashed(pieces: Sequence[bytes]) -> Hashes:
    return np.fromiter(map(zlib.crc32, pieces), "<u4", len(pieces))


@dataclass(frozen=True)
class Seen:
    """What a run was trained on, with any parents of the same format."""

    hashes: Hashes  # none, if that is not known
    format: int = HASHES_FORMAT

    @property
    def is_complete(self) -> bool:
        is_sample = self.format == 2 and len(self.hashes) == _FORMAT_2_HASHES
        return len(self.hashes) > 0 and not is_sample

    def judge(self, texts: Sequence[str], mode: str, in_passages: bool = True) -> Floats:
        """For each sequence: 1 if it was trained on, 0 if not, and NaN if that cannot be told."""
        if not len(self.hashes) or not texts:
            return np.full(len(texts), np.nan)
        if self.format == 2:
            return np.array([self._judge_lines(text, mode) for text in texts])
        letters, keys = _compared_by(texts, mode, self.format)
        has_key = np.array([bool(key) for key in keys])
        whole = has_key & contains(self.hashes, _hashed(keys))
        known = self._known_shares(letters) if in_passages else np.full(len(texts), np.nan)
        # Passages are rough, and not needed where half the neighbours are known whole.
        same_breaks = np.convolve(whole, np.ones(2 * _NEAR + 1))[_NEAR:-_NEAR] >= _NEAR
        trained = np.where(has_key & same_breaks, whole, whole | (known >= NEARLY_ALL))
        return np.where(has_key | ~np.isnan(known), trained, np.nan)

    def knows_part_of(self, text: str, mode: str) -> bool:
        """Whether it was trained on the text, on a long line of it, or on any passage."""
        verdicts = [*self.judge([text], mode), *self.judge(text.split("\n"), "stream")]
        if self.format in _KEPT_ONE_IN:
            (letters,), _ = _compared_by([text], mode, self.format)
            verdicts += list(contains(self.hashes, _kept_passages(letters, self.format)[1]))
        return 1 in verdicts

    def _known_shares(self, letters: list[bytes]) -> Floats:
        """Of each sequence's letters. A letter goes by the nearest passage that has a hash."""
        starts, hashes = _kept_passages(b"".join(letters), self.format)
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

    def _judge_lines(self, text: str, mode: str) -> float:
        """Format 2 hashed only lines, as they were written."""
        lines = [line.strip() for line in text.encode().splitlines()]
        hashes = _hashed([key for key in keys_of(lines, lines, mode) if key])
        if not self.is_complete:
            hashes = hashes[hashes <= self.hashes[-1]]
        return float(contains(self.hashes, hashes).all()) if len(hashes) else np.nan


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
