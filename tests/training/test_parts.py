"""Whole runs with lookup tables, a size limit, or an n-gram part."""

import random
import re
from pathlib import Path

import pytest

import rnnlm_cli
from rnnlm_cli.storage.model_file import ModelFile
from rnnlm_cli.training.fit.language_task import LanguageTask
from tests.tools import (
    CASES,
    CHINESE,
    ENGLISH,
    FIXTURES,
    QUICK,
    ROOT,
    interrupt_at,
    same_weights,
    weights,
    with_flag,
    write,
)

TABLES = ["--lookup-rows", 500, "--embedding-start", "counts", "--lookup-dropout", 0.1]


@pytest.fixture
def corpus():
    """Each word follows from the two before it, by a rule that a small network cannot hold."""
    draw, lines = random.Random(0), []
    rule = {(a, b): draw.choices(range(25), k=2) for a in range(25) for b in range(25)}
    for _ in range(2500):
        line = draw.choices(range(25), k=2)
        while len(line) < 14:
            line.append(draw.choice(rule[line[-2], line[-1]]))
        lines.append(" ".join(f"w{n}" for n in line))
    return write("c.txt", "\n".join(lines))


def test_the_plan_adds_tables_and_they_learn_what_the_network_cannot(cli, corpus):
    command = ["train", corpus, "--tokenizer", "word", "--hidden", 24, "--epochs", 3, "--json"]
    runs = {"auto": [], "none": ["--lookup-rows", 0], "textbook": ["--textbook"]}
    found = {
        out: cli(*command, *flags, "--out", out).json["valid_perplexity"]
        for out, flags in runs.items()
    }
    assert [out for out in runs if "lookup" in weights(out)] == ["auto"]
    assert found["auto"] < 0.6 * found["none"]
    assert "--textbook" in cli(*command, "--textbook", "--lookup-rows", 9, status=2).err


@pytest.mark.parametrize("mode", ["line", "stream"])
def test_everything_works_with_tables(cli, monkeypatch, mode):
    command = ["train", ENGLISH, "--hidden", 8, "--epochs", 2, "--sequence", mode, *TABLES]
    cli(*command, "--out", "whole")
    with monkeypatch.context() as patch:
        interrupt_at(patch, 9)
        cli(*command, "--out", "r", status=130)
    cli("train", "--resume", "--out", "r")
    assert same_weights("whole", "r") and weights("r")["lookup"].any()
    plain = cli("eval", ENGLISH, "-m", "r", "--json").json["perplexity"]
    for method in ("--cache", "--dynamic"):
        assert cli("eval", ENGLISH, "-m", "r", method, "--json").json["perplexity"] < 1.05 * plain
    cli("train", ENGLISH, "--init-from", "r", "--lr", 1e-9, "--epochs", 0.1, "--out", "still")
    assert cli("eval", ENGLISH, "-m", "still", "--json").json["perplexity"] == pytest.approx(
        plain, 1e-4
    )
    assert all(
        cli("gradients", ENGLISH, "-m", "r", "--length", 5, "--json").json["norm_by_distance"]
    )
    assert len(cli("sample", "-m", "r", "--beam", 3, "--max-tokens", 4, "--json").rows) == 3
    cli("report", "r")


def test_the_changelogs_flags_build_the_network_of_a_format_1_config(cli, corpus):
    config = FIXTURES / "v1/char-gru-paragraph-projected/config.toml"
    flags = re.search("`(--lookup-rows 0 .*)`", (ROOT / "CHANGELOG.md").read_text("utf-8"))[1]
    cli("train", corpus, "--config", config, *flags.split(), "--epochs", 0.02, "--out", "r")
    assert weights("r").keys() == weights(config.parent).keys()


def test_held_out_text_changes_no_table(cli, monkeypatch):
    monkeypatch.setattr(LanguageTask, "validate", lambda task: 1.0)  # so both keep the same step
    for out, valid in [("a", CHINESE), ("b", CASES / "plain.txt")]:
        cli("train", ENGLISH, "--valid", valid, *QUICK, *TABLES, "--with-ngram", "--out", out)
    a, b = (ModelFile(Path(run, "model.rnnlm")) for run in "ab")
    assert a.weights == b.weights and a.ngram == b.ngram and len(a.ngram)


@pytest.mark.parametrize("flags", [[], ["--with-ngram"], ["--hidden", 12], ["--textbook"]])
def test_the_whole_file_fits_in_the_size(cli, corpus, flags):
    summary = cli("train", corpus, "--max-size", "12kB", "--epochs", 1, *flags, "--json").json
    size = Path(summary["run"], "model.rnnlm").stat().st_size
    assert 9000 < size == summary["saved_bytes"] <= 12_000


