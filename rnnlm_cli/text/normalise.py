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


# The bytes of one UTF-8 character, each read as a character of Latin-1 or Windows-1252.
_LATER_BYTE = "[\x80-\xbf" + bytes(range(0x80, 0xA0)).decode("cp1252", "ignore") + "]"
_MISREAD = re.compile(f"[Â-ÅÎ-Ñ×-Û]{_LATER_BYTE}|[à-ï]{_LATER_BYTE}{{2}}|ð{_LATER_BYTE}{{3}}")


def encoded_twice(texts: list[str]) -> str | None:
    """A word such as 'cafÃ©' that shows it, if many of the texts that are not ASCII were."""
    texts = [text[:1000] for text in texts if not text[:1000].isascii()]
    examples = []
    for text in texts:
        misread = "".join(_MISREAD.findall(text))
        # Honest text may hold such a pair by chance, but most of its other letters form none.
        if len(misread) > 0.5 * len(re.findall(r"[^\x00-\x7f]", text)):
            examples.append(next(word for word in text.split(" ") if _MISREAD.search(word)))
    return examples[0][:40] if len(examples) > max(1, 0.05 * len(texts)) else None


CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def harmless(text: str) -> str:
    """Control characters spelt out, so that a corpus cannot drive the terminal."""
    return CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)
