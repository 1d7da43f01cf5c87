"""Token ids on disk, so that a corpus need not fit in memory, and a count of what became <unk>."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rnnlm_cli.arrays import Ids
from rnnlm_cli.errors import InputError
from rnnlm_cli.settings.group import LEARNT_TOKENIZERS
from rnnlm_cli.settings.training import MAX_VOCAB_SIZE, Settings
from rnnlm_cli.text.tokenizers.tokenizer import Encoded, Tokenizer

_IN_MEMORY_BYTES = 32 << 20
_RUNS = 128  # of an excerpt. With fewer, its perplexity says little about the whole text

_EXAMINED_CHARACTERS = 200_000  # in each block, to find what its unknown tokens were
_MOST_KINDS = 100_000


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


class Unknowns:
    """Encodes a text, and counts what becomes <unk>."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self._kinds: Counter[str] = Counter()
        self.count = self._tokens = 0

    def encode(self, block: list[str]) -> Encoded:
        text = self.tokenizer.encode(block)
        self._tokens += len(text.ids)
        self.count += int(text.oov.sum())
        ends = text.lengths.cumsum()
        room = _EXAMINED_CHARACTERS
        for row in dict.fromkeys(ends.searchsorted(text.oov.nonzero()[0], "right").tolist()):
            oov = text.oov[ends[row] - text.lengths[row] : ends[row]]
            self._kinds.update(self.tokenizer.pieces_lacking(block[row], oov))
            room -= len(block[row])
            if room < 0:
                break
        if len(self._kinds) > _MOST_KINDS:
            self._kinds = Counter(dict(self._kinds.most_common(_MOST_KINDS // 2)))
        return text

    @property
    def share(self) -> float:
        return self.count / self._tokens

    def describe(self, part: str) -> str:
        commonest = ", ".join(repr(piece[:30]) for piece, _ in self._kinds.most_common(10))
        return (
            f"Not in the vocabulary, so read as <unk>: {self.count:,} of the {part} tokens "
            f"({self.share:.2%}). The commonest are {commonest}."
        )

    def remedy(self, settings: Settings, fixed: bool, grown: bool) -> str:
        tokenizer = self.tokenizer
        if fixed:
            return "This run keeps its parent's vocabulary. To add them, train without --init-from."
        if not grown and settings.tokenizer not in LEARNT_TOKENIZERS:
            lowered = [piece.lower() for piece, _ in self._kinds.most_common(10)]
            if not tokenizer.lowercase and not tokenizer.encode(lowered).oov.any():
                return "To read them as the lower-case tokens, add --lowercase."
            return "To keep them, add them to that tokenizer, or use --tokenizer bpe."
        capped = len(tokenizer) == settings.vocab_size
        if capped and len(tokenizer) == MAX_VOCAB_SIZE:
            return "To keep them, use --tokenizer bpe."
        fixes = []
        if settings.min_count > 1:
            fixes.append("use --min-count 1")
        if capped:
            fixes.append(
                "leave out --vocab-size" if settings.is_given("vocab_size") else "raise --max-size"
            )
        return f"To keep them, {' and '.join(fixes) or 'use --tokenizer bpe'}."
