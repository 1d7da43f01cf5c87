"""The one place where text is normalised, for corpora and prompts alike."""

import re
import unicodedata

_NO_BREAK_SPACES = "\u00a0\u2007\u202f"
_LINE_END = re.compile("\r\n?")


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


# Scripts written without spaces between words: Han, kana, Thai, Lao, Khmer and Myanmar.
UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3001-\u30ff\u3400-\u9fff\uf900-\ufaff"
    "\uff01-\uff9f\U00020000-\U0003ffff"
)
_UNSPACED = re.compile(f"[{UNSPACED}]")


def is_unspaced(sample: str) -> bool:
    """Whether whitespace says little about where the words of `sample` end."""
    unspaced = len(_UNSPACED.findall(sample))
    return unspaced > 0.3 * len(sample) and sample.count(" ") < 0.2 * unspaced


CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def harmless(text: str) -> str:
    """Control characters spelt out, so that a corpus cannot drive the terminal."""
    return CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)
