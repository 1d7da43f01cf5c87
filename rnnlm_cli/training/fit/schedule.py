"""The learning rate over a run."""

import math

from rnnlm_cli.settings.training import Settings
from rnnlm_cli.training.fit.checkpoint import Position

_WARM_UP_STEPS = 20
_DECAY_SHARE = 0.8


def learning_rate(settings: Settings, at: Position) -> float:
    return settings.lr * lr_factor(settings.schedule, at.updates, at.progress)


def lr_factor(schedule: str, step: int, progress: float) -> float:
    """`step` counts from 1; `progress` runs from 0 to 1."""
    if schedule == "halving":  # over 13 epochs: four at the peak, then half as much each epoch
        return 0.5 ** max(0, math.floor(13 * progress) - 3)
    return max(0.0, min(step / _WARM_UP_STEPS, 1.0, (1 - progress) / _DECAY_SHARE))
