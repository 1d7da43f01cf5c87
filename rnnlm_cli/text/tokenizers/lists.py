"""The tokenizers that look tokens up in a list: of words, of characters or of pieces."""

import itertools
import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from rnnlm_cli.arrays import Ids
from rnnlm_cli.errors import InputError
from rnnlm_cli.text.normalise import is_unspaced
from rnnlm_cli.text.tokenizers.spellings import LetterModel
from rnnlm_cli.text.tokenizers.tokenizer import (
    MISSING,
    UNKNOWN_WORDS,
    WORD_START,
    Encoded,
    Tokenizer,
)
from rnnlm_cli.text.tokenizers.words import END, indexed_words

USE_OTHER_SUBWORDS = "Give a SentencePiece model, or learn subwords with --tokenizer bpe."
_OTHER_SUBWORDS = {
    "WordPiece tokens, marked with ##": r"##\w+",
    "subwords marked with @@": r".+@@",
    "byte-level subwords, marked with Ġ": r"Ġ.+",
}
_SENTENCE_MARKERS = re.compile(r"^\s*<s>(?:\s+|$)|(?:^|\s|(?<=<s> ))</s>$", re.MULTILINE)
_LONGEST_UNSPACED_WORD = 4  # in Chinese or Japanese, few are longer


class ListTokenizer(Tokenizer):
    @abstractmethod
    def cut(self, text: str) -> Iterable[str]:
        """The tokens of a prepared text, whether the list has them or not."""

    def look_up(self, texts: list[str]) -> list[list[int]]:
        # This is `self._ids.get(token, MISSING)` for each token, and quicker than a loop.
        get, missing = self._ids.get, itertools.repeat(MISSING)
        return [list(map(get, self.cut(text), missing)) for text in texts]

    def count(self, texts: Sequence[str], counts: Counter[str]) -> None:
        """Add the tokens of normalised texts, whether the list has them or not."""
        counts.update(itertools.chain.from_iterable(map(self.cut, map(self.prepared, texts))))

    @cached_property
    def _ids(self) -> dict[str, int]:
        return self._ids_by_spelling()

    def _ids_by_spelling(self) -> dict[str, int]:
        """A literal '<eos>' is ordinary text."""
        specials = {self.bos, self.eos, *self.padding}
        return {token: id_ for id_, token in enumerate(self.tokens) if id_ not in specials}


