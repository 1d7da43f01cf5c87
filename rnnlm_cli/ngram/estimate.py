"""Interpolated modified Kneser-Ney (Chen and Goodman, 1998), with KenLM's conventions."""

from typing import NamedTuple

import numpy as np

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.ngram.table import ABSENT, Level, Table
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


def estimate(ids: Ids, tokenizer: Tokenizer, order: int) -> Estimate:
    """From sequences laid end to end, each with its <eos>.

    The table has one token more than the tokenizer: the last stands for the start of a sentence,
    since an outside tokenizer may use one id for both start and end.
    """
    start = len(tokenizer)
    grams = _count(ids, tokenizer.eos, start, order)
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
    return Estimate(Table(levels), discounts, fallback_orders)


def _count(ids: Ids, eos: int, start: int, order: int) -> list[_Grams]:
    text = np.insert(ids, np.concatenate([[0], np.flatnonzero(ids[:-1] == eos) + 1]), start)
    tokens = np.arange(start + 1)
    grams = [_Grams(tokens, np.bincount(text, minlength=start + 1), tokens, tokens == start)]
    ending_here = text  # the index of the n-gram that ends at each position
    for _ in range(1, order):
        positions = np.flatnonzero((ending_here[:-1] != ABSENT) & (text[1:] != start)) + 1
        keys, indices, counts = np.unique(
            ending_here[positions - 1] * (start + 1) + text[positions],
            return_inverse=True,
            return_counts=True,
        )
        suffixes = np.empty_like(keys)
        suffixes[indices] = ending_here[positions]
        grams.append(_Grams(keys, counts, suffixes, grams[-1].opens_sentence[keys // (start + 1)]))
        ending_here = np.full(len(text), ABSENT)
        ending_here[positions] = indices
    return grams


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
