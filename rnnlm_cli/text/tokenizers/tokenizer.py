"""What every tokenizer does, and those that look tokens up in a list."""

import codecs
import itertools
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from rnnlm_cli.arrays import Ids
from rnnlm_cli.errors import InputError
from rnnlm_cli.settings.modes import Mode
from rnnlm_cli.text.labels import Labelled, listed
from rnnlm_cli.text.letter_case import folded, lowered
from rnnlm_cli.text.normalise import is_unspaced
from rnnlm_cli.text.tokenizers.specials import SPECIALS, UNKNOWN_WORDS, WORD_START
from rnnlm_cli.text.tokenizers.spellings import Spellings
from rnnlm_cli.text.tokenizers.words import END, indexed_words

MISSING = -1  # stands for a token that the vocabulary lacks, until `encode` makes it <unk>
_SENTENCE_MARKERS = re.compile(r"^\s*<s>(?:\s+|$)|(?:^|\s|(?<=<s> ))</s>$", re.MULTILINE)
_LONGEST_UNSPACED_WORD = 4  # in Chinese or Japanese, few are longer
_LIKE_QUOTES = {"’": "'", "‘": "'", "ʼ": "'’", "'": "’", "“": '"', "”": '"'}
# False, or else the small letter that I becomes. Formats 1 to 3 have True: Unicode's rule alone.
Lowercase = bool | str


