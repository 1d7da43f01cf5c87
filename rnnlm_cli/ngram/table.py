"""A back-off n-gram model as sorted arrays: scoring with it, estimating it and packing it.

The estimate is interpolated modified Kneser-Ney (Chen and Goodman, 1998), with KenLM's conventions.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from rnnlm_cli.arrays import Arrays, Floats, Ids, Mask
from rnnlm_cli.storage.integers import IntegerReader, IntegerWriter
from rnnlm_cli.text.tokenizers.tokenizer import Tokenizer

ABSENT = -1

FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)
LOG10_ZERO = -99.0  # as ARPA files write it

_STEPS_IN_A_LOG10 = 2**14  # about the four decimals that many ARPA files have


@dataclass(frozen=True)
class Level:
    """The n-grams of one order.

    An n-gram's key is (its context's index one level down) × vocabulary + its last token. Keys
    are sorted, so the successors of a context stand together. A unigram's key is its token.
    """

    keys: Ids
    log10_probs: Floats  # NaN for an entry that is only the context of longer ones
    log10_backoffs: Floats

    def find(self, contexts: Ids, tokens: Ids, vocab_size: int) -> Ids:
        """The index of each n-gram, or ABSENT."""
        found = np.full(contexts.shape, ABSENT)
        known = (contexts != ABSENT) & (tokens >= 0)
        if len(self.keys):
            keys = contexts[known] * vocab_size + tokens[known]
            order = np.argsort(keys)  # searches in sorted order make better use of the CPU's cache
            places = np.empty_like(keys)
            places[order] = np.searchsorted(self.keys, keys[order]).clip(max=len(self.keys) - 1)
            found[known] = np.where(self.keys[places] == keys, places, ABSENT)
        return found


@dataclass(frozen=True)
class Table:
    levels: list[Level]

    @property
    def vocab_size(self) -> int:
        return len(self.levels[0].keys)

    @property
    def order(self) -> int:
        return len(self.levels)

    def only(self, kept: list[Mask]) -> "Table":
        """A table of the entries that each level's mask marks. Their contexts must be kept too."""
        levels = [self.levels[0]]
        for n in range(1, self.order):
            level = self.levels[n]
            contexts, tokens = np.divmod(level.keys[kept[n]], self.vocab_size)
            new_indices = kept[n - 1].cumsum() - 1  # of the entries one level down
            keys = new_indices[contexts] * self.vocab_size + tokens
            backoffs = level.log10_backoffs
            if len(backoffs):  # the top level has none
                backoffs = backoffs[kept[n]]
            levels.append(Level(keys, level.log10_probs[kept[n]], backoffs))
        return Table(levels)

    def as_arrays(self) -> Arrays:
        arrays = {}
        for n, level in enumerate(self.levels, 1):
            for name, array in vars(level).items():
                arrays[f"{n}.{name}"] = array
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Table":
        names = [field.name for field in fields(Level)]
        levels = []
        for n in range(1, len(arrays) // len(names) + 1):
            levels.append(Level(**{name: arrays[f"{n}.{name}"] for name in names}))
        return cls(levels)

    def score(self, contexts: list[Ids], tokens: Ids) -> tuple[Floats, Ids]:
        """Each token's log10 probability, and the length of the longest n-gram that matched.

        `contexts[k]` is the index of the (k + 1)-gram that ends just before each token.
        """
        log10_probs = self.levels[0].log10_probs[tokens].astype(np.float64)
        matched = np.ones(tokens.shape, np.int64)
        for n, context in enumerate(contexts, 1):
            known = context != ABSENT
            log10_probs[known] += self.levels[n - 1].log10_backoffs[context[known]]
            found = self.levels[n].find(context, tokens, self.vocab_size)
            listed = found != ABSENT
            listed[listed] = ~np.isnan(self.levels[n].log10_probs[found[listed]])
            log10_probs[listed] = self.levels[n].log10_probs[found[listed]]
            matched[listed] = n + 1
        return log10_probs, matched

    def distribution(self, contexts: list[int]) -> Floats:
        """The log10 probability of every token after one history."""
        log10_probs = self.levels[0].log10_probs.astype(np.float64)
        for n, context in enumerate(contexts, 1):
            if context != ABSENT:
                log10_probs += self.levels[n - 1].log10_backoffs[context]
                level = self.levels[n]
                first_key = context * self.vocab_size
                start, end = np.searchsorted(level.keys, [first_key, first_key + self.vocab_size])
                successors = level.keys[start:end] - first_key
                own_log10_probs = level.log10_probs[start:end]
                listed = ~np.isnan(own_log10_probs)
                log10_probs[successors[listed]] = own_log10_probs[listed]
        return log10_probs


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


def write_table(table: Table) -> bytes:
    writer = IntegerWriter()
    for n, level in enumerate(table.levels):
        if n:
            contexts, tokens = np.divmod(level.keys, table.vocab_size)
            writer.write(np.bincount(contexts, minlength=len(table.levels[n - 1].keys)))
            writer.write(tokens)
        writer.write_signed(_in_steps(level.log10_probs))
        writer.write_signed(_in_steps(level.log10_backoffs))
    return writer.finish()


def read_table(data: bytes, entries: Sequence[int]) -> Table:
    """`entries` are those of each level. Raises ValueError if `data` does not fit them."""
    reader = IntegerReader(data, 4 * sum(entries))
    levels = []
    keys = np.arange(entries[0])
    for n, count in enumerate(entries):
        if n:
            successors, tokens = reader.read(entries[n - 1]), reader.read(count)
            if successors.max(initial=0) > count or successors.sum() != count:
                raise ValueError("the entries do not add up")
            keys = np.arange(entries[n - 1]).repeat(successors) * entries[0] + tokens
        log10_probs = _read_log10s(reader, count)
        is_top = n == len(entries) - 1
        levels.append(Level(keys, log10_probs, _read_log10s(reader, 0 if is_top else count)))
    return Table(levels)


def entries_of(table: Table) -> tuple[int, ...]:
    return tuple(len(level.keys) for level in table.levels)


def _in_steps(log10s: Floats) -> Ids:
    return np.rint(log10s * _STEPS_IN_A_LOG10).astype(np.int64)


def _read_log10s(reader: IntegerReader, count: int) -> Floats:
    return reader.read_signed(count, np.int32).astype(np.float32) / _STEPS_IN_A_LOG10
