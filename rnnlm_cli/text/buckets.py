"""Grouping sequences: as they come, or by length, so that little of a batch is padding."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import numpy as np

from rnnlm_cli.arrays import Ids

T = TypeVar("T")


def in_groups(items: Iterable[T], size_of: Callable[[T], int], enough: float) -> Iterator[list[T]]:
    """In their order. A group ends as soon as its sizes add up to `enough`."""
    group = []
    size = 0
    for item in items:
        group.append(item)
        size += size_of(item)
        if size >= enough:
            yield group
            group = []
            size = 0
    if group:
        yield group


def rounded_up(length: int) -> int:
    """Round a length up to one of eight lengths in each doubling.

    oneDNN compiles code for each shape of batch that it meets, which takes time, and keeps it.
    """
    step = 2 ** max(0, length.bit_length() - 4)
    return math.ceil(length / step) * step


def length_buckets(lengths: Ids, tokens: int, window: int, fewest_rows: int = 1) -> Iterator[Ids]:
    """Indices into `lengths`, longest first, in groups of about `tokens` tokens a window."""
    order = np.argsort(-lengths, kind="stable")
    start = 0
    while start < len(order):
        longest = int(lengths[order[start]])
        rows = round(tokens / min(rounded_up(longest), window))
        group = order[start : start + max(fewest_rows, rows, 1)]
        if longest > window:  # one giant must not drag short sequences through all its windows
            group = group[2 * lengths[group] >= longest]
        yield group
        start += len(group)
