"""The tokens of a text that grows a word at a time, at a cost that does not grow with the text."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from rnnlm_cli.text.normalise import is_unspaced, normalise, normalised_prompt
from rnnlm_cli.text.tokenizers.tokenizer import MISSING, Tokenizer

OPEN_CHARACTERS = 12  # later text is taken to change no token that lies further back
_CUTS_TO_TRY = 2 * OPEN_CHARACTERS
_EARLIER_TEXT = "\U0010fffd"  # stands for the text before: no token joins it with what follows
_COMMON_CHARACTERS = 60


class Split(NamedTuple):
    final: list[int]  # the tokens that later text cannot change
    open_text: str  # the text after them
    open_tokens: list[int]  # the tokens of that text, if nothing more comes


def split_off_open_end(text: str, tokens: list[int], tokenize: Callable[[str], list[int]]) -> Split:
    """Cut between two of the text's `tokens`, at least `OPEN_CHARACTERS` before its end.

    `tokenize` gives the tokens of the text after a cut. If they are the last of `tokens`, the cut
    changes nothing. If no such cut is found, all of the text stays open.
    """
    latest_cut = len(text) - OPEN_CHARACTERS
    for cut in range(latest_cut, max(0, latest_cut - _CUTS_TO_TRY), -1):
        open_tokens = tokenize(text[cut:])
        final_count = len(tokens) - len(open_tokens)
        if open_tokens and final_count > 0 and tokens[final_count:] == open_tokens:
            return Split(tokens[:final_count], text[cut:], open_tokens)
    return Split([], text, tokens)


class WordSplitter:
    """A text is `at_start` if it begins its line. Otherwise it goes on from final tokens."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._earlier_token_count = len(tokenizer.look_up([_EARLIER_TEXT])[0])

    @cached_property
    def unspaced(self) -> bool:
        """Whether the tokenizer is for texts that have no spaces between their words."""
        tokenizer = self._tokenizer
        if tokenizer.kind == "word":
            return False
        if tokenizer.kind == "bpe" and tokenizer.is_learnt:
            return not tokenizer.marks_line_start
        spellings = list(tokenizer.spellings.by_token.values())
        if tokenizer.kind == "char":
            if b" " not in spellings:
                return True
            if tokenizer.is_learnt:  # the commonest come first, and the rest may be strays
                spellings = spellings[:_COMMON_CHARACTERS]
        return is_unspaced("".join(spelling.decode(errors="ignore") for spelling in spellings))

    def normalised(self, word: str) -> str:
        """In a text without spaces, a word is any piece of it, so a space at its end counts."""
        return normalised_prompt(word) if self.unspaced else normalise(word)

    def append(self, open_text: str, word: str, at_start: bool) -> Split:
        """Add a normalised and prepared word, which is not empty, to the open end of a text."""
        text = self.joined(open_text, word, at_start)
        tokens = self.tokens(text, at_start)
        if not self.unspaced or self._tokenizer.kind == "char":  # no token reaches the next word
            return Split(tokens, "", [])
        return split_off_open_end(text, tokens, lambda end: self.tokens(end, at_start=False))

    def joined(self, open_text: str, word: str, at_start: bool) -> str:
        """The text that `append` tokenizes. Only a text without spaces has an open end."""
        if self.unspaced:
            return normalised_prompt(open_text + word)
        return word if at_start or word[0].isspace() else " " + word

    def unknown_pieces(self, text: str, at_start: bool) -> list[str]:
        """Those of a prepared text. Unless it is `at_start`, they begin with the earlier text."""
        return self._tokenizer.unknown_pieces(text if at_start else _EARLIER_TEXT + text)

    def tokens(self, text: str, at_start: bool) -> list[int]:
        """The tokens of a prepared text, if nothing more comes."""
        tokens = self._tokenizer.look_up([text])[0] if at_start else self._after_earlier_text(text)
        if MISSING not in tokens:
            return tokens
        return [self._tokenizer.unk if token == MISSING else token for token in tokens]

    def _after_earlier_text(self, text: str) -> list[int]:
        """Alone, the text would be tokenized as if it began a line, and so a word."""
        look_up = self._tokenizer.look_up
        tokens = look_up([_EARLIER_TEXT + text])[0]
        skipped = self._earlier_token_count
        if tokens[skipped - 1] == MISSING and text[:1].strip():
            # SentencePiece makes one token of unknown characters that follow each other.
            shares_that_token = len(look_up([_EARLIER_TEXT + text[0]])[0]) == skipped
            if shares_that_token:
                skipped -= 1
        return tokens[skipped:]
