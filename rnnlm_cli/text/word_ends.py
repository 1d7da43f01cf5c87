"""Where words end. A text in a script that needs no spaces may have them all the same."""

import functools
import re
import unicodedata

from rnnlm_cli.text.normalise import UNSPACED, is_unspaced

_SPACE_BETWEEN = re.compile(f"(?<=[{UNSPACED}]) (?=[{UNSPACED}])")
_MEAN_WORD_COLUMNS = 6  # at most. Fewer spaces only separate phrases
_SPOKEN_SIGNS = "#%&@"  # Unicode counts them as punctuation


@functools.cache
def needs_no_space(character: str) -> bool:
    """As in Chinese or Thai. Unless its text `has_word_spaces`, it counts as a word."""
    return is_unspaced(character)


def has_word_spaces(text: str) -> bool:
    """Whether a text puts spaces between words that need none."""
    spaces = len(_SPACE_BETWEEN.findall(text))
    letters = [letter for letter in text if letter.isalpha() and needs_no_space(letter)]
    columns = len(letters) + sum(map(is_chinese_or_japanese, letters))  # those are twice as wide
    return spaces > 0 and columns <= _MEAN_WORD_COLUMNS * (spaces + 1)


def is_chinese_or_japanese(character: str) -> bool:
    """No two tools cut these into the same words, so texts are compared by the character."""
    return needs_no_space(character) and character > "\u3000"


def is_punctuation(character: str) -> bool:
    return unicodedata.category(character).startswith("P") and character not in _SPOKEN_SIGNS
