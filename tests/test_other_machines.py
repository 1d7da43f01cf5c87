"""Conditions of machines that we do not have, imitated."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from rnnlm_cli import system
from rnnlm_cli.commands import app, flags
from rnnlm_cli.errors import quoted
from rnnlm_cli.network.runtime import choose_device, full_precision
from rnnlm_cli.storage.files import write_atomically
from rnnlm_cli.storage.run import Run, _is_locked
from rnnlm_cli.system import LoadWatch
from rnnlm_cli.training.fit.loop import Trainer
from tests.tools import ENGLISH, QUICK, finish, precision, start, write

WITHOUT_DISTRIBUTED = """
import torch
torch.distributed.is_available = lambda: False
for name in ("Store", "FileStore", "ReduceOp", "init_process_group"):
    delattr(torch.distributed, name)
from rnnlm_cli.commands.app import main
main()
"""


def test_a_build_without_torch_distributed_still_has_workers():
    launcher = [sys.executable, "-c", WITHOUT_DISTRIBUTED]
    assert (
        "could not start"
        not in finish(start("train", ENGLISH, *QUICK, "--workers", 2, launcher=launcher))[1]
    )


def test_scores_on_cuda_turn_tf32_off_through_the_newer_settings():
    rnn, matmul = torch.backends.cudnn.rnn, torch.backends.cuda.matmul
    with precision(rnn, "tf32"), precision(matmul, "tf32"):
        with full_precision(torch.device("cuda")):
            assert rnn.fp32_precision == matmul.fp32_precision == "ieee"
        assert rnn.fp32_precision == matmul.fp32_precision == "tf32"


def test_a_mac_stays_on_its_performance_cores(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("torch.backends.mps.is_available", lambda: True)
    assert (choose_device("auto").type, choose_device("mps").type) == ("cpu", "mps")
    monkeypatch.setattr("sys.platform", "darwin")
    monkeypatch.setattr("psutil.cpu_count", lambda logical: 10)
    monkeypatch.delattr("os.sched_getaffinity", raising=False)
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: SimpleNamespace(stdout=b"6\n"))
    assert system.usable_cores(Path("no cgroup")) == 6


@pytest.mark.parametrize(
    "allocate",
    [lambda: torch.empty(1 << 50), lambda: fail(RuntimeError("MPS backend out of memory"))],
)
def test_running_out_of_memory_is_a_message(cli, monkeypatch, allocate):
    monkeypatch.setattr(Trainer, "step", lambda *_: allocate())
    assert "Out of memory" in cli("train", ENGLISH, *QUICK, status=1).err


def fail(error):
    raise error


def test_cmd_exe_gets_double_quotes(monkeypatch):
    monkeypatch.setattr("sys.platform", "win32")
    assert (quoted(r"runs\my text"), quoted(r"runs\a")) == (r'"runs\my text"', r"runs\a")


@pytest.mark.parametrize(
    "pattern, expected",
    [("^(a|b)", '"^(a|b)"'), ("<[^>]*>", '"<[^>]*>"'), ('say "(.*)\\', '"say ""(.*)\\\\"')],
)
def test_cmd_exe_cannot_change_a_suggested_pattern(monkeypatch, pattern, expected):
    monkeypatch.setattr("sys.platform", "win32")
    assert quoted(pattern) == expected


def test_windows_expands_paths_and_nothing_else(cli, monkeypatch):
    for name in ("a.txt", "b.txt", "notes.md", "d/c.txt", "d/other.md"):
        write(name, f"the {name} line\n" * 5)
    monkeypatch.setattr(flags, "sys", SimpleNamespace(platform="win32", stdout=sys.stdout))
    monkeypatch.setattr(app, "app", lambda **options: called.update(options))
    monkeypatch.setattr(app, "tune_process", lambda: None)
    monkeypatch.setattr(app, "give_way_when_crowded", lambda: None)
    monkeypatch.setattr(app, "stop_signals", list)
    monkeypatch.setattr("sys.stdout", sys.stdout)
    monkeypatch.setattr("sys.stderr", sys.stderr)
    called = {}
    app.main()
    assert called["windows_expand_args"] is False
    typed = {"corpus": [Path("*.txt"), Path("d")], "exclude": ["*.md"], "pattern": "*", "mix": "n*"}
    assert flags.expanded_paths(typed) == typed | {
        "corpus": [Path("a.txt"), Path("b.txt"), Path("d")],
        "mix": Path("notes.md"),
    }
    assert "several files" in cli("ngram", "d", "--valid", "*.txt", status=2).err


def test_a_pipe_that_windows_has_closed_ends_quietly(word_run):
    script = """
