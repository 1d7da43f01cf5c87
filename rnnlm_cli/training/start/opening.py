"""The run folder to train in: a new one, or the one that `--resume` means."""

import contextlib
from collections.abc import Iterator

from rnnlm_cli.events import Watcher
from rnnlm_cli.storage.folders import new_run
from rnnlm_cli.storage.modes import keep_as_closed_as
from rnnlm_cli.storage.run import Run
from rnnlm_cli.training.request import Request
from rnnlm_cli.training.start.parent.inheritance import with_parents_text
from rnnlm_cli.training.start.resuming import find_run, require_same_run, restarted


@contextlib.contextmanager
def opened_run(request: Request, watcher: Watcher) -> Iterator[tuple[Run, Request]]:
    """The locked run, and the request with what it left to an earlier run filled in."""
    request = request.without_absolute_paths()
    found = find_run(request, watcher) if request.resume else None
    if not found:
        request = with_parents_text(request, watcher).with_sources(watcher)
        facts = {"paths": request.paths(), "given": request.given}
        with new_run(request.out, request.inputs(), "recurrent", **facts) as run:
            yield run, request
        return
    keep_as_closed_as([found.path], found.path)
    with found.locked():
        run = Run.open(found.path)  # again: another trainer may have changed it before the lock
        if run.record.state == "preparing":
            request = restarted(run, request, watcher).with_sources(watcher)
        else:
            require_same_run(run, request)
        yield run, request
