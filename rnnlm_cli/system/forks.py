"""Whether this process is a forked copy of one that had loaded torch.

Such a child inherits OpenMP's pool without its threads, and would wait for them for ever in its
first parallel operation. So it must compute on one thread. It cannot use CUDA either.
"""

import os
import sys

_is_copy = False


def is_forked_copy() -> bool:
    return _is_copy


def usable_threads(wanted: int) -> int:
    return 1 if _is_copy else wanted


def _in_child() -> None:
    global _is_copy
    _is_copy = "torch" in sys.modules


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
