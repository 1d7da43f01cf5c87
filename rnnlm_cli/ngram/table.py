"""A back-off n-gram model as sorted arrays."""

from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from rnnlm_cli.arrays import Arrays, Floats, Ids

ABSENT = -1
Mask = NDArray[np.bool_]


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
