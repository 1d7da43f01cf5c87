"""The constants of the plan's formulas. `python -m benchmarks.sweep` tries other values."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Constants:
    """A value that depends on the width is the one for a width of 128."""

    # The size of the network.
    weights: float = 22_000  # in the matrices, for a million tokens of new text
    weights_growth: float = 0.7  # they grow with this power of the tokens trained
    weights_on_old_text: float = 4.8  # times as many: reading it once more teaches little
    embedding_growth: float = 0.5  # the vectors of words grow with this power of the width
    candidates: float = 480  # of a sampled softmax
    batch_tokens: float = 1024  # at first
    largest_batch_tokens: float = 4096
    fewest_grown_batches: float = 100  # in a pass
    row_numbers: float = 96  # in a lookup row, when many rows compete for the room

    # Learning rates. The layers' rate is `--lr`, and the plan gives the others as paces of it.
    lr_for_words: float = 0.017
    lr_for_letters: float = 0.025
    lr_narrowness: float = 0.3  # the layers' rate falls with this power of the width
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