import errno, io, sys
from rnnlm_cli.commands.app import main
class Closed(io.TextIOWrapper):
    def write(self, text):
        raise OSError(errno.EINVAL, "Invalid argument")
sys.stdout = Closed(sys.stdout.buffer)
main()
"""
    process = start("sample", "-m", word_run, launcher=[sys.executable, "-c", script])
    assert finish(process) == ("", "")


def test_omp_num_threads_limits_the_threads_unless_torchrun_set_it(monkeypatch):
    monkeypatch.setattr(system, "usable_cores", lambda: 8)
    monkeypatch.delenv("MKL_NUM_THREADS", raising=False)
    for value, threads in [("1", 1), ("3,2", 3), ("99", 8), ("", 8)]:
        monkeypatch.setenv("OMP_NUM_THREADS", value)
        assert system.default_threads() == threads
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(system, "torchrun_placement", lambda: system.Placement(0, 1, 0, 2))
    assert system.default_threads() == 8


@pytest.mark.parametrize(
    "given, workers", [(["--time", "9m"], 3), (["--time", "9m", "--threads", 4], 4), ([], 4)]
)
def test_only_a_timed_run_leaves_busy_cores_alone(cli, monkeypatch, given, workers):
    monkeypatch.setattr(system, "usable_cores", lambda: 4)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 3}, raising=False)
    monkeypatch.setattr(LoadWatch, "used_by_others", lambda *_: 1.0)
    monkeypatch.setattr("rnnlm_cli.training.team.processes.free_bytes", lambda: 0)
    monkeypatch.setattr("rnnlm_cli.commands.flags.PROCESS_STARTED", time.monotonic())
    flags = ["--hidden", 8, "--epochs", 0.15, "--sequence", "stream", "--batch-size", 64]
    cli("train", ENGLISH, *flags, *given, "--out", "r")
    assert Run.open(Path("r")).settings().workers == workers


def test_a_timed_run_says_how_little_it_read(cli, monkeypatch):
    monkeypatch.setattr("rnnlm_cli.commands.flags.PROCESS_STARTED", time.monotonic())
    result = cli("train", ENGLISH, "--time", "9m", "--hidden", 8, "--epochs", 0.15)
    assert "% of the text" in result.out and "worse than a trigram" in result.err


def test_a_file_that_a_viewer_holds_open_does_not_stop_a_run(cli, monkeypatch):
    replace, refusals = Path.replace, [PermissionError(13, "in use")] * 2

    def held(source, target):
        if target.name == "metrics.jsonl" or refusals:
            raise refusals.pop() if refusals else PermissionError(13, "in use")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", held)
    monkeypatch.setattr("rnnlm_cli.storage.files._RETRY_SECONDS", (0, 0, 0))
    write_atomically(Path("f"), "whole")
    assert Path("f").read_text() == "whole"
    assert "metrics.jsonl" in cli("train", ENGLISH, *QUICK).err


def test_bad_input_leaves_no_folder_where_a_held_lock_cannot_be_deleted(cli, monkeypatch):
    remove = shutil.rmtree

    def refusing(path, **options):
        if not _is_locked(path):
            remove(path, **options)

    monkeypatch.setattr(shutil, "rmtree", refusing)
    cli("train", write("empty.txt", ""), "--out", "r", status=2)
    assert not Path("r").exists()
