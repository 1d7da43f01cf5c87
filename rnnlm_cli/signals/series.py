"""`rnnlm series`: training a forecaster, judging it against simple rules, and using it.

The network predicts a series' next change, and forecasts by feeding each one back in.
"""

import dataclasses
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.network.forward import NetworkState
from rnnlm_cli.network.runtime import computing
from rnnlm_cli.settings.training import Running, Settings
from rnnlm_cli.signals.dates import Calendar
from rnnlm_cli.signals.fitting import SignalNetwork, SignalTask, restore
from rnnlm_cli.signals.series_file import Series
from rnnlm_cli.storage.files import read_arrays, write_arrays, write_atomically
from rnnlm_cli.storage.folders import new_run, source_hashes
from rnnlm_cli.training.fit.batches import Batch

_COVERAGE = 0.9  # of the prediction interval
_FEATURES = 3  # for each column
_RECENT = 12  # steps in the average that a value is compared with
_NUMBERS_AT_ONCE = 500_000
_MOST_ORIGINS = 1000  # points in the past from which forecasts are tried
_ENOUGH_ORIGINS = 16
_MOST_MEASURED_STEPS = 60

_HISTORY_FILE = "series.safetensors"
_HELD_OUT_SHARE = 0.15  # for validation, and again for the test
_MOST_HELD_OUT = 5000
_TRAINING_STEPS = 400  # for a short series
_COVERAGE_STEPS = 12  # how far ahead the intervals are tested
_RIVALS = {"naive_mae": "naive", "drift_mae": "drift", "seasonal_naive_mae": "seasonal naive"}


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
def _roll_out(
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


def _past_errors(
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
    errors = np.abs(_roll_out(network, framing, levels, origins, steps) - actual)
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


def _half_widths(errors: Floats, steps: int) -> Floats:
    """`[steps, columns]`: the size that _COVERAGE of `_past_errors` stayed within."""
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
    # A little more than _COVERAGE, since a new error can fall on either side of all of these.
    share = min(1, math.ceil((len(sizes) + 1) * _COVERAGE) / len(sizes))
    return float(np.quantile(sizes, share))


class SeriesTask(SignalTask):
    def __init__(self, settings: Settings, framing: Framing, levels: Floats, trained: int) -> None:
        """The first `trained` levels are trained on, and the rest validate."""
        columns = levels.shape[1]
        window_ends = np.arange(framing.window, trained)
        super().__init__(settings, _FEATURES * columns, columns, window_ends, framing.window)
        self._framing = framing
        self._levels = Levels(levels)
        self._training = Levels(levels[:trained])
        # Only the change after a real value is learnt. Inside a gap it would repeat the last one.
        self._changes = _changes(levels[:trained])
        self._changes[np.isnan(levels[: trained - 1])] = np.nan

    def batch(self, examples: Ids) -> Batch:
        inputs = self._framing.features(self._framing.histories(self._training, examples))
        times = examples + np.arange(1 - self._framing.window, 1)[:, None]
        return Batch(inputs, self._changes[times - 1], times.size)

    def losses(
        self, batch: Batch, state: NetworkState | None, number: int
    ) -> tuple[list[Tensor], None]:
        predicted = self.network(self.network.tensor(batch.inputs))
        wanted = self.network.tensor(batch.targets)
        is_known = ~wanted.isnan()
        loss = functional.l1_loss(predicted[is_known], wanted[is_known], reduction="sum")
        return [loss * batch.tokens / max(1, int(is_known.sum()))], None

    def validate(self) -> float:
        errors = _past_errors(self.network, self._framing, self._levels, len(self._training), 1)
        return math.inf if np.isnan(errors).all() else float(np.nanmean(errors))


def _changes(values: Floats) -> Floats:
    """From each step to the next. The change across a gap is shared among its steps."""
    return np.diff(pd.DataFrame(values).interpolate(limit_area="inside").to_numpy(), axis=0)


def train_series(
    series: Series, source: Path, out: Path | None, settings: Settings, watcher: Watcher
) -> dict[str, Any]:
    values = series.values
    held_out = min(_MOST_HELD_OUT, round(_HELD_OUT_SHARE * len(values)))
    trained = len(values) - 2 * held_out
    test_start = len(values) - held_out
    _require_values_in_each_part(series, trained, test_start)
    framing = Framing.learn(values, trained, series.calendar.season)
    levels = framing.levels(values)
    settings = _plan(settings, trained, framing.window)
    task = SeriesTask(settings, framing, levels[:test_start], trained)
    network = task.network
    with new_run(out, [source], "series", features_and_outputs=task.sizes) as run:
        about = {
            "columns": series.columns,
            "trained": trained,
            "framing": vars(framing),
            "dates": vars(series.calendar),
        }
        write_arrays(run.path / _HISTORY_FILE, {"values": values}, about)
        write_atomically(run.sources_path, source_hashes([source.resolve()]).tobytes())
        task.fit(run, f"{trained:,} steps of {', '.join(series.columns)}", watcher)
        with computing(network.threads):
            test_times = np.arange(test_start, len(values))
            predicted = _roll_out(network, framing, Levels(levels), test_times, 1)[0]
            coverage = _interval_coverage(network, framing, levels, trained, test_start)
        errors = _errors(series, framing.values(predicted), trained, framing.season)
        summary = {
            **_for_json(errors.mean()),
            "columns": {name: _for_json(row) for name, row in errors.iterrows()},
            "held_out": held_out,
            "interval_coverage": coverage,
            "seconds": watcher.clock(),
        }
        _warn_of_better_rivals(errors)
        run.finish(results=summary)
    return {"run": str(run.path)} | summary


def _require_values_in_each_part(series: Series, trained: int, test_start: int) -> None:
    parts = np.split(series.values, [trained, test_start])
    for name, part in zip(("training", "validation", "test"), parts, strict=True):
        counts = (~np.isnan(part)).sum(axis=0)
        if counts.min() < 2:
            remedy = "Keep only the rows on one side of its longest gap."
            if len(series.columns) > 1:
                remedy = "Train on it alone, or on the others, with --column."
            raise InputError(
                f"'{series.columns[counts.argmin()]}' has {counts.min()} value(s) in the "
                f"{len(part):,} steps of the {name} part, which is too few. {remedy}"
            )


def _plan(settings: Settings, trained: int, window: int) -> Settings:
    settings = settings.choose("a series has few numbers to learn from", hidden=32)
    settings = settings.choose("a usual value for a series", dropout=0.1, weight_decay=0.3, lr=0.01)
    steps = min(5, max(1, trained // 2000)) * _TRAINING_STEPS
    epochs = round(steps * min(1.0, settings.batch_size / (trained - window)), 3)
    return settings.choose(f"about {steps} steps; the best model is kept", epochs=epochs)


def _interval_coverage(
    network: SignalNetwork, framing: Framing, levels: Floats, trained: int, test_start: int
) -> float:
    """The share of test values inside intervals whose width is set on the validation part."""
    before_test = Levels(levels[:test_start])
    valid_errors = _past_errors(network, framing, before_test, trained, _COVERAGE_STEPS)
    test_errors = _past_errors(network, framing, Levels(levels), test_start, _COVERAGE_STEPS)
    inside = test_errors <= _half_widths(valid_errors, len(test_errors))[:, None]
    return float(inside[~np.isnan(test_errors)].mean())


def _warn_of_better_rivals(errors: pd.DataFrame) -> None:
    for column, row in errors.iterrows():
        better = [rival for key, rival in _RIVALS.items() if row[key] < row["mae"]]
        if better:
            warn(f"On {column}, the network loses to: {', '.join(better)}.")


def _errors(series: Series, predicted: Floats, trained: int, season: int) -> pd.DataFrame:
    """Mean absolute one-step errors over the last `len(predicted)` steps, by column."""
    values = series.values
    times = np.arange(len(values) - len(predicted), len(values))
    drift = np.nanmean(_changes(values[:trained]), axis=0)
    forecasts = {
        "mae": predicted,
        "naive_mae": values[times - 1],
        "drift_mae": values[times - 1] + drift,
        "seasonal_naive_mae": values[times - season] if season > 1 else np.nan,
    }
    # After a gap, the latest real value is more than one step back.
    actual = np.where(np.isnan(values[times - 1]), np.nan, values[times])
    errors = {name: pd.DataFrame(abs(guess - actual)).mean() for name, guess in forecasts.items()}
    return pd.DataFrame(errors).set_axis(series.columns)


def _for_json(errors: pd.Series) -> dict[str, Any]:
    return {name: None if np.isnan(value) else float(value) for name, value in errors.items()}


@dataclasses.dataclass(frozen=True)
class Forecast:
    past: Series
    dates: list[str]
    values: Floats  # [steps, columns], like the bounds
    lower: Floats
    upper: Floats

    def table(self) -> pd.DataFrame:
        """A row for each date, with the forecast and the bounds of each column."""
        names = [name + end for name in self.past.columns for end in ("", " lower", " upper")]
        numbers = np.stack([self.values, self.lower, self.upper], axis=2)
        dates = pd.Index(self.dates, name="step" if self.past.calendar.unit == "rows" else "date")
        return pd.DataFrame(numbers.reshape(len(dates), -1), dates, names)


def forecast(path: Path, steps: int, running: Running) -> Forecast:
    run, network = restore(path, "series", running)
    arrays, about = read_arrays(run.verified(run.path / _HISTORY_FILE))
    past = Series(about["columns"], arrays["values"], Calendar(**about["dates"]))
    framing = Framing(**about["framing"])
    try:
        dates = [past.calendar.label(ahead + 1) for ahead in range(steps)]
    except (ValueError, OverflowError, NotImplementedError) as error:
        raise InputError(f"{steps:,} steps run off the calendar. Lower --steps.") from error
    levels = Levels(framing.levels(past.values))
    # Each column is continued from its own latest value, which may lie before the last row.
    origins, origin_of_column = np.unique(levels.latest[-1] + 1, return_inverse=True)
    ahead = np.arange(steps)[:, None] + len(levels) - origins[origin_of_column]
    farthest = int(ahead.max()) + 1
    with computing(network.threads):
        rolled_out = _roll_out(network, framing, levels, origins, farthest)
        measured = max(farthest, _COVERAGE_STEPS)  # with many gaps, the distances help each other
        errors = _past_errors(network, framing, levels, about["trained"], measured)
    columns = np.arange(len(past.columns))
    predicted = rolled_out[ahead, origin_of_column, columns]
    widths = _half_widths(errors, farthest)[ahead, columns]
    floor = np.where(np.nanmin(past.values, 0) >= 0, 0, -np.inf)  # what was never negative stays so
    return Forecast(
        past,
        dates,
        values=np.maximum(framing.values(predicted), floor),
        lower=np.maximum(framing.values(predicted - widths), floor),
        upper=np.maximum(framing.values(predicted + widths), floor),
    )
