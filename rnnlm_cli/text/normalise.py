"""Normalising text, for corpora and prompts alike, and what to know of its letters."""

import functools
import re
import unicodedata

_NO_BREAK_SPACES = "\u00a0\u2007\u202f"
_LINE_END = re.compile("\r\n?")
CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_HEX = "[0-9a-fA-F]"
_UUID = f"{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}"
_ID = f"0[xX]{_HEX}+|{_UUID}|[a-fA-F]*[0-9]{_HEX}*|[a-fA-F]{{8,}}"
_NUMBER = f"(?:(?<![0-9a-zA-Z])(?:{_ID})(?![0-9a-zA-Z])|[0-9]+)"
# What --mask numbers makes a 0: a number, a hexadecimal id, or a row of them, such as a date.
NUMBERS = f"{_NUMBER}(?:[.,:-]{_NUMBER})*"
_TURKISH_SHARE = 0.2  # of all forms of i. In Turkish, over a third are ı or İ

# Scripts written without spaces between words: Han, kana, Thai, Lao, Khmer and Myanmar.
UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3001-\u30ff\u3400-\u9fff\uf900-\ufaff"
    "\uff01-\uff9f\U00020000-\U0003ffff"
)
_UNSPACED = re.compile(f"[{UNSPACED}]")
_SPACE_BETWEEN = re.compile(f"(?<=[{UNSPACED}]) (?=[{UNSPACED}])")
_MEAN_WORD_COLUMNS = 6  # at most. Fewer spaces only separate phrases
_SPOKEN_SIGNS = "#%&@"  # Unicode counts them as punctuation


def normalised_lines(text: str) -> list[str]:
    """Cut `text` at LF, CR or CRLF and normalise each line.

    NFC, never NFKC, which would rewrite Chinese punctuation.
    """
    text = _LINE_END.sub("\n", text).replace("\ufeff", "")
    for space in _NO_BREAK_SPACES:
        text = text.replace(space, " ")
    return [line.rstrip() for line in unicodedata.normalize("NFC", text).split("\n")]


def normalised_prompt(text: str) -> str:
    """A prompt is only the start of a text, so the whitespace at its end is kept."""
    if text.isascii() and text.isprintable():  # the decoder asks for many short texts
        return text
    return "\n".join(normalised_lines(text + "."))[:-1]


def normalise(text: str) -> str:
    return "\n".join(normalised_lines(text)).rstrip()


def tidy(text: str) -> str:
    """Normalised, on one line, with one space between words."""
    return normalise(" ".join(text.split()))


def harmless(text: str) -> str:
    """Control characters spelt out, so that a corpus cannot drive the terminal."""
    return CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


# Letter case


def folded(text: str) -> str:
    """The one way to compare letters. It is only for comparing, and is never shown.

    I, İ, i and ı are all i; ß is ss; ς is σ; and ’ is '. Accents count, but they stand apart from
    their letters, and Korean syllables are jamo. So a text can be folded a letter at a time.
    """
    caseless = unicodedata.normalize("NFD", text).upper().casefold()
    return caseless.replace("i\u0307", "i").replace("’", "'")


def small_i_of(sample: str) -> str:
    """The small letter of I in some text: ı where it is spelt as Turkish is, and otherwise i."""
    turkish = sample.count("ı") + sample.count("İ")
    others = sample.count("i") + sample.count("I")
    return "ı" if turkish > _TURKISH_SHARE * (turkish + others) else "i"


def lowered(text: str, small_i: str) -> str:
    return unicodedata.normalize("NFC", text).replace("I", small_i).replace("İ", "i").lower()


def uppered(text: str, small_i: str) -> str:
    return text.replace("i", "İ").upper() if small_i == "ı" else text.upper()


# Where words end. A text in a script that needs no spaces may have them all the same.


def is_unspaced(sample: str) -> bool:
    """Whether whitespace says little about where the words of `sample` end."""
    unspaced = len(_UNSPACED.findall(sample))
    return unspaced > 0.3 * len(sample) and sample.count(" ") < 0.2 * unspaced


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
