"""Errors and warnings whose message is meant for the user: the cause, then the remedy."""

import contextlib
import inspect
import os
import re
import shlex
import sys
import warnings
from collections.abc import Iterator, Sequence

OUT_OF_MEMORY = "Out of memory. Close other programs, or use a smaller model or text."


class RnnlmError(Exception):
    """Something went wrong that a line or two can explain. The command exits with 1."""


class InputError(RnnlmError, ValueError):
    """A file, flag or setting is at fault. The command exits with 2."""


class RnnlmWarning(UserWarning):
    """The work goes on, but its result may not be what the user thinks."""


def warn(message: str) -> None:
    """Commands print it. In Python, it points at the line that called the library."""
    frame = inspect.currentframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").startswith(("rnnlm_cli", "contextlib")):
        frame = frame.f_back
        level += 1
    warnings.warn(message, RnnlmWarning, stacklevel=level)


def quoted(value: str | os.PathLike[str]) -> str:
    """A path or a pattern for a command that a message suggests."""
    text = os.fspath(value)
    if sys.platform != "win32":
        return shlex.quote(text)
    if re.fullmatch(r"[\w.:/\\-]+", text):
        return text
    # cmd.exe knows only double quotes. Inside them, a quote and any backslashes before one double.
    escaped = re.sub(r'(\\+)(?="|$)', r"\1\1", text).replace('"', '""')
    return f'"{escaped}"'


def some_of(names: Sequence[object]) -> str:
    more = f" and {len(names) - 10:,} more" if len(names) > 10 else ""
    return ", ".join(map(str, names[:10])) + more


@contextlib.contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    """Around imports that only an optional extra provides."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs {error.name}, which is not installed. Install rnnlm with its '{extra}' "
            f"extra: in a checkout, `pip install '.[{extra}]'`."
        ) from error
