"""A run survives what laptops and terminals do."""

import json
import os
import select
import signal
import sys
import time
from pathlib import Path

import pytest

from rnnlm_cli.events import Stopwatch
from tests.tools import ENGLISH, RNNLM, finish, start, wait_for

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and terminals")
TRAIN = ["train", ENGLISH, "--hidden", 8, "--threads", 1, "--out", "r"]
LONG = [*TRAIN, "--epochs", 1e6, "--checkpoint-every", "1h"]
METRICS = Path("r/metrics.jsonl")


def test_the_stopwatch_skips_a_pause_but_not_long_work(monkeypatch):
    now = {"wall": 0.0, "cpu": 0.0}
    monkeypatch.setattr("time.monotonic", lambda: now["wall"])
    monkeypatch.setattr("time.process_time", lambda: now["cpu"])
    monkeypatch.setattr("rnnlm_cli.events._BEAT_SECONDS", 100)
    watch = Stopwatch()
    with watch.skipping_pauses():
        for wall, cpu, expected in [(0.3, 0, 0.3), (60, 0.1, 0.4), (5, 5, 5.4)]:
            now = {"wall": now["wall"] + wall, "cpu": now["cpu"] + cpu}
            assert watch.read() == pytest.approx(expected)


def test_a_stopped_process_does_not_use_up_its_time():
    began = time.monotonic()
    process = start(*TRAIN, "--epochs", 5, "--time", "5m", "--json")
    wait_for(METRICS.exists, process)
    process.send_signal(signal.SIGSTOP)
    time.sleep(1.5)
    process.send_signal(signal.SIGCONT)
    assert json.loads(finish(process)[0])["seconds"] < time.monotonic() - began - 1.2


def test_a_closed_terminal_saves_a_checkpoint(cli):
    import pty
    import termios

    terminal, its_end = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))

    def not_as_under_nohup():
        signal.signal(signal.SIGHUP, signal.SIG_DFL)

    process = start(*LONG, stdout=its_end, stderr=its_end, preexec_fn=not_as_under_nohup)
    seen = b""
    while b"tokens/s" not in seen:
        assert select.select([terminal], [], [], 100)[0], seen
        seen += os.read(terminal, 4096)
    os.close(terminal)
    os.close(its_end)
    process.send_signal(signal.SIGHUP)
    assert process.wait(100) == 130
    assert Path("r/resume/checkpoint.safetensors").exists() and cli("eval", "-m", "r").out


@pytest.mark.parametrize("shell", ['"$@" 2>&1 | head -1', '"$@" 2>&- >/dev/null'])
def test_training_goes_on_when_nobody_reads(shell):
    finish(start(*TRAIN, "--epochs", 1, launcher=["sh", "-c", shell, "sh", *RNNLM]))
    assert json.loads(Path("r/run.json").read_text())["state"] == "finished"
