"""How far along a run is, and the learning rate at that point."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from rnnlm_cli.settings.training import Settings
from rnnlm_cli.training.fit.checkpoint import Position

_WARM_UP_STEPS = 20
_DECAY_SHARE = 0.8
_EXIT_SECONDS = 0.3
_TIME_USED = 0.99  # the last validation is long in a long run, and its length only a guess


@dataclass(frozen=True, kw_only=True)
class Budget:
    """A run ends with its epochs, or with `--time` if that runs out sooner."""

    clock: Callable[[], float]  # seconds, with those before any resume
    seconds: float | None
    tokens: float
    checks: int  # validations along the way
    final_validation_ratio: float  # the one after training, in units of those
    finishing_seconds: float = 0.0  # see `Task`
    finishing_steps: int = 0

    def progress(self, at: Position, step_began: float) -> float:
        """From 0 to 1, after a step that began at that time on the clock."""
        progress = at.tokens / self.tokens
        if self.seconds:
            step_seconds = self.clock() - step_began
            checks = self.checks - at.checks  # still to come
            left = _TIME_USED * self.seconds - step_began - _EXIT_SECONDS
            # Keep time for those checks, and generously for the last validation and saving.
            reserved = (checks + 1.1 * self.final_validation_ratio) * at.check_seconds
            reserved += (checks + 0.25) * at.save_seconds
            usual_step_seconds = step_began / max(1, at.step)
            reserved += self.finishing_seconds + self.finishing_steps * usual_step_seconds
            left -= min(reserved, left if at.progress > 0.5 else left / 2)
            # Spread what remains of the schedule over what remains of the time.
            share = step_seconds / left if left > step_seconds else 1
            progress = max(progress, 1 - (1 - at.progress) * (1 - share))
        return min(progress, 1.0)

    def check_is_due(self, at: Position, early_by: float = 0.0) -> bool:
        """All but the last may come early by so much progress, up to the gap between two."""
        is_last = at.checks + 1 >= self.checks
        head_start = 0 if is_last else min(1, early_by * self.checks)
        return at.progress * self.checks + head_start >= at.checks + 1


def learning_rate(settings: Settings, at: Position) -> float:
    return settings.lr * lr_factor(settings.schedule, at.updates, at.progress)


def lr_factor(schedule: str, step: int, progress: float) -> float:
    """`step` counts from 1; `progress` runs from 0 to 1."""
    if schedule == "halving":  # over 13 epochs: four at the peak, then half as much each epoch
        return 0.5 ** max(0, math.floor(13 * progress) - 3)
    return max(0.0, min(step / _WARM_UP_STEPS, 1.0, (1 - progress) / _DECAY_SHARE))
