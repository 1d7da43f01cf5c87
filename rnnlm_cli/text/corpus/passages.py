"""The one rule for what counts as the same text: the same letters and digits, in any case.

So two copies are alike whatever their punctuation, spacing and line breaks. Runs keep hashes that
are made here, so no formula may change.
"""

import functools
import unicodedata
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rnnlm_cli.arrays import Ids, Mask
from rnnlm_cli.settings.modes import Mode

PASSAGE_BYTES = 48  # of letters: about ten English words, or 16 Chinese characters
NEARLY_ALL = 0.75  # a text is a copy if this much of it is
_STREAM_LINE_BYTES = 24  # a shorter line, such as "Yes.", recurs in any running text
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_APART = b"\r"  # normalised text has none
_ASCII_NON_LETTERS = bytes(byte for byte in range(128) if not chr(byte).isalnum() and byte != 13)


def letters_of(texts: Sequence[bytes]) -> list[bytes]:
    """The letters and digits of each text, in lower case."""
    data = _APART.join(texts).translate(None, _ASCII_NON_LETTERS).lower()
    if not data.isascii():
        folded = data.decode(errors="ignore").casefold().replace("ı", "i")
        codes = np.frombuffer(folded.encode("utf-32-le"), "<u4")
        data = codes[_is_kept().take(codes, mode="clip")].tobytes().decode("utf-32-le").encode()
    return data.split(_APART)


@functools.cache
def _is_kept() -> Mask:
    """For each code point. The last entry serves all higher ones, which are Chinese characters."""
    kept = np.array([unicodedata.category(chr(code))[0] in "LMN" for code in range(0x20001)])
    kept[ord(_APART)] = True
    kept[[ord("ʼ"), 0x307]] = False  # an apostrophe, and the dot that İ leaves in lower case
    return kept


def keys_of(texts: Sequence[bytes], letters: Sequence[bytes], mode: Mode) -> list[bytes]:
    """What whole sequences are compared by. One with an empty key is known only in its passage."""
    if not mode.restarts:
        return [own if len(own) >= _STREAM_LINE_BYTES else b"" for own in letters]
    # A sequence that is nearly all symbols is compared as it is.
    return [
        own if 4 * len(own) >= len(text) else b"".join(text.split())
        for text, own in zip(texts, letters, strict=True)
    ]


def openings(letters: bytes) -> NDArray[np.uint64]:
    """For each place, a quick hash of the eight bytes that begin there."""
    return _eight_bytes_at(letters) * _MIXER


def passage_hashes(letters: bytes, starts: Ids) -> NDArray[np.uint64]:
    eight_bytes_at = _eight_bytes_at(letters)
    hashes = np.zeros(len(starts), np.uint64)
    for offset in range(0, PASSAGE_BYTES, 8):
        hashes = ((hashes >> np.uint64(29)) ^ hashes ^ eight_bytes_at[starts + offset]) * _MIXER
    return hashes


def _eight_bytes_at(data: bytes) -> NDArray[np.uint64]:
    return np.ndarray((max(0, len(data) - 7),), "<u8", data, strides=(1,))
