"""When the batch grows.

At first, any small batch shows the way, and many steps are best. Later the gradient is mostly
noise: a large batch then teaches as much for each token, and takes less time for each.
"""

_BATCHES_BEFORE_DOUBLING = 600
_POWER = 0.4  # the size grows with this power of the tokens read


def growth_points(first_batch_tokens: float, most_times: int) -> list[float]:
    """The tokens that have been read when a batch becomes twice its first size, three times, ..."""
    before_doubling = _BATCHES_BEFORE_DOUBLING * first_batch_tokens
    return [before_doubling * (times / 2) ** (1 / _POWER) for times in range(2, most_times + 1)]
