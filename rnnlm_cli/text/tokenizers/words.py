"""`str.split` for a large block of text, in numpy.

A dictionary look-up for every word is most of the time that preparing a corpus takes. Here a word
of up to eight bytes is one integer, and only the distinct ones become strings.
"""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rnnlm_cli.arrays import Ids

END = "\udcff"  # follows each text. No text holds it: it stands for a byte that UTF-8 never uses
_WIDE_SPACES = re.compile("[\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]")
_IS_SPACE = np.array([byte < 128 and chr(byte).isspace() for byte in range(256)])
_MASKS = np.array([256**length - 1 for length in range(9)], np.uint64)


def indexed_words(texts: Sequence[str]) -> tuple[list[str], Ids]:
    """A list of words, and an index into it for each word of the texts and each END."""
    text = f" {END} ".join(["", *texts, ""])[2:]
    if "\0" in text:  # which the integers could not tell from their padding
        return (words := text.split()), np.arange(len(words))
    if not all(map(str.isascii, texts)):
        text = _WIDE_SPACES.sub(" ", text)
    data = text.encode(errors="surrogateescape") + b" " * 8
    spaces = _IS_SPACE[np.frombuffer(data, np.uint8)]
    starts, ends = (np.flatnonzero(spaces[1:] != spaces[:-1]) + 1).reshape(-1, 2).T
    short = ends - starts <= 8
    eights = np.ndarray((len(data) - 7,), "<u8", data, strides=(1,))
    keys = eights[starts[short]] & _MASKS[(ends - starts)[short]]
    distinct, inverse = _distinct(keys)
    long = map(slice, starts[~short].tolist(), ends[~short].tolist())
    spelt = [*distinct.astype("<u8").view("S8").tolist(), *map(data.__getitem__, long)]
    indices = np.empty(len(starts), np.int64)
    indices[short], indices[~short] = inverse, np.arange(len(distinct), len(spelt))
    return b" ".join(spelt).decode(errors="surrogateescape").split(), indices


def _distinct(keys: NDArray[np.uint64]) -> tuple[NDArray[np.uint64], NDArray[np.int32]]:
    """`np.unique` with its inverse, which a hash table finds sooner than an indirect sort does."""

    def slots(values: NDArray[np.uint64]) -> Ids:
        return (values * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(45)).view(np.int64)

    ordered = np.sort(keys)
    distinct = np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])
    table = np.zeros(1 << 19, np.int32)
    table[slots(distinct)] = np.arange(len(distinct))
    inverse = table[slots(keys)]
    collided = distinct[inverse] != keys
    inverse[collided] = np.searchsorted(distinct, keys[collided])
    return distinct, inverse
