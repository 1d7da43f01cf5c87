"""How often each row of the embedding and of the lookup table will be used. No torch."""

from typing import NamedTuple

import numpy as np

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.text.corpus.store import Corpus
from rnnlm_cli.training.start.ngram_counts import MOST_COUNTED_TOKENS, row_counts

# So much of the uses is spread evenly. Rows that this text lacks may be common in another one.
_EVEN_SHARE = 0.1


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
