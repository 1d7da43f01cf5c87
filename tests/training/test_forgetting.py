"""Lookup rows that forget between epochs, and the whole last epoch that they need."""

import copy
from pathlib import Path

import numpy as np
import pytest

from rnnlm_cli.settings.training import Settings
from rnnlm_cli.storage.run import Run
from rnnlm_cli.training.fit.checkpoint import Position
from rnnlm_cli.training.fit.language_task import rows_to_forget
from rnnlm_cli.training.fit.loop import Budget
from rnnlm_cli.training.fit.optimizer import Optimizer
from tests.tools import ENGLISH, interrupt_at, random_model, same_weights, weights

TOKENS, BATCH = 20_000, 100
SMALL = ["train", ENGLISH, "--hidden", 16, "--lookup-rows", 500, "--batch-size", 8]


def forgettings(epochs=60, seconds=None, step_seconds=lambda now: 0.05, share=1, by_parent=0):
    """On a clock that only the test moves: when the rows forget and how much, and the end."""
    now, at, found = 3.0, Position(forgot_at=-by_parent * TOKENS), []
    budget = Budget(
        clock=lambda: now, seconds=seconds, tokens=epochs * TOKENS, checks=5,
        final_validation_ratio=4,
    )  # fmt: skip
    time = f"{seconds}s" if seconds else ""
    settings = Settings(epochs=epochs, time=time, lookup_rows=9, lookup_forgetting=share)
    while at.progress < 1:
        began, before = now, copy.copy(at)
        now += step_seconds(began)
        at.step, at.tokens = at.step + 1, at.tokens + BATCH
        at.progress = budget.progress(at, began)
        at.note_speed(before, TOKENS)
        if forgotten := rows_to_forget(settings, TOKENS, at, before):
            found.append((at.tokens, forgotten))
            at.forgot_at = at.tokens
    return found, at.tokens


def epoch_lengths(*arguments, **options):
    found, end = forgettings(*arguments, **options)
    return (np.diff([0, *(tokens for tokens, _ in found), end]) / TOKENS).tolist()


@pytest.mark.parametrize(
    ("epochs", "expected"),
    [(0.4, [0.4]), (1, [1]), (1.25, [0.25, 1]), (3, [1, 1, 1]), (3.5, [1, 1, 0.5, 1])],
)
def test_the_last_epoch_is_whole(epochs, expected):
    assert epoch_lengths(epochs) == expected
    assert epoch_lengths(epochs, share=0) == [epochs]


@pytest.mark.parametrize("seconds", [17, 28, 45, 200])
def test_it_is_about_whole_on_a_clock_with_uneven_steps(seconds):
    random = np.random.default_rng(seconds)
    lengths = epoch_lengths(seconds=seconds, step_seconds=lambda now: random.uniform(0.02, 0.08))
    assert len(lengths) > 1 and 0.95 < lengths[-1] < 1.3


@pytest.mark.parametrize("later_seconds", [0.02, 0.1])
def test_a_change_of_speed_does_not_mislead_it(later_seconds):
    lengths = epoch_lengths(seconds=60, step_seconds=lambda t: 0.05 if t < 25 else later_seconds)
    assert 0.97 < lengths[-1] < 1.25


@pytest.mark.parametrize("seed", range(10))
def test_how_much_is_forgotten_does_not_depend_on_how_often_an_epoch_is_cut(seed):
    random = np.random.default_rng(seed)
    found, _ = forgettings(
        seconds=40, step_seconds=lambda now: random.uniform(0.02, 0.08), share=0.5
    )
    kept = np.prod([1 - share for _, share in found])
    assert kept == pytest.approx(0.5 ** (found[-1][0] / TOKENS))


@pytest.mark.parametrize("budget", [{"epochs": 3}, {"seconds": 35}])
@pytest.mark.parametrize(("by_parent", "first"), [(0.25, 0.75), (1, 0), (2.5, 0)])
def test_a_parents_rows_forget_as_soon_as_they_know_the_whole_text(budget, by_parent, first):
    assert epoch_lengths(**budget, by_parent=by_parent)[0] == pytest.approx(first, abs=0.01)
    assert epoch_lengths(0.5, by_parent=by_parent) == [0.5]


