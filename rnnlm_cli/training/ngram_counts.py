"""How often the n-grams of input tokens appear, and so how often each lookup row is used."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.network.lookup import UNUSED
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.text.corpus.store import Corpus

MOST_COUNTED_TOKENS = 8_000_000  # a longer text is sampled

# So much of the uses is spread evenly. Rows that this text lacks may be common in another one.
_EVEN_SHARE = 0.1


class FrequentNgrams(NamedTuple):
    keys: Ids  # the commonest first, and among equals the shorter ones
    counts: Ids
    all_uses: int  # of any n-gram, frequent or not

    def for_rows(self, rows: int) -> tuple[Ids, Ids]:
        """The sorted keys of so many lookup rows, and what `row_counts` would give for them."""
        order = np.argsort(self.keys[: rows - 1])
        spare = (0, rows - 1 - len(order))
        keys = np.pad(self.keys[order], spare, constant_values=UNUSED)
        counts = np.pad(self.counts[order], spare)
        return np.append(0, keys), np.append(self.all_uses - counts.sum(), counts)


def frequent_ngrams(corpus: Corpus, settings: Settings, least_count: float) -> FrequentNgrams:
    counted_share = min(1, MOST_COUNTED_TOKENS / corpus.train.tokens)
    least_count = max(min(2, least_count), least_count * counted_share)
    found, counts = [], []
    uses = 0
    for ordered in _sorted_keys(corpus, settings, MOST_COUNTED_TOKENS):
        edges = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))
        often = np.flatnonzero(np.diff(edges) >= least_count)
        often = often[ordered[edges[often]] > 0]
        found.append(ordered[edges[often]])
        counts.append(edges[often + 1] - edges[often])
        uses += len(ordered)
    all_counts = np.concatenate(counts)
    ranked = np.argsort(-all_counts, kind="stable")
    return FrequentNgrams(np.concatenate(found)[ranked], all_counts[ranked], uses)


def row_counts(corpus: Corpus, settings: Settings, keys: Ids, most_tokens: int) -> Ids:
    """How often each row is used. The first serves all n-grams that have none of their own."""
    counts = np.zeros(len(keys), np.int64)
    uses = 0
    for ordered in _sorted_keys(corpus, settings, most_tokens):
        counts += ordered.searchsorted(keys, "right") - ordered.searchsorted(keys)
        uses += len(ordered)
    counts[0] = uses - counts[1:].sum()
    return counts


def _sorted_keys(corpus: Corpus, settings: Settings, most_tokens: int) -> Iterator[Ids]:
    """For each length, the keys of all its n-grams. One that begins before its sequence is 0."""
    text = corpus.train.excerpt(most_tokens, in_runs=True)
    base = len(corpus.tokenizer) + 1
    digits = (text.ids + 1).astype(np.int32)
    if settings.mode.restarts:
        ends = text.lengths.cumsum()
        starts = corpus.tokenizer.bos if text.starts is None else text.starts
        digits[ends - 1] = 0  # <eos> is no input, and nothing before it is remembered
        digits = np.insert(digits, np.append(0, ends[:-1]), starts + 1)
    del text
    keys = np.zeros(len(digits) + 1, np.int64)
    for n in range(min(settings.lookup_order, len(digits))):
        # As `lookup.keys_of`, but one order at a time, and in place.
        keys = keys[1:]
        older = digits[: len(digits) - n]
        whole = (older > 0) & ((keys > 0) | (n == 0))
        keys += older * np.int64(base**n)
        keys[~whole] = 0
        yield np.sort(keys)


class Uses(NamedTuple):
    """Each adds up to 1."""

    tokens: Floats
    lookup_rows: Floats


def expected_uses(
    corpus: Corpus, settings: Settings, keys: Ids | None, counts: Ids | None = None
) -> Uses:
    """`keys` are those of the lookup rows, and `counts` their `row_counts`, if those are known."""
    tokens = shares_of_uses(corpus.train.counts)
    if keys is None:
        return Uses(tokens, np.zeros(0))
    if counts is None:
        counts = row_counts(corpus, settings, keys, MOST_COUNTED_TOKENS)
    return Uses(tokens, shares_of_uses(counts))


def shares_of_uses(counts: Ids) -> Floats:
    """The rows that were never seen are together as likely as those seen once (Good, 1953)."""
    unseen = counts == 0
    if_unseen = min(1, np.count_nonzero(counts == 1) / max(1, unseen.sum()))
    expected = np.where(unseen, if_unseen, counts)
    return (1 - _EVEN_SHARE) * expected / expected.sum() + _EVEN_SHARE / len(counts)
