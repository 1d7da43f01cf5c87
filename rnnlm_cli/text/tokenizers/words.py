"""`str.split` for a large block of text, in numpy.

A dictionary look-up for every word is most of the time that preparing a corpus takes. Here a word
of up to eight bytes is one integer, and only the distinct ones become strings.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rnnlm_cli.arrays import Ids

END = "\udcff"  # follows each text. No text holds it: it stands for a byte that UTF-8 never uses
_WIDE_SPACES = [space for space in map(chr, range(128, 0x3001)) if space.isspace()]
_IS_SPACE = np.array([byte < 128 and chr(byte).isspace() for byte in range(256)])
_FIRST_BYTES = np.array([256**length - 1 for length in range(9)], np.uint64)  # a mask by length
_HASH_BITS = 19
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 divided by the golden ratio
Keys = NDArray[np.uint64]


def indexed_words(texts: Sequence[str]) -> tuple[list[str], Ids]:
    """A list of words, and an index into it for each word of the texts and each END."""
    text = " " + f" {END} ".join([*texts, ""])
    if "\0" in text:  # which the integers could not tell from their padding
        words = text.split()
        return words, np.arange(len(words))
    for space in _WIDE_SPACES:
        text = text.replace(space, " ")
    data = text.encode(errors="surrogateescape") + b" " * 8
    starts, ends = _word_spans(data)
    lengths = ends - starts
    is_short = lengths <= 8

    keys, key_indices = _distinct(_as_integers(data, starts[is_short], lengths[is_short]))
    short_words = keys.astype("<u8").view("S8").tolist()
    long_spans = zip(starts[~is_short].tolist(), ends[~is_short].tolist(), strict=True)
    long_words = [data[start:end] for start, end in long_spans]  # these are listed each time
    indices = np.empty(len(starts), np.int64)
    indices[is_short] = key_indices
    indices[~is_short] = len(short_words) + np.arange(len(long_words))
    return b" ".join(short_words + long_words).decode(errors="surrogateescape").split(), indices


def _word_spans(data: bytes) -> tuple[Ids, Ids]:
    """Where each word starts and ends. The data must begin and end with a space."""
    is_space = _IS_SPACE[np.frombuffer(data, np.uint8)]
    changes = np.flatnonzero(is_space[1:] != is_space[:-1]) + 1
    return changes[0::2], changes[1::2]


def _as_integers(data: bytes, starts: Ids, lengths: Ids) -> Keys:
    # A view whose item i is the eight bytes from byte i on, read as one integer.
    eight_bytes = np.ndarray((len(data) - 7,), "<u8", data, strides=(1,))
    return eight_bytes[starts] & _FIRST_BYTES[lengths]


def _distinct(keys: Keys) -> tuple[Keys, NDArray[np.int32]]:
    """`np.unique` with its inverse, which a hash table finds sooner than an indirect sort does."""
    ordered = np.sort(keys)
    distinct = np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])
    table = np.zeros(2**_HASH_BITS, np.int32)
    table[_slots(distinct)] = np.arange(len(distinct))
    inverse = table[_slots(keys)]
    collided = distinct[inverse] != keys
    inverse[collided] = np.searchsorted(distinct, keys[collided])
    return distinct, inverse


def _slots(keys: Keys) -> Ids:
    """Each key's place in the hash table: the top bits of its product with a large odd number."""
    return ((keys * _HASH_MULTIPLIER) >> np.uint64(64 - _HASH_BITS)).view(np.int64)
