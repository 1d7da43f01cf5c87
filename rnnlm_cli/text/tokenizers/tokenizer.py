"""What every tokenizer does, and those that look tokens up in a list."""

import codecs
import itertools
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rnnlm_cli.arrays import Ids
from rnnlm_cli.errors import InputError
from rnnlm_cli.text.labels import Labelled, listed
from rnnlm_cli.text.tokenizers.specials import SPECIALS, UNKNOWN_WORDS, WORD_START
from rnnlm_cli.text.tokenizers.spellings import Spellings
from rnnlm_cli.text.tokenizers.words import END, indexed_words

MISSING = -1  # stands for a token that the vocabulary lacks, until `encode` makes it <unk>
_SENTENCE_MARKERS = re.compile(r"^\s*<s>(?:\s+|$)|(?:^|\s|(?<=<s> ))</s>$", re.MULTILINE)


@dataclass(frozen=True)
class Encoded:
    """Several texts end to end, each followed by <eos>."""

    ids: Ids
    lengths: Ids  # a text, <eos> included
    oov: NDArray[np.bool_]  # a token
    starts: Ids | None = None  # each text's first input, if the texts have labels

    def rows(self, values: NDArray[Any]) -> list[NDArray[Any]]:
        """Cut one value a token into one array a text."""
        return np.split(values, np.cumsum(self.lengths))[:-1]


@dataclass(frozen=True, kw_only=True, eq=False)
class Tokenizer(ABC):
    kind: str
    tokens: Sequence[str]
    unk: int
    bos: int
    eos: int
    padding: Sequence[int] = ()
    lowercase: bool = False
    # A label's token takes the place of <bos>. Each has its id, and its count of training texts.
    labels: Mapping[str, Sequence[int]] = field(default_factory=dict)
    label_field: str = ""

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def never_predicted(self) -> list[int]:
        return sorted({self.bos, *self.padding} - {self.eos, self.unk})

    @cached_property
    def spellings(self) -> Spellings:
        """Of the tokens that stand for text. So does <unk>, where it is a word."""
        silent = {self.eos, *self.never_predicted, *[self.unk] * (self.kind != "word")}
        return Spellings({t: self.spelling(t) for t in range(len(self)) if t not in silent})

    def start(self, sequence: str) -> int:
        """The first input. A stream starts as if a line had just ended."""
        return self.eos if sequence == "stream" else self.bos

    def label_id(self, label: str) -> int:
        return self.labels[self.known_label(label)][0]

    def known_label(self, label: str) -> str:
        """The label as the model spells it. Letter case matters only where it tells two apart."""
        if label in self.labels:
            return label
        alike = [known for known in self.labels if known.casefold() == label.casefold()]
        if len(alike) != 1:
            raise InputError(f"The model has no label {label!r}. It has {listed(self.labels)}.")
        return alike[0]

    @property
    def is_learnt(self) -> bool:
        """Whether rnnlm made it, in whichever run, going by the names of its special tokens."""
        return tuple(self.tokens[:3]) == SPECIALS

    def pieces_lacking(self, text: str, oov: NDArray[np.bool_]) -> list[str]:
        """The words or characters behind the tokens of `text` that `oov` marks."""
        pieces = self.split(self.prepared(text))
        return [piece.strip() or piece for piece in itertools.compress(pieces, oov.tolist())]

    def has_marker(self, text: str, marker: str) -> bool:
        """Whether a text of words writes out its start, <s>, or its end, </s>."""
        words = (text.lower() if self.lowercase else text).split() or [""]
        return self.kind == "word" and words[0 if marker == "<s>" else -1] == marker

    def prepared(self, text: str) -> str:
        return prepared(text, self.kind, self.lowercase)

    def encode(self, texts: Sequence[str]) -> Encoded:
        """Encode normalised texts."""
        rows = self.look_up([self.prepared(text) for text in texts])
        for row in rows:
            row.append(self.eos)
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        ids = np.fromiter(itertools.chain.from_iterable(rows), np.int64, lengths.sum())
        oov = ids == MISSING
        ids[oov] = self.unk
        return Encoded(ids, lengths, oov, self._starts(texts))

    def _starts(self, texts: Sequence[str]) -> Ids | None:
        if not (texts and isinstance(texts[0], Labelled)):
            return None
        return np.array([self.label_id(text.label) for text in texts])  # type: ignore[attr-defined]

    def as_dict(self) -> dict[str, Any]:
        """What `tokenizer.json` holds."""
        names = ("kind", "lowercase", "unk", "bos", "eos")
        lists = {"padding": list(self.padding), "tokens": list(self.tokens)}
        labels = {"labels": self.labels, "label_field": self.label_field} if self.labels else {}
        return {name: getattr(self, name) for name in names} | lists | labels

    @abstractmethod
    def look_up(self, texts: list[str]) -> list[list[int]]:
        """The ids of each prepared text, with MISSING for what the vocabulary lacks."""

    @abstractmethod
    def split(self, text: str) -> list[str]:
        """The characters behind each token of a prepared text, with the space before them."""

    @abstractmethod
    def spelling(self, token: int) -> bytes:
        """The UTF-8 that a token adds to a text, with its leading space."""

    @property
    def marks_line_start(self) -> bool:
        """Whether the first token of a line is spelt with a space that the text does not have."""
        return self.kind != "char"