def test_rows_are_kept_if_there_is_no_time_to_learn_them_again():
    """The machine stalls until the time is almost up."""
    lengths = epoch_lengths(seconds=60, step_seconds=lambda t: 34 if 25 < t < 26 else 0.05)
    assert lengths[-1] > 0.15 and len(lengths) == 3


@pytest.mark.parametrize("mode", ["line", "stream"])
def test_a_run_that_stops_around_a_forgetting_resumes_exactly(cli, monkeypatch, mode):
    command = [*SMALL, "--epochs", 2.4, "--sequence", mode, "--lookup-forgetting", 1]
    steps = []
    with monkeypatch.context() as patch:
        step, forget = Optimizer.step, Optimizer.forget
        patch.setattr(Optimizer, "step", lambda *x: (steps.append("step"), step(*x)))
        patch.setattr(Optimizer, "forget", lambda *x: (steps.append("forget"), forget(*x)))
        cli(*command, "--out", "whole")
    first, second, _ = (part.count("step") for part in " ".join(steps).split("forget"))
    for number in (first, first + second, first + second + 1):
        with monkeypatch.context() as patch:
            interrupt_at(patch, number)
            cli(*command, "--out", f"r{number}", status=130)
        cli("train", "--resume", "--out", f"r{number}")
        assert same_weights("whole", f"r{number}")


def test_a_run_that_stops_before_any_validation_keeps_rows_that_know_the_text(cli, monkeypatch):
    command = [*SMALL, "--lookup-forgetting", 1, "--epochs"]
    cli(*command, 1, "--out", "one")
    epoch_steps = Run.open(Path("one")).metrics()[-1]["step"]
    for more in (0, 2):
        with monkeypatch.context() as patch:
            interrupt_at(patch, epoch_steps + more)
            cli(*command, 20, "--out", f"r{more}", status=130)
    assert not Run.open(Path("r2")).metrics()
    assert same_weights("r0", "r2") and weights("r2")["lookup"].any()


def test_only_the_rows_forget():
    model = random_model(lookup_rows=20)
    network = model.batched.network
    before = {name: weight.clone() for name, weight in network.named_parameters()}
    Optimizer(network, model.settings).forget(0.75)
    for name, weight in network.named_parameters():
        assert weight.equal(before[name] / 4 if name == "lookup" else before[name])


def test_validation_comes_at_the_end_of_an_epoch_when_the_rows_know_most(cli):
    cli(*SMALL, "--epochs", 7, "--lookup-forgetting", 1, "--out", "r")
    epochs = [row["epoch"] for row in Run.open(Path("r")).metrics()]
    assert len(epochs) == 5 and epochs[-1] == 7 and all(epoch % 1 == 0 for epoch in epochs)


def test_what_a_parent_learnt_from_another_text_is_never_forgotten(cli):
    def forgetting(name):
        return Run.open(Path(name)).settings().lookup_forgetting

    other = Path("other.txt")
    other.write_text(ENGLISH.read_text().swapcase())
    cli(*SMALL, "--epochs", 0.2, "--out", "first")
    cli("train", "--init-from", "first", "--epochs", 0.2, "--out", "longer")
    cli("train", other, "--init-from", "first", "--epochs", 0.2, "--out", "tuned")
    cli("train", "--init-from", "tuned", "--epochs", 0.2, "--out", "tuned-longer")
    assert forgetting("first") == forgetting("longer") > 0
    assert forgetting("tuned") == forgetting("tuned-longer") == 0


def test_with_one_epoch_the_flag_says_that_it_is_idle(cli):
    command = [*SMALL, "--lookup-forgetting", 1, "--epochs"]
    assert "--lookup-forgetting has no effect" in cli(*command, 1).err
    assert "--lookup-forgetting has no effect" not in cli(*command, 1.2, "--out", "r").err
    more = ["train", "--init-from", "r", "--lookup-forgetting", 1, "--epochs"]
    assert "--lookup-forgetting has no effect" in cli(*more, 0.5).err
    assert "--lookup-forgetting has no effect" not in cli(*more, 1).err
