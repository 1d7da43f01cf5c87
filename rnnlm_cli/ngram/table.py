"""A back-off n-gram model as sorted arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rnnlm_cli.arrays import Arrays, Floats, Ids

ABSENT = -1


def table_bytes(entries: list[int]) -> int:
    """The size of a table's file, given the entries at each level. The top has no back-offs."""
    return 200 + 300 * len(entries) + 16 * sum(entries) - 4 * entries[-1]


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
            order, at = np.argsort(keys), np.empty_like(keys)  # in order, searches share the cache
            at[order] = np.searchsorted(self.keys, keys[order]).clip(max=len(self.keys) - 1)
            found[known] = np.where(self.keys[at] == keys, at, ABSENT)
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

    def only(self, kept: list[Any]) -> "Table":
        """With the entries that each level's mask marks. Their contexts must be among them."""
        levels = self.levels[:1]
        for level, mask, below in zip(self.levels[1:], kept[1:], kept, strict=False):
            contexts, tokens = np.divmod(level.keys[mask], self.vocab_size)
            keys = (below.cumsum() - 1)[contexts] * self.vocab_size + tokens
            backoffs = level.log10_backoffs[mask[: len(level.log10_backoffs)]]
            levels.append(Level(keys, level.log10_probs[mask], backoffs))
        return Table(levels)

    def as_arrays(self) -> Arrays:
        levels = enumerate(self.levels, 1)
        return {f"{n}.{name}": array for n, level in levels for name, array in vars(level).items()}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Table":
        names = ("keys", "log10_probs", "log10_backoffs")
        orders = range(1, len(arrays) // 3 + 1)
        return cls([Level(*(arrays[f"{n}.{name}"] for name in names)) for n in orders])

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
                level, first_key = self.levels[n], context * self.vocab_size
                span = slice(*np.searchsorted(level.keys, [first_key, first_key + self.vocab_size]))
                listed = ~np.isnan(level.log10_probs[span])
                log10_probs[level.keys[span][listed] - first_key] = level.log10_probs[span][listed]
        return log10_probs
