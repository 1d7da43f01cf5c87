import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from rnnlm_cli.storage.record import FORMAT_VERSION
from tests.tools import ENGLISH, QUICK, write


def test_default_names_get_a_suffix_and_a_finished_run_is_never_overwritten(cli):
    names = [cli("train", ENGLISH, *QUICK, "--json").json["run"] for _ in range(2)]
    assert names == ["runs/harbour", "runs/harbour-2"]
    assert "never overwritten" in cli("train", ENGLISH, "--out", names[0], status=2).err
    cli("ngram", ENGLISH)
    assert "runs/harbour-2" in cli("eval").err
    assert [row["kind"] for row in cli("runs", "--json").rows] == [
        "ngram",
        "recurrent",
        "recurrent",
    ]
    assert "harbour.en.txt" in cli("runs").out


def test_someone_elses_folder_is_left_alone(cli):
    notes = write("mine/notes.txt", "keep")
    assert "not an empty folder" in cli("train", ENGLISH, "--out", "mine", status=2).err
    assert list(Path("mine").iterdir()) == [notes]


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json", "run.json", "config.toml"])
def test_a_cut_off_file_is_named(cli, own_run, name):
    data = (own_run / name).read_bytes()
    write(own_run / name, data[: 15 if name == "config.toml" else len(data) // 2])
    assert name in cli("eval", "-m", own_run, status=2).err


def test_a_foreign_model_file_is_refused(cli, own_run, bpe_run):
    safetensors.numpy.save_file({"w": np.zeros(3)}, own_run / "model.safetensors")
    assert "not from rnnlm" in cli("sample", status=2).err
    shutil.copy(bpe_run / "model.safetensors", own_run)
    assert "does not fit" in cli("sample", status=2).err


def test_a_newer_format_asks_for_an_upgrade(cli, own_run):
    write(own_run / "run.json", json.dumps({"format_version": FORMAT_VERSION + 1}))
    assert "Upgrade" in cli("eval", "-m", own_run, status=2).err


def test_a_folder_that_cannot_be_written_is_a_clear_error(cli):
    Path("locked").mkdir(0o555)
    parent = write("file", "") if os.geteuid() == 0 else Path("locked")  # root may write anywhere
    assert "Cannot write" in cli("train", ENGLISH, "--out", parent / "run", status=2).err
