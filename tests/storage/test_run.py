import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from rnnlm_cli.storage.record import FORMAT_VERSION
from tests.tools import ENGLISH, FIXTURES, QUICK, interrupt_at, write


def test_default_names_get_a_suffix_and_a_finished_run_is_never_overwritten(cli):
    names = [cli("train", ENGLISH, *QUICK, "--json").json["run"] for _ in range(2)]
    assert names == ["runs/harbour", "runs/harbour-2"]
    assert "never overwritten" in cli("train", ENGLISH, "--out", names[0], status=2).err
    cli("ngram", ENGLISH)
    assert "runs/harbour-2" in cli("gradients").err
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


@pytest.mark.parametrize("name", ["model.rnnlm", "run.json", "config.toml"])
def test_a_cut_off_file_is_named(cli, own_run, name):
    data = (own_run / name).read_bytes()
    write(own_run / name, data[: 15 if name == "config.toml" else len(data) // 2])
    assert name in cli("eval", "-m", own_run, status=2).err


def test_a_foreign_model_file_is_refused_in_a_run_without_checksums_too(cli):
    own_run = Path(shutil.copytree(FIXTURES / "v1/recurrent", "runs/old"))
    safetensors.numpy.save_file({"w": np.zeros(3)}, own_run / "model.safetensors")
    assert "not from rnnlm" in cli("sample", status=2).err
    shutil.copy(FIXTURES / "v2/checksums/model.safetensors", own_run)
    assert "does not fit" in cli("sample", status=2).err


def test_a_newer_format_asks_for_an_upgrade(cli, own_run):
    write(own_run / "run.json", json.dumps({"format_version": FORMAT_VERSION + 1}))
    assert "Upgrade" in cli("eval", "-m", own_run, status=2).err


def test_a_folder_that_cannot_be_written_is_a_clear_error(cli):
    Path("locked").mkdir(0o555)
    parent = write("file", "") if os.geteuid() == 0 else Path("locked")  # root may write anywhere
    assert "Cannot write" in cli("train", ENGLISH, "--out", parent / "run", status=2).err


def flip_a_digit(data):
    place = max(data.rfind(digit) for digit in (b"1", b"e"))
    return data[:place] + b"2" + data[place + 1 :]


DAMAGE = {
    "cut in half": lambda data: data[: data.rfind(b"\n", 0, len(data) // 2) + 1 or len(data) // 2],
    "half zeroed": lambda data: data[: len(data) // 2].ljust(len(data), b"\0"),
    "one byte": flip_a_digit,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    "name",
    ["config.toml", "model.rnnlm", "run.json", "test.txt", "metrics.jsonl"],
)
def test_a_damaged_file_is_refused_by_name(cli, own_run, name, damage):
    write(own_run / name, DAMAGE[damage]((own_run / name).read_bytes()))
    assert (
        name
        in cli(
            "report" if name == "metrics.jsonl" else "eval",
            *["-m"] * (name != "metrics.jsonl"),
            own_run,
            status=2,
        ).err
    )


@pytest.mark.parametrize(
    "name", ["config.toml", "tokenizer.json", "resume/train.ids", "resume/checkpoint.safetensors"]
)
def test_a_damaged_run_is_not_resumed(cli, monkeypatch, name):
    interrupt_at(monkeypatch, 3)
    cli("train", ENGLISH, "--hidden", 8, "--out", "r", status=130)
    write(f"r/{name}", DAMAGE["half zeroed"](Path("r", name).read_bytes()))
    assert Path(name).name in cli("train", "--resume", "--out", "r", status=2).err


def test_format_1_has_no_checksums_but_what_is_missing_is_noticed(cli):
    run = Path(shutil.copytree(FIXTURES / "v1/interrupted", "r"))
    record = json.loads((run / "run.json").read_text())
    for name, content in [
        ("config.toml", DAMAGE["cut in half"]((run / "config.toml").read_bytes())),
        *(
            ("run.json", json.dumps({k: v for k, v in record.items() if k != key}))
            for key in ("kind", "state", "paths", "validation", "created")
        ),
        ("metrics.jsonl", '{"step": 1}\n'),
    ]:
        before = (run / name).read_bytes() if (run / name).exists() else b""
        write(run / name, content)
        assert name in cli("train", "--resume", "--out", "r", status=2).err
        write(run / name, before)


def test_other_line_ends_are_no_damage_and_an_edited_config_makes_a_new_run(cli, own_run):
    before = cli("eval").out
    for name in ("config.toml", "run.json", "test.txt"):
        write(own_run / name, (own_run / name).read_bytes().replace(b"\n", b"\r\n"))
    assert cli("eval").out == before
    edited = (own_run / "config.toml").read_text().replace("epochs = 12", "epochs = 1")
    assert cli("train", ENGLISH, "--config", write("c.toml", edited), "--json").json["epochs"] == 1
