"""A worker other than the leader. It computes gradients, and keeps and shows nothing."""

from __future__ import annotations  # some builds of torch have no distributed.Store

import os
import sys
import tempfile
import threading
from pathlib import Path

from torch import distributed

from rnnlm_cli.errors import RnnlmError
from rnnlm_cli.events import Watcher
from rnnlm_cli.network.runtime import computing
from rnnlm_cli.system import Placement, cores_each
from rnnlm_cli.training.distributed.launch import joined, receive_run
from rnnlm_cli.training.distributed.team import WorkerLostError
from rnnlm_cli.training.fit.loop import Trainer
from rnnlm_cli.training.fitting import make_task
from rnnlm_cli.training.planning import load_start
from rnnlm_cli.training.saving import RunKeeper


def help_train(placement: Placement, device: str, store: distributed.Store | None = None) -> None:
    with tempfile.TemporaryDirectory() as scratch, joined(placement, device, store) as team:
        run, settings = receive_run(team, placement, Path(scratch))
        threads = cores_each(placement.local_size)
        with computing(settings.threads if placement.on_first_machine else threads):
            corpus, start = load_start(run, settings)
            task = make_task(corpus, settings, start)
            Trainer(task, settings, RunKeeper(run, settings), Watcher(), team).fit()


def _leave_with_the_leader() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the leader closes its end of the pipe, or dies
    os._exit(0)


if __name__ == "__main__":
    path, rank, size, device = sys.argv[1:]
    threading.Thread(target=_leave_with_the_leader, daemon=True).start()
    file_store = distributed.FileStore(path, -1)
    file_store.add("ready", 1)
    try:
        help_train(Placement(int(rank), int(size), int(rank), int(size)), device, file_store)
    except (WorkerLostError, KeyboardInterrupt):
        pass  # the leader says what happened
    except RnnlmError as error:
        sys.exit(f"Worker {rank}: {error}")
