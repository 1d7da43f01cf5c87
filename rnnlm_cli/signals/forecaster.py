"""A network that predicts a series' next change, and forecasts by feeding each one back in."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.signals.fitting import SignalNetwork

COVERAGE = 0.9
FEATURES = 3  # a column
_RECENT = 12  # steps in the average that a value is compared with
_NUMBERS_AT_ONCE = 500_000
_FEWEST_ERRORS = 8


@dataclass(frozen=True, kw_only=True)
class Framing:
    """How values become the network's input. All of it is learnt on the training part."""

    logged: list[bool]  # a column: positive ones are modelled by their ratios
    scale: list[float]  # a column: the usual size of a change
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
        return np.log(values, out=values.copy(), where=self.logged) / self.scale

    def values(self, levels: Floats) -> Floats:
        levels = levels * self.scale
        return np.exp(levels.clip(max=700), out=levels, where=self.logged)

    def histories(self, levels: Floats, ends: Ids) -> Floats:
        """`[time, batch, columns]`: what a prediction of each step in `ends` may look at."""
        span = self.window + max(self.season, _RECENT)
        return levels[(ends + np.arange(-span, 0)[:, None]).clip(min=0)]

    def features(self, histories: Floats) -> Floats:
        """The last change, the distance from the recent average, and the change a season ago.

        None depends on how far a trend has gone.
        """

        def back(steps: int) -> Floats:
            return histories[len(histories) - self.window - steps : len(histories) - steps]

        recent = sum(map(back, range(_RECENT))) / _RECENT
        seasonal = back(self.season - 1) - back(self.season)
        return np.concatenate([back(0) - back(1), (back(0) - recent) / 3, seasonal], axis=-1)


@torch.no_grad()
def roll_out(
    network: SignalNetwork, framing: Framing, levels: Floats, ends: Ids, steps: int
) -> Floats:
    """`[steps, origins, columns]` levels, each forecast from only what comes before its origin."""
    forecasts = []
    size = len(ends) * framing.window * levels.shape[1]
    for some in np.array_split(ends, min(len(ends), 1 + size // _NUMBERS_AT_ONCE)):
        history, made = framing.histories(levels, some), []
        for _ in range(steps):
            change = network(network.tensor(framing.features(history)))[-1].cpu().numpy()
            made.append(history[-1] + change)
            history = np.concatenate([history[1:], made[-1][None]])
        forecasts.append(np.stack(made))
    return np.concatenate(forecasts, axis=1)


def past_errors(
    network: SignalNetwork, framing: Framing, levels: Floats, first: int, steps: int
) -> list[Floats]:
    """For 1, 2... steps ahead, the `[origins, columns]` sizes of errors made from `first` on."""
    origins = np.arange(first, len(levels), 1 + (len(levels) - first) // 1000)
    steps = min(steps, 60, max(1, len(origins) // 2, len(origins) - 2 * _FEWEST_ERRORS))
    errors = []
    for ahead, made in enumerate(roll_out(network, framing, levels, origins, steps)):
        known = origins + ahead < len(levels)
        errors.append(np.abs(made[known] - levels[origins[known] + ahead]))
    return errors


def half_widths(errors: list[Floats], steps: int) -> Floats:
    """`[steps, columns]`: the size that COVERAGE of past errors stayed within.

    Beyond the distances with errors on record, it grows as a random walk's would.
    """
    shares = [min(1, math.ceil((len(e) + 1) * COVERAGE) / len(e)) for e in errors]
    widths = [np.quantile(e, share, axis=0) for e, share in zip(errors, shares, strict=True)]
    widths += [widths[-1] * math.sqrt((k + 1) / len(errors)) for k in range(len(errors), steps)]
    return np.maximum.accumulate(widths)[:steps]
