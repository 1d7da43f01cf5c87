"""Conditions of machines that we do not have, imitated."""

import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from rnnlm_cli.errors import quoted
from rnnlm_cli.network.runtime import choose_device, full_precision
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.storage.files import write_atomically
from rnnlm_cli.storage.run import _is_locked
from rnnlm_cli.system import machine
from rnnlm_cli.training.distributed import helpers
from rnnlm_cli.training.fit.step import Learner
from tests.tools import ENGLISH, QUICK, finish, precision, start, write

WITHOUT_DISTRIBUTED = """
import torch
torch.distributed.is_available = lambda: False
for name in ("Store", "FileStore", "ReduceOp", "init_process_group"):
    delattr(torch.distributed, name)
from rnnlm_cli.commands.app import main
main()
"""


def test_a_build_without_torch_distributed_trains_alone():
    launcher = [sys.executable, "-c", WITHOUT_DISTRIBUTED]
    command = ["train", ENGLISH, *QUICK, "--workers"]
    assert "Use --workers 1" in finish(start(*command, 2, launcher=launcher), 2)[1]
    finish(start(*command, 1, launcher=launcher))


def test_scores_on_cuda_turn_tf32_off_through_the_newer_settings():
    rnn, matmul = torch.backends.cudnn.rnn, torch.backends.cuda.matmul
    with precision(rnn, "tf32"), precision(matmul, "tf32"):
        with full_precision(torch.device("cuda")):
            assert rnn.fp32_precision == matmul.fp32_precision == "ieee"
        assert rnn.fp32_precision == matmul.fp32_precision == "tf32"


def test_a_killed_helper_aborts_the_group(monkeypatch):
    aborted, killed = threading.Event(), SimpleNamespace(poll=lambda: -9)
    group = SimpleNamespace(WORLD=SimpleNamespace(abort=aborted.set))
    monkeypatch.setattr(torch.distributed, "group", group)
    helpers.watch([killed], threading.Event())
    assert aborted.is_set()


def test_a_mac_stays_on_its_performance_cores(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("torch.backends.mps.is_available", lambda: True)
    assert (choose_device("auto").type, choose_device("mps").type) == ("cpu", "mps")
    monkeypatch.setattr("sys.platform", "darwin")
    monkeypatch.setattr("psutil.cpu_count", lambda logical: 10)
    monkeypatch.delattr("os.sched_getaffinity", raising=False)
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: SimpleNamespace(stdout=b"6\n"))
    assert machine.usable_cores(Path("no cgroup")) == 6


@pytest.mark.parametrize(
    "allocate",
    [lambda: torch.empty(1 << 50), lambda: fail(RuntimeError("MPS backend out of memory"))],
)
def test_running_out_of_memory_is_a_message(cli, monkeypatch, allocate):
    monkeypatch.setattr(Learner, "step", lambda *_: allocate())
    assert "Out of memory" in cli("train", ENGLISH, *QUICK, status=1).err


def fail(error):
    raise error


def test_cmd_exe_gets_double_quotes(monkeypatch):
    monkeypatch.setattr("sys.platform", "win32")
    assert (quoted(r"runs\my text"), quoted(r"runs\a")) == (r'"runs\my text"', r"runs\a")


def test_windows_has_no_loopback_interface_to_name(monkeypatch):
    monkeypatch.delenv("GLOO_SOCKET_IFNAME", raising=False)
    monkeypatch.setattr(helpers, "sys", SimpleNamespace(platform="win32"))
    with helpers.local_helpers(Settings(workers=1)):
        assert "GLOO_SOCKET_IFNAME" not in os.environ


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
