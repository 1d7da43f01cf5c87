"""`rnnlm series`: training a forecaster, judging it against simple rules, and using it."""

import dataclasses
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor
from torch.nn import functional

from rnnlm_cli.arrays import Floats
from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.network.forward import NetworkState
from rnnlm_cli.network.runtime import computing
from rnnlm_cli.settings.training import Running, Settings
from rnnlm_cli.signals import forecaster
from rnnlm_cli.signals.dates import Calendar
from rnnlm_cli.signals.fitting import SignalNetwork, fit, for_this_machine, restore
from rnnlm_cli.signals.forecaster import (
    Framing,
    Levels,
    filled_in,
    half_widths,
    past_errors,
    roll_out,
)
from rnnlm_cli.signals.series_file import Series
from rnnlm_cli.storage.files import read_arrays, write_arrays, write_atomically
from rnnlm_cli.storage.folders import new_run, source_hashes
from rnnlm_cli.storage.run import Run
from rnnlm_cli.training.fit.batches import Batch
from rnnlm_cli.training.fit.checkpoint import Position
from rnnlm_cli.training.fit.loop import Task

_HISTORY_FILE = "series.safetensors"
_HELD_OUT_SHARE = 0.15  # for validation, and again for the test
_MOST_HELD_OUT = 5000
_TRAINING_STEPS = 400  # for a short series
_COVERAGE_STEPS = 12  # how far ahead the intervals are tested
_RIVALS = {"naive_mae": "naive", "drift_mae": "drift", "seasonal_naive_mae": "seasonal naive"}


class SeriesTask(Task):
    network: SignalNetwork

    def __init__(self, settings: Settings, framing: Framing, levels: Floats, trained: int) -> None:
        """The first `trained` levels are trained on, and the rest validate."""
        self._settings = settings
        self._framing = framing
        self._levels = Levels(levels)
        self._training = Levels(levels[:trained])
        # Only the change after a real value is learnt. Inside a gap it would repeat the last one.
        self._changes = _changes(levels[:trained])
        self._changes[np.isnan(levels[: trained - 1])] = np.nan
        self._ends = np.arange(framing.window, trained)
        columns = levels.shape[1]
        self.network = SignalNetwork(settings, forecaster.FEATURES * columns, columns)
        self.tokens_per_epoch = len(self._ends) * framing.window
        self.usual_batch_tokens = settings.batch_size * framing.window

    def batches(self, at: Position) -> Iterator[Batch]:
        order = np.random.default_rng([self._settings.seed, at.epoch]).permutation(self._ends)
        size = self._settings.batch_size
        framing = self._framing
        for first in range(at.batch * size, len(order), size):
            ends = order[first : first + size]
            inputs = framing.features(framing.histories(self._training, ends))
            times = ends + np.arange(1 - framing.window, 1)[:, None]
            yield Batch(inputs, self._changes[times - 1], times.size)

    def losses(
        self, batch: Batch, state: NetworkState | None, progress: float, random: np.random.Generator
    ) -> tuple[list[Tensor], None]:
        predicted = self.network(self.network.tensor(batch.inputs))
        wanted = self.network.tensor(batch.targets)
        is_known = ~wanted.isnan()
        loss = functional.l1_loss(predicted[is_known], wanted[is_known], reduction="sum")
        return [loss * batch.tokens / max(1, int(is_known.sum()))], None

    def validate(self) -> float:
        errors = past_errors(self.network, self._framing, self._levels, len(self._training), 1)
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
    training = filled_in(values[:trained])
    framing = Framing.learn(training, _suit_ratios(training, values), series.calendar.season)
    levels = framing.levels(values)
    settings = _plan(settings, trained, framing.window)
    columns = len(series.columns)
    sizes = [forecaster.FEATURES * columns, columns]
    with new_run(out, [source], "series", features_and_outputs=sizes) as run:
        about = {
            "columns": series.columns,
            "trained": trained,
            "framing": vars(framing),
            "dates": vars(series.calendar),
        }
        write_arrays(run.path / _HISTORY_FILE, {"values": values}, about)
        write_atomically(run.sources_path, source_hashes([source.resolve()]).tobytes())
        network = fit(
            run, settings, lambda: SeriesTask(settings, framing, levels[:test_start], trained),
            f"{trained:,} steps of {', '.join(series.columns)}", watcher,
        )  # fmt: skip
        with computing(settings.threads):
            test_times = np.arange(test_start, len(values))
            predicted = roll_out(network, framing, Levels(levels), test_times, 1)[0]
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


def _suit_ratios(training: Floats, values: Floats) -> Floats:
    """For each column, whether it is positive and its training part stays well above 0.

    The held-out part decides nothing, except that a value without a logarithm rules ratios out.
    """
    well_above_zero = training.min(axis=0) > 0.02 * np.median(training, axis=0)
    return well_above_zero & (np.nanmin(values, axis=0) > 0)


def _plan(settings: Settings, trained: int, window: int) -> Settings:
    settings = for_this_machine(settings).choose(
        "a series has few numbers to learn from", hidden=32
    )
    settings = settings.choose("a usual value for a series", dropout=0.1, weight_decay=0.3, lr=0.01)
    steps = min(5, max(1, trained // 2000)) * _TRAINING_STEPS
    epochs = round(steps * min(1.0, settings.batch_size / (trained - window)), 3)
    return settings.choose(f"about {steps} steps; the best model is kept", epochs=epochs)


def _interval_coverage(
    network: SignalNetwork, framing: Framing, levels: Floats, trained: int, test_start: int
) -> float:
    """The share of test values inside intervals whose width is set on the validation part."""
    before_test = Levels(levels[:test_start])
    valid_errors = past_errors(network, framing, before_test, trained, _COVERAGE_STEPS)
    test_errors = past_errors(network, framing, Levels(levels), test_start, _COVERAGE_STEPS)
    inside = test_errors <= half_widths(valid_errors, len(test_errors))[:, None]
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


def forecast(run: Run, steps: int, running: Running) -> Forecast:
    network, threads = restore(run, running)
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
    with computing(threads):
        rolled_out = roll_out(network, framing, levels, origins, farthest)
        measured = max(farthest, _COVERAGE_STEPS)  # with many gaps, the distances help each other
        errors = past_errors(network, framing, levels, about["trained"], measured)
    columns = np.arange(len(past.columns))
    predicted = rolled_out[ahead, origin_of_column, columns]
    widths = half_widths(errors, farthest)[ahead, columns]
    floor = np.where(np.nanmin(past.values, 0) >= 0, 0, -np.inf)  # what was never negative stays so
    return Forecast(
        past,
        dates,
        values=np.maximum(framing.values(predicted), floor),
        lower=np.maximum(framing.values(predicted - widths), floor),
        upper=np.maximum(framing.values(predicted + widths), floor),
    )
