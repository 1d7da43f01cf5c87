"""Comparing letters whatever their case, and changing their case."""

import unicodedata

_TURKISH_SHARE = 0.2  # of all forms of i. In Turkish, over a third are ı or İ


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
