"""Other processes that do one kind of task, for work that is mostly Python."""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from rnnlm_cli.errors import RnnlmError
from rnnlm_cli.system import keep_freed_memory, keep_to_one_thread, stop_signals

Result = TypeVar("Result")
WAITING = 2  # tasks for each process, so that a long one does not hold the others up
_work: Callable[..., Any]  # of a helper process


def can_fork() -> bool:
    """A copy of this process starts at once. Other systems, and torch, do not survive copying."""
    return sys.platform == "linux" and "torch" not in sys.modules


@contextlib.contextmanager
def helpers(
    count: int, work: Callable[..., Result], flag: str
) -> Iterator[Callable[..., Future[Result]]]:
    """Yields a function that has `work` called in a helper. The user's `flag` sets their count."""

    def submit(*arguments: Any) -> Future[Result]:
        """This may start a helper. Helpers must ignore Ctrl-C, which the first process answers."""
        usual_handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            return pool.submit(_do, *arguments)
        finally:
            signal.signal(signal.SIGINT, usual_handler)

    context = multiprocessing.get_context("fork" if can_fork() else "spawn")
    other_children = set(multiprocessing.active_children())
    with ProcessPoolExecutor(count, context, _start, (work,)) as pool:
        try:
            yield submit
        except BrokenProcessPool as error:
            raise RnnlmError(
                f"A process died, perhaps for lack of memory. Try {flag} 1."
            ) from error
        except BaseException:  # do not wait for the tasks that are under way
            for helper in set(multiprocessing.active_children()) - other_children:
                helper.terminate()
            raise


def _start(work: Callable[..., Any]) -> None:
    global _work
    _work = work
    for number in {*stop_signals()} - {signal.SIGINT}:
        signal.signal(number, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    warnings.simplefilter("ignore")  # the first process shows them
    threadpool_limits(1)
    keep_to_one_thread()
    keep_freed_memory()


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    if parent:
        parent.join()
        os._exit(1)


def _do(*arguments: Any) -> Any:
    return _work(*arguments)
