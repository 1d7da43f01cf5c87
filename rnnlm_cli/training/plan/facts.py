"""All that the plan knows: a few facts about the corpus, the budget, and where training starts."""

from dataclasses import dataclass

import numpy as np

from rnnlm_cli.arrays import Ids
from rnnlm_cli.training.plan.machines import CPU, Machine

# The letters of an alphabet carry under 5 bits each. Words, subwords and Chinese carry about 9.
_LETTER_BITS, _WORD_BITS = 5.0, 8.5


@dataclass(frozen=True, kw_only=True)
class Facts:
    tokens: int  # of the training text
    sequences: int
    vocab_size: int
    token_bits: float  # see `entropy_bits`
    has_whole_words: bool = False  # the tokenizer is `word`
    labels_fix_lengths: bool = False  # as verse forms do
    frequent_ngrams: int = 0  # that appear often enough to get a lookup row

    @property
    def wordiness(self) -> float:
        """From 0 for tokens that are like letters, to 1 for those that are like words."""
        return ramp(self.token_bits, _LETTER_BITS, _WORD_BITS)

    def blend(self, for_letters: float, for_words: float) -> float:
        """A value between the two, on a log scale, that suits these tokens."""
        return for_letters * (for_words / for_letters) ** self.wordiness


@dataclass(frozen=True, kw_only=True)
class Budget:
    machine: Machine = CPU
    seconds: float | None = None  # that `--time` leaves, on that machine
    other_bytes: int = 0  # of the size limit go to the tokenizer and any n-gram part
    workers: int = 1


@dataclass(frozen=True, kw_only=True)
class Origin:
    """With the defaults, training starts from random weights."""

    inherited: bool = False  # the weights are a trained model's
    continues: bool = False  # which was trained on this same text
    earlier_tokens: int = 0  # that it read of this text
    packed_bytes: int = 0  # that those weights are known to fit in

    @property
    def fine_tunes(self) -> bool:
        return self.inherited and not self.continues


def entropy_bits(counts: Ids) -> float:
    """The information in one token, going by nothing but how often each appears."""
    shares = counts[counts > 0] / counts.sum()
    return float(-shares @ np.log2(shares))


def ramp(value: float, low: float, high: float) -> float:
    """0 up to `low`, 1 from `high` on, and a straight line between them."""
    return min(1.0, max(0.0, (value - low) / (high - low)))
