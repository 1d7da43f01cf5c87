"""What every tokenizer does. The kinds are in lists.py and subword.py."""

import codecs
import itertools
import math
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import NDArray

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.errors import InputError
from rnnlm_cli.settings.modes import Mode
from rnnlm_cli.text.labels import Labelled, Labels
from rnnlm_cli.text.normalise import lowered
from rnnlm_cli.text.tokenizers.spellings import Spellings, any_character_prob

MISSING = -1  # stands for a token that the vocabulary lacks, until `encode` makes it <unk>
SPECIALS = ("<unk>", "<bos>", "<eos>")
UNKNOWN_WORDS = ("<unk>", "<UNK>")  # how a text writes its own, as KenLM reads it
WORD_START = "\u2581"  # how SentencePiece writes a space
SEPARATORS = ("<space>", "[space]", "|", "<sp>")  # how a list of characters writes one
_USUAL_NAMES = {
    "unk": ("<unk>", "[unk]"),
    "bos": ("<bos>", "<s>", "<sos>", "<sos/eos>"),
    "eos": ("<eos>", "</s>", "<sos/eos>"),
}
_PADDING_NAMES = ("<pad>", "[pad]", "<blk>", "<blank>", "[blank]", "<eps>", "<epsilon>")
_LIKE_QUOTES = {"’": "'", "‘": "'", "ʼ": "'’", "'": "’", "“": '"', "”": '"'}
# False, or else the small letter that I becomes. True is Unicode's rule alone, which keeps İ's dot.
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
        bounds = itertools.pairwise([0, *self.lengths.cumsum().tolist()])
        return [values[first:stop] for first, stop in bounds]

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
    kind: ClassVar[str]  # its name, in files and messages
    tokens_are_words: ClassVar[bool] = False
    tokens_are_characters: ClassVar[bool] = False
    # Subwords spell any text already, and new ones would change how old text is cut.
    can_grow: ClassVar[bool] = False

    tokens: Sequence[str]
    unk: int
    bos: int
    eos: int
    padding: Sequence[int] = ()
    lowercase: Lowercase = False
    numbers: str = ""  # a pattern for what is read as 0
    labels: Labels = field(default_factory=Labels)

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def never_predicted(self) -> list[int]:
        return sorted({self.bos, *self.padding} - {self.eos, self.unk})

    def start(self, mode: Mode) -> int:
        """The first input. A stream starts as if a line had just ended."""
        return self.bos if mode.restarts else self.eos

    @property
    def is_learnt(self) -> bool:
        """Whether rnnlm made it, in whichever run, going by the names of its special tokens."""
        return tuple(self.tokens[:3]) == SPECIALS

    # From text to ids

    def prepared(self, text: str) -> str:
        """The text that is tokenized, and counted for bits per character."""
        return self.without_markers(in_case(self.masked(text), self.lowercase))

    def masked(self, text: str) -> str:
        return re.sub(self.numbers, "0", text) if self.numbers else text

    def without_markers(self, text: str) -> str:
        """Only a text of words may write out its start, <s>, and its end, </s>."""
        return text

    def has_marker(self, text: str, marker: str) -> bool:
        return False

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
        starts = [self.labels.token(text.label) for text in cast(Sequence[Labelled], texts)]
        return Encoded(ids, lengths, oov, np.array(starts))

    @abstractmethod
    def look_up(self, texts: list[str]) -> list[list[int]]:
        """The ids of each prepared text, with MISSING for what the vocabulary lacks."""

    @abstractmethod
    def split(self, text: str) -> list[str]:
        """The characters behind each token of a prepared text, with the space before them."""

    def suited_to(self, sample: str) -> Self:
        """A tokenizer that was made elsewhere, as it should read a corpus with such a text."""
        return self

    def require_cut(self, texts: Sequence[str]) -> None:
        """Refuse texts that a model with these tokens cannot score sensibly."""
        return

    # What the vocabulary lacks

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

    def spelling_log_prob(self, piece: str) -> float:
        """ln P(piece | <unk>): what the text of an unknown token pays on top of <unk>.

        Most kinds lack only characters, and the vocabulary says nothing about those.
        """
        return sum(math.log(any_character_prob(character)) for character in piece)

    def spelling_log_probs(self, texts: Iterable[str]) -> Floats:
        """Of each unknown token of those normalised texts, in order."""
        pieces = [piece for text in texts for piece in self.unknown_pieces(self.prepared(text))]
        log_probs = {piece: self.spelling_log_prob(piece) for piece in set(pieces)}
        return np.array([log_probs[piece] for piece in pieces], np.float64)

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

    # From ids to text

    @abstractmethod
    def spelling(self, token: int) -> bytes:
        """The UTF-8 that a token adds to a text, with its leading space."""

    @property
    def marks_line_start(self) -> bool:
        """Whether the first token of a line is spelt with a space that the text does not have."""
        return True

    @property
    def writes_space_in_bytes(self) -> bool:
        """Subwords that were learnt without spaces write one as the three bytes of WORD_START."""
        return False

    @cached_property
    def spellings(self) -> Spellings:
        """The spellings of the tokens that stand for text. Among words, <unk> is such a token."""
        silent = {self.eos, *self.never_predicted}
        if not self.tokens_are_words:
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

    # For files and other programs

    def as_dict(self) -> dict[str, Any]:
        """What `tokenizer.json` holds."""
        return {
            "kind": self.kind,
            "lowercase": self.lowercase,
            "unk": self.unk,
            "bos": self.bos,
            "eos": self.eos,
            "padding": list(self.padding),
            "tokens": list(self.tokens),
            **self.labels.as_saved(),
            **({"numbers": self.numbers} if self.numbers else {}),
        }

    def as_brief_dict(self) -> dict[str, Any]:
        """What a model file holds."""
        return self.as_dict()

    @property
    def subword_model(self) -> bytes:
        """Any SentencePiece model that it needs, without what that says of its origin."""
        return b""

    @property
    def foreign_rules(self) -> str:
        """What it is, if it cuts text in a way that no tokenizer learnt by rnnlm does."""
        return ""

    @abstractmethod
    def how_to_cut(self, subword_file: str) -> str:
        """An instruction for someone who tokenizes in another program."""

    def ids_in(self, narrow: "Tokenizer") -> Ids:
        """Each token's id in a tokenizer that this one grew from, or else that of its <unk>.

        It may also have the same tokens in another order, as an ARPA file does.
        """
        names = self._names()
        ids = {name: id_ for id_, name in enumerate(narrow._names())}
        cut_alike = self.kind == narrow.kind and self.subword_model == narrow.subword_model
        # Tokens are only added at the end. An ARPA file leaves out those that are never predicted.
        unlisted = {names[token] for token in self.padding} - ids.keys()
        opening = [name for name in names if name not in unlisted][: len(ids)]
        if not cut_alike or set(opening) != ids.keys():
            raise InputError(
                f"Their tokens differ: {len(self):,} {self.kind} tokens against {len(narrow):,} "
                f"{narrow.kind} tokens."
            )
        return np.array([ids.get(name, narrow.unk) for name in names])

    def _names(self) -> list[str]:
        roles = {self.unk: " unk", self.bos: " bos", self.eos: " eos"}
        return [roles.get(id_, token) for id_, token in enumerate(self.tokens)]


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


