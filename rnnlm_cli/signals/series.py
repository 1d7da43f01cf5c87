"""`rnnlm series`: training a forecaster, judging it against simple rules, and using it."""

import dataclasses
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
from rnnlm_cli.network.runtime import computing
from rnnlm_cli.network.state import NetworkState
from rnnlm_cli.settings.choices import Plan
from rnnlm_cli.settings.group import Given
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.signals import forecaster
from rnnlm_cli.signals.dates import Calendar
from rnnlm_cli.signals.fitting import SignalNetwork, fit, restore, start_plan
from rnnlm_cli.signals.forecaster import Framing, half_widths, past_errors, roll_out
from rnnlm_cli.signals.series_file import Series
from rnnlm_cli.storage.files import read_arrays, write_arrays
from rnnlm_cli.storage.folders import new_run
from rnnlm_cli.storage.run import Run
from rnnlm_cli.training.fit.task import Batch, Task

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
        self._levels = levels
        self._ends = np.arange(framing.window, trained)
        self._valid = np.arange(trained, len(levels))
        columns = levels.shape[1]
        self.network = SignalNetwork(settings, forecaster.FEATURES * columns, columns)
        self.tokens_per_epoch = len(self._ends) * framing.window
        self.usual_batch_tokens = settings.batch_size * framing.window

    def batches(self, epoch: int, skip: int) -> Iterator[Batch]:
        order = np.random.default_rng([self._settings.seed, epoch]).permutation(self._ends)
        size = self._settings.batch_size
        framing = self._framing
        for first in range(skip * size, len(order), size):
            ends = order[first : first + size]
            inputs = framing.features(framing.histories(self._levels, ends))
            times = ends + np.arange(1 - framing.window, 1)[:, None]
            yield Batch(inputs, self._levels[times] - self._levels[times - 1], times.size)

    def losses(
        self, batch: Batch, state: NetworkState | None, progress: float, random: np.random.Generator
    ) -> tuple[list[Tensor], None]:
        predicted = self.network(self.network.tensor(batch.inputs))
        wanted = self.network.tensor(batch.targets)
        return [functional.l1_loss(predicted, wanted, reduction="sum") / predicted.shape[-1]], None

    def validate(self) -> float:
        predicted = roll_out(self.network, self._framing, self._levels, self._valid, 1)[0]
        return float(np.abs(predicted - self._levels[self._valid]).mean())


def train_series(
    series: Series, source: Path, out: Path | None, given: Given, watcher: Watcher
) -> dict[str, Any]:
    values = pd.DataFrame(series.values).interpolate(limit_direction="both").to_numpy(copy=True)
    held_out = min(_MOST_HELD_OUT, round(_HELD_OUT_SHARE * len(values)))
    trained = len(values) - 2 * held_out
    test_start = len(values) - held_out
    framing = Framing.learn(values[:trained], _suit_ratios(values, trained), series.calendar.season)
    levels = framing.levels(values)
    plan = _plan(given, trained, framing.window)
    columns = len(series.columns)
    sizes = [forecaster.FEATURES * columns, columns]
    with new_run(out, source, "series", features_and_outputs=sizes) as run:
        about = {
            "columns": series.columns,
            "trained": trained,
            "framing": vars(framing),
            "dates": vars(series.calendar),
        }
        write_arrays(run.path / _HISTORY_FILE, {"values": values}, about)
        network = fit(
            run, plan, lambda: SeriesTask(plan.settings, framing, levels[:test_start], trained),
            f"{trained:,} steps of {', '.join(series.columns)}", watcher,
        )  # fmt: skip
        with computing(plan.get("threads")):
            test_times = np.arange(test_start, len(values))
            predicted = roll_out(network, framing, levels, test_times, 1)[0]
            coverage = _interval_coverage(network, framing, levels, trained, test_start)
        errors = _errors(series, values, framing.values(predicted), trained, framing.season)
        summary = {
            "run": str(run.path),
            **_for_json(errors.mean()),
            "columns": {name: _for_json(row) for name, row in errors.iterrows()},
            "held_out": held_out,
            "interval_coverage": coverage,
            "seconds": watcher.clock(),
        }
        _warn_of_better_rivals(errors)
        run.finish(results=summary)
    return summary


