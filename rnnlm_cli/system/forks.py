"""Whether this process is a forked copy of one that had loaded torch.

Such a child inherits OpenMP's pool without its threads, and would wait for them for ever in its
first parallel operation. So it must compute on one thread.
"""

import os
import sys

_lost_threads = False


def usable_threads(wanted: int) -> int:
    return 1 if _lost_threads else wanted


def _in_child() -> None:
    global _lost_threads
    _lost_threads = "torch" in sys.modules


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
