"""Paths as a run stores them. An absolute path would tell whoever gets the run who made it."""

import os
from pathlib import Path

from rnnlm_cli.text.readers import STDIN


def portable(path: Path, base: Path) -> str:
    """Relative to the folder `base`. A way that leads into the home folder begins with ~."""
    if path == STDIN:
        return str(path)
    path, base, home = path.resolve(), base.resolve(), Path.home().resolve()
    if path.is_relative_to(home) and not base.is_relative_to(home):
        return Path("~", path.relative_to(home)).as_posix()
    try:
        return Path(os.path.relpath(path, base)).as_posix()
    except ValueError:  # Windows has no way from one drive to another
        return path.name


def restored(stored: str, base: Path) -> str:
    """The inverse of `portable`."""
    if Path(stored) == STDIN:
        return stored
    return os.path.normpath(base.resolve() / os.path.expanduser(stored))  # noqa: PTH111
