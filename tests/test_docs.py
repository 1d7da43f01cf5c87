"""The manual's examples print what the manual shows.

Each page is one terminal session: the commands of its `console` blocks run in order, in a folder
that has the repository's `data/` and `configs/`.

- A line `...` stands for any output. A command that shows no output only has to succeed.
- `cat FILE` shows a file for the reader to make, so the test makes it.
- `<!-- not tested: REASON -->` on the line before a block leaves that block out.
- `<!-- needs Penn Treebank -->` there runs the block only where that corpus is at hand.
"""

import io
import itertools
import json
import math
import re
import shlex
import shutil
import tomllib
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import rnnlm_cli
from rnnlm_cli.commands.app import app
from tests.tools import CHINESE, ENGLISH, ROOT, weights

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
HOW_IT_WORKS = ROOT / "docs" / "how-it-works.md"
NEEDS_PTB = "needs Penn Treebank"
BLOCK = re.compile(r"^(?:<!-- ([^\n]*) -->\n)?```console\n(.*?)^```", re.M | re.S)
DECIMAL = re.compile(r"([-+]?\d[\d,]*(?:\.\d+(?:e[-+]\d+)?|e[-+]\d+))")
CLOCK_TIME = re.compile(r"\b\d+:\d\d\b")
PROGRESS_LINE = re.compile(r"^\d+%: .*\n", re.M)  # printed only when the machine is slow
# Training adds up the rounding errors of its steps, and those differ between processors.
TRAINED_TOLERANCE = 0.02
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


@dataclass
class Example:
    command: str
    shown: str


def examples(page, mark=""):
    """The examples in those blocks of the page that have this mark."""
    found = []
    for block_mark, block in BLOCK.findall(page.read_text("utf-8")):
        assert block_mark in ("", NEEDS_PTB) or block_mark.startswith("not tested: "), block_mark
        if block_mark == mark:
            for part in re.split(r"^\$ ", block, flags=re.M)[1:]:
                command, shown = part.split("\n", 1)
                found.append(Example(command, shown))
    return found


def run_example(example):
    """Returns what a terminal would show: stdout and stderr together."""
    words = shlex.split(example.command)
    stdin = ""
    if words[0] == "cat":
        Path(words[1]).write_text(example.shown, "utf-8")
        return example.shown
    if words[0] == "echo":
        pipe = words.index("|")
        stdin = " ".join(words[1:pipe]) + "\n"
        words = words[pipe + 1 :]
    assert words[0] == "rnnlm", example.command

    # One stream for both keeps their lines in order, which Typer's CliRunner does not.
    screen = io.TextIOWrapper(io.BytesIO(), "utf-8", newline="\n", write_through=True)
    keyboard = io.TextIOWrapper(io.BufferedReader(io.BytesIO(stdin.encode())), "utf-8")
    streams = mock.patch.multiple("sys", stdin=keyboard, stdout=screen, stderr=screen)
    with streams, pytest.raises(SystemExit) as ending:
        app(words[1:])
    printed = screen.buffer.getvalue().decode()
    assert ending.value.code == 0, printed
    return PROGRESS_LINE.sub("", printed)


def words_and_decimals(text):
    """Line breaks, the width of columns and times on the clock are left out."""
    return DECIMAL.sub(r" \1 ", CLOCK_TIME.sub("TIME", text)).split()


def same_word(shown, printed, tolerance):
    if not (DECIMAL.fullmatch(shown) and DECIMAL.fullmatch(printed)):
        return shown == printed
    first, second = float(shown.replace(",", "")), float(printed.replace(",", ""))
    return math.isclose(first, second, rel_tol=tolerance + 1e-5, abs_tol=tolerance / 10)


def agrees(shown, printed, tolerance=0.0):
    """Whether the printed text is the shown one, with anything in place of each `...` line."""
    words = words_and_decimals(printed)
    places = {0}  # where in `words` the next part may begin
    for number, part in enumerate(re.split(r"^\.\.\.\n", shown, flags=re.M)):
        if number > 0 and places:
            places = set(range(min(places), len(words) + 1))
        for word in words_and_decimals(part):
            places = {
                place + 1
                for place in places
                if place < len(words) and same_word(word, words[place], tolerance)
            }
    return len(words) in places


def copy_the_repository_files():
    Path("data").mkdir()
    for story in (ENGLISH, CHINESE):
        shutil.copy(story, "data")
    shutil.copytree(ROOT / "configs", "configs")


def check(session):
    tolerance = 0.0
    for example in session:
        if example.command.startswith("rnnlm train"):
            tolerance = TRAINED_TOLERANCE
        printed = run_example(example)
        if example.shown and not agrees(example.shown, printed, tolerance):
            pytest.fail(
                f"$ {example.command}\nThe manual shows:\n{example.shown}\nIt printed:\n{printed}"
            )


def pages_with(mark):
    """How it works has a test of its own, below."""
    pages = [page for page in PAGES if examples(page, mark) and page != HOW_IT_WORKS]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pages_with("")
def test_examples_print_what_the_page_shows(page):
    copy_the_repository_files()
    check(examples(page))


@pages_with(NEEDS_PTB)
def test_penn_treebank_examples_print_what_the_page_shows(page, shared):
    shutil.copytree(shared / "ptb", "data/downloads/ptb", copy_function=shutil.copyfile)
    check(examples(page, NEEDS_PTB))


def test_the_comparison_allows_for_time_wrapping_and_rounding_but_nothing_else():
    shown = "loss 1,234.50 over 12 tokens in 0:03\n...\nDone.\n"
    assert agrees(shown, "loss  1,234.50 over\n12 tokens in 1:10\nmore\nDone.\n")
    close = "loss 1,240.00 over 12 tokens in 0:03\nDone.\n"
    assert agrees(shown, close, TRAINED_TOLERANCE) and not agrees(shown, close)
    for old, new in [("1,240", "1,300"), ("12", "13"), ("over", "on"), ("Done.", "Done. More")]:
        assert not agrees(shown, close.replace(old, new), TRAINED_TOLERANCE)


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


def test_how_it_works_prints_what_it_shows_and_runs_the_textbook_network():
    copy_the_repository_files()
    session = examples(HOW_IT_WORKS)
    check(session)

    commands = [shlex.split(example.command) for example in session]
    trained = [words[words.index("--out") + 1] for words in commands if words[1] == "train"]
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
