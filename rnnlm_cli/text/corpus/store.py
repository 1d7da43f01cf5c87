"""Token ids on disk, so that a corpus need not fit in memory."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rnnlm_cli.arrays import Ids
from rnnlm_cli.errors import InputError
from rnnlm_cli.text.tokenizers.tokenizer import Encoded, Tokenizer

_IN_MEMORY_BYTES = 32 << 20
_RUNS = 32


def _id_type(vocab_size: int) -> str:
    return "<u2" if vocab_size <= 1 << 16 else "<u4"


class _Column:
    """A flat array in a file."""

    def __init__(self, path: Path, dtype: str) -> None:
        self._path, self._dtype = path, dtype
        size_bytes = path.stat().st_size
        self._length = size_bytes // np.dtype(dtype).itemsize
        self._loaded = np.fromfile(path, dtype) if size_bytes <= _IN_MEMORY_BYTES else None

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Ids:
        # Mapped anew for each read: a lasting map would keep every page it touched resident.
        array = np.memmap(self._path, self._dtype, "r") if self._loaded is None else self._loaded
        return np.array(array[index], np.int64)


@dataclass(frozen=True)
class TokenStore:
    """Sequences end to end, each with its <eos>."""

    ids: _Column | Ids
    offsets: _Column | Ids  # where each sequence starts, and where the last one ends
    counts: Ids  # of each token of the vocabulary
    labels: _Column | Ids | None = None  # the token of each sequence's label

    @property
    def tokens(self) -> int:
        return len(self.ids)

    @property
    def sequences(self) -> int:
        return len(self.offsets) - 1

    @classmethod
    def in_memory(cls, text: Encoded, vocab_size: int) -> "TokenStore":
        offsets = np.append(0, text.lengths.cumsum())
        return cls(text.ids, offsets, np.bincount(text.ids, minlength=vocab_size), text.starts)

    @classmethod
    def open(cls, stem: Path, vocab_size: int) -> "TokenStore":
        labels_path = stem.with_suffix(".starts")
        try:
            ids = _Column(stem.with_suffix(".ids"), _id_type(vocab_size))
            offsets = _Column(stem.with_suffix(".offsets"), "<i8")
            counts = np.fromfile(stem.with_suffix(".counts"), "<i8")
            labels = _Column(labels_path, "<i4") if labels_path.exists() else None
            if not offsets[-1] == len(ids) == counts.sum():
                raise ValueError("lengths differ")
        except (OSError, ValueError, IndexError) as error:
            raise InputError(
                f"The token ids in {stem.parent} are missing or cut off. Start a new run."
            ) from error
        return cls(ids, offsets, counts, labels)

    @classmethod
    def write(cls, stem: Path, blocks: Iterable[Encoded], vocab_size: int) -> "TokenStore":
        counts = np.zeros(vocab_size, "<i8")
        total = 0
        with (
            stem.with_suffix(".ids").open("wb") as ids,
            stem.with_suffix(".offsets").open("wb") as offsets,
        ):
            offsets.write(np.zeros(1, "<i8").tobytes())
            for block in blocks:
                ids.write(block.ids.astype(_id_type(vocab_size)).tobytes())
                offsets.write((total + np.cumsum(block.lengths)).astype("<i8").tobytes())
                total += len(block.ids)
                counts += np.bincount(block.ids, minlength=vocab_size)
        stem.with_suffix(".counts").write_bytes(counts.tobytes())
        return cls.open(stem, vocab_size)

    def first_inputs(self, sequences: Ids | slice) -> Ids | None:
        """Their labels' tokens; None without labels."""
        return None if self.labels is None else self.labels[sequences]

    def spans(self, sequences: Ids) -> tuple[Ids, Ids]:
        """Where those sequences start, and their lengths."""
        starts = self.offsets[sequences]
        return starts, self.offsets[sequences + 1] - starts

    def excerpt(self, tokens: int, in_runs: bool) -> Encoded:
        """At most that many tokens from all over the store: single sequences, or runs of them."""
        if tokens >= self.tokens:
            lengths = np.diff(self.offsets[:])
            firsts = self.first_inputs(slice(None))
            return Encoded(self.ids[:], lengths, np.zeros(self.tokens, bool), firsts)
        count = min(self.sequences, math.ceil(self.sequences * tokens / self.tokens))
        run_length = math.ceil(count / _RUNS) if in_runs else 1
        # The runs begin at evenly spaced sequences.
        within = np.arange(count) % run_length
        chosen = (np.arange(count) - within) * self.sequences // count + within
        starts, lengths = self.spans(chosen)
        lengths = np.diff(lengths.cumsum().clip(max=tokens), prepend=0)  # cut off at `tokens`
        chosen, starts, lengths = (column[lengths > 0] for column in (chosen, starts, lengths))
        # For each token, how far its place in the store is from its place in the excerpt.
        shifts = np.repeat(starts - (lengths.cumsum() - lengths), lengths)
        ids = self.ids[np.arange(lengths.sum()) + shifts]
        return Encoded(ids, lengths, np.zeros(len(ids), bool), self.first_inputs(chosen))


@dataclass(frozen=True)
class Corpus:
    tokenizer: Tokenizer
    train: TokenStore
    valid: TokenStore
    has_own_tokens: bool = True  # that did not come from another tool
    is_held_out: bool = True  # the validation text, and so fit for choosing a weight on
