"""Real helper processes, on loopback."""

import os
import signal
import socket
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from rnnlm_cli.events import Watcher
from rnnlm_cli.models.loading import SavedModel
from rnnlm_cli.training.fit.loop import Trainer
from tests.tools import ENGLISH, finish, start, wait_for, with_flag, write

TRAIN = ["train", ENGLISH, "--hidden", 12, "--epochs", 2, "--dropout", 0, "--device", "cpu"]
TRAIN += ["--precision", "fp32", "--optimizer", "sgd", "--lr", 1, "--tokenizer", "word"]


def assert_same_steps(run, reference):
    """A weight that lies between two steps of the packing may be rounded either way."""
    found, expected = (SavedModel(Path(r)).packed_weights().rounded for r in (run, reference))
    for name, rounded in expected.items():
        assert (np.abs(found[name].values - rounded.values) <= 2e-4 + 1.5 * rounded.steps).all()
        assert np.abs(found[name].values - rounded.values).mean() < 2e-4


@pytest.mark.parametrize(
    "flags",
    [
        ["--softmax", "exact", "--batch-size", 2],  # some batches have a single sentence
        ["--softmax", "sampled", "--candidates", 40, "--batch-size", 5, "--sequence", "stream"],
        ["--lookup-rows", 300, "--direct-path", "on", "--sequence", "stream", "--batch-size", 5],
        ["--spelling-pace", 0.3, "--softmax", "sampled", "--candidates", 40, "--batch-size", 5],
    ],
)
def test_two_workers_take_the_same_steps_as_one(cli, monkeypatch, flags):
    monkeypatch.delenv("GLOO_SOCKET_IFNAME", raising=False)
    cli(*TRAIN, *flags, "--out", "one")
    environment = dict(os.environ)
    err = cli(*TRAIN, *flags, "--out", "two", "--workers", 2).err
    assert dict(os.environ) == environment
    assert err.count("parameters on") == 1 and "MB a step" in err
    assert_same_steps("two", "one")


def test_a_killed_worker_ends_the_job_and_another_team_resumes_it(cli):
    command = [*TRAIN, "--sequence", "stream", "--batch-size", 3, "--bptt", 8]
    leader = start(*command, "--out", "r", "--workers", 2, "--checkpoint-every", "0.05s")
    wait_for(Path("r/resume/checkpoint.safetensors").exists, leader)
    (helper,) = psutil.Process(leader.pid).children()
    helper.kill()
    assert "--resume" in finish(leader, 1)[1]
    cli("train", "--resume", "--out", "r", "--workers", 1, "--checkpoint-every", "1h")
    cli(*command, "--out", "one")
    assert_same_steps("r", "one")


def test_a_timed_team_stops_together_on_a_signal_and_at_the_end(cli, monkeypatch):
    command = [*with_flag(TRAIN, "--epochs", 10_000), "--out", "r", "--workers", 2, "--resume"]
    leader = start(*command, "--time", "5m", "--checkpoint-every", "0.05s")
    wait_for(Path("r/resume/checkpoint.safetensors").exists, leader)
    (helper,) = psutil.Process(leader.pid).children()
    leader.send_signal(signal.SIGTERM)
    leader.communicate(timeout=100)
    assert not helper.is_running()
    now, step = 0.0, Trainer.step

    def slow_step(*arguments):
        nonlocal now
        now += 2
        step(*arguments)

    monkeypatch.setattr(Trainer, "step", slow_step)
    monkeypatch.setattr(Watcher, "clock", lambda _: now)
    # Time is kept for the 12 batches that packing reads, but they do not move this clock.
    assert 300 - 12 * 3 - 5 < cli(*command, "--json").json["seconds"] < 300 - 12


def test_two_torchrun_nodes_that_share_no_files_take_the_same_steps_as_one_worker(cli):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    write("node0/text.txt", ENGLISH.read_bytes())
    Path("node1").mkdir()
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    torchrun += ["--redirects=3", "--log-dir=../logs"]
    command = ["-m", "rnnlm_cli", "train", "text.txt", *TRAIN[2:], "--with-ngram", "--out", "r"]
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
    assert len(outputs) == 2 and not outputs[0] and "valid perplexity" in outputs[1]
    assert not any("Traceback" in log.read_text("utf-8") for log in Path("logs").rglob("*.log"))
    assert not list(Path("node1").iterdir())
    cli(*TRAIN, "--out", "one")
    assert_same_steps("node0/r", "one")
