"""Lookup tables: a learnt row for each frequent n-gram of the input tokens. No torch.

An n-gram's key is the number whose digits, in base vocabulary + 1, are its tokens' ids + 1. The
newest token is the lowest digit, and the digit 0 means that the text had not yet begun. The keys
that have a row are kept sorted. The first is 0: all other n-grams share its row.

The rows of an input's n-grams are summed. A full row has two halves: one is added to the network's
input, and the other to its output. A narrow row has only a few numbers, and one learnt matrix
spreads their sum over those two halves.

The functions that take `Any` work on the arrays of both numpy and torch.
"""

from typing import Any

import numpy as np

from rnnlm_cli.arrays import Arrays, Floats, Ids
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


def row_width(shape: Shape) -> int:
    return shape.lookup_width or 2 * shape.embedding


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
    """A trained table, in numpy. A packed one keeps each row as 8-bit multiples of its own step."""

    def __init__(self, weights: Arrays, vocab_size: int, order: int) -> None:
        self.keys, self.rows = weights["lookup_keys"], weights["lookup"]
        self.steps = weights.get("lookup_steps")
        self.spread = weights.get("spread")
        self.places = place_values(vocab_size, order)

    def summed_rows(self, ids: Ids) -> Floats:
        """For `[order, batch]` ids, oldest first: the `[batch, 2, width]` sum of their rows."""
        keys = keys_of(ids[::-1].T, self.places)
        found = rows_of(keys, self.keys, np.ndarray.searchsorted).T
        rows = self.rows.take(found, axis=0)
        if self.steps is not None:
            rows = rows * self.steps.take(found, axis=0)
        elif rows.dtype == np.float16:
            rows = _WIDENED.take(rows.view("u2"))
        summed = rows.sum(0)
        return halves(summed if self.spread is None else summed @ self.spread)


def with_plain_rows(weights: Arrays) -> Arrays:
    """Those of a packed model, with its rows in 32 bits again, as training needs them."""
    plain = dict(weights)
    if "lookup_steps" in plain:
        plain["lookup"] = plain["lookup"] * plain.pop("lookup_steps")
    return plain
