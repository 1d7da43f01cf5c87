"""The tokens of a text that grows a letter at a time, also in the middle of a word."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from rnnlm_cli.text.normalise import is_unspaced, normalised_prompt
from rnnlm_cli.text.tokenizers.spellings import NO_SPELLING
from rnnlm_cli.text.tokenizers.tokenizer import Tokenizer
from rnnlm_cli.text.tokenizers.unfinished.words import (
    OPEN_CHARACTERS,
    Split,
    WordSplitter,
    split_off_open_end,
)

_CACHED_TEXTS = 100_000
_LONGEST_WORD = 8  # characters, where unspaced text is cut into a tokenizer's words


class LetterSplit(NamedTuple):
    """A `Split`, with a guess at the tokens that its open end will have if the text goes on."""

    final: list[int]
    open_text: str
    open_tokens: list[int]
    likely_tokens: list[int]  # those that will probably stay
    next_span: slice | None  # where in `Spellings.tokens` the token after those will probably be


NO_TEXT = LetterSplit([], "", [], [], None)


@functools.cache
def is_a_word(character: str) -> bool:
    """As in Chinese. A bilingual recogniser has such characters beside its letters."""
    return is_unspaced(character)


class LetterSplitter:
    def __init__(
        self, tokenizer: Tokenizer, alphabet: str, change_case: Callable[[str], str]
    ) -> None:
        """`alphabet` has the letters that may come, and `change_case` fits them to the tokens."""
        self._tokenizer = tokenizer
        self._change_case = change_case
        self._word_splitter = WordSplitter(tokenizer)
        self._split = functools.lru_cache(_CACHED_TEXTS)(self._split_anew)
        self.spaced = not self._word_splitter.unspaced
        # Whether the tokens are words, but no spaces will come to show where those end.
        self.finds_words = tokenizer.kind == "word" and any(map(is_a_word, alphabet))

    def append(self, open_text: str, letter: str, begins_word: bool, at_start: bool) -> LetterSplit:
        """Add a letter, which is not a space, to the open end of a text."""
        if begins_word and self.spaced and not at_start:
            letter = " " + letter
        return self._split(open_text + letter, at_start)

    def end_word(self, split: LetterSplit) -> LetterSplit:
        """Add a space. It makes every token final, unless the tokenizer reads no spaces."""
        if self.spaced:
            return LetterSplit(split.open_tokens, "", [], [], None)
        return LetterSplit([], *split[1:])

    def _split_anew(self, text: str, at_start: bool) -> LetterSplit:
        tokens = self._tokens(text, at_start)
        if len(text) > 2 * OPEN_CHARACTERS:  # to look for a cut after every letter would be slow
            split = split_off_open_end(text, tokens, lambda end: self._tokens(end, at_start=False))
        else:
            split = Split([], text, tokens)
        return LetterSplit(*split, *self._likely_tokens(split))

    def _likely_tokens(self, split: Split) -> tuple[list[int], slice | None]:
        """The fewest open tokens after which one more token can reach the end of the text.

        The fewer there are, the fewer steps a model has to take.
        """
        tokens = split.open_tokens
        spellings = self._tokenizer.spellings
        if self._tokenizer.kind == "char":
            return tokens, None
        if self._tokenizer.kind == "word":
            space = b" "
            parts = [word.encode() for word in self._words(split.open_text)]
        else:
            space = b""
            parts = [spellings.by_token.get(token, NO_SPELLING) for token in tokens]
        for count in range(len(tokens)):
            span = spellings.span(space + b"".join(parts[count:]))
            if span.stop > span.start:
                return tokens[:count], span
        return tokens, None

    def _tokens(self, text: str, at_start: bool) -> list[int]:
        if self._tokenizer.kind == "word":
            return self._word_splitter.tokens(" ".join(self._words(text)), at_start=True)
        return self._word_splitter.tokens(self._prepared(text), at_start)

    def _prepared(self, text: str) -> str:
        return self._tokenizer.prepared(normalised_prompt(self._change_case(text)))

    def _words(self, text: str) -> list[str]:
        text = self._prepared(text).strip()
        if not (self.finds_words and any(map(is_a_word, text))):
            return [text]
        words = []
        while text:
            word = self._longest_known_word(text)
            words.append(word)
            text = text[len(word) :]
        return words

    def _longest_known_word(self, text: str) -> str:
        """The longest word of the vocabulary that begins the text, or else its first character."""
        for length in range(min(len(text), _LONGEST_WORD), 1, -1):
            if self._word_splitter.tokens(text[:length], at_start=True) != [self._tokenizer.unk]:
                return text[:length]
        return text[0]
