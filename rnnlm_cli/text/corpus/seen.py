"""The hashes that a run keeps of its training text, and how much of another text they know."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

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

_IN_A_ROW = 4  # so many of those must be known. Fewer may be only a set phrase
_NEAR = 3  # sequences on each side


def training_hashes(texts: Sequence[str], mode: str) -> Hashes:
    """Of each sequence, of each long line inside one, and of some passages."""
    letters, keys = Seen.compared_by(texts, mode)
    lines = "\n".join(text for text in texts if "\n" in text).split("\n")
    keys += Seen.compared_by(lines, "stream")[1]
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
    def compared_by(texts: Sequence[str], mode: str) -> tuple[list[bytes], list[bytes]]:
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

    def judge(self, texts: Sequence[str], mode: str, in_passages: bool = True) -> Floats:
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

    def knows_part_of(self, text: str, mode: str) -> bool:
        """Whether it was trained on the text, on a long line of it, or on any passage."""
        verdicts = [*self.judge([text], mode), *self.judge(text.split("\n"), "stream")]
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
