"""Real processes and real signals."""

import resource
import shutil
import signal
import sys
from pathlib import Path

import pytest

from rnnlm_cli.events import Watcher
from rnnlm_cli.storage.files import read_facts
from tests.tools import (
    ENGLISH,
    finish,
    interrupt_at,
    same_weights,
    start,
    wait_for,
    with_flag,
    write,
)

TRAIN = ["train", ENGLISH, "--hidden", 16, "--epochs", 3, "--threads", 1, "--device", "cpu"]
TRAIN += ["--dropout", 0.2, "--weight-dropout", 0.2, "--softmax", "sampled", "--candidates", 50]
SELDOM = ["--checkpoint-every", "1h"]
OFTEN = ["--checkpoint-every", "0.01s"]
CHECKPOINT = Path("r/resume/checkpoint.safetensors")
# Dies by SIGKILL halfway through writing the third file of that name.
KILLED_WHILE_WRITING = """
import itertools, os, pathlib, sys
from rnnlm_cli.commands.app import main
name, count, write_bytes = sys.argv.pop(1), itertools.count(1), pathlib.Path.write_bytes
def half(path, data):
    if name in path.name and next(count) == 3:
        write_bytes(path, data[: len(data) // 2])
        os.kill(os.getpid(), 9)
    return write_bytes(path, data)
pathlib.Path.write_bytes = half
main()
"""


def step():
    return read_facts(CHECKPOINT)["step"] if CHECKPOINT.exists() else 0


def test_interrupted_three_ways_and_resumed_it_ends_with_the_same_weights(cli):
    command = [*TRAIN, "--sequence", "stream", "--resume", "--out"]
    cli(*command, "whole")
    for number, status in [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)]:
        before, process = step(), start(*command, "r", *OFTEN)
        wait_for(lambda before=before: step() > before + 5, process)
        if number == signal.SIGINT:
            process.send_signal(signal.SIGSTOP)
            assert "Another trainer" in cli(*command, "r", status=2).err
            assert "Another trainer" in cli(*TRAIN, "--out", "r", status=2).err
            process.send_signal(signal.SIGCONT)
        process.send_signal(number)
        assert status < 0 or "rnnlm train --resume --out r" in process.stderr.read()
        finish(process, status)
        assert cli("eval", "-m", "r", "--json").json["tokens"] and cli("sample", "-m", "r").out
    shutil.move("r", "moved")
    cli("train", "--resume", "--out", "moved", *SELDOM)
    assert same_weights("whole", "moved")
    assert not Path("moved/resume").exists()


@pytest.mark.parametrize("name", ["checkpoint", "model", "run.json"])
def test_killed_during_a_write_it_ends_with_the_same_weights(cli, name):
    launcher = [sys.executable, "-c", KILLED_WHILE_WRITING, name]
    finish(start(*TRAIN, *OFTEN, "--out", "r", launcher=launcher), -9)
    cli(*TRAIN, *SELDOM, "--resume", "--out", "r")
    cli(*TRAIN, "--out", "whole")
    assert same_weights("whole", "r")


def test_resume_refuses_other_settings_or_text_and_finds_the_run_by_its_corpus(cli, monkeypatch):
    corpus = write("c.txt", ENGLISH.read_bytes())
    interrupt_at(monkeypatch, 5)
    cli("train", corpus, "--hidden", 8, "--epochs", 1, status=130)
    assert cli("runs", "--json").json["state"] == "interrupted"
    assert "--hidden was 8, not 9" in cli("train", corpus, "--resume", "--hidden", 9, status=2).err
    assert "--resume" in cli("train", corpus, "--out", "runs/c", status=2).err
    write(corpus, ENGLISH.read_bytes() + b"One more line.\n")
    assert "changed" in cli("train", corpus, "--resume", status=2).err
    write(corpus, ENGLISH.read_bytes().replace(b"\n", b"\r\n"))
    assert cli("train", corpus, "--resume", "--json").json["run"] == "runs/c"


def test_a_timed_run_resumes_with_the_time_left(cli, monkeypatch):
    clock = iter(range(10**9))
    monkeypatch.setattr(Watcher, "clock", lambda _: next(clock) * 0.05)
    interrupt_at(monkeypatch, 40)
    cli(*with_flag(TRAIN, "--epochs", 1000), "--time", "20s", "--out", "r", status=130)
    used, clock = read_facts(CHECKPOINT)["seconds"], iter(range(10**9))
    monkeypatch.setattr("rnnlm_cli.training.fitting._MOST_MEASURED_BATCHES", 1)  # it takes no ticks
    assert 18 < cli("train", "--resume", "--out", "r", "--json").json["seconds"] <= 20
    assert next(clock) * 0.05 == pytest.approx(20 - used, abs=2) and used > 5


def test_a_run_that_was_killed_as_it_finished_loses_its_token_ids_on_resume(cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "rmtree", lambda *_, **__: None)
        cli(*with_flag(TRAIN, "--epochs", 0.1), "--out", "r")
    assert Path("r/resume/train.ids").exists()
    assert "already finished" in cli("train", "--resume", "--out", "r").err
    assert not Path("r/resume").exists()


def test_a_full_disk_is_a_clear_error_and_the_last_model_stays(cli, monkeypatch):
    interrupt_at(monkeypatch, 5)
    cli(*TRAIN, "--out", "r", status=130)
    before = Path("r/model.safetensors").read_bytes()

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2,) * 2)

    _, err = finish(start("train", "--resume", "--out", "r", preexec_fn=little_room), 2)
    assert "Cannot write" in err and Path("r/model.safetensors").read_bytes() == before
    cli("train", "--resume", "--out", "r")
