"""Lookup tables: a learnt row for each frequent n-gram of the input tokens. No torch.

An n-gram's key is the number whose digits, in base vocabulary + 1, are its tokens' ids + 1. The
newest token is the lowest digit, and the digit 0 means that the text had not yet begun. The keys
that have a row are kept sorted. The first is 0: all other n-grams share its row.
"""

from typing import Any

import numpy as np

from rnnlm_cli.arrays import Ids

UNUSED = np.iinfo(np.int64).max  # the key of a spare row


def longest_order(vocab_size: int) -> int:
    """Of n-grams whose keys fit in 64 bits."""
    return next(order for order in range(64) if (vocab_size + 1) ** (order + 1) > UNUSED)


def place_values(vocab_size: int, order: int) -> Ids:
    return (vocab_size + 1) ** np.arange(order, dtype=np.int64)


def keys_of(digits: Any, places: Any) -> Any:
    """`[..., order]` digits, newest first, to the keys of the last 1, 2... tokens."""
    return (digits * places).cumsum(-1) * (digits > 0)


def rows_of(keys: Any, listed: Any, at: Any) -> Any:
    """`at` is where each key would stand among those `listed`, short of the last one."""
    return at * (listed[at] == keys)
