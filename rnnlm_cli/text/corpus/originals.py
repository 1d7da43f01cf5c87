"""A hash of every sequence of a corpus, by which `sample --new` knows a copy.

They are hashes of token ids, so texts that are the same to the model count as the same.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from rnnlm_cli.text.corpus.seen import NONE, Hashes, distinct
from rnnlm_cli.text.tokenizers.tokenizer import Encoded

_MIXERS = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9], np.uint64)


def hashes_of(text: Encoded) -> Hashes:
    """Runs keep these, so the formula must never change."""
    if not len(text.lengths):
        return NONE
    starts = text.lengths.cumsum() - text.lengths
    places = np.arange(1, len(text.ids) + 1) - starts.repeat(text.lengths)
    mixed = (places << 32 | text.ids).view(np.uint64)
    for mixer in _MIXERS:
        mixed *= mixer
        mixed ^= mixed >> np.uint64(29)
    return (np.add.reduceat(mixed, starts) >> np.uint64(32)).astype("<u4")


class Originals:
    def __init__(self, known: Hashes = NONE) -> None:
        self._parts = [known]

    def watch(self, blocks: Iterable[Encoded]) -> Iterator[Encoded]:
        for block in blocks:
            self.add(block)
            yield block

    def add(self, block: Encoded) -> None:
        self._parts.append(hashes_of(block))

    def hashes(self) -> Hashes:
        return distinct(self._parts)
