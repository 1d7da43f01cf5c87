"""The manual's Python programs do what it says they do."""

import os
import random
import re
import shutil
import sys
from pathlib import Path

import rnnlm_cli
from tests.tools import ENGLISH, ROOT, TINY, write


def run_recipe(page, heading, **names):
    """Runs the first program under that heading, and returns its variables."""
    text = (ROOT / "docs" / page).read_text("utf-8")
    exec(re.search(f"## {heading}\n.*?```python\n(.*?)```", text, re.DOTALL)[1], names)
    return names


def test_junk_is_dropped_by_its_perplexity(bpe_run, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    shutil.copytree(bpe_run, "runs/good")
    good = [line for line in ENGLISH.read_text("utf-8").splitlines() if line][:10]
    junk = ["x9$ qzj #4410 ||| kkvv", "<div class=zq>{{7}}</div>", "ЖЖЖ ЩЩЩ 0x7f3"]
    write("crawl.txt", "\n".join([junk[0], *good, "", *junk[1:]]))
    run_recipe("scoring.md", "Dropping junk")
    kept = Path("kept.txt").read_text("utf-8").splitlines()
    assert len(kept) >= 9 and set(kept) <= set(good)


def test_the_label_of_a_text_is_told():
    chance = random.Random(0)
    words = {"sea": ["wave", "salt", "boat", "fish"], "farm": ["cow", "hay", "barn", "milk"]}
    rows = [f"{label},{' '.join(chance.choices(words[label], k=6))}" for label in [*words] * 150]
    table = write("rows.csv", "\n".join(["topic,text", *rows]))
    settings = TINY | {"epochs": 10, "tokenizer": "word"}
    rnnlm_cli.train(table, label="topic", out="runs/labelled", **settings)
    label_of = run_recipe("scoring.md", "Telling a text's label")["label_of"]
    assert (label_of("salt fish boat"), label_of("hay cow milk")) == ("sea", "farm")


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
