"""The manual's Python programs do what it says they do."""

import re
import shutil

import rnnlm_cli
from tests.tools import ROOT


def run_recipe(page, heading, **names):
    """Runs the first program under that heading, and returns its variables."""
    text = (ROOT / "docs" / page).read_text("utf-8")
    exec(re.search(f"## {heading}\n.*?```python\n(.*?)```", text, re.DOTALL)[1], names)
    return names


def test_the_torch_module_learns_its_sentence(bpe_run):
    model = rnnlm_cli.load(bpe_run)
    names = run_recipe("python.md", "Inside the network", model=model)
    nats_before = -2.3026 * model.score("the market fell sharply") / len(names["tokens"])
    assert names["loss"].item() < 0.95 * nats_before


def test_the_lesson_prints_a_state_for_each_token(word_run, capsys):
    shutil.copytree(word_run, "runs/elman")
    run_recipe("how-it-works.md", "9. Inside the state")
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines[:3]] == ["the", "sea", "is"]
