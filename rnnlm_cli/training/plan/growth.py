"""When the batch grows.

At first, any small batch shows the way, and many steps are best. Later the gradient is mostly
noise: a large batch then teaches as much for each token, and takes less time for each.
"""

from rnnlm_cli.settings.training import Settings

_BATCHES_BEFORE_DOUBLING = 600
_POWER = 0.4  # the size grows with this power of the tokens read


def time_steps(settings: Settings, tokens: int, sequences: int) -> float:
    """Of a usual batch, for a text of so many tokens and sequences."""
    if settings.sequence == "stream":
        return settings.bptt
    return min(settings.bptt, tokens / sequences)


def first_batch_tokens(settings: Settings, tokens: int, sequences: int) -> int:
    return min(tokens, round(settings.batch_size * time_steps(settings, tokens, sequences)))


def growth_points(first_size: float, most_times: int) -> list[float]:
    """The tokens that have been read when a batch becomes twice its first size, three times, ..."""
    before_doubling = _BATCHES_BEFORE_DOUBLING * first_size
    return [before_doubling * (times / 2) ** (1 / _POWER) for times in range(2, most_times + 1)]
