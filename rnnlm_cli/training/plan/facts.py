"""All that the plan knows: a few facts about the corpus and the parent, and the budget."""

from dataclasses import dataclass

import numpy as np

from rnnlm_cli.arrays import Ids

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

    # With these defaults, training starts from random weights.
    inherited: bool = False  # the first weights are a trained model's
    continues: bool = False  # which was trained on this same text
    earlier_tokens: int = 0  # that it read of this text
    packed_bytes: int = 0  # that those weights are known to fit in

    @property
    def fine_tunes(self) -> bool:
        return self.inherited and not self.continues

    @property
    def wordiness(self) -> float:
        """From 0 for tokens that are like letters, to 1 for those that are like words."""
        return ramp(self.token_bits, _LETTER_BITS, _WORD_BITS)

    def blend(self, for_letters: float, for_words: float) -> float:
        """A value between the two, on a log scale, that suits these tokens."""
        return for_letters * (for_words / for_letters) ** self.wordiness


@dataclass(frozen=True, kw_only=True)
class Machine:
    """A plan without `--time` knows only the two below, so it is the same anywhere."""

    is_gpu: bool
    cores: float = 1  # that work at once. The other figures are those of one
    flops: float  # a second, in matrix products
    step_seconds: float  # whatever the size of the batch
    token_seconds: float  # whatever the size of the network
    probe_seconds: float  # of the speed test that `--time` begins with
    seconds_per_weight: float = 0  # an update of the layers' matrices
    seconds_per_feature: float = 0  # of a token, for all that is not a matrix product
    unfused_slowness: float = 1  # of the other cells' products, beside an LSTM's
    scoring_seconds: float = 0  # of a token, whatever the size of the network


# A modest laptop, on which only the LSTM has a fused kernel.
CPU = Machine(
    is_gpu=False,
    cores=1.87,
    flops=64e9,
    step_seconds=0.008,
    token_seconds=2e-6,
    probe_seconds=0.0089,
    seconds_per_weight=1e-8,
    seconds_per_feature=2e-8,
    unfused_slowness=3,
)
# A GPU mostly waits for Python to send it work, so a wide network costs little more than a narrow
# one. The waits were measured on an H100. The products are those of a small card.
GPU = Machine(
    is_gpu=True,
    flops=5e12,
    step_seconds=0.015,
    token_seconds=0.6e-6,
    probe_seconds=0.0017,
    scoring_seconds=1e-5,
)


def busy_cores(processes: int, free_cores: int) -> float:
    """Processes wait a little for each other. Threads gain far less from any other cores."""
    processes = min(processes, free_cores)
    return float(processes**0.9 * (free_cores // processes) ** 0.3)


def reference_machine(device_type: str) -> Machine:
    return GPU if device_type == "cuda" else CPU


@dataclass(frozen=True, kw_only=True)
class Budget:
    machine: Machine = CPU
    seconds: float | None = None  # that `--time` leaves, on that machine
    other_bytes: int = 0  # of the size limit go to the tokenizer and any n-gram part


@dataclass(frozen=True, kw_only=True)
class Constants:
    """Of the formulas. `python -m benchmarks.sweep` tries other values.

    A value that depends on the width is the one for a width of 128.
    """

    # The size of the network.
    weights: float = 18_000  # in the matrices, for a million tokens of new text
    weights_growth: float = 0.7  # they grow with this power of the tokens trained
    weights_on_old_text: float = 4.2  # times as many: reading it once more teaches little
    embedding_growth: float = 0.5  # the vectors of words grow with this power of the width
    candidates: float = 480  # of a sampled softmax
    batch_tokens: float = 1024  # at first, for a short text. The rates below suit this size
    team_tokens: float = 2300  # at first, for one worker, if the text is long enough
    largest_batch_tokens: float = 2500  # for each worker
    fewest_grown_batches: float = 100  # in a pass
    row_numbers: float = 96  # in a lookup row, when many rows compete for the room

    # Learning rates. The layers' rate is `--lr`, and the plan gives the others as paces of it.
    lr_for_words: float = 0.017
    lr_for_letters: float = 0.025
    lr_narrowness: float = 0.3  # the layers' rate falls with this power of the width
    lr_growth: float = 0.2  # and grows with this power of a batch that workers have enlarged
    embedding_lr: float = 0.0075
    spelling_lr: float = 0.0027
    row_lr: float = 0.3  # of lookup rows

    # Guarding against memorising. Each dropout is the one for a risk of 1.
    safe_passes: float = 2.0  # with fewer, little is memorised
    dropout: float = 0.38
    input_dropout: float = 0.1
    weight_dropout: float = 0.17
    embedding_dropout: float = 0.1
    lookup_dropout: float = 0.4
    safe_row_uses: float = 150  # in a pass. Rows that are used so often forget only half
    matrix_memory: float = 15  # an update fades in so many times √(all steps)
    embedding_memory: float = 0.75  # an update fades in so many passes


def entropy_bits(counts: Ids) -> float:
    """The information in one token, going by nothing but how often each appears."""
    shares = counts[counts > 0] / counts.sum()
    return float(-shares @ np.log2(shares))


def ramp(value: float, low: float, high: float) -> float:
    """0 up to `low`, 1 from `high` on, and a straight line between them."""
    return min(1.0, max(0.0, (value - low) / (high - low)))


def two_digits(value: float) -> float:
    return float(f"{value:.2g}")