def test_the_ngram_takes_only_what_a_network_of_fixed_size_leaves(cli, corpus):
    command = ["train", corpus, "--epochs", 0.1, "--json"]
    fixed = ["--tokenizer", "word", "--hidden", 80, "--embedding", 80, "--lookup-rows", 0]
    cli(*command, *fixed, "--out", "parent")
    limit = 32_000
    for flags in (fixed, ["--init-from", "parent"]):
        result = cli(*command, *flags, "--with-ngram", "--max-size", f"{limit // 1000}kB")
        assert "leaves out n-grams" in result.err and result.json["saved_bytes"] <= limit


def test_a_size_that_cannot_be_met_is_refused_with_advice_that_works(cli):
    command = ["train", ENGLISH, "--max-size", "40kB", "--epochs", 0.1]
    assert "leave out --hidden" in cli(*command, "--hidden", 200, status=2).err
    assert cli(*command, "--json").json["saved_bytes"] <= 40_000
    assert (
        cli(*with_flag(command, "--max-size", "150kB"), "--hidden", 64, "--json").json[
            "saved_bytes"
        ]
        < 150e3
    )
    assert (
        "leave out --with-ngram"
        in cli(*with_flag(command, "--max-size", "3kB"), "--with-ngram", status=2).err
    )
    assert "5MB" in cli("train", ENGLISH, "--max-size", 5, status=2).err


def test_a_run_with_an_ngram_is_the_mixture_of_its_parts(cli):
    summary = cli("train", ENGLISH, *QUICK, "--with-ngram", "--out", "r", "--json").json
    cli("ngram", ENGLISH, "--tokenizer", "r", "--order", 5, "--out", "n")

    def perplexity(*flags):
        return pytest.approx(cli("eval", "r/valid.txt", *flags, "--json").json["perplexity"], 1e-4)

    assert summary["valid_perplexity"] == perplexity("-m", "r")
    assert summary["valid_perplexity"] == perplexity("-m", "r", "--part", "recurrent", "--mix", "n")
    assert summary["ngram_perplexity"] == perplexity("-m", "n")
    assert summary["ngram_perplexity"] == perplexity("-m", "r", "--part", "ngram")
    assert summary["recurrent_perplexity"] == perplexity("-m", "r", "--mix-weight", 0)
    assert rnnlm_cli.load("r", part="ngram").order == 5
    sample = cli("sample", "-m", "r", "--seed", 1, "--max-tokens", 1, "--json").json
    assert 10 ** sample["log10_prob"] in [
        pytest.approx(p, 1e-4) for _, p in rnnlm_cli.load("r").next_tokens("", None)
    ]
    for command in (
        ["export", "--part", "recurrent", "-m"],
        ["gradients", "-m"],
        ["train", write("new.txt", "the sea\n" * 20), "--epochs", 0.1, "--init-from"],
    ):
        assert "only the recurrent part" in cli(*command, "r").err
    assert "no recurrent part" in cli("eval", "-m", "n", "--part", "recurrent", status=2).err
    assert "just 0%" in cli("eval", "-m", "r", "--dynamic", "--mix-weight", 1).err
    cli("report", "r")


@pytest.mark.parametrize("size", ["15kB", "50kB", "100kB"])
def test_an_ngram_that_is_cut_to_size_says_so_and_still_sums_to_one(cli, corpus, size):
    flags = ["--tokenizer", "word", "--with-ngram", "--max-size", size, "--out", "r"]
    assert "leaves out" in cli("train", corpus, *QUICK, *flags).err
    model, line = rnnlm_cli.load("r", part="ngram"), corpus.read_text().split("\n")[5].split()
    for length in range(7):
        assert sum(
            10 ** model.score(" ".join([*line[:length], word]), eos=False)
            for word in [*(f"w{n}" for n in range(25)), "<unk>", "</s>"]
        ) == pytest.approx(10 ** model.score(" ".join(line[:length]), eos=False), rel=1e-4)


def test_past_its_limits_the_ngram_has_a_lower_order_and_part_of_the_text(cli, monkeypatch):
    monkeypatch.setattr("rnnlm_cli.training.ngram_part.MAX_TOKENS", 700)
    err = cli("train", ENGLISH, *QUICK, "--with-ngram").err
    assert "3-gram" in err and "reads only 4" in err