def _suit_ratios(values: Floats, trained: int) -> Floats:
    """For each column, whether it is positive and its training part stays well above 0.

    The held-out part decides nothing, except that a value without a logarithm rules ratios out.
    """
    training = values[:trained]
    well_above_zero = training.min(axis=0) > 0.02 * np.median(training, axis=0)
    return well_above_zero & (values.min(axis=0) > 0)


def _plan(given: Given, trained: int, window: int) -> Plan:
    plan = start_plan(given)
    plan.choose("hidden", 32, "a series has few numbers to learn from")
    for name, value in {"dropout": 0.1, "weight_decay": 0.3, "lr": 0.01}.items():
        plan.choose(name, value, "a usual value for a series")
    steps = min(5, max(1, trained // 2000)) * _TRAINING_STEPS
    epochs_per_step = min(1, plan.get("batch_size") / (trained - window))
    reason = f"about {steps} steps; the best model is kept"
    plan.choose("epochs", round(steps * epochs_per_step, 3), reason)
    return plan


def _interval_coverage(
    network: SignalNetwork, framing: Framing, levels: Floats, trained: int, test_start: int
) -> float:
    """The share of test values inside intervals whose width is set on the validation part."""
    valid_errors = past_errors(network, framing, levels[:test_start], trained, _COVERAGE_STEPS)
    widths = half_widths(valid_errors, _COVERAGE_STEPS)
    test_errors = past_errors(network, framing, levels, test_start, _COVERAGE_STEPS)
    inside = [errors <= width for errors, width in zip(test_errors, widths, strict=False)]
    return float(np.concatenate(inside).mean())


def _warn_of_better_rivals(errors: pd.DataFrame) -> None:
    for column, row in errors.iterrows():
        better = [rival for key, rival in _RIVALS.items() if row[key] < row["mae"]]
        if better:
            warn(f"On {column}, the network loses to: {', '.join(better)}.")


def _errors(
    series: Series, values: Floats, predicted: Floats, trained: int, season: int
) -> pd.DataFrame:
    """Mean absolute one-step errors over the last `len(predicted)` steps, by column."""
    times = np.arange(len(values) - len(predicted), len(values))
    drift = (values[trained - 1] - values[0]) / (trained - 1)
    forecasts = {
        "mae": predicted,
        "naive_mae": values[times - 1],
        "drift_mae": values[times - 1] + drift,
        "seasonal_naive_mae": values[times - season] if season > 1 else np.nan,
    }
    # A filled-in value is no target, and it gives away the value after it.
    actual = np.where(np.isnan(series.values[times - 1]), np.nan, series.values[times])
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


def forecast(run: Run, steps: int, given: Given) -> Forecast:
    network, threads = restore(run, given)
    arrays, about = read_arrays(run.verified(run.path / _HISTORY_FILE))
    past = Series(about["columns"], arrays["values"], Calendar(**about["dates"]))
    framing = Framing(**about["framing"])
    try:
        dates = [past.calendar.label(ahead + 1) for ahead in range(steps)]
    except (ValueError, OverflowError, NotImplementedError) as error:
        raise InputError(f"{steps:,} steps run off the calendar. Lower --steps.") from error
    levels = framing.levels(past.values)
    with computing(threads):
        predicted = roll_out(network, framing, levels, np.array([len(levels)]), steps)[:, 0]
        errors = past_errors(network, framing, levels, about["trained"], steps)
    widths = half_widths(errors, steps)
    floor = np.where(past.values.min(0) >= 0, 0, -np.inf)  # what was never negative stays so
    return Forecast(
        past,
        dates,
        values=np.maximum(framing.values(predicted), floor),
        lower=np.maximum(framing.values(predicted - widths), floor),
        upper=np.maximum(framing.values(predicted + widths), floor),
    )
