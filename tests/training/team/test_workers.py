"""Workers that share each step: in one process, in real helper processes, and under torchrun."""

import os
import signal
import socket
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from rnnlm_cli.models.loading import SavedModel
from rnnlm_cli.storage.run import Run
from rnnlm_cli.training import planning
from rnnlm_cli.training.fit.batches import TextBatches
from rnnlm_cli.training.fit.language_task import RoundedTask
from rnnlm_cli.training.planning import load_start
from rnnlm_cli.training.team import leader, processes
from tests.tools import ENGLISH, finish, interrupt_at, same_weights, start, wait_for, write

SMALL = ["train", ENGLISH, "--hidden", 12, "--device", "cpu", "--tokenizer", "word"]
PLAIN = [*SMALL, "--epochs", 2, "--dropout", 0, "--precision", "fp32", "--softmax", "exact"]
PLAIN += ["--optimizer", "sgd", "--lr", 1]
# Everything that is random, sparse or remembered between steps.
RICH = [*SMALL, "--epochs", 2.3, "--dropout", 0.2, "--weight-dropout", 0.1, "--lookup-rows", 300]
RICH += ["--lookup-forgetting", 1, "--spelling-pace", 0.3, "--softmax", "sampled"]
RICH += ["--candidates", 40, "--sequence", "stream", "--batch-size", 5, "--bptt", 16]
CHECKPOINT = Path("r/resume/checkpoint.safetensors")


