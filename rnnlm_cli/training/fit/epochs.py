"""Where one epoch ends and the next begins.

Lookup rows memorise. If they kept what they had learnt, they would give the answers away in the
second epoch, and the network would trust them too much. So they forget between epochs, and the
finished model has the rows that its last epoch taught. That epoch must then cover the whole text.
To make room for it, the epoch before it is cut short.
"""

import math

from rnnlm_cli.settings.training import Settings
from rnnlm_cli.training.fit.checkpoint import Position

FEWEST_TO_RELEARN = 0.75  # epochs. With less time, the rows would lose more than they gain
_RECENT_EPOCHS = 0.15  # over which the speed is averaged


class Epochs:
    """Every worker comes to the same decisions, because they depend only on the position."""

    def __init__(self, tokens_per_epoch: int, settings: Settings) -> None:
        self._tokens_per_epoch, self._settings = tokens_per_epoch, settings

    def note_speed(self, at: Position, before: Position) -> None:
        tokens = at.tokens - before.tokens
        recent_tokens = min(at.tokens, _RECENT_EPOCHS * self._tokens_per_epoch)
        latest = (at.progress - before.progress) / tokens
        at.progress_per_token += min(1, tokens / recent_tokens) * (latest - at.progress_per_token)

    def left(self, at: Position) -> float:
        """With `--time` it is an estimate, and there is none before the first step."""
        tokens = self._settings.epochs * self._tokens_per_epoch - at.tokens
        if self._settings.time:
            tokens = min(tokens, (1 - at.progress) / (at.progress_per_token or math.inf))
        return tokens / self._tokens_per_epoch

    def share_to_forget(self, at: Position, before: Position) -> float:
        """Of each row, after the step from `before`. Less is forgotten after a short epoch."""
        if not self._settings.lookup_rows or self.left(at) < FEWEST_TO_RELEARN:
            return 0.0
        epochs_read = min(1, (at.tokens - at.forgot_at) / self._tokens_per_epoch)
        last_epoch_is_due = self.left(before) > 1 >= self.left(at)
        if epochs_read < 1 and not last_epoch_is_due:
            return 0.0
        return 1 - math.pow(1 - self._settings.lookup_forgetting, epochs_read)


def begin_next(at: Position) -> None:
    at.epoch, at.batch, at.tokens_before_epoch = at.epoch + 1, 0, at.tokens
