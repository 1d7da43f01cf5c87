import itertools
import json
import math
import tomllib
from pathlib import Path

import pytest
import torch

from rnnlm_cli import system
from rnnlm_cli.events import Watcher
from rnnlm_cli.settings.training import Settings, read_config
from rnnlm_cli.storage.record import Validation
from rnnlm_cli.storage.run import Run
from rnnlm_cli.text.corpus.store import Corpus, TokenStore
from rnnlm_cli.training.fit.checkpoint import Keeper
from rnnlm_cli.training.fit.language_task import LanguageTask
from rnnlm_cli.training.fitting import fit_and_pack
from rnnlm_cli.training.planning import Start
from rnnlm_cli.training.team.processes import Helpers
from tests.tools import (
    CELLS,
    CHINESE,
    ENGLISH,
    QUICK,
    ROOT,
    random_model,
    same_weights,
    write,
)

PATTERN = "one two three four five six\nsix five four three two one\n" * 150


def config_of(run):
    return tomllib.loads((Path(run) / "config.toml").read_text())


def test_the_three_commands_work_with_no_flags(cli):
    trained = cli("train", CHINESE)
    assert "no spaces between words" in trained.err and "rnnlm eval" in trained.err
    assert "trigram" in trained.out and "\r" not in trained.err
    evaluated = cli("eval")
    assert "runs/teahouse" in evaluated.err and "bits per character" in evaluated.out
    assert cli("sample", "--prompt", "我").out.startswith("我")


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize(
    "flags",
    [["--softmax", "sampled", "--candidates", 5], ["--optimizer", "adamw"], ["--optimizer", "sgd"]],
)
def test_each_cell_and_optimizer_learns_a_pattern(cli, cell, flags):
    flags = [*flags, "--cell", cell, "--hidden", 24, "--epochs", 5, "--tokenizer", "word"]
    summary = cli("train", write("p.txt", PATTERN), *flags, "--json").json
    assert summary["valid_perplexity"] < 1.4  # the best possible is 2 ^ (1/7) = 1.10


def test_the_summary_agrees_with_eval_and_with_the_metrics(cli):
    summary = cli("train", ENGLISH, "--hidden", 32, "--epochs", 25, "--out", "r", "--json").json
    assert {"run", "tokens_trained", "seconds", "parameters", "vocab_size"} < summary.keys()
    found = cli("eval", "r/valid.txt", "-m", "r", "--json").json["perplexity"]
    metrics = Run.open(Path("r")).metrics()
    best = math.exp(min(row["valid_loss"] for row in metrics))
    assert summary["valid_perplexity"] == pytest.approx(found, 1e-4) == pytest.approx(best, 5e-3)
    assert all(row["gradient_norm"] > 0 and 0 <= row["clipped_share"] <= 1 for row in metrics)


def test_a_seed_and_the_saved_config_each_reproduce_a_run(cli):
    cli("train", ENGLISH, *QUICK, "--dropout", 0.2, "--out", "a")
    cli("train", ENGLISH, *QUICK, "--dropout", 0.2, "--out", "b")
    cli("train", ENGLISH, "--config", "a/config.toml", "--out", "c")
    cli("train", ENGLISH, "--config", "a/config.toml", "--out", "d", "--seed", 1)
    assert [same_weights("a", other) for other in "bcd"] == [True, True, False]


def test_a_network_is_fitted_with_no_folder_at_all():
    model = random_model(words=sorted(set(PATTERN.split())))
    tokenizer = model.tokenizer
    store = TokenStore.in_memory(tokenizer.encode(PATTERN.splitlines()), len(tokenizer))
    settings = Settings(sequence="line", hidden=24, embedding=24, batch_size=8, epochs=5.0)
    start, keeper = Start(validation=Validation(3, 200, 200)), Keeper()
    corpus = Corpus(tokenizer, store, store)
    _, result = fit_and_pack(corpus, settings, start, keeper, Watcher(), Helpers())
    assert result.valid_perplexity < 1.4 and not list(Path().iterdir())
    assert result.valid_perplexity == pytest.approx(math.exp(keeper.best_loss), 1e-3)
    assert keeper.best_weights()["embedding"].shape == (9, 24)


def test_a_wrong_corpus_leaves_no_folder_behind(cli, word_run):
    for command in ("train", "ngram"):
        assert "There is no file" in cli(command, "missing.txt", "--out", "a/b", status=2).err
        assert "is a run, not a text" in cli(command, word_run, status=2).err
    assert not list(Path().iterdir())


def test_an_optimizer_gets_its_own_learning_rate(cli):
    for name in ("muon", "adamw", "sgd"):
        cli("train", ENGLISH, *QUICK, "--optimizer", name, "--out", name)
    assert len({config_of(name)["lr"] for name in ("muon", "adamw", "sgd")}) == 3