class WordTokenizer(ListTokenizer):
    kind = "word"
    tokens_are_words = True
    can_grow = True

    def cut(self, text: str) -> list[str]:
        return text.split()

    def count(self, texts: Sequence[str], counts: Counter[str]) -> None:
        words, indices = self._indexed_words(texts)
        for word, count in zip(words, np.bincount(indices).tolist(), strict=True):
            counts[word] = counts.get(word, 0) + count
        del counts[END]

    def encode(self, texts: Sequence[str]) -> Encoded:
        if len(texts) < 100:
            return super().encode(texts)
        # For many texts, it is quicker to look up each distinct word only once.
        words, indices = self._indexed_words(texts)
        ids = np.array(list(map(self._ids.get, words, itertools.repeat(MISSING))))[indices]
        is_end = np.array(words, object) == END
        ends = np.flatnonzero(is_end[indices])
        ids[ends] = self.eos
        return self._encoded(texts, ids, lengths=np.diff(ends, prepend=-1))

    def _indexed_words(self, texts: Sequence[str]) -> tuple[list[str], Ids]:
        may_change = self.lowercase or self.numbers or "s>" in "".join(texts)
        return indexed_words([self.prepared(text) for text in texts] if may_change else texts)

    def split(self, text: str) -> list[str]:
        return [" " + word for word in text.split()]

    def spelling(self, token: int) -> bytes:
        return b" " + self.tokens[token].encode()

    def how_to_cut(self, subword_file: str) -> str:
        return "Split text at whitespace"

    def _ids_by_spelling(self) -> dict[str, int]:
        return dict.fromkeys(UNKNOWN_WORDS, self.unk) | super()._ids_by_spelling()

    def without_markers(self, text: str) -> str:
        return without_sentence_markers(text)

    def has_marker(self, text: str, marker: str) -> bool:
        words = text.lower().split() if self.lowercase else text.split()
        return bool(words) and marker == (words[0] if marker == "<s>" else words[-1])

    def spelling_log_prob(self, piece: str) -> float:
        return self._letter_model.log_prob(piece)

    @cached_property
    def _letter_model(self) -> LetterModel:
        specials = {self.unk, self.eos, *self.never_predicted}
        return LetterModel([word for id_, word in enumerate(self.tokens) if id_ not in specials])

    def suited_to(self, sample: str) -> Self:
        """A list of subwords that we cannot cut words into suits only text that is cut already."""
        for description, pattern in _OTHER_SUBWORDS.items():
            marked = {token for token in self.tokens if re.fullmatch(pattern, token)}
            if len(marked) > len(self) / 20 and marked.isdisjoint(sample.split()):
                raise InputError(
                    f"--tokenizer lists {description}. rnnlm does not cut words in that way, and "
                    f"this text is not already cut into them. {USE_OTHER_SUBWORDS}"
                )
        return self

    def require_cut(self, texts: Sequence[str]) -> None:
        """A model of words takes a whole sentence without spaces for one unknown word."""
        sample = self.prepared(" ".join(texts[:100]))
        uncut = [word for word in self.unknown_pieces(sample) if len(word) > _LONGEST_UNSPACED_WORD]
        uncut = [word for word in uncut if is_unspaced(word)]
        if sum(map(len, uncut)) > len(sample) / 2:
            raise InputError(
                f"This model reads words, and the text ({uncut[0][:20]!r}) has no spaces between "
                "its words. Cut it into words, or use a model with --tokenizer char or bpe."
            )


@dataclass(frozen=True, kw_only=True, eq=False)
class CharacterTokenizer(ListTokenizer):
    kind = "char"
    tokens_are_characters = True
    can_grow = True
    marks_line_start = False

    separator: int | None = None  # the token that someone's list has for whitespace

    def cut(self, text: str) -> str:
        return text

    def split(self, text: str) -> list[str]:
        return list(text)

    def spelling(self, token: int) -> bytes:
        is_space = token == self.separator or self.tokens[token] == "<space>"
        return b" " if is_space else self.tokens[token].encode()

    def how_to_cut(self, subword_file: str) -> str:
        space = "" if self.separator is None else f", with the id {self.separator} for a space"
        return "Split text into characters" + space

    def _ids_by_spelling(self) -> dict[str, int]:
        ids = super()._ids_by_spelling()
        if self.separator is not None:
            return dict.fromkeys(" \t\n", self.separator) | ids
        return ids | {" ": ids["<space>"]} if "<space>" in ids else ids

    def suited_to(self, sample: str) -> Self:
        bar_is_text = "|" in sample and " " not in sample
        return replace(self, separator=None) if bar_is_text else self

    def as_dict(self) -> dict[str, Any]:
        return super().as_dict() | ({} if self.separator is None else {"separator": self.separator})


class PieceTokenizer(ListTokenizer):
    """The longest match in someone's list of subwords."""

    kind = "piece"
    foreign_rules = "a list of another tool's subwords"

    def cut(self, text: str) -> Iterator[str]:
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

    def split(self, text: str) -> list[str]:
        return [piece.replace(WORD_START, " ") for piece in self.cut(text)]

    def spelling(self, token: int) -> bytes:
        return self.tokens[token].replace(WORD_START, " ").encode()

    def how_to_cut(self, subword_file: str) -> str:
        return "Split each word, with ▁ before it, into the longest listed pieces"

    @cached_property
    def _longest_token(self) -> int:
        return max(map(len, self.tokens))


LIST_KINDS: dict[str, type[ListTokenizer]] = {
    each.kind: each for each in (WordTokenizer, CharacterTokenizer, PieceTokenizer)
}


def without_sentence_markers(text: str) -> str:
    return _SENTENCE_MARKERS.sub("", text) if "s>" in text else text
