import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import rnnlm_cli
from rnnlm_cli.models.loading import SavedModel
from rnnlm_cli.network.packing import Rounded
from rnnlm_cli.training.fit.language_task import _RoundedWeight
from tests.tools import ENGLISH, write


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A corpus of words that each have a few usual successors, and a run beside it."""
    folder = tmp_path_factory.mktemp("home")
    random = np.random.default_rng(0)
    successors = random.integers(300, size=(300, 3))
    lines = []
    for word in random.integers(300, size=3000):
        words = [word := successors[word, choice] for choice in random.integers(3, size=9)]
        lines.append(" ".join(f"w{number}" for number in words) + "\n")
    corpus = write(folder / "corpus.txt", "".join(lines[:2700]))
    write(folder / "other.txt", "".join(lines[2700:]))
    flags = {"tokenizer": "word", "hidden": 32, "epochs": 3, "lookup_width": 16, "threads": 1}
    rnnlm_cli.train(corpus, out=folder / "run", **flags)
    return folder


@pytest.fixture
def size(home):
    """Of the run, which is copied with its corpus."""
    shutil.copytree(home, ".", dirs_exist_ok=True)
    return Path("run/model.rnnlm").stat().st_size


def shrink(cli, *flags, model="run", status=0):
    return cli("shrink", "-m", model, "--out", "small.rnnlm", "--json", *flags, status=status)


def perplexity(model):
    return rnnlm_cli.load(model).evaluate("run/valid.txt").perplexity


def test_it_meets_the_size_and_reports_what_eval_finds(cli, size):
    before = {path: path.read_bytes() for path in Path("run").iterdir()}
    found = shrink(cli, "--max-size", f"{size // 3}B").json
    assert found["bytes_before"] == size
    assert 0.3 * size < found["bytes_after"] == Path("small.rnnlm").stat().st_size <= size // 3
    assert found["perplexity_before"] == pytest.approx(perplexity("run"), rel=1e-5)
    assert found["perplexity_after"] == pytest.approx(perplexity("small.rnnlm"), rel=1e-5)
    assert found["perplexity_after"] < 1.2 * found["perplexity_before"]
    assert (found["fitted_on"], found["scored_on"]) == ("corpus", "validation")
    assert before == {path: path.read_bytes() for path in Path("run").iterdir()}


def test_with_no_flags_it_halves_the_newest_run(cli, size):
    Path("runs").mkdir()
    Path("run").rename("runs/words")
    shown = cli("shrink").out
    assert re.search(r"size .* words-small\.rnnlm\n *perplexity ", shown)
    assert 0.45 * size < Path("words-small.rnnlm").stat().st_size <= size / 2
    assert "--out" in cli("shrink", status=2).err


@pytest.mark.parametrize(
    ("model", "flags", "fitted_on", "scored_on"),
    [
        ("run", [], "model-written", "validation"),
        ("run", ["--fit-on", "moved.txt"], "corpus", "validation"),
        ("run", ["--fit-on", "other.txt"], "fit-on", "validation"),
        ("run/model.rnnlm", [], "model-written", "model-written"),
        ("run/model.rnnlm", ["--fit-on", "other.txt"], "fit-on", "fit-on"),
    ],
)
def test_without_the_corpus_it_uses_another_text(cli, size, model, flags, fitted_on, scored_on):
    Path("corpus.txt").rename("moved.txt")
    found = shrink(cli, *flags, model=model).json
    assert (found["fitted_on"], found["scored_on"]) == (fitted_on, scored_on)
    assert perplexity("small.rnnlm") < 1.1 * perplexity("run")


def test_the_validation_text_does_not_choose_the_steps(cli, size):
    assert "validation text" in shrink(cli, "--fit-on", "run/valid.txt", status=2).err


def test_a_text_of_one_sequence_has_only_its_end_held_out(cli, size):
    words = Path("other.txt").read_text().split()
    write("line.txt", " ".join(words))
    found = shrink(cli, "--fit-on", "line.txt", model="run/model.rnnlm").json
    assert found["tokens"] == len(words) // 10
    write("line.txt", " ".join(words[:50]))
    assert "too short" in shrink(cli, "--fit-on", "line.txt", status=2).err


def test_a_plain_text_gets_its_label_from_the_flag(cli, size):
    lines = Path("other.txt").read_text().splitlines()
    write("both.csv", "text,kind\n" + "".join(f"{t},{'ab'[n % 2]}\n" for n, t in enumerate(lines)))
    rnnlm_cli.train("both.csv", out="r", label="kind", hidden=32, epochs=1, tokenizer="word")
    flags, model = ("--fit-on", "corpus.txt"), "r/model.rnnlm"
    assert "--label" in shrink(cli, *flags, model=model, status=2).err
    assert shrink(cli, *flags, "--label", "b", model=model).json["fitted_on"] == "fit-on"
    assert "--label has no effect" in shrink(cli, "--label", "b", model="r").err


def test_a_size_that_cannot_be_met_is_refused_with_one_that_can(cli, size):
    message = shrink(cli, "--max-size", "1kB", status=2).err
    assert not Path("small.rnnlm").exists()
    smallest = float(re.search(r"--max-size ([\d.]+)kB", message)[1])
    shrink(cli, "--max-size", f"{smallest - 0.2:.1f}kB", status=2)
    assert shrink(cli, "--max-size", f"{smallest}kB").json["bytes_after"] <= 1000 * smallest


def test_a_model_that_already_fits_is_not_rounded_again(cli, size):
    assert "already fits" in shrink(cli, "--max-size", "1GB").err
    assert Path("small.rnnlm").read_bytes() == Path("run/model.rnnlm").read_bytes()


@pytest.mark.parametrize("model", ["run", "run/model.rnnlm"])
def test_training_keeps_to_the_size_and_does_no_harm(cli, size, model):
    flags = ["--max-size", f"{size // 4}B"]
    shrink(cli, *flags, model=model)
    untrained = perplexity("small.rnnlm")
    result = shrink(cli, *flags, "--time", "3s", model=model)
    assert result.json["bytes_after"] <= size // 4 and "--init-from" not in result.err
    assert perplexity("small.rnnlm") < 1.05 * untrained


def test_updates_far_smaller_than_a_step_add_up_and_the_weight_does_not_grow():
    multiples = np.array([[3, -3, 0, 2]])
    weight = torch.tensor(multiples, dtype=torch.float32)
    rounded = _RoundedWeight(weight, Rounded(multiples, np.zeros(1, int)))
    for _ in range(200):
        weight += torch.tensor([-0.01, 0.01, 0.01, 0])
        rounded.round()
    assert weight.tolist() == [[1, -1, 2, 2]]
    for _ in range(2000):
        weight += 0.01
        rounded.round()
    assert weight.abs().sum() <= 1.5 * abs(multiples).sum() and weight.equal(weight.round())


@pytest.mark.parametrize("out", ["run/model.rnnlm", "small.txt"])
def test_it_never_writes_over_its_source_or_under_a_wrong_name(cli, size, out):
    for model in ("run", "run/model.rnnlm"):
        assert out in cli("shrink", "-m", model, "--out", out, status=2).err.replace("\\", "/")
    assert Path("run/model.rnnlm").stat().st_size == size


def test_an_ngram_part_is_kept_while_it_leaves_room_for_the_network(cli):
    run = rnnlm_cli.train(ENGLISH, out="r", hidden=128, epochs=2, with_ngram=True, tokenizer="word")
    shrink(cli, "--max-size", f"{int(0.8 * run.saved_bytes)}B", model="r")
    kept, source = (rnnlm_cli.load(path, part="ngram") for path in ("small.rnnlm", "r"))
    assert kept.score("the ferry leaves") == source.score("the ferry leaves")
    run = rnnlm_cli.train(ENGLISH, out="s", hidden=8, epochs=2, with_ngram=True, tokenizer="char")
    assert "n-gram part is left out" in shrink(cli, model="s").err
    assert "no ngram part" in cli("sample", "-m", "small.rnnlm", "--part", "ngram", status=2).err


def test_an_ngram_part_that_fits_is_left_out_if_the_network_does_better_alone(cli, size):
    flags = {"tokenizer": "word", "hidden": 32, "epochs": 3, "lookup_width": 16}
    rnnlm_cli.train("corpus.txt", out="both", with_ngram=True, **flags)
    saved = SavedModel(Path("both"))
    limit = f"{len(saved.file.ngram) + size // 6}B"
    alone = shrink(cli, "--max-size", limit).json["perplexity_after"]
    assert shrink(cli, "--max-size", limit, model="both").json["perplexity_after"] < 1.01 * alone


def test_an_ngram_run_is_refused(cli):
    cli("ngram", ENGLISH, "--out", "n")
    assert "needs 'recurrent'" in shrink(cli, model="n", status=2).err


def test_train_says_what_a_tight_limit_has_cost_and_how_to_keep_more_words(cli, size):
    flags = ("--tokenizer", "word", "--epochs", "3", "--hidden", "32", "--lookup-rows", "3000")
    shown = cli("train", "corpus.txt", *flags, "--max-size", "6kB").err
    assert re.search(r"into 6kB raised the best perplexity above by \d+%", shown)
    write("many.txt", "".join(f"a{n % 500} b{n % 499}\n" for n in range(3000)))
    shown = cli("train", "many.txt", *flags[:2], "--epochs", "1", "--max-size", "10kB").err
    assert "raise --max-size" in shown and "--vocab-size" not in shown


def test_a_model_file_in_its_run_folder_has_that_runs_record_of_its_text(cli, size):
    assert cli("eval", "-m", "run", "--mix", "run/model.rnnlm", "--json").json["trained_share"] == 0
