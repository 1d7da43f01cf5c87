"""The commands of docs/how-it-works.md run as typed, and run the equations beside them."""

import itertools
import json
import re
import shlex
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest

import rnnlm_cli
from tests.tools import ENGLISH, ROOT, weights

PAGE = ROOT / "docs" / "how-it-works.md"
TEXTBOOK = {
    "textbook": True,
    "layers": 1,
    "softmax": "exact",
    "optimizer": "sgd",
    "precision": "fp32",
    "dropout": 0,
    "input_dropout": 0,
    "embedding_dropout": 0,
    "weight_dropout": 0,
    "weight_decay": 0,
    "embedding_decay": 0,
}


def commands():
    """Each `$` line of the page, as rnnlm's arguments and what `echo` pipes into it."""
    for line in re.findall(r"^\$ (.*)", PAGE.read_text("utf-8"), re.M):
        words, stdin = shlex.split(line), None
        if words[0] == "echo":
            pipe = words.index("|")
            words, stdin = words[pipe + 1 :], " ".join(words[1:pipe]) + "\n"
        assert words[0] == "rnnlm", line
        yield words[1:], stdin


def settings(run):
    return tomllib.loads(Path(run, "config.toml").read_text("utf-8"))


def log10_prob_by_the_equations(run, sentence):
    """Sections 1 to 5 of the page, written out with its own letters."""
    arrays = weights(run)
    tokens = json.loads(Path(run, "tokenizer.json").read_text("utf-8"))["tokens"]
    ids = [tokens.index(token) for token in ["<bos>", *sentence.split(), "<eos>"]]
    W, U, b_input, b_state = (
        arrays[f"stack.layers.0.{name}_l0"]
        for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    )
    E, V, d = arrays["embedding"], arrays["untied"], arrays["bias"]
    h, total = np.zeros(len(U)), 0.0
    for token, target in itertools.pairwise(ids):
        h = np.tanh(U @ h + W @ E[token] + b_input + b_state)
        exp_z = np.exp(V @ h + d)
        exp_z[ids[0]] = 0  # <bos> is never predicted
        total += np.log10(exp_z[target] / exp_z.sum())
    return total


def test_how_it_works_runs_the_textbook_network(cli):
    Path("data").mkdir()
    shutil.copy(ENGLISH, "data")
    shutil.copytree(ROOT / "configs", "configs")
    trained = []
    for arguments, stdin in commands():
        cli(*arguments, stdin=stdin)
        if arguments[0] == "train":
            trained.append(arguments[arguments.index("--out") + 1])

    assert {run: (settings(run)["cell"], settings(run)["backprop"]) for run in trained} == {
        "runs/elman": ("elman", "whole"),
        "runs/whole": ("elman", "whole"),
        "runs/per-step": ("elman", "per-step"),
        "runs/lstm": ("lstm", "whole"),
    }
    for run in trained:
        assert settings(run).items() >= TEXTBOOK.items(), run
        assert "untied" in weights(run) and "gain" not in weights(run), run

    sentence = "The sea is the harbour"
    assert rnnlm_cli.load("runs/elman").score(sentence) == pytest.approx(
        log10_prob_by_the_equations("runs/elman", sentence), abs=1e-4
    )

    whole, per_step = weights("runs/whole"), weights("runs/per-step")
    assert np.abs(whole["bias"]).max() > 0.2  # it starts within ±0.1, so training has moved it
    for name, array in whole.items():
        np.testing.assert_allclose(per_step[name], array, atol=1e-4, err_msg=name)

    assert "<th>cell</th><td>elman</td><td>lstm</td>" in Path("report.html").read_text("utf-8")