def prepared(text: str, kind: str, lowercase: bool) -> str:
    """The text that is tokenized, and counted for bits per character."""
    if lowercase:
        text = unicodedata.normalize("NFC", text.lower())
    if kind == "word" and "s>" in text:
        text = _SENTENCE_MARKERS.sub("", text)
    return text


def all_prepared(texts: Sequence[str], kind: str, lowercase: bool) -> list[str]:
    """`prepared` for many texts, skipped where it could change none of them."""
    if lowercase or "s>" in "".join(texts):
        return [prepared(text, kind, lowercase) for text in texts]
    return list(texts)


@dataclass(frozen=True, kw_only=True, eq=False)
class ListTokenizer(Tokenizer):
    """`word`, `char`, or `piece`: the longest match in someone's list of subwords."""

    separator: int | None = None  # the token that a list of characters has for whitespace

    def as_dict(self) -> dict[str, Any]:
        return super().as_dict() | ({} if self.separator is None else {"separator": self.separator})

    @cached_property
    def _index(self) -> dict[str, int]:
        """Specials stay out, so that a literal '<eos>' is text. A literal '<unk>' is <unk>."""
        specials = {self.bos, self.eos, *self.padding}
        index = {token: id_ for id_, token in enumerate(self.tokens) if id_ not in specials}
        if self.kind == "word":
            index = dict.fromkeys(UNKNOWN_WORDS, self.unk) | index
        elif self.separator is not None:
            index = dict.fromkeys(" \t\n", self.separator) | index
        elif self.kind == "char" and "<space>" in index:
            index[" "] = index["<space>"]
        return index

    @cached_property
    def _longest(self) -> int:
        return max(map(len, self.tokens))

    def encode(self, texts: Sequence[str]) -> Encoded:
        if self.kind != "word" or len(texts) < 100:
            return super().encode(texts)
        words, indices = indexed_words(all_prepared(texts, self.kind, self.lowercase))
        found = np.fromiter(map(self._index.get, words, itertools.repeat(MISSING)), np.int64)
        ends = np.flatnonzero((np.array(words, object) == END)[indices])
        ids = found[indices]
        ids[ends] = self.eos
        oov = ids == MISSING
        return Encoded(
            np.where(oov, self.unk, ids), np.diff(ends, prepend=-1), oov, self._starts(texts)
        )

    def look_up(self, texts: list[str]) -> list[list[int]]:
        cut = {"word": str.split, "char": iter}.get(self.kind, self._pieces)
        missing = itertools.repeat(MISSING)
        return [list(map(self._index.get, cut(text), missing)) for text in texts]  # type: ignore[operator]

    def split(self, text: str) -> list[str]:
        if self.kind == "word":
            return [" " + word for word in text.split()]
        if self.kind == "char":
            return list(text)
        return [piece.replace(WORD_START, " ") for piece in self._pieces(text)]

    def spelling(self, token: int) -> bytes:
        text = self.tokens[token]
        if self.kind == "word":
            text = " " + text
        elif self.kind == "piece":
            text = text.replace(WORD_START, " ")
        elif text == "<space>" or token == self.separator:
            text = " "
        return text.encode()

    def _pieces(self, text: str) -> Iterator[str]:
        for word in text.split():
            word, start = WORD_START + word, 0
            while start < len(word):
                ends = range(min(len(word), start + self._longest), start, -1)
                end = next((end for end in ends if word[start:end] in self._index), start + 1)
                yield word[start:end]
                start = end


class Detokenizer:
    """Ids to text, one at a time. A character spread over several ids appears with its last."""

    def __init__(self, tokenizer: Tokenizer, *, at_line_start: bool = True) -> None:
        self._tokenizer = tokenizer
        self._at_line_start = at_line_start
        self._utf8 = codecs.getincrementaldecoder("utf-8")("ignore")

    def push(self, token: int, shown: bytes = b"") -> str:
        """`shown` is left out, if the token begins with it."""
        spelling = b"\n" if token == self._tokenizer.eos else self._tokenizer.spelling(token)
        spelling = spelling.removeprefix(shown)
        if self._at_line_start and self._tokenizer.marks_line_start:
            spelling = spelling.removeprefix(b" ")
        self._at_line_start = spelling.endswith(b"\n")
        # See `subword.STAND_IN`.
        return self._utf8.decode(spelling).replace("\ufeff", WORD_START)
