"""A network that predicts a series' next change, and forecasts by feeding each one back in."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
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


class Levels:
    """A series on the network's scale. Its gaps are filled in, but only for the network to read."""

    def __init__(self, real: Floats) -> None:
        self.real = real  # [time, columns], NaN where unknown
        self.filled = _filled_in(real)
        times = np.arange(len(real))[:, None]
        # At each time, the time of each column's latest real value.
        self.latest = np.maximum.accumulate(np.where(np.isnan(real), 0, times))

    def __len__(self) -> int:
        return len(self.real)


def _filled_in(values: Floats) -> Floats:
    return pd.DataFrame(values).interpolate(limit_direction="both").to_numpy(copy=True)


@dataclass(frozen=True, kw_only=True)
class Framing:
    """How values become the network's input. All of it is learnt on the training part."""

    logged: list[bool]  # for each column, whether it is modelled by its logarithm
    scale: list[float]  # for each column, the usual size of a change
    season: int
    window: int  # steps that the network reads before a prediction

    @classmethod
    def learn(cls, values: Floats, trained: int, season: int) -> Self:
        training = _filled_in(values[:trained])
        # The held-out part decides nothing, except that a value may have no logarithm.
        well_above_zero = training.min(axis=0) > 0.02 * np.median(training, axis=0)
        logged = well_above_zero & (np.nanmin(values, axis=0) > 0)
        levels = np.log(training, out=training.copy(), where=logged)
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

    def histories(self, levels: Levels, ends: Ids) -> Floats:
        """`[time, batch, columns]`: what a prediction of each step in `ends` may look at."""
        span = self.window + max(self.season, _RECENT)
        times = ends + np.arange(-span, 0)[:, None]
        # The first value also stands for those before it. And the latest real value stands for
        # those after it, because a filled-in one would give away the value that comes next.
        known_times = times[..., None].clip(0, levels.latest[ends - 1])
        return levels.filled[known_times, np.arange(levels.real.shape[1])]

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
    network: SignalNetwork, framing: Framing, levels: Levels, ends: Ids, steps: int
) -> Floats:
    """`[steps, origins, columns]` levels, each forecast from only what comes before its origin."""
    forecasts = []
    numbers = len(ends) * framing.window * levels.real.shape[1]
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
    network: SignalNetwork, framing: Framing, levels: Levels, first: int, steps: int
) -> Floats:
    """`[steps ahead, origins, columns]`: the sizes of the errors made from `first` on.

    An error is NaN unless the forecast both starts from a real value and is compared with one.
    """
    origins, fewest_steps = _origins(levels, first)
    # The further ahead, the fewer origins have a true value to compare with.
    length = len(levels) - first
    measurable_steps = max(length // 2, length - _ENOUGH_ORIGINS)
    steps = max(fewest_steps, min(steps, _MOST_MEASURED_STEPS, measurable_steps))
    real = np.pad(levels.real, [(0, steps), (0, 0)], constant_values=np.nan)
    actual = real[origins + np.arange(steps)[:, None]]
    errors = np.abs(roll_out(network, framing, levels, origins, steps) - actual)
    return np.where(np.isnan(real[origins - 1]), np.nan, errors)


def _origins(levels: Levels, first: int) -> tuple[Ids, int]:
    """Times that follow a real value, and the steps within which each column has another."""
    origins = []
    fewest_steps = 1
    for column in levels.real.T:
        real_times = np.flatnonzero(~np.isnan(column))
        real_times = real_times[real_times >= first - 1]
        stride = 1 + (len(real_times) - 1) // _MOST_ORIGINS
        origins.append(real_times[:-1:stride] + 1)
        fewest_steps = max(fewest_steps, int(np.diff(real_times)[::stride].min()))
    return np.unique(np.concatenate(origins)), fewest_steps


def half_widths(errors: Floats, steps: int) -> Floats:
    """`[steps, columns]`: the size that COVERAGE of `past_errors` stayed within."""
    by_column = [_column_widths(column, steps) for column in np.moveaxis(errors, 2, 0)]
    return np.stack(by_column, axis=1)


def _column_widths(errors: Floats, steps: int) -> Floats:
    """Beyond the distances with errors on record, the width grows as a random walk's would."""
    by_distance = {
        distance: sizes[~np.isnan(sizes)]
        for distance, sizes in enumerate(errors, 1)
        if not np.isnan(sizes).all()
    }
    farthest = max(by_distance)
    has_many_gaps = len(by_distance) < farthest or np.isnan(errors[0]).mean() > 0.25
    if has_many_gaps:
        widths = _pooled_widths(by_distance)
    else:
        widths = [_covering(sizes) for sizes in by_distance.values()]
    for distance in range(farthest + 1, steps + 1):
        widths.append(widths[farthest - 1] * math.sqrt(distance / farthest))
    return np.maximum.accumulate(widths)[:steps]  # an interval never narrows with distance


def _pooled_widths(by_distance: dict[int, Floats]) -> list[float]:
    """With few errors at each distance, all share one curve: width = a × distance ^ growth."""
    distances = np.array(list(by_distance))
    growth = 0.5
    if len(distances) > 1:
        means = np.array([sizes.mean() + 1e-12 for sizes in by_distance.values()])
        slope, _ = np.polyfit(np.log(distances), np.log(means), 1)
        growth = float(np.clip(slope, 0, 1))
    pooled = np.concatenate([sizes / distance**growth for distance, sizes in by_distance.items()])
    first_width = _covering(pooled)
    return [first_width * distance**growth for distance in range(1, distances.max() + 1)]


def _covering(sizes: Floats) -> float:
    # A little more than COVERAGE, since a new error can fall on either side of all of these.
    share = min(1, math.ceil((len(sizes) + 1) * COVERAGE) / len(sizes))
    return float(np.quantile(sizes, share))
