"""Lookup tables: a learnt row for each frequent n-gram of the input tokens. No torch.

An n-gram's key is the number whose digits, in base vocabulary + 1, are its tokens' ids + 1. The
newest token is the lowest digit, and the digit 0 means that the text had not yet begun. The keys
that have a row are kept sorted. The first is 0: all other n-grams share its row.

The rows of an input's n-grams are summed. A full row has two halves: one is added to the network's
input, and the other to its output. A narrow row has only a few numbers, and one learnt matrix
spreads their sum over those two halves.
"""

import numpy as np

from rnnlm_cli.arrays import Arrays, Ids
from rnnlm_cli.network.cells import Array, library_of
from rnnlm_cli.settings.training import Shape

UNUSED = np.iinfo(np.int64).max  # the key of a spare row
NO_TOKEN = -1  # stands among the recent ids for a place before the text began
FEWEST_TO_RELEARN = 0.75  # epochs. With less time, rows that forget would lose more than they gain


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


def keys_of(ids: Array, places: Array) -> Array:
    """`[..., order]` ids, newest first, to the keys of the last 1, 2... tokens."""
    digits = ids + 1
    return (digits * places).cumsum(-1) * (digits > 0)  # 0 if it would begin before the text


def find_rows(ids: Array, places: Array, listed: Array) -> Array:
    """`[order - 1 + time, batch]` ids to `[time, batch, order]` rows, by the `listed` keys."""
    library, order = library_of(ids), places.shape[0]
    newest_first = [ids[order - 1 - back : -back or None, :, None] for back in range(order)]
    keys = keys_of(library.concatenate(newest_first, -1), places)
    rows = library.searchsorted(listed[:-1], keys)
    return rows * (listed[rows] == keys)


def with_plain_rows(weights: Arrays) -> Arrays:
    """Those of a packed model, with its rows in 32 bits again, as training needs them."""
    plain = dict(weights)
    if "lookup_steps" in plain:
        plain["lookup"] = plain["lookup"] * plain.pop("lookup_steps")
    return plain
