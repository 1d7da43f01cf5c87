"""No figure comes from the text that it was tuned on, or from text that was read another way."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import rnnlm_cli
from rnnlm_cli.models.loading import load_model
from rnnlm_cli.models.mixed_model import Folds
from rnnlm_cli.settings.inference import Using
from tests.tools import CASES, ENGLISH, QUICK, write

PLAIN = CASES / "plain.txt"
LINES = PLAIN.read_text("utf-8").splitlines()


def test_each_half_of_the_fitted_text_gets_the_weight_of_the_other(cli):
    command = [
        "train",
        ENGLISH,
        "--valid",
        PLAIN,
        "--with-ngram",
        *QUICK,
        "--out",
        "runs/r",
        "--json",
    ]
    summary = cli(*command).json
    mixture = load_model(Path("runs/r"), Using())
    text = mixture.tokenizer.encode(LINES)
    first, second = (np.exp(part.text_scorer()(text)) for part in (mixture.first, mixture.second))
    half = Folds(text).of(text) == 0
    weights = np.linspace(0, 1, 2001)[:, None]
    log_probs = np.log((1 - weights) * first + weights * second)
    total = sum(log_probs[log_probs[:, ~own].sum(1).argmax(), own].sum() for own in (half, ~half))
    assert 0.3 < half.mean() < 0.7 and total < log_probs.sum(1).max()

    expected = pytest.approx(np.exp(-total / len(half)), rel=1e-4)
    renamed = shutil.copy(PLAIN, "renamed.txt")
    assert summary["valid_perplexity"] == cli("eval", "--json").json["perplexity"] == expected
    assert rnnlm_cli.load("runs/r").evaluate(renamed).perplexity == expected
    fixed = cli("eval", "--mix-weight", f"{summary['mix_weight']:.9f}", "--json").json
    assert fixed["perplexity"] < summary["valid_perplexity"]


def test_adaptive_settings_are_cross_fitted_only_on_their_own_text(cli, word_run):
    fit = write("fit.txt", "\n".join(LINES[:12]))
    command = ["eval", "-m", word_run, "--dynamic", "--fit-on", fit, "--json"]
    assert "other half" in cli(*command, shutil.copy(fit, "copy.txt")).err
    assert "other half" not in cli(*command).err


def perplexity(cli, text, *flags, stdin=None):
    return cli("eval", text, *flags, "--json", stdin=stdin).json["perplexity"]


def test_records_are_read_with_the_runs_field_where_they_have_it(cli):
    def records(name, lines, key="clean"):
        rows = [{"text": line[::-1]} | {key: line} for line in lines]
        return write(name, "".join(json.dumps(row) + "\n" for row in rows))

    cli("ngram", records("train.jsonl", LINES[20:]), "--field", "clean", "--out", "runs/r")
    right = perplexity(cli, write("test.txt", "\n".join(LINES[:20])))
    test = records("test.jsonl", LINES[:20])
    table = write("table", "text\tclean\n" + "".join(f"x\t{line}\n" for line in LINES[:20]))
    for text in (test, table, records("other.jsonl", LINES[:20], "text")):
        assert perplexity(cli, text) == rnnlm_cli.load("runs/r").evaluate(text).perplexity == right
    assert perplexity(cli, "-", stdin=test.read_text()) == right
    assert cli("score", test, "--json").rows[0]["text"] == LINES[0]
    assert perplexity(cli, test, "--field", "text") > 10 * right


@pytest.mark.parametrize(
    "pattern, layout",
    [(r"^\S+ (.*)", "utt{0} {1}\n"), ("Ann: (.*)", "Bo: no\nCy: no\nAnn: {1}\n")],
)
def test_the_runs_extract_is_used_where_it_fits_and_not_on_clean_text(cli, pattern, layout):
    def cluttered(name, lines):
        return write(name, "".join(layout.format(*row) for row in enumerate(lines)))

    cli("ngram", cluttered("train.txt", LINES[20:]), "--extract", pattern, "--out", "runs/r")
    clean, test = write("clean.txt", "\n".join(LINES[:20])), cluttered("test.txt", LINES[:20])
    right = perplexity(cli, clean, "--extract", "")
    assert perplexity(cli, clean) == perplexity(cli, test) == right
    assert rnnlm_cli.load("runs/r").evaluate(test).perplexity == right
    assert perplexity(cli, test, "--extract", "") > 2 * right


def test_the_default_model_is_the_newest_that_the_command_can_use(cli):
    cli("train", PLAIN, *QUICK)
    cli("ngram", PLAIN, "--tokenizer", "runs/plain")
    for command in (["eval"], ["sample"], ["score"]):
        assert "Using runs/plain-ngram, the newest" in cli(*command).err
    for command in (["eval", "--dynamic"], ["eval", "--mix", "runs/plain-ngram"], ["gradients"]):
        assert "Using runs/plain, the newest" in cli(*command).err


def test_an_arpa_file_gives_the_figure_of_its_run(cli):
    cli("ngram", ENGLISH, "--arpa", "a.arpa", "--out", "runs/r")
    assert perplexity(cli, PLAIN, "-m", "a.arpa") == pytest.approx(perplexity(cli, PLAIN), 1e-4)