def test_a_timed_run_ends_on_time_fully_decayed(cli, monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr("time.monotonic", lambda: next(ticks) * 0.02)
    monkeypatch.setattr("rnnlm_cli.commands.flags.PROCESS_STARTED", 0)
    flags = ["--time", "20s", "--hidden", 8, "--epochs", 1000, "--out", "r", "--json"]
    assert 18 < cli("train", ENGLISH, *flags).json["seconds"] <= 20
    assert Run.open(Path("r")).metrics()[-1]["lr"] == 0


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.toml")), ids=lambda p: p.stem)
def test_every_recipe_trains(cli, path):
    assert read_config(path)
    cli("train", ENGLISH, "--config", path, *QUICK, "--embedding", 8)


def poison(monkeypatch, steps):
    losses, count = LanguageTask.losses, itertools.count(1)

    def poisoned(*arguments):
        terms, state = losses(*arguments)
        return [terms[0] * (math.nan if next(count) in steps else 1)], state

    monkeypatch.setattr(LanguageTask, "losses", poisoned)


LEARN_PATTERN = ["--hidden", 24, "--epochs", 5, "--tokenizer", "word", "--out", "r", "--json"]


def test_a_step_that_is_not_finite_is_skipped(cli, monkeypatch):
    poison(monkeypatch, {3, 4})
    assert cli("train", write("p.txt", PATTERN), *LEARN_PATTERN).json["valid_perplexity"] < 1.4


def test_lasting_divergence_stops_with_advice_and_keeps_the_last_good_model(cli, monkeypatch):
    poison(monkeypatch, range(110, 10**6))
    assert "--lr" in cli("train", write("p.txt", PATTERN), *LEARN_PATTERN, status=1).err
    best = math.exp(min(row["valid_loss"] for row in Run.open(Path("r")).metrics()))
    found = cli("eval", "r/valid.txt", "-m", "r", "--json").json["perplexity"]
    assert found == pytest.approx(best, 1e-4) and found < 2  # counting words alone gives 7


@pytest.mark.parametrize(
    ("sample", "worse_by", "last_wins"),
    [(25, 0.05, True), (25, 0.2, False), (400, 0.05, False), (None, 0.001, False)],
)
def test_the_last_model_wins_only_a_tie_within_the_noise_of_a_sample(
    cli, monkeypatch, sample, worse_by, last_wins
):
    def validation(settings, facts, budget, valid_tokens):
        return Validation(3, sample or valid_tokens, valid_tokens)

    losses = itertools.chain([3.0], itertools.repeat(3.0 + worse_by))
    monkeypatch.setattr(LanguageTask, "validate", lambda self: next(losses))
    monkeypatch.setattr("rnnlm_cli.training.planning.plan_validation", validation)
    text = write("p.txt", PATTERN)
    cli("train", text, "--valid", text, *LEARN_PATTERN)
    assert [row["best"] for row in Run.open(Path("r")).metrics()] == [True, False, last_wins]


def test_a_loss_above_710_prints(cli):
    flags = [*QUICK, "--optimizer", "sgd", "--lr", 1e6, "--clip", 1e6]
    assert "inf" in cli("train", ENGLISH, *flags).out
    assert cli("eval", "--json").json["cross_entropy_bits"] > 1024


def test_fine_tuning_starts_from_the_parent_and_leaves_it_alone(cli, own_run, word_run):
    text = write("new.txt", "the boat the sea the boat the sea\n" * 200)
    before = cli("eval", text, "-m", own_run, "--json").json["perplexity"]
    cli("train", text, "--init-from", own_run, "--out", "still", "--lr", 1e-9, "--epochs", 0.1)
    assert cli("eval", text, "-m", "still", "--json").json["perplexity"] == pytest.approx(
        before, 3e-3
    )
    assert (
        cli("train", text, "--init-from", own_run, "--json").json["valid_perplexity"] < before / 3
    )
    assert same_weights(own_run, word_run)
    cli("train", text, "--init-from", own_run, "--config", "still/config.toml")
    assert "--hidden" in cli("train", text, "--init-from", own_run, "--hidden", 99, status=2).err


def test_tensorboard_gets_the_same_rows(cli):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    cli("train", ENGLISH, *QUICK, "--tensorboard", "--out", "r")
    logged = [
        event.value for event in EventAccumulator("r/tensorboard").Reload().Scalars("valid_loss")
    ]
    rows = map(json.loads, Path("r/metrics.jsonl").read_text().splitlines())
    assert logged == pytest.approx([row["valid_loss"] for row in rows])


def test_a_container_quota_limits_the_threads(monkeypatch):
    monkeypatch.setattr("psutil.cpu_count", lambda logical: 16)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    assert system.usable_cores(write("v2/cpu.max", "250000 100000").parent) == 2
    assert system.usable_cores(write("free/cpu.max", "max 100000").parent) == 8


def test_running_out_of_device_memory_names_the_flag(cli, monkeypatch):
    def exhausted(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(LanguageTask, "losses", exhausted)
    assert "--batch-size" in cli("train", ENGLISH, *QUICK, status=1).err
