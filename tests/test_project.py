"""Promises about the package and its docs."""

import re
import subprocess
import sys

import pytest

import rnnlm_cli
from tests import reference
from tests.tools import ENGLISH, QUICK, ROOT, TINY, same_weights


def test_the_command_reference_is_current():
    assert reference.PATH.read_text(encoding="utf-8") == reference.reference(), "make reference"


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    for label, target in re.findall(r"\[([^\]]*)\]\(([^)#:]+)[^):]*\)", page.read_text("utf-8")):
        path = page.parent / target
        assert path.exists(), target
        if path.suffix == ".py" and re.fullmatch(r"`\w+`", label):
            assert re.search(rf"(def|class) {label[1:-1]}\b", path.read_text("utf-8")), label


def test_the_public_names():
    assert dir(rnnlm_cli) == sorted(rnnlm_cli.__all__)
    assert all(getattr(rnnlm_cli, name) for name in rnnlm_cli.__all__)


def test_python_trains_silently_what_the_command_does(cli, capfd):
    summary = rnnlm_cli.train(ENGLISH, out="a", **TINY | {"hidden": 8})
    assert capfd.readouterr() == ("", "")
    cli("train", ENGLISH, *QUICK, "--out", "b")
    assert same_weights("a", "b")
    model = rnnlm_cli.load(summary.run)
    assert model.evaluate("a/valid.txt").perplexity == pytest.approx(summary.valid_perplexity)
    with pytest.raises(rnnlm_cli.InputError, match="hidden"):
        rnnlm_cli.train(ENGLISH, hiden=3)


def test_a_models_methods_agree_with_each_other(word_run):
    model, sentence = rnnlm_cli.load(word_run), "the sea qzx"
    scores, _, oov = zip(*model.full_scores(sentence), strict=True)
    assert oov == (False, False, True, False) and "sea" in model and "qzx" not in model
    assert model.score_batch(["", sentence])[1] == pytest.approx(sum(scores))
    assert model.perplexity(sentence) == pytest.approx(10 ** (-sum(scores) / 4))
    assert dict(model.next_tokens("the", top=None))["sea"] == pytest.approx(10 ** scores[1], 1e-4)
    assert model.sample("the", seed=1, count=2) == model.sample("the", seed=1, count=2)


def test_the_library_leaves_torch_as_it_found_it(word_run):
    script = f"""
import sys, rnnlm_cli
model = rnnlm_cli.load({str(word_run)!r}, threads=1)
assert "torch" not in sys.modules
import torch
def state():
    return torch.get_num_threads(), torch.get_rng_state().tolist(), torch.tensor(1e-40).item()
before = state()
model.score("the sea")
rnnlm_cli.train({str(ENGLISH)!r}, hidden=8, epochs=0.2, threads=1)
assert state() == before
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
