"""What the "words" of an ARPA file are. The file does not say if they are letters or subwords."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from rnnlm_cli.errors import InputError, some_of
from rnnlm_cli.text.normalise import folded, is_unspaced
from rnnlm_cli.text.tokenizers.lists import (
    CharacterTokenizer,
    WordTokenizer,
    without_sentence_markers,
)
from rnnlm_cli.text.tokenizers.tokenizer import (
    SEPARATORS,
    WORD_START,
    Encoded,
    Tokenizer,
    first_named,
)

_CODE_POINT = re.compile(r"<U\+([0-9A-F]{4})>")  # how `write_arpa` spells whitespace
_MARKER = re.compile(r"<.+>|\[.+\]")
_BYTE = r"<0x[0-9A-F]{2}>"
_IN_EVERY_LINE = (f"{WORD_START}.*", ".+</w>")
_MARKS = (*_IN_EVERY_LINE, r"##\w+", ".+@@", "Ġ.+", _BYTE)
_MARKED_SHARE = 0.05  # of the tokens; a list of words may have a few by chance
_UNCUT_SHARE = 0.1  # of a text's words
_UNKNOWN_CHARACTER = "\ufffd"


def arpa_tokenizer(words: list[str]) -> Tokenizer:
    """The first three words are <unk>, <s> and </s>."""
    ordinary = [word for word in words if not _MARKER.fullmatch(word)]
    for mark in _MARKS:
        marked = [word for word in words if re.fullmatch(mark, word)]
        if len(marked) > max(1, _MARKED_SHARE * len(ordinary)) or (
            mark == _BYTE and len(marked) == 256
        ):
            return _Parts(tokens=words, unk=0, bos=1, eos=2, mark=mark)
    if any(len(word) > 1 for word in ordinary):
        return WordTokenizer(tokens=words, unk=0, bos=1, eos=2)

    tokens = list(map(_unescaped, words))
    space = first_named(tokens, (" ", WORD_START, *SEPARATORS))
    if space is None and not is_unspaced("".join(ordinary)):  # they may be words, such as digits
        return _Parts(tokens=words, unk=0, bos=1, eos=2)
    separator = None if " " in tokens else space
    return _Characters(tokens=tokens, unk=0, bos=1, eos=2, separator=separator)


def _unescaped(word: str) -> str:
    return _CODE_POINT.sub(lambda match: chr(int(match[1], 16)), word)


class _Characters(CharacterTokenizer):
    """It reads plain text, and also text with a space after each token, as other tools need it."""

    def prepared(self, text: str) -> str:
        fields = without_sentence_markers(text).split()
        if len(fields) > 1 and all(len(f) == 1 or _MARKER.fullmatch(f) for f in fields):
            return "".join(map(self._character, fields))
        return text if " " in self._ids else text.replace(" ", "")

    def _character(self, field: str) -> str:
        if self.separator is not None and field == self.tokens[self.separator]:
            return " "
        character = _unescaped(field)
        return character if len(character) == 1 else _UNKNOWN_CHARACTER


@dataclass(frozen=True, kw_only=True, eq=False)
class _Parts(WordTokenizer):
    """Parts of words. Only the tool that made them can cut a text into them, so it must be cut."""

    mark: str = ""  # a pattern for the tokens that show them to be subwords

    def encode(self, texts: Sequence[str]) -> Encoded:
        words = " ".join(map(self.prepared, texts)).split()
        if not self._are_cut(words):
            kind = "subwords" if self.mark else "single characters"
            ordinary = [token for token in self.tokens if not _MARKER.fullmatch(token)]
            examples = [token for token in ordinary if re.fullmatch(self.mark, token)] or ordinary
            raise InputError(
                f"This ARPA file holds tokens, not words: {kind} such as {some_of(examples)}. "
                f"The text ({' '.join(words)[:40]!r}) is not cut into them. Give --model the "
                "model's run folder, or a model of words, as `rnnlm ngram CORPUS --tokenizer word` "
                "makes."
            )
        return super().encode(texts)

    def _are_cut(self, words: list[str]) -> bool:
        marked = sum(bool(re.fullmatch(self.mark, word)) for word in words)
        if words and not marked and self.mark in _IN_EVERY_LINE:
            return False
        unknown = [word for word in words if len(word) > 1 and word not in self._ids]
        uncut = [word for word in unknown if not self._letters.isdisjoint(folded(word))]
        return len(uncut) <= max(marked, _UNCUT_SHARE * len(words))

    @cached_property
    def _letters(self) -> set[str]:
        return set(folded("".join(t for t in self.tokens if not _MARKER.fullmatch(t))))
