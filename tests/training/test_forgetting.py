"""Lookup rows that forget between epochs, and the whole last epoch that they need."""

import copy
from pathlib import Path

import numpy as np
import pytest

from rnnlm_cli.storage.run import Run
from rnnlm_cli.training.fit.checkpoint import Position
from rnnlm_cli.training.fit.epochs import Epochs, begin_next
from rnnlm_cli.training.fit.schedule import Budget
from rnnlm_cli.training.fit.updates.optimizer import Optimizer
from tests.tools import ENGLISH, interrupt_at, random_model, same_weights

TOKENS, BATCH = 20_000, 100
SMALL = ["train", ENGLISH, "--hidden", 16, "--lookup-rows", 500, "--batch-size", 8]


def epoch_lengths(epochs=60, seconds=None, step_seconds=lambda now: 0.05, forgets=True):
    """On a clock that only the test moves: the epochs read after each time that rows forget."""
    now, at, forgot_at = 3.0, Position(), [0]
    budget = Budget(
        clock=lambda: now, seconds=seconds, tokens=epochs * TOKENS, checks=5,
        final_validation_ratio=4,
    )  # fmt: skip
    rules = Epochs(TOKENS, epochs, is_timed=bool(seconds), forgets=forgets)
    while at.progress < 1:
        if at.tokens and rules.is_time_to_forget(at):
            forgot_at.append(at.tokens)
        began, before = now, copy.copy(at)
        now += step_seconds(began)
        at.step, at.batch, at.tokens = at.step + 1, at.batch + 1, at.tokens + BATCH
        at.progress = budget.progress(at, began)
        rules.after_step(at, before)
        if at.batch == TOKENS / BATCH:
            begin_next(at)
    return (np.diff([*forgot_at, at.tokens]) / TOKENS).tolist()


@pytest.mark.parametrize(
    ("epochs", "expected"),
    [(0.4, [0.4]), (1, [1]), (1.25, [0.25, 1]), (3, [1, 1, 1]), (3.5, [1, 1, 0.5, 1])],
)
def test_the_last_epoch_is_whole(epochs, expected):
    assert epoch_lengths(epochs) == expected
    assert epoch_lengths(epochs, forgets=False) == [epochs]


@pytest.mark.parametrize("seconds", [17, 28, 45, 200])
def test_it_is_nearly_whole_on_a_clock_with_uneven_steps(seconds):
    random = np.random.default_rng(seconds)
    lengths = epoch_lengths(seconds=seconds, step_seconds=lambda now: random.uniform(0.02, 0.08))
    assert len(lengths) > 1 and lengths[-1] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("later_seconds", [0.02, 0.1])
def test_a_change_of_speed_does_not_mislead_it(later_seconds):
    lengths = epoch_lengths(seconds=60, step_seconds=lambda t: 0.05 if t < 25 else later_seconds)
    assert lengths[-1] == pytest.approx(1, abs=0.05)


def test_rows_are_kept_if_there_is_no_time_to_learn_them_again():
    """The machine stalls until the time is almost up."""
    lengths = epoch_lengths(seconds=60, step_seconds=lambda t: 34 if 25 < t < 26 else 0.05)
    assert lengths[-1] > 0.15 and len(lengths) == 3


@pytest.mark.parametrize("mode", ["line", "stream"])
def test_a_run_that_stops_around_a_forgetting_resumes_exactly(cli, monkeypatch, mode):
    command = [*SMALL, "--epochs", 2.4, "--sequence", mode, "--lookup-forgetting", 1]
    steps = []
    with monkeypatch.context() as patch:
        step, forget = Optimizer.step, Optimizer.forget_rows
        patch.setattr(Optimizer, "step", lambda *x: (steps.append("step"), step(*x)))
        patch.setattr(Optimizer, "forget_rows", lambda x: (steps.append("forget"), forget(x)))
        cli(*command, "--out", "whole")
    _, first, second, _ = (part.count("step") for part in " ".join(steps).split("forget"))
    for number in (first, first + second, first + second + 1):
        with monkeypatch.context() as patch:
            interrupt_at(patch, number)
            cli(*command, "--out", f"r{number}", status=130)
        cli("train", "--resume", "--out", f"r{number}")
        assert same_weights("whole", f"r{number}")


def test_only_the_rows_forget():
    model = random_model(lookup_rows=20, lookup_forgetting=0.75)
    network = model.batched.network
    before = {name: weight.clone() for name, weight in network.named_parameters()}
    Optimizer(network, model.settings).forget_rows()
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
    assert "--lookup-forgetting has no effect" not in cli(*command, 1.2).err
