"""The time budget, on a clock that only the test moves."""

from types import SimpleNamespace

import numpy as np
import pytest

from rnnlm_cli.settings.training import Settings
from rnnlm_cli.training import speed as probe
from rnnlm_cli.training.fit.checkpoint import Position
from rnnlm_cli.training.fit.loop import Budget


def simulate(step_seconds, seconds, tokens=1e12, check_seconds=0.5):
    """Returns when the run ended, its progress after each step, and its position."""
    now, at, history = [3.0], Position(), []
    budget = Budget(
        clock=lambda: now[0], seconds=seconds, tokens=tokens, checks=5, final_validation_ratio=4
    )
    while at.progress < 1:
        began = now[0]
        now[0] += step_seconds(began)
        at.tokens += 100
        at.progress = budget.progress(at, began)
        history.append(at.progress)
        if budget.check_is_due(at):
            now[0] += check_seconds
            at.checks, at.check_seconds = at.checks + 1, check_seconds
    return now[0] + 4 * check_seconds, history, at


@pytest.mark.parametrize(
    "step_seconds",
    [lambda now: 0.05, lambda now: 0.02 if now < 30 else 0.3, lambda now: 0.3 if now < 9 else 0.01],
    ids=["steady", "slowing", "quickening"],
)
def test_a_run_ends_on_time_with_every_check_made_whatever_the_machine_does(step_seconds):
    ended, history, at = simulate(step_seconds, seconds=60)
    assert 57.5 < ended <= 60 and at.checks == 5
    assert np.diff(history).min() > 0 and np.diff(history).max() < 0.02


@pytest.mark.parametrize("seconds", [None, 10_000])
def test_with_time_to_spare_the_epochs_set_the_pace(seconds):
    _, history, _ = simulate(lambda now: 0.05, seconds, tokens=2000)
    assert history == pytest.approx(np.arange(1, 21) / 20)


def test_a_budget_that_is_already_spent_gets_one_step():
    assert simulate(lambda now: 0.05, seconds=2)[1] == [1]


def test_a_slow_start_does_not_mislead_the_speed_test_of_a_long_run(monkeypatch):
    def speed(slow_seconds):
        now = 0.0

        def clock():
            nonlocal now
            return (now := now + (0.1 if now < slow_seconds else 0.05))

        monkeypatch.setattr(probe, "time", SimpleNamespace(perf_counter=clock))
        return probe.measure_speed(Settings(device="cpu"), run_seconds=600, free_cores=1)[1]

    assert speed(1.5) == pytest.approx(speed(0))