@pytest.fixture(autouse=True)
def _one_thread(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.fixture
def in_one_process(cli, monkeypatch):
    """Runs a command whose workers take turns in this process."""

    def run(*arguments, **options):
        with monkeypatch.context() as patch:
            patch.setattr(leader, "count_processes", lambda _: 1)
            patch.setattr(processes.Helpers, "keep", lambda *_: None)
            return cli(*arguments, **options)

    return run


def assert_same_steps(run, reference):
    """A weight that lies between two steps of the packing may be rounded either way."""
    found, expected = (SavedModel(Path(r)).packed_weights().rounded for r in (run, reference))
    for name, rounded in expected.items():
        assert (np.abs(found[name].values - rounded.values) <= 2e-4 + 1.5 * rounded.steps).all()
        assert np.abs(found[name].values - rounded.values).mean() < 2e-4


@pytest.mark.parametrize(
    "flags",
    [
        ["--batch-size", 2],  # fewer sequences than workers
        ["--batch-size", 5, "--sequence", "stream", "--cell", "gru", "--layers", 2],
        ["--batch-size", 5, "--bptt", 4, "--textbook", "--backprop", "per-step"],
        ["--batch-size", 5, "--spelling-pace", 0.3, "--mark-weight", 1],  # a sparse gradient
    ],
)
def test_three_workers_take_the_same_steps_as_one(cli, in_one_process, flags):
    cli(*PLAIN, *flags, "--out", "one")
    in_one_process(*PLAIN, *flags, "--out", "three", "--workers", 3)
    assert_same_steps("three", "one")


def test_workers_learn_the_same_lookup_rows_as_one(cli, in_one_process, monkeypatch):
    """Each takes the usual size of a gradient from its own rows. Here that is left out."""
    monkeypatch.setattr("rnnlm_cli.training.fit.optimizer._USUAL_GRADIENTS", 0)
    flags = ["--lookup-rows", 300, "--lookup-pace", 0.02, "--batch-size", 5, "--lookup-dropout", 0]
    cli(*PLAIN, *flags, "--out", "one")
    in_one_process(*PLAIN, *flags, "--out", "three", "--workers", 3)
    assert_same_steps("three", "one")


def test_real_processes_give_the_same_bits_as_workers_that_take_turns(cli, in_one_process):
    environment, children = dict(os.environ), psutil.Process().children()
    err = cli(*RICH, "--workers", 3, "--out", "processes").err
    assert dict(os.environ) == environment and psutil.Process().children() == children
    assert err.count("parameters on") == 1 and "could not start" not in err
    in_one_process(*RICH, "--workers", 3, "--out", "turns")
    assert same_weights("processes", "turns")


def test_a_run_resumes_bit_for_bit_whichever_process_is_stopped(cli, in_one_process):
    command = [*RICH, "--workers", 2, "--out", "r", "--resume", "--checkpoint-every", "0.01s"]
    shared_before = set(Path("/dev/shm").glob("*"))
    for victim, number, status in [
        ("helper", signal.SIGKILL, 1),
        ("leader", signal.SIGKILL, -9),
        ("both", signal.SIGTERM, 130),
    ]:
        saved = CHECKPOINT.exists() and CHECKPOINT.stat().st_mtime_ns
        process = start(*command)
        wait_for(
            lambda s=saved: CHECKPOINT.exists() and CHECKPOINT.stat().st_mtime_ns != s, process
        )
        (helper,) = psutil.Process(process.pid).children()
        if victim != "leader":
            helper.send_signal(number)
        if victim != "helper":
            process.send_signal(number)
        err = finish(process, status)[1]
        assert status < 0 or "rnnlm train --resume --out r" in err
        if psutil.wait_procs([helper], timeout=5)[1]:  # a container may never collect an orphan
            assert helper.status() == psutil.STATUS_ZOMBIE
    assert set(Path("/dev/shm").glob("*")) <= shared_before
    cli("train", "--resume", "--out", "r", "--threads", 1, "--checkpoint-every", "1h")
    in_one_process(*RICH, "--workers", 2, "--out", "whole")
    assert same_weights("r", "whole")


def test_another_number_of_workers_can_resume_a_run(cli, in_one_process, monkeypatch):
    command = [*PLAIN, "--sequence", "stream", "--batch-size", 5, "--bptt", 8]
    with monkeypatch.context() as patch:
        interrupt_at(patch, 7)
        in_one_process(*command, "--out", "r", "--workers", 2, status=130)
    in_one_process("train", "--resume", "--out", "r", "--workers", 3)
    cli(*command, "--out", "one")
    assert_same_steps("r", "one")


def test_a_script_needs_no_main_guard_no_fork_and_no_memory_file(in_one_process):
    script = f"""
import os
del os.fork, os.memfd_create
import rnnlm_cli
print("started")
rnnlm_cli.train({str(ENGLISH)!r}, out="r", hidden=12, epochs=1, workers=2)
"""
    script = script if hasattr(os, "memfd_create") else script.replace(", os.memfd_create", "")
    out, err = finish(start(write("script.py", script), launcher=[sys.executable]))
    assert out == "started\n" and "could not start" not in err
    flags = ["--hidden", 12, "--epochs", 1, "--workers", 2]
    in_one_process("train", ENGLISH, *flags, "--out", "turns")
    assert same_weights("r", "turns")


@pytest.mark.parametrize("python", ["/absent/python", "/bin/false"])
def test_one_process_does_all_if_no_helper_can_start(cli, in_one_process, monkeypatch, python):
    monkeypatch.setattr(sys, "executable", python)
    assert "goes on in one process" in cli(*RICH, "--workers", 2, "--out", "r").err
    in_one_process(*RICH, "--workers", 2, "--out", "turns")
    assert same_weights("r", "turns")


def test_one_process_does_all_if_there_is_no_memory_to_share(cli, in_one_process, monkeypatch):
    in_one_process(*RICH, "--workers", 2, "--out", "turns")
    monkeypatch.setattr(os, "ftruncate", lambda *_: os.close(-1))
    assert "goes on in one process" in cli(*RICH, "--workers", 2, "--out", "r").err
    assert same_weights("r", "turns")


def test_one_thread_is_one_process_whatever_a_config_says():
    path = write("config.toml", "workers = 16\nthreads = 16")
    assert processes.count_processes(processes.Settings.of(threads=1).configured(path)) == 1


def test_shrinking_keeps_the_shared_weights_rounded(in_one_process, word_run, monkeypatch):
    distances, validate = [], RoundedTask.validate

    def watched(task):
        loss = validate(task)
        multiples = (
            task.network.embedding.detach().numpy() / task.packed_start.rounded["embedding"].steps
        )
        distances.append(np.abs(multiples - multiples.round()).max())
        return loss

    monkeypatch.setattr(RoundedTask, "validate", watched)
    monkeypatch.setattr(planning, "with_workers", lambda given, *_: given.choose("", workers=2))
    monkeypatch.setattr("rnnlm_cli.commands.flags.PROCESS_STARTED", time.monotonic())
    size = int(0.8 * (word_run / "model.rnnlm").stat().st_size)
    in_one_process(
        "shrink", "-m", word_run, "--max-size", f"{size}B", "--time", "3s", "--out", "s.rnnlm"
    )
    assert distances and max(distances) < 1e-3


@pytest.mark.parametrize("free_bytes, expected", [(1e8, 1), (2e9, 3), (1e11, 8)])
def test_there_are_only_as_many_processes_as_memory_allows(monkeypatch, free_bytes, expected):
    monkeypatch.setattr(processes, "free_bytes", lambda: free_bytes)
    assert processes.count_processes(processes.Settings(workers=8, threads=8)) == expected


@pytest.mark.parametrize("mode", ["line", "paragraph", "stream"])
@pytest.mark.parametrize("rows, bptt", [(1, 3), (3, 256), (40, 7)])
def test_every_batch_fits_on_the_board(cli, monkeypatch, mode, rows, bptt):
    monkeypatch.setattr("rnnlm_cli.training.plan.cost._BATCHES_BEFORE_DOUBLING", 2)
    interrupt_at(monkeypatch, 1)
    flags = ["--sequence", mode, "--batch-size", rows, "--bptt", bptt, "--batch-growth", 3]
    cli(*SMALL, *flags, "--out", "r", status=130)
    run = Run.open(Path("r"))
    batches = TextBatches(load_start(run, run.settings())[0].train, run.settings(), 0)
    largest = max(batch.inputs.size for batch in batches.epoch(0, tokens_read=10**6))
    assert largest <= batches.most_tokens


def test_two_torchrun_nodes_that_share_no_files_give_the_same_bits_as_one(in_one_process):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    write("node0/text.txt", ENGLISH.read_bytes())
    Path("node1").mkdir()
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    torchrun += ["--redirects=3", "--log-dir=../logs"]
    command = ["-m", "rnnlm_cli", "train", "text.txt", *RICH[2:], "--threads", 1, "--out", "r"]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    nodes = [
        start(f"--node-rank={rank}", *command, launcher=torchrun, cwd=f"node{rank}", env=env)
        for rank in (0, 1)
    ]
    # Only the workers' own output is read. If the first node's torchrun is quick to leave, the
    # other one logs a harmless traceback.
    for node in nodes:
        finish(node, tracebacks=True)
    outputs = sorted(log.read_text("utf-8") for log in Path("logs").rglob("stdout.log"))
    assert len(outputs) == 4 and not any(outputs[:3]) and "valid perplexity" in outputs[3]
    assert not any("Traceback" in log.read_text("utf-8") for log in Path("logs").rglob("*.log"))
    assert not list(Path("node1").iterdir())
    in_one_process(*RICH, "--workers", 4, "--out", "turns")
    assert same_weights("node0/r", "turns")
