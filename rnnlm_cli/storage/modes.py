"""What is made from a text is no more open to other users than that text."""

import contextlib
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from rnnlm_cli.text.readers import STDIN

_GROUP, _OTHERS = 0o070, 0o007


@contextlib.contextmanager
def restoring_umask() -> Iterator[None]:
    """Around any work that calls `keep_as_closed_as`."""
    usual = os.umask(0o077)
    os.umask(usual)
    try:
        yield
    finally:
        os.umask(usual)


def keep_as_closed_as(sources: Iterable[Path], out: Path) -> None:
    """Whoever cannot read all of `sources` cannot read `out`, or any file that is made later."""
    if sys.platform == "win32":  # where a file takes its rights from its folder
        return
    around_out = set(out.resolve().parents)
    closed = 0
    for source in sources:
        with contextlib.suppress(OSError):  # whoever reads it reports that
            facts = os.fstat(sys.stdin.fileno()) if source == STDIN else source.stat()
            closed |= _closed_to(facts, stat.S_IROTH)
            for folder in set(source.resolve().parents) - around_out:
                closed |= _closed_to(folder.stat(), stat.S_IXOTH)
    os.umask(os.umask(0o077) | closed)
    with contextlib.suppress(OSError):
        if out.stat().st_mode & closed:
            out.chmod(stat.S_IMODE(out.stat().st_mode) & ~closed)


def _closed_to(facts: os.stat_result, right_of_others: int) -> int:
    """The bits of a mode that a copy must not have."""
    if facts.st_mode & right_of_others:
        return 0
    is_open_to_our_group = facts.st_mode & right_of_others << 3 and facts.st_gid == os.getegid()
    return _OTHERS if is_open_to_our_group else _GROUP | _OTHERS