@dataclass(frozen=True)
class Encoded:
    """Several texts end to end, each followed by <eos>."""

    ids: Ids
    lengths: Ids  # of each text, with its <eos>
    oov: NDArray[np.bool_]  # for each token, whether the vocabulary lacks it
    starts: Ids | None = None  # each text's first input, if the texts have labels

    def rows(self, values: NDArray[Any]) -> list[NDArray[Any]]:
        """Cut an array with a value for each token into an array for each text."""
        return np.split(values, np.cumsum(self.lengths))[:-1]

    def runs(self, mode: Mode) -> "Encoded":
        """Cut only where the state restarts: a stream is one text."""
        return (
            self if mode.restarts else Encoded(self.ids, self.lengths.sum(keepdims=True), self.oov)
        )

    @classmethod
    def joined(cls, parts: Sequence["Encoded"]) -> "Encoded":
        starts = [part.starts for part in parts if part.starts is not None]
        return cls(
            ids=np.concatenate([part.ids for part in parts]),
            lengths=np.concatenate([part.lengths for part in parts]),
            oov=np.concatenate([part.oov for part in parts]),
            starts=np.concatenate(starts) if starts else None,
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Tokenizer(ABC):
    kind: str
    tokens: Sequence[str]
    unk: int
    bos: int
    eos: int
    padding: Sequence[int] = ()
    lowercase: Lowercase = False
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
        """The spellings of the tokens that stand for text. Among words, <unk> is such a token."""
        silent = {self.eos, *self.never_predicted}
        if self.kind != "word":
            silent.add(self.unk)
        return Spellings({t: self.spelling(t) for t in range(len(self)) if t not in silent})

    @cached_property
    def pairs_in_tokens(self) -> set[str]:
        """Each two characters that follow each other inside some token."""
        pairs: set[str] = set()
        for spelling in self.spellings.by_token.values():
            text = spelling.decode(errors="ignore")
            pairs.update(text[index : index + 2] for index in range(len(text) - 1))
        return pairs

    @cached_property
    def known_quotes(self) -> dict[int, str]:
        """For `str.translate`: each apostrophe or quote that no token has, to one that some has.

        Phones and word processors type curly ones, whatever the training text had.
        """
        characters = set("".join(self.tokens))
        table = {}
        for typed, others in _LIKE_QUOTES.items():
            known = [other for other in others if other in characters]
            if known and typed not in characters:
                table[ord(typed)] = known[0]
        return table

    def start(self, mode: Mode) -> int:
        """The first input. A stream starts as if a line had just ended."""
        return self.bos if mode.restarts else self.eos

    def label_id(self, label: str) -> int:
        return self.labels[self.known_label(label)][0]

    def known_label(self, label: str) -> str:
        """The label as the model spells it. Letter case matters only where it tells two apart."""
        if label in self.labels:
            return label
        alike = [known for known in self.labels if folded(known) == folded(label)]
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

    def unknown_pieces(self, text: str) -> list[str]:
        """The word or the characters behind each token of a prepared text that is MISSING."""
        (ids,) = self.look_up([text])
        if MISSING not in ids:
            return []
        pairs = zip(ids, self.split(text), strict=True)
        return [piece.strip() or piece for token, piece in pairs if token == MISSING]

    def require_cut(self, texts: Sequence[str]) -> None:
        """A model of words takes a whole sentence without spaces for one unknown word."""
        if self.kind != "word":
            return
        sample = self.prepared(" ".join(texts[:100]))
        uncut = [word for word in self.unknown_pieces(sample) if len(word) > _LONGEST_UNSPACED_WORD]
        uncut = [word for word in uncut if is_unspaced(word)]
        if sum(map(len, uncut)) > len(sample) / 2:
            raise InputError(
                f"This model reads words, and the text ({uncut[0][:20]!r}) has no spaces between "
                "its words. Cut it into words, or use a model with --tokenizer char or bpe."
            )

    def has_marker(self, text: str, marker: str) -> bool:
        """Whether a text of words writes out its start, <s>, or its end, </s>."""
        words = text.lower().split() if self.lowercase else text.split()
        if self.kind != "word" or not words:
            return False
        return marker == (words[0] if marker == "<s>" else words[-1])

    def prepared(self, text: str) -> str:
        return prepared(text, self.kind, self.lowercase)

    def encode(self, texts: Sequence[str]) -> Encoded:
        """Encode normalised texts."""
        rows = self.look_up([self.prepared(text) for text in texts])
        for row in rows:
            row.append(self.eos)
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        ids = np.fromiter(itertools.chain.from_iterable(rows), np.int64, lengths.sum())
        return self._encoded(texts, ids, lengths)

    def _encoded(self, texts: Sequence[str], ids: Ids, lengths: Ids) -> Encoded:
        oov = ids == MISSING
        ids[oov] = self.unk
        if not texts or not isinstance(texts[0], Labelled):
            return Encoded(ids, lengths, oov)
        starts = [self.label_id(text.label) for text in cast(Sequence[Labelled], texts)]
        return Encoded(ids, lengths, oov, np.array(starts))

    def as_dict(self) -> dict[str, Any]:
        """What `tokenizer.json` holds."""
        saved = {
            "kind": self.kind,
            "lowercase": self.lowercase,
            "unk": self.unk,
            "bos": self.bos,
            "eos": self.eos,
            "padding": list(self.padding),
            "tokens": list(self.tokens),
        }
        if self.labels:
            return saved | {"labels": self.labels, "label_field": self.label_field}
        return saved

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

    @cached_property
    def writes_space_in_bytes(self) -> bool:
        """Subwords that were learnt without spaces write one as the three bytes of WORD_START."""
        return self.kind == "bpe" and not any(WORD_START in token for token in self.tokens)


def prepared(text: str, kind: str, lowercase: Lowercase) -> str:
    """The text that is tokenized, and counted for bits per character."""
    if lowercase:
        text = text.lower() if lowercase is True else lowered(text, lowercase)
        text = unicodedata.normalize("NFC", text)
    if kind == "word" and "s>" in text:
        text = _SENTENCE_MARKERS.sub("", text)
    return text


def all_prepared(texts: Sequence[str], kind: str, lowercase: Lowercase) -> list[str]:
    """`prepared` for many texts, skipped where it could change none of them."""
    if lowercase or (kind == "word" and "s>" in "".join(texts)):
        return [prepared(text, kind, lowercase) for text in texts]
    return list(texts)


@dataclass(frozen=True, kw_only=True, eq=False)
class ListTokenizer(Tokenizer):
    """`word`, `char`, or `piece`: the longest match in someone's list of subwords."""

    separator: int | None = None  # the token that a list of characters has for whitespace

    def as_dict(self) -> dict[str, Any]:
        saved = super().as_dict()
        if self.separator is not None:
            saved["separator"] = self.separator
        return saved

    @cached_property
    def _ids(self) -> dict[str, int]:
        """The id for each spelling. A literal '<eos>' is ordinary text, but '<unk>' is <unk>."""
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
    def _longest_token(self) -> int:
        return max(map(len, self.tokens))

    def encode(self, texts: Sequence[str]) -> Encoded:
        if self.kind != "word" or len(texts) < 100:
            return super().encode(texts)
        # For many texts, it is quicker to look up each distinct word only once.
        words, indices = indexed_words(all_prepared(texts, self.kind, self.lowercase))
        ids = np.array(self._ids_of(words), np.int64)[indices]
        is_end = np.array(words, object) == END
        ends = np.flatnonzero(is_end[indices])
        ids[ends] = self.eos
        return self._encoded(texts, ids, lengths=np.diff(ends, prepend=-1))

    def look_up(self, texts: list[str]) -> list[list[int]]:
        if self.kind == "word":
            return [self._ids_of(text.split()) for text in texts]
        if self.kind == "char":
            return [self._ids_of(text) for text in texts]
        return [self._ids_of(self._pieces(text)) for text in texts]

    def _ids_of(self, tokens: Iterable[str]) -> list[int]:
        # This is `self._ids.get(token, MISSING)` for each token, and quicker than a loop.
        return list(map(self._ids.get, tokens, itertools.repeat(MISSING)))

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
        """Each word as the longest pieces in the list, or single characters where none fits."""
        for word in text.split():
            word = WORD_START + word
            start = 0
            while start < len(word):
                end = min(len(word), start + self._longest_token)
                while end > start + 1 and word[start:end] not in self._ids:
                    end -= 1
                yield word[start:end]
                start = end


class Detokenizer:
    """Ids to text, one at a time. A character spread over several ids appears with its last."""

    def __init__(self, tokenizer: Tokenizer, *, at_line_start: bool = True) -> None:
        self._tokenizer = tokenizer
        self._at_line_start = at_line_start
        self._utf8 = codecs.getincrementaldecoder("utf-8")("ignore")

    def push(self, token: int, shown: bytes = b"") -> str:
        """The text that the token adds. If it begins with the bytes `shown`, they are left out."""
        spelling = b"\n" if token == self._tokenizer.eos else self._tokenizer.spelling(token)
        spelling = spelling.removeprefix(shown)
        if self._at_line_start and self._tokenizer.marks_line_start:
            spelling = spelling.removeprefix(b" ")
        self._at_line_start = spelling.endswith(b"\n")
        text = self._utf8.decode(spelling)
        if self._tokenizer.writes_space_in_bytes:
            text = text.replace(WORD_START, " ")
        return text.replace("\ufeff", WORD_START)  # see `subword.STAND_IN`
