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

CACHED_TEXTS = 20_000
_LONGEST_WORD = 8  # characters, where unspaced text is cut into a tokenizer's words


class LetterSplit(NamedTuple):
    """A `Split`, with a guess at the tokens that its open end will have if the text goes on."""

    final: list[int]
    open_text: str
    open_tokens: list[int]
    likely_tokens: list[int]  # those that will probably stay
    next_span: slice | None  # where in `Spellings.tokens` the token after those will probably be
    begun: bytes = b""  # what that token must begin with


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
        self._split = functools.lru_cache(CACHED_TEXTS)(self._split_anew)
        self.adds_a_token = functools.lru_cache(CACHED_TEXTS)(self._adds_a_token)
        self.spaced = not self._word_splitter.unspaced
        # Whether the tokens are words, but no spaces will come to show where those end.
        self.finds_words = tokenizer.kind == "word" and any(map(is_a_word, alphabet))

    def append(self, open_text: str, letter: str, begins_word: bool, at_start: bool) -> LetterSplit:
        """Add a letter, which is not a space, to the open end of a text."""
        if begins_word and self.spaced and not at_start:
            letter = " " + letter
        return self._split(open_text + letter, at_start)

    def end_word(self, split: LetterSplit) -> LetterSplit:
        """Add a space. It makes every token final, unless one may join what comes next."""
        if self.spaced or self._tokenizer.kind == "char":
            return LetterSplit(split.open_tokens, "", [], [], None)
        return LetterSplit([], *split[1:])

    def first_token(self, word: str, at_start: bool) -> int | None:
        """Of a word that follows final tokens. None if it has no token."""
        text = " " + word if self.spaced and not at_start else word
        return next(iter(self._tokens(text, at_start)), None)

    def _split_anew(self, text: str, at_start: bool) -> LetterSplit:
        tokens = self._tokens(text, at_start)
        if len(text) > 2 * OPEN_CHARACTERS:  # to look for a cut after every letter would be slow
            split = split_off_open_end(text, tokens, lambda end: self._tokens(end, at_start=False))
        else:
            split = Split([], text, tokens)
        return LetterSplit(*split, *self._likely_tokens(split))

    def _likely_tokens(self, split: Split) -> tuple[list[int], slice | None, bytes]:
        """The fewest open tokens after which one more token can reach the end of the text.

        The fewer there are, the fewer steps a model has to take.
        """
        tokens = split.open_tokens
        spellings = self._tokenizer.spellings
        if self._tokenizer.kind == "char":
            return tokens, None, b""
        if self._tokenizer.kind == "word":
            space = b" "
            parts = [word.encode() for word in self._words(split.open_text)]
        else:
            space = b""
            parts = [spellings.by_token.get(token, NO_SPELLING) for token in tokens]
        for count in range(len(tokens)):
            begun = space + b"".join(parts[count:])
            span = spellings.span(begun)
            if span.stop > span.start:
                return tokens[:count], span, begun
        return tokens, None, b""

    def _adds_a_token(self, begun: bytes, text: str) -> bool:
        """Whether the text goes on with a word, in a way that no token which is `begun` does."""
        letter = text[0]
        if not (begun and self.spaced and letter.isalpha()) or is_a_word(letter):
            return False
        span = self._tokenizer.spellings.span(begun + self._prepared(letter).encode())
        return span.stop == span.start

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
