"""Where one epoch ends and the next begins.

Lookup rows memorise. If they kept what they had learnt, they would give the answers away in the
second epoch, and the network would trust them too much. So they forget between epochs, and the
finished model has the rows that its last epoch taught. That epoch must then cover the whole text.
To make room for it, the epoch before it is cut short.
"""

import math

from rnnlm_cli.training.fit.checkpoint import Position

_FEWEST_TO_RELEARN = 0.75  # epochs. With less time, the rows would lose more than they gain
_RECENT_EPOCHS = 0.15  # over which the speed is averaged


class Epochs:
    """Every worker comes to the same decisions, because they depend only on the position."""

    def __init__(self, tokens_per_epoch: int, epochs: float, is_timed: bool, forgets: bool) -> None:
        self._tokens_per_epoch, self._most_tokens = tokens_per_epoch, epochs * tokens_per_epoch
        self._is_timed, self._forgets = is_timed, forgets

    def left(self, at: Position) -> float:
        """With `--time` it is an estimate, and there is none before the first step."""
        tokens = self._most_tokens - at.tokens
        if self._is_timed:
            tokens = min(tokens, (1 - at.progress) / (at.progress_per_token or math.inf))
        return tokens / self._tokens_per_epoch

    def is_time_to_forget(self, at: Position) -> bool:
        return self._forgets and at.batch == 0 and self.left(at) >= _FEWEST_TO_RELEARN

    def progress_to_relearn(self, at: Position) -> float:
        """0 unless the rows are about to forget. A validation would then look bad for so long."""
        is_over = at.batch == 0 or at.tokens - at.tokens_before_epoch >= self._tokens_per_epoch
        return at.progress_per_token * self._tokens_per_epoch if self._forgets and is_over else 0

    def after_step(self, at: Position, before: Position) -> None:
        """Note the speed, and begin the last epoch if it is time to."""
        tokens = at.tokens - before.tokens
        recent_tokens = min(at.tokens, _RECENT_EPOCHS * self._tokens_per_epoch)
        latest = (at.progress - before.progress) / tokens
        at.progress_per_token += min(1, tokens / recent_tokens) * (latest - at.progress_per_token)
        if self._forgets and self.left(before) > 1 >= self.left(at) >= _FEWEST_TO_RELEARN:
            begin_next(at)


def begin_next(at: Position) -> None:
    at.epoch, at.batch, at.tokens_before_epoch = at.epoch + 1, 0, at.tokens
