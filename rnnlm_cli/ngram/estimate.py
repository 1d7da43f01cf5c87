"""Interpolated modified Kneser-Ney (Chen and Goodman, 1998), with KenLM's conventions."""

import math
from typing import Any, NamedTuple

import numpy as np

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.ngram.table import ABSENT, Level, Table, table_bytes
from rnnlm_cli.text.tokenizers.tokenizer import Tokenizer

FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)
LOG10_ZERO = -99.0  # as ARPA files write it


class _Grams(NamedTuple):
    keys: Ids
    counts: Ids
    suffixes: Ids  # the index, one level down, of each n-gram without its first token
    opens_sentence: np.ndarray


class Estimate(NamedTuple):
    table: Table
    discounts: list[tuple[float, ...]]  # of each order, for counts of 1, 2, and 3 or more
    fallback_orders: list[int]
    pruning: tuple[int, int] | None  # from this order on, n-grams seen under so often are left out


def estimate(ids: Ids, tokenizer: Tokenizer, order: int, most_bytes: float = math.inf) -> Estimate:
    """From sequences laid end to end, each with its <eos>.

    The table has one token more than the tokenizer: the last stands for the start of a sentence,
    since an outside tokenizer may use one id for both start and end.
    """
    start = len(tokenizer)
    grams = _count(ids, tokenizer.eos, start, order)
    pruning, kept = _pruned(grams, most_bytes)
    predictable = np.ones(start + 1, bool)
    predictable[[start, *tokenizer.never_predicted]] = False

    probs: list[Floats] = []
    backoffs: list[Floats] = []
    discounts, fallback_orders = [], []
    for n, level in enumerate(grams):
        counts = level.counts
        if n + 1 < order:
            # Below the top, an n-gram counts the distinct tokens seen before it, if any can be.
            continuations = np.bincount(grams[n + 1].suffixes, minlength=len(counts))
            counts = np.where(level.opens_sentence, counts, continuations)
        if n == 0:
            counts = counts * predictable
        found = _discounts(counts)
        discounts.append(found or FALLBACK_DISCOUNTS)
        fallback_orders += [] if found else [n + 1]

        taken = np.array([0, *discounts[-1]])[counts.clip(max=3)]
        if pruning:  # what is left out gives all its weight to the order below
            taken = np.where(kept[n], taken, counts)
        contexts, size = level.keys // (start + 1), len(grams[n - 1].keys) if n else 1
        totals = np.bincount(contexts, counts, size)
        freed = np.divide(
            np.bincount(contexts, taken, size), totals, np.ones(size), where=totals > 0
        )
        lower = probs[-1][level.suffixes] if n else predictable / predictable.sum()
        probs.append((counts - taken) / totals[contexts] + freed[contexts] * lower)
        backoffs.append(freed)

    backoffs = [*backoffs[1:], np.ones(0)]
    levels = [
        Level(level.keys, _log10(prob), _log10(backoff))
        for level, prob, backoff in zip(grams, probs, backoffs, strict=True)
    ]
    table = Table(levels).only(kept) if pruning else Table(levels)
    return Estimate(table, discounts, fallback_orders, pruning)


def _pruned(grams: list[_Grams], most_bytes: float) -> tuple[tuple[int, int] | None, list[Any]]:
    """The lightest pruning that fits, and the n-grams that it keeps at each level.

    No n-gram is commoner than its parts, so one that is kept has its context and its suffix.
    """
    order = len(grams)
    if table_bytes([len(level.keys) for level in grams]) <= most_bytes:
        return None, []
    steps = [(first, 2) for first in range(order, 1, -1)]
    for first, least in [*steps, *((2, round(1.5**power)) for power in range(3, 60))]:
        kept = [level.counts >= least * (n >= first) for n, level in enumerate(grams, 1)]
        if table_bytes([int(some.sum()) for some in kept]) <= most_bytes:
            break
    return (first, least), kept


def _count(ids: Ids, eos: int, start: int, order: int) -> list[_Grams]:
    text = np.insert(ids, np.concatenate([[0], np.flatnonzero(ids[:-1] == eos) + 1]), start)
    tokens = np.arange(start + 1)
    grams = [_Grams(tokens, np.bincount(text, minlength=start + 1), tokens, tokens == start)]
    ending_here = text  # the index of the n-gram that ends at each position
    for _ in range(1, order):
        positions = np.flatnonzero((ending_here[:-1] != ABSENT) & (text[1:] != start)) + 1
        keys, indices, counts = _unique(ending_here[positions - 1] * (start + 1) + text[positions])
        suffixes = np.empty_like(keys)
        suffixes[indices] = ending_here[positions]
        grams.append(_Grams(keys, counts, suffixes, grams[-1].opens_sentence[keys // (start + 1)]))
        ending_here = np.full(len(text), ABSENT)
        ending_here[positions] = indices
    return grams


def _unique(keys: Ids) -> tuple[Ids, Ids, Ids]:
    """`np.unique`, with its inverse and counts. Sorting values is far quicker than `argsort`."""
    bits = len(keys).bit_length()
    if not len(keys) or int(keys.max()).bit_length() + bits > 63:
        return np.unique(keys, return_inverse=True, return_counts=True)
    packed = keys << bits | np.arange(len(keys))
    packed.sort()
    ordered, inverse = packed >> bits, np.empty_like(keys)
    is_new = np.append(True, ordered[1:] != ordered[:-1])
    inverse[packed & ((1 << bits) - 1)] = is_new.cumsum() - 1
    return ordered[is_new], inverse, np.diff(np.flatnonzero(is_new), append=len(keys))


def _discounts(counts: Ids) -> tuple[float, ...] | None:
    """None where the counts of counts are too few, or too odd, to give sound discounts."""
    n = np.bincount(counts.clip(max=5), minlength=5).tolist()
    if not all(n[1:4]):
        return None
    y = n[1] / (n[1] + 2 * n[2])
    discounts = tuple(k - (k + 1) * y * n[k + 1] / n[k] for k in (1, 2, 3))
    return discounts if min(discounts) > 0 else None


def _log10(values: Floats) -> Floats:
    return np.log10(values.clip(min=10**LOG10_ZERO)).astype(np.float32)
