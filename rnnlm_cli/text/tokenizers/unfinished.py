"""The tokens of a text that grows at its end, at a cost that does not grow with it."""

import itertools
from collections.abc import Callable
from functools import cached_property

from rnnlm_cli.text.normalise import is_unspaced
from rnnlm_cli.text.tokenizers.tokenizer import MISSING, Tokenizer

OPEN_CHARACTERS = 12  # later text is taken to change no token that lies further back
_EARLIER = "\U0010fffd"  # stands for the text before: no token joins it with what follows
_COMMON_CHARACTERS = 60


class Cutter:
    """Texts here are prepared. One that is not `first` goes on from an earlier text."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._skipped = len(tokenizer.look_up([_EARLIER])[0])

    @cached_property
    def unspaced(self) -> bool:
        """Whether the model's texts have no spaces between their words."""
        tokenizer = self._tokenizer
        if tokenizer.kind == "word":
            return False
        if tokenizer.kind == "bpe" and tokenizer.is_learnt:
            return not tokenizer.marks_line_start
        spelt = list(tokenizer.spellings.by_token.values())
        if tokenizer.kind == "char":
            if b" " not in spelt:
                return True
            if tokenizer.is_learnt:  # the commonest come first, and the rest may be strays
                spelt = spelt[:_COMMON_CHARACTERS]
        return is_unspaced("".join(token.decode(errors="ignore") for token in spelt))

    def tokens(self, text: str, first: bool) -> list[int]:
        look_up = self._tokenizer.look_up
        if first:
            ids = look_up([text])[0]
        else:
            ids, skipped = look_up([_EARLIER + text])[0], self._skipped
            if ids[skipped - 1] == MISSING and text[:1].strip():
                # SentencePiece makes one token of unknown characters that follow each other.
                skipped -= len(look_up([_EARLIER + text[0]])[0]) == skipped
            ids = ids[skipped:]
        return [self._tokenizer.unk if token == MISSING else token for token in ids]


def settle(text: str, ids: list[int], tokens: Callable[[str], list[int]]) -> tuple[int, str]:
    """How many of a text's `ids` are final, and the end of the text, which has the others.

    `tokens` cuts such an end.
    """
    for cut in itertools.islice(range(len(text) - OPEN_CHARACTERS, 0, -1), 2 * OPEN_CHARACTERS):
        rest = tokens(text[cut:])
        if 0 < len(rest) < len(ids) and ids[-len(rest) :] == rest:
            return len(ids) - len(rest), text[cut:]
    return 0, text
