"""These skip without a GPU."""

import re
import shutil
from pathlib import Path

import pytest
import torch

from tests.tools import CELLS, ENGLISH, FIXTURES, QUICK

PRESENT = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
DEVICES = [
    pytest.param(name, marks=pytest.mark.skipif(not present, reason=f"there is no {name} device"))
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


@pytest.mark.skipif(PRESENT["cuda"], reason="needs a machine without CUDA")
def test_without_a_gpu_asking_for_one_is_refused_but_its_runs_open(cli):
    assert "--device cpu" in cli("train", ENGLISH, *QUICK, "--device", "cuda", status=2).err
    config = Path(shutil.copytree(FIXTURES / "v1/recurrent", "runs/old"), "config.toml")
    config.write_text(re.sub('device = ".*"', 'device = "cuda"', config.read_text()))
    assert "cuda" in config.read_text() and cli("eval", "--json").json["tokens"]
