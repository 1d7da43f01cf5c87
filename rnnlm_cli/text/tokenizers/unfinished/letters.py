"""The tokens of a text that grows a letter at a time, also in the middle of a word."""

import functools
import re
from collections.abc import Callable
from typing import NamedTuple

from rnnlm_cli.text.normalise import needs_no_space, normalised_prompt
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
# The next letter may still change these: Σ is σ or ς, and jamo join into a syllable.
_UNSETTLED = re.compile("(Σ|[\u1100-\u115f][\u1160-\u11ff]*)$")


class LetterSplit(NamedTuple):
    """A `Split`, with a guess at the tokens that its open end will have if the text goes on."""

    final: list[int]
    open_text: str
    open_tokens: list[int]
    likely_tokens: list[int]  # those that will probably stay
    next_span: slice | None  # where in `Spellings.tokens` the token after those will probably be


NO_TEXT = LetterSplit([], "", [], [], None)


class LetterSplitter:
    def __init__(
        self,
        tokenizer: Tokenizer,
        spaced: bool,
        change_case: Callable[[str], str] = str,
        letters_are_words: bool = False,
    ) -> None:
        """`spaced` says whether the model reads spaces, and `change_case` fits letters to it.

        With `letters_are_words`, the text may have words without spaces, as Chinese does.
        """
        self._tokenizer = tokenizer
        self._change_case = change_case
        self._word_splitter = WordSplitter(tokenizer)
        self._split = functools.lru_cache(CACHED_TEXTS)(self._split_anew)
        self.spaced = spaced
        self.letters_are_words = letters_are_words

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
        settled = _UNSETTLED.sub("", split.open_text)
        tokens = split.open_tokens
        if settled != split.open_text:
            tokens = self._tokens(settled, at_start and not split.final)
        return LetterSplit(*split, *self._likely_tokens(settled, tokens))

    def _likely_tokens(self, text: str, tokens: list[int]) -> tuple[list[int], slice | None]:
        """The fewest open tokens after which one more token can reach the end of the text.

        The fewer there are, the fewer steps a model has to take.
        """
        spellings = self._tokenizer.spellings
        if self._tokenizer.kind == "char":
            return tokens, None
        if self._tokenizer.kind == "word":
            space = b" "
            parts = [word.encode() for word in self._words(text)]
        else:
            space = b""
            parts = [spellings.by_token.get(token, NO_SPELLING) for token in tokens]
        for count in range(len(tokens)):
            span = spellings.span(space + b"".join(parts[count:]))
            if span.stop > span.start:
                return tokens[:count], span
        return tokens, None

    def unknown_pieces(self, open_text: str) -> list[str]:
        if self._tokenizer.kind == "word":
            return self._tokenizer.unknown_pieces(" ".join(self._words(open_text)))
        return self._tokenizer.unknown_pieces(self._prepared(open_text))

    def _tokens(self, text: str, at_start: bool) -> list[int]:
        if self._tokenizer.kind == "word":
            return self._word_splitter.tokens(" ".join(self._words(text)), at_start=True)
        return self._word_splitter.tokens(self._prepared(text), at_start)

    def _prepared(self, text: str) -> str:
        return self._tokenizer.prepared(normalised_prompt(self._change_case(text)))

    def _words(self, text: str) -> list[str]:
        """A text without spaces is cut into the longest words that the model knows."""
        text = self._prepared(text).strip()
        if not (self.letters_are_words and any(map(needs_no_space, text))):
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
