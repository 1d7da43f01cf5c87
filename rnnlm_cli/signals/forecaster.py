"""A network that predicts a series' next change, and forecasts by feeding each one back in."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.signals.fitting import SignalNetwork

COVERAGE = 0.9  # of the prediction interval
FEATURES = 3  # for each column
_RECENT = 12  # steps in the average that a value is compared with
_NUMBERS_AT_ONCE = 500_000
_MOST_ORIGINS = 1000  # points in the past from which forecasts are tried
_ENOUGH_ORIGINS = 16
_MOST_MEASURED_STEPS = 60


@dataclass(frozen=True, kw_only=True)
class Framing:
    """How values become the network's input. All of it is learnt on the training part."""

    logged: list[bool]  # for each column, whether it is modelled by its logarithm
    scale: list[float]  # for each column, the usual size of a change
    season: int
    window: int  # steps that the network reads before a prediction

    @classmethod
    def learn(cls, training: Floats, logged: Floats, season: int) -> Self:
        levels = np.log(training, out=training.copy(), where=logged.astype(bool))
        scale = np.sqrt(np.mean(np.diff(levels, axis=0) ** 2, axis=0))
        return cls(
            logged=logged.tolist(),
            scale=np.where(scale > 0, scale, 1).tolist(),
            season=season if 2 * season < len(training) else 1,
            window=min(36, len(training) // 3),
        )

    def levels(self, values: Floats) -> Floats:
        """Values on the network's scale, on which a usual change is 1."""
        return np.log(values, out=values.copy(), where=self.logged) / self.scale

    def values(self, levels: Floats) -> Floats:
        """The inverse of `levels`."""
        levels = levels * self.scale
        return np.exp(levels.clip(max=700), out=levels, where=self.logged)

    def histories(self, levels: Floats, ends: Ids) -> Floats:
        """`[time, batch, columns]`: what a prediction of each step in `ends` may look at."""
        span = self.window + max(self.season, _RECENT)
        times = ends + np.arange(-span, 0)[:, None]
        return levels[times.clip(min=0)]  # the first value also stands for those before it

    def features(self, histories: Floats) -> Floats:
        """The last change, the distance from the recent average, and the change a season ago.

        None depends on how far a trend has gone.
        """

        def steps_ago(steps: int) -> Floats:
            end = len(histories) - steps
            return histories[end - self.window : end]

        last_change = steps_ago(0) - steps_ago(1)
        recent_average = sum(steps_ago(steps) for steps in range(_RECENT)) / _RECENT
        distance = (steps_ago(0) - recent_average) / 3
        seasonal_change = steps_ago(self.season - 1) - steps_ago(self.season)
        return np.concatenate([last_change, distance, seasonal_change], axis=-1)


@torch.no_grad()
def roll_out(
    network: SignalNetwork, framing: Framing, levels: Floats, ends: Ids, steps: int
) -> Floats:
    """`[steps, origins, columns]` levels, each forecast from only what comes before its origin."""
    forecasts = []
    numbers = len(ends) * framing.window * levels.shape[1]
    batches = min(len(ends), 1 + numbers // _NUMBERS_AT_ONCE)
    for batch_ends in np.array_split(ends, batches):
        history = framing.histories(levels, batch_ends)
        predicted = []
        for _ in range(steps):
            change = network(network.tensor(framing.features(history)))[-1].cpu().numpy()
            next_level = history[-1] + change
            predicted.append(next_level)
            history = np.concatenate([history[1:], next_level[None]])
        forecasts.append(np.stack(predicted))
    return np.concatenate(forecasts, axis=1)


def past_errors(
    network: SignalNetwork, framing: Framing, levels: Floats, first: int, steps: int
) -> list[Floats]:
    """For 1, 2... steps ahead, the `[origins, columns]` sizes of errors made from `first` on."""
    stride = 1 + (len(levels) - first) // _MOST_ORIGINS
    origins = np.arange(first, len(levels), stride)
    # The further ahead, the fewer origins have a true value to compare with.
    measurable_steps = max(1, len(origins) // 2, len(origins) - _ENOUGH_ORIGINS)
    steps = min(steps, _MOST_MEASURED_STEPS, measurable_steps)
    errors = []
    for ahead, predicted in enumerate(roll_out(network, framing, levels, origins, steps)):
        known = origins + ahead < len(levels)
        errors.append(np.abs(predicted[known] - levels[origins[known] + ahead]))
    return errors


def half_widths(errors: list[Floats], steps: int) -> Floats:
    """`[steps, columns]`: the size that COVERAGE of past errors stayed within.

    Beyond the distances with errors on record, it grows as a random walk's would.
    """
    widths = []
    for sizes in errors:
        # A little more than COVERAGE, since a new error can fall on either side of all of these.
        share = min(1, math.ceil((len(sizes) + 1) * COVERAGE) / len(sizes))
        widths.append(np.quantile(sizes, share, axis=0))
    last_measured = widths[-1]
    for distance in range(len(errors) + 1, steps + 1):
        widths.append(last_measured * math.sqrt(distance / len(errors)))
    return np.maximum.accumulate(widths)[:steps]  # an interval never narrows with distance