def in_case(text: str, lowercase: Lowercase) -> str:
    if not lowercase:
        return text
    text = text.lower() if lowercase is True else lowered(text, lowercase)
    return unicodedata.normalize("NFC", text)


def first_named(tokens: Iterable[str], names: Iterable[str]) -> int | None:
    """The id of the token that has the earliest of the names, in any letter case."""
    lowered = [token.lower() for token in tokens]
    return next((lowered.index(name) for name in names if name in lowered), None)


def with_specials(tokens: list[str], declared: dict[str, int] | None = None) -> dict[str, Any]:
    """The fields `tokens`, `unk`, `bos`, `eos` and `padding` of a tokenizer with those tokens.

    A special token that is not `declared` is found by its usual names, or else appended.
    """
    tokens = list(tokens)
    declared = declared or {}
    ids_by_name = {token.lower(): id_ for id_, token in enumerate(tokens) if token[:1] in "<["}
    special_ids = {}
    for role, names in _USUAL_NAMES.items():
        found = [ids_by_name[name] for name in names if name in ids_by_name]
        if role in declared:
            special_ids[role] = declared[role]
        elif found:
            special_ids[role] = found[0]
        else:
            special_ids[role] = len(tokens)
            tokens.append(names[0])

    padding = {ids_by_name[name] for name in _PADDING_NAMES if name in ids_by_name}
    if "pad" in declared:
        padding.add(declared["pad"])
    if "#0" in tokens or ("<eps>" in tokens and "#1" in tokens):  # Kaldi's disambiguation symbols
        padding |= {id_ for id_, token in enumerate(tokens) if re.fullmatch(r"#\d+", token)}
    padding -= set(special_ids.values())
    return {"tokens": tokens, "padding": sorted(padding), **special_ids}
