"""Forming a team: by starting helpers on this machine, or by joining what torchrun started."""

from __future__ import annotations  # some builds of torch have no distributed.Store

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from torch import distributed

from rnnlm_cli.errors import InputError, quoted
from rnnlm_cli.network.runtime import choose_device
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.storage.run import Run
from rnnlm_cli.system import Placement, torchrun_placement
from rnnlm_cli.training.distributed.team import NO_START, Team, WorkerLostError, noticing_losses

# Helpers wait this long while the leader prepares or validates. gloo notices a death at once.
_PATIENCE = timedelta(hours=2)
_CHUNK_BYTES = 16 << 20
_INTERFACE = "GLOO_SOCKET_IFNAME"
_LOOPBACK = {"linux": "lo", "darwin": "lo0"}  # on Windows, gloo finds its own way


@contextlib.contextmanager
def as_leader(run: Run, settings: Settings) -> Iterator[Team]:
    """The team, once its helpers have what they need of the run."""
    placement = torchrun_placement()
    if not placement and settings.workers == 1:
        yield Team()
        return
    _worker_device(settings.device, (placement.local_size if placement else settings.workers) - 1)
    with _with_resume_advice(run), contextlib.ExitStack() as stack:
        store = None if placement else stack.enter_context(local_helpers(settings))
        placement = placement or Placement(0, settings.workers, 0, settings.workers)
        team = stack.enter_context(joined(placement, settings.device, store))
        files = [run.path / name for name in ("run.json", "config.toml", "tokenizer.json")]
        files += [file for file in run.work.iterdir() if file.name[0] != "."]
        sizes = {str(file.relative_to(run.path)): file.stat().st_size for file in files}
        briefing = {"settings": settings.values(), "path": str(run.path.resolve()), "sizes": sizes}
        with noticing_losses():
            data = json.dumps(briefing).encode()
            _broadcast(team, data, int(team.largest(len(data))[0]))
            _copy_files(team, placement, run.path, sizes)
        yield team


@contextlib.contextmanager
def _with_resume_advice(run: Run) -> Iterator[None]:
    try:
        yield
    except WorkerLostError as error:
        command = f"`rnnlm train --resume --out {quoted(run.path)} --workers 1`"
        advice = f"There is no checkpoint yet. {command} starts again without workers."
        if run.checkpoint_path.exists():
            advice = f"The last checkpoint is intact. Go on with {command}, or with more workers."
        raise WorkerLostError(f"{error} {advice}") from error


@contextlib.contextmanager
def local_helpers(settings: Settings) -> Iterator[distributed.Store]:
    """Start the processes of `--workers`. Yields the store through which they meet."""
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


def receive_run(team: Team, placement: Placement, scratch: Path) -> tuple[Run, Settings]:
    """A helper's side of `as_leader`. Away from the leader's machine, the run is a copy."""
    with noticing_losses():
        briefing: dict[str, Any] = json.loads(_broadcast(team, None, int(team.largest(0)[0])))
        path = Path(briefing["path"]) if placement.on_first_machine else scratch
        _copy_files(team, placement, path, briefing["sizes"])
    return Run.open(path), Settings(**briefing["settings"] | {"device": team.device})


@contextlib.contextmanager
def joined(placement: Placement, device: str, store: distributed.Store | None) -> Iterator[Team]:
    chosen = _worker_device(device, placement.local_rank)
    if chosen.type == "cuda":
        torch.cuda.set_device(chosen)
    with noticing_losses(NO_START):
        distributed.init_process_group(
            "nccl" if chosen.type == "cuda" else "gloo",
            store=store,
            rank=placement.rank,
            world_size=placement.size,
            timeout=_PATIENCE,
        )
    try:
        yield Team(placement.rank, placement.size, str(chosen))
    finally:
        distributed.destroy_process_group()


def _worker_device(name: str, local_rank: int) -> torch.device:
    if not distributed.is_available():
        raise InputError("This build of torch cannot train in several processes. Use --workers 1.")
    device = choose_device(name)
    if device.type == "mps":
        raise InputError("Workers cannot share an Apple GPU. Add --device cpu, or drop --workers.")
    if device.index is not None:
        raise InputError("Workers take a GPU each. Choose them with CUDA_VISIBLE_DEVICES instead.")
    if device.type == "cuda" and local_rank >= torch.cuda.device_count():
        raise InputError("Each worker needs a GPU of its own. Use fewer, or add --device cpu.")
    return torch.device("cuda", local_rank) if device.type == "cuda" else device


def _copy_files(team: Team, placement: Placement, folder: Path, sizes: dict[str, int]) -> None:
    """From the leader's folder to that of each helper on another machine."""
    if placement.size == placement.local_size:
        return
    for name, size in sizes.items():
        path = Path(os.devnull) if placement.on_first_machine and team.rank else folder / name
        path.parent.mkdir(exist_ok=True)
        with path.open("rb" if team.leads else "wb") as file:
            for start in range(0, size, _CHUNK_BYTES):
                length = min(_CHUNK_BYTES, size - start)
                data = _broadcast(team, file.read(length) if team.leads else None, length)
                if not team.leads:
                    file.write(data)


def _broadcast(team: Team, data: bytes | None, length: int) -> bytes:
    buffer = bytearray(length) if data is None else bytearray(data)
    tensor = torch.frombuffer(buffer, dtype=torch.uint8).to(team.device)
    distributed.broadcast(tensor, 0)
    return tensor.cpu().numpy().tobytes()
