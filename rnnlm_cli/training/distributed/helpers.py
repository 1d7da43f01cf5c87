"""The processes that `--workers` starts on this machine."""

from __future__ import annotations  # some builds of torch have no distributed.Store

import contextlib
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from torch import distributed

from rnnlm_cli.settings.training import Settings
from rnnlm_cli.training.distributed.team import NO_START, WorkerLostError

_INTERFACE = "GLOO_SOCKET_IFNAME"
_LOOPBACK = {"linux": "lo", "darwin": "lo0"}  # on Windows, gloo finds its own way


@contextlib.contextmanager
def local_helpers(settings: Settings) -> Iterator[distributed.Store]:
    """Yields the store through which they meet, once all have started."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        if _INTERFACE not in os.environ and sys.platform in _LOOPBACK:
            os.environ[_INTERFACE] = _LOOPBACK[sys.platform]
            stack.callback(os.environ.pop, _INTERFACE)
        path = str(Path(folder) / "store")
        store = distributed.FileStore(path, -1)
        log = Path(folder) / "errors"
        errors = stack.enter_context(log.open("ab"))
        helpers = []
        for rank in range(1, settings.workers):
            command = [sys.executable, "-P", "-m", "rnnlm_cli.training.distributed.worker"]
            command += [path, str(rank), str(settings.workers), settings.device]
            # In a session of its own, it leaves Ctrl-C to the leader.
            helper = subprocess.Popen(
                command, stdin=subprocess.PIPE, stderr=errors, start_new_session=True
            )
            helpers.append(helper)
            stack.callback(helper.communicate)  # closes its input, which ends it, and waits
        done = threading.Event()
        stack.callback(done.set)
        try:
            while store.add("ready", 0) < len(helpers):
                if any(helper.poll() is not None for helper in helpers):
                    raise WorkerLostError(f"{NO_START}.")
                time.sleep(0.02)
            threading.Thread(target=watch, args=(helpers, done), daemon=True).start()
            yield store
        except WorkerLostError as error:
            last_words = log.read_text(errors="replace").strip().rpartition("\n")[2]
            if not last_words:
                raise
            raise WorkerLostError(f"{error} A worker said: {last_words.rstrip('.')}.") from error


def watch(helpers: list[subprocess.Popen[bytes]], done: threading.Event) -> None:
    """NCCL would wait for hours for a helper that was killed. This makes it give up."""
    while not done.wait(0.5):
        if any(helper.poll() for helper in helpers) and not done.wait(2):
            if distributed.group.WORLD:
                distributed.group.WORLD.abort()
            return
