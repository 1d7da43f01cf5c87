"""The library behaves inside other programs."""

import os
import subprocess
import sys

import pytest
import torch

import rnnlm_cli
from rnnlm_cli import RnnlmWarning
from tests.tools import ENGLISH, TINY, precision, write


@pytest.mark.parametrize(
    "call, said",
    [
        (lambda _: rnnlm_cli.train(ENGLISH, valid=ENGLISH, **TINY), "training figure"),
        (lambda model: model.sample("qzx"), "'qzx'"),
        (lambda model: model.next_tokens("qzx"), "'qzx'"),
        (lambda model: model.sample(temperature=0, top_k=3), "--top-k has no effect"),
        (lambda model: model.evaluate(write("t.txt", "qzx\n")), "<unk>"),
        (lambda model: model.evaluate(ENGLISH, field="text"), "--field has no effect"),
    ],
)
def test_a_warning_reaches_the_line_that_caused_it(word_run, capfd, call, said):
    with pytest.warns(RnnlmWarning) as caught:
        call(rnnlm_cli.load(word_run))
    assert any(said in str(w.message) and w.filename == __file__ for w in caught)
    assert capfd.readouterr() == ("", "")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_model_that_has_scored_works_in_forked_workers(word_run):
    script = f"""
import multiprocessing, rnnlm_cli
model = rnnlm_cli.load({str(word_run)!r}, threads=2)
def work(_=None):
    return model.score_batch(["the sea is old " * 30] * 200)[0], model.sample(seed=1)[0].text
expected = work()
with multiprocessing.get_context("fork").Pool(2) as pool:
    for score, text in pool.map_async(work, range(2)).get(60):
        assert abs(score - expected[0]) < 1e-3 and text == expected[1]
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=200).returncode == 0


def test_a_programs_own_precision_neither_changes_a_score_nor_is_changed(word_run):
    model = rnnlm_cli.load(word_run)
    expected = model.score("the sea is old")
    with precision(torch.backends.mkldnn.matmul, "bf16"), torch.autocast("cpu", torch.bfloat16):
        assert model.score("the sea is old") == expected
        assert torch.backends.mkldnn.matmul.fp32_precision == "bf16"
