"""Helper processes on this machine, the pipes to them, and the memory that all share. No torch.

A helper is a new Python that runs worker.py. So nothing is forked, and the user's own script or
notebook is never run again. The memory has no name and lies outside /dev/shm, which Docker keeps
small. The system frees it with the last process, however that ends.
"""

import contextlib
import math
import mmap
import os
import subprocess
import sys
import tempfile
from typing import IO, Self

import psutil

from rnnlm_cli.errors import RnnlmError
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.system import free_bytes, torchrun_placement

_PROCESS_BYTES = 800e6  # of free memory for each helper: twice what it usually takes
_LENGTH_BYTES = 8


class WorkerLostError(RnnlmError):
    pass


def workers_on_a_machine(settings: Settings) -> int:
    return math.ceil(settings.workers / torchrun_placement().machines)


def count_processes(settings: Settings) -> int:
    """On this machine. With fewer than the workers, some do the work of several."""
    placement = torchrun_placement()
    workers_here = workers_on_a_machine(settings)
    is_asked_for = settings.is_given("workers") and not settings.is_given("threads")
    most = workers_here if is_asked_for or placement.local_size > 1 else settings.threads
    return min(workers_here, most, 1 + int(free_bytes() / _PROCESS_BYTES))


class Pipe:
    """Messages to another process, and from it. Waiting for one takes no processor time."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming, self._outgoing = incoming, outgoing

    def send(self, message: bytes = b"") -> None:
        with contextlib.suppress(OSError):  # if it has died, the next `receive` says so
            self._outgoing.write(len(message).to_bytes(_LENGTH_BYTES) + message)
            self._outgoing.flush()

    def receive(self) -> bytes:
        return self._read(int.from_bytes(self._read(_LENGTH_BYTES)))

    def _read(self, size: int) -> bytes:
        data = self._incoming.read(size)
        if len(data) < size:
            raise WorkerLostError("A worker has stopped.")
        return data


def shared_memory(handle: str, size: int) -> mmap.mmap:
    """Without a handle, it is this process's alone."""
    if not handle:
        return mmap.mmap(-1, size)
    if sys.platform == "win32":
        return mmap.mmap(-1, size, tagname=handle)
    if os.fstat(int(handle)).st_size < size:
        os.ftruncate(int(handle), size)
    return mmap.mmap(int(handle), size)


class Helpers:
    """They can start early, and then import torch while the plan is made."""

    def __init__(self) -> None:
        self.pipes: list[Pipe] = []
        self._processes: list[subprocess.Popen[bytes]] = []

    def __enter__(self) -> Self:
        self._errors = tempfile.TemporaryFile()
        self._memory: IO[bytes] = (
            os.fdopen(os.memfd_create("rnnlm"), "r+b")
            if hasattr(os, "memfd_create")
            else tempfile.TemporaryFile()
        )
        is_windows = sys.platform == "win32"
        self.handle = f"rnnlm-{os.urandom(16).hex()}" if is_windows else str(self._memory.fileno())
        return self

    def __exit__(self, *_: object) -> None:
        self.keep(0)
        self._memory.close()
        self._errors.close()

    def keep(self, count: int) -> None:
        """Start or stop some, so that there are so many."""
        while len(self._processes) < count:
            process = self._start()
            assert process.stdout and process.stdin
            self._processes.append(process)
            self.pipes.append(Pipe(process.stdout, process.stdin))
        for process in self._processes[count:]:
            process.kill()  # it holds nothing of its own
        while len(self._processes) > count:
            self.pipes.pop()
            self._processes.pop().communicate()

    def _start(self) -> subprocess.Popen[bytes]:
        paths = os.pathsep.join(os.path.abspath(path) for path in sys.path)  # noqa: PTH100
        # In a group of its own, it leaves Ctrl-C to the leader.
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "rnnlm_cli.training.team.worker", self.handle],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env=os.environ | {"PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"},
            pass_fds=[] if sys.platform == "win32" else [self._memory.fileno()],
            process_group=0,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )

    def cpu_seconds(self) -> float:
        """That they have used."""
        return sum(sum(psutil.Process(each.pid).cpu_times()[:2]) for each in self._processes)

    def last_words(self) -> str:
        """Of one that has failed, as a sentence to add to a message."""
        self._errors.seek(0)
        line = self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]
        return f" It said: {line.rstrip('.')}." if line else ""
