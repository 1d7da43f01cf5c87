"""These skip without a GPU. A CUDA device is hidden unless pytest gets `--gpu`."""

import re
import shutil
from pathlib import Path

import pytest
import torch

from tests.tools import CELLS, ENGLISH, FIXTURES, QUICK

PRESENT = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
DEVICES = [
    pytest.param(name, marks=pytest.mark.skipif(not present, reason=f"no {name} device is seen"))
    for name, present in PRESENT.items()
]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("cell", CELLS)
def test_a_run_made_on_a_gpu_learns_and_scores_the_same_on_a_cpu(cli, device, cell):
    flags = ["--cell", cell, "--hidden", 32, "--layers", 2, "--weight-dropout", 0.1]
    summary = cli("train", ENGLISH, *flags, "--device", device, "--json").json
    assert summary["valid_perplexity"] < summary["vocab_size"] / 3
    there, here = (cli("eval", "--device", d, "--json").json["perplexity"] for d in (device, "cpu"))
    assert there == pytest.approx(here, rel=1e-3)
    for command in (["eval", "--cache"], ["eval", "--dynamic"]):
        cli(*command, "--device", device)
    cli("gradients")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("sequence", ["line", "stream"])
def test_a_timed_run_with_tables_can_be_continued_and_shrunk(cli, device, sequence):
    flags = ["--sequence", sequence, "--lookup-rows", 500, "--softmax", "sampled", "--time", "1m"]
    first = cli("train", ENGLISH, *flags, "--epochs", 3, "--device", device, "--json").json
    more = ["--init-from", first["run"], "--epochs", 5, "--device", device, "--json"]
    assert cli("train", ENGLISH, *more).json["valid_perplexity"] < first["valid_perplexity"]
    size = round(0.7 * first["saved_bytes"])
    cli("shrink", "--max-size", f"{size}B", "--out", "small.rnnlm")
    assert Path("small.rnnlm").stat().st_size <= size


@pytest.mark.skipif(PRESENT["cuda"], reason="needs a machine without CUDA")
def test_without_a_gpu_asking_for_one_is_refused_but_its_runs_open(cli):
    assert "--device cpu" in cli("train", ENGLISH, *QUICK, "--device", "cuda", status=2).err
    config = Path(shutil.copytree(FIXTURES / "v1/recurrent", "runs/old"), "config.toml")
    config.write_text(re.sub('device = ".*"', 'device = "cuda"', config.read_text()))
    assert "cuda" in config.read_text() and cli("eval", "--json").json["tokens"]
