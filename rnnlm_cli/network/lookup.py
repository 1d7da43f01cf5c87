"""Lookup tables: a learnt row for each frequent n-gram of the input tokens. No torch.

An n-gram's key is the number whose digits, in base vocabulary + 1, are its tokens' ids + 1. The
newest token is the lowest digit, and the digit 0 means that the text had not yet begun. The keys
that have a row are kept sorted. The first is 0: all other n-grams share its row.

A row has two halves. One is added to the network's input, and the other to its output.
The functions that take `Any` work on the arrays of both numpy and torch.
"""

from typing import Any

import numpy as np

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.settings.training import Shape

UNUSED = np.iinfo(np.int64).max  # the key of a spare row
TO_INPUT, TO_OUTPUT = 0, 1  # the halves of a row

# Every 16-bit number in 32 bits. Looking one up is quicker than numpy's conversion.
_WIDENED = np.arange(1 << 16, dtype="u2").view("f2").astype("f4")


def longest_order(vocab_size: int) -> int:
    """Of n-grams whose keys fit in 64 bits."""
    return next(order for order in range(64) if (vocab_size + 1) ** (order + 1) > UNUSED)


def remembered_ids(shape: Shape) -> int:
    """How many tokens before the input the tables need."""
    return shape.lookup_order - 1 if shape.lookup_rows else 0


def place_values(vocab_size: int, order: int) -> Ids:
    return (vocab_size + 1) ** np.arange(order, dtype=np.int64)


def keys_of(ids: Any, places: Any) -> Any:
    """`[..., order]` ids, newest first, to the keys of the last 1, 2... tokens."""
    digits = ids + 1
    keys = (digits * places).cumsum(-1)
    keys[digits == 0] = 0  # this n-gram would begin before the text
    return keys


def rows_of(keys: Any, listed: Any, searchsorted: Any) -> Any:
    """The row of each key among those `listed`. `searchsorted` is numpy's or torch's."""
    rows = searchsorted(listed[:-1], keys)
    rows[listed[rows] != keys] = 0
    return rows


def halves(rows: Any) -> Any:
    """`[..., 2 × width]` to `[..., 2, width]`."""
    return rows.reshape(*rows.shape[:-1], 2, rows.shape[-1] // 2)


class LookupTable:
    """A trained table, in numpy."""

    def __init__(self, keys: Ids, rows: Floats, vocab_size: int, order: int) -> None:
        self.keys, self.rows = keys, halves(rows)
        self.places = place_values(vocab_size, order)

    def summed_rows(self, ids: Ids) -> Floats:
        """For `[order, batch]` ids, oldest first: the `[batch, 2, width]` sum of their rows."""
        keys = keys_of(ids[::-1].T, self.places)
        rows = self.rows.take(rows_of(keys, self.keys, np.ndarray.searchsorted).T, axis=0)
        if rows.dtype == np.float16:
            rows = _WIDENED.take(rows.view("u2"))
        return rows.sum(0)
