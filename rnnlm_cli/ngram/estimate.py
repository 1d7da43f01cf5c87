"""Interpolated modified Kneser-Ney (Chen and Goodman, 1998), with KenLM's conventions."""

import math
from typing import NamedTuple

import numpy as np

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.ngram.table import ABSENT, Level, Mask, Table
from rnnlm_cli.text.tokenizers.tokenizer import Tokenizer

FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)
LOG10_ZERO = -99.0  # as ARPA files write it


class _Grams(NamedTuple):
    """The distinct n-grams of one order, with keys as in `Level`."""

    keys: Ids
    counts: Ids
    suffixes: Ids  # the index, one level down, of each n-gram without its first token
    opens_sentence: Mask


class Pruning(NamedTuple):
    """From `first_order` on, n-grams that are seen fewer than `min_count` times are left out."""

    first_order: int
    min_count: int


class Estimate(NamedTuple):
    table: Table
    discounts: list[tuple[float, ...]]  # of each order, for counts of 1, 2, and 3 or more
    fallback_orders: list[int]  # those that use FALLBACK_DISCOUNTS
    pruning: Pruning | None


def estimate(
    ids: Ids, tokenizer: Tokenizer, order: int, most_entries: float = math.inf
) -> Estimate:
    """Estimate a model from sequences laid end to end, each with its <eos>.

    The table has one token more than the tokenizer: the last stands for the start of a sentence,
    since an outside tokenizer may use one id for both start and end.
    """
    start = len(tokenizer)
    vocab_size = start + 1
    grams = _count(ids, tokenizer.eos, start, order)
    pruning = _lightest_pruning(grams, most_entries)
    kept = _kept(grams, pruning) if pruning else []
    predictable = np.ones(vocab_size, bool)
    predictable[[start, *tokenizer.never_predicted]] = False

    probs: list[Floats] = []
    context_weights: list[Floats] = []
    discounts = []
    fallback_orders = []
    for n, level in enumerate(grams):
        counts = _adjusted_counts(grams, n)
        if n == 0:  # unigrams have one context, the empty one, and a uniform distribution below
            counts = np.where(predictable, counts, 0)
            context_count = 1
            lower_probs = predictable / predictable.sum()
        else:
            context_count = len(grams[n - 1].keys)
            lower_probs = probs[-1][level.suffixes]

        level_discounts = _discounts(counts)
        if level_discounts is None:
            level_discounts = FALLBACK_DISCOUNTS
            fallback_orders.append(n + 1)
        discounts.append(level_discounts)
        taken = np.array([0, *level_discounts])[counts.clip(max=3)]
        if pruning:  # what is left out gives all its weight to the order below
            taken = np.where(kept[n], taken, counts)

        # What is taken from a context's n-grams becomes the weight of the order below.
        contexts = level.keys // vocab_size
        totals = np.bincount(contexts, weights=counts, minlength=context_count)
        taken_totals = np.bincount(contexts, weights=taken, minlength=context_count)
        weights = np.divide(taken_totals, totals, out=np.ones(context_count), where=totals > 0)
        probs.append((counts - taken) / totals[contexts] + weights[contexts] * lower_probs)
        context_weights.append(weights)

    # An n-gram's back-off is its weight as a context one level up. The top level has none.
    backoffs = [*context_weights[1:], np.ones(0)]
    levels = [
        Level(level.keys, _log10(prob), _log10(backoff))
        for level, prob, backoff in zip(grams, probs, backoffs, strict=True)
    ]
    table = Table(levels).only(kept) if pruning else Table(levels)
    return Estimate(table, discounts, fallback_orders, pruning)


def _adjusted_counts(grams: list[_Grams], n: int) -> Ids:
    """Below the top order, an n-gram counts the distinct tokens that were seen before it.

    Nothing can come before the start of a sentence, so such an n-gram keeps its own count.
    """
    level = grams[n]
    if n == len(grams) - 1:
        return level.counts
    continuations = np.bincount(grams[n + 1].suffixes, minlength=len(level.counts))
    return np.where(level.opens_sentence, level.counts, continuations)


def _lightest_pruning(grams: list[_Grams], most_entries: float) -> Pruning | None:
    """None if the whole table has no more than `most_entries`."""
    if sum(len(level.keys) for level in grams) <= most_entries:
        return None
    # First the n-grams that are seen once go, from the top order down. Then the bar rises.
    prunings = [Pruning(first_order, 2) for first_order in range(len(grams), 1, -1)]
    prunings += [Pruning(2, round(1.5**power)) for power in range(3, 60)]
    for pruning in prunings:
        if sum(int(mask.sum()) for mask in _kept(grams, pruning)) <= most_entries:
            return pruning
    return prunings[-1]


def _kept(grams: list[_Grams], pruning: Pruning) -> list[Mask]:
    """The n-grams that a pruning keeps at each level.

    No n-gram is commoner than its parts, so one that is kept has its context and its suffix.
    """
    masks = []
    for n, level in enumerate(grams, 1):
        min_count = pruning.min_count if n >= pruning.first_order else 0
        masks.append(level.counts >= min_count)
    return masks


def _count(ids: Ids, eos: int, start: int, order: int) -> list[_Grams]:
    """Count the n-grams of each order. None of them crosses the start of a sentence."""
    vocab_size = start + 1
    sentence_starts = np.concatenate([[0], np.flatnonzero(ids[:-1] == eos) + 1])
    text = np.insert(ids, sentence_starts, start)
    tokens = np.arange(vocab_size)
    counts = np.bincount(text, minlength=vocab_size)
    grams = [_Grams(keys=tokens, counts=counts, suffixes=tokens, opens_sentence=tokens == start)]
    ending_here = text  # the index of the n-gram that ends at each position
    for _ in range(1, order):
        positions = np.flatnonzero((ending_here[:-1] != ABSENT) & (text[1:] != start)) + 1
        all_keys = ending_here[positions - 1] * vocab_size + text[positions]
        keys, indices, counts = np.unique(all_keys, return_inverse=True, return_counts=True)
        suffixes = np.empty_like(keys)
        suffixes[indices] = ending_here[positions]
        opens_sentence = grams[-1].opens_sentence[keys // vocab_size]
        grams.append(_Grams(keys, counts, suffixes, opens_sentence))
        ending_here = np.full(len(text), ABSENT)
        ending_here[positions] = indices
    return grams


def _discounts(counts: Ids) -> tuple[float, ...] | None:
    """None where the counts of counts are too few, or too odd, to give sound discounts."""
    n = np.bincount(counts.clip(max=5), minlength=5).tolist()  # n[k] n-grams have the count k
    if not all(n[1:4]):
        return None
    y = n[1] / (n[1] + 2 * n[2])
    discounts = tuple(k - (k + 1) * y * n[k + 1] / n[k] for k in (1, 2, 3))
    return discounts if min(discounts) > 0 else None


def _log10(values: Floats) -> Floats:
    return np.log10(values.clip(min=10**LOG10_ZERO)).astype(np.float32)
