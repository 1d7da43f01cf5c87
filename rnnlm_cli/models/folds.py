"""Cross-fitting: no token is scored with a weight or a setting that was fitted on it.

The text that something is fitted on is cut into two halves. If that same text is then scored, each
half gets what was fitted on the other. Sequences are known by their tokens, whatever their file.
"""

import numpy as np

from rnnlm_cli.arrays import Ids
from rnnlm_cli.text.corpus.seen import Hashes, contains, hashes_of
from rnnlm_cli.text.tokenizers.tokenizer import Encoded

HALVES = (0, 1)
NEW = 2  # the fold of a token that was not fitted on

_OPENING_TOKENS = 32  # a sequence is known by these, since only a part may have been fitted on
_STRETCH_TOKENS = 64  # a long sequence is shared between the halves in such stretches
_CHANCE_OVERLAP = 0.1  # any two texts have a few sequences in common


class Folds:
    def __init__(self, fitted_on: Encoded) -> None:
        self._known = np.sort(_opening_hashes(fitted_on))

    def of(self, text: Encoded) -> Ids | None:
        """0, 1 or NEW for each token. None if the text is not the one that was fitted on."""
        hashes = _opening_hashes(text)
        was_fitted = contains(self._known, hashes).repeat(text.lengths)
        if was_fitted.mean() <= _CHANCE_OVERLAP:
            return None
        halves = (hashes.repeat(text.lengths) + _places(text) // _STRETCH_TOKENS) % 2
        return np.where(was_fitted, halves, NEW)


def _places(text: Encoded) -> Ids:
    """Of each token in its sequence."""
    starts = text.lengths.cumsum() - text.lengths
    return np.arange(len(text.ids)) - starts.repeat(text.lengths)


def _opening_hashes(text: Encoded) -> Hashes:
    kept = _places(text) < _OPENING_TOKENS
    lengths = text.lengths.clip(max=_OPENING_TOKENS)
    return hashes_of(Encoded(text.ids[kept], lengths, text.oov[kept]))
