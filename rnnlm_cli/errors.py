"""Errors whose message is meant for the user: the cause, then the remedy."""

import contextlib
from collections.abc import Iterator


class RnnlmError(Exception):
    """Something went wrong that a line or two can explain. The command exits with 1."""


class InputError(RnnlmError, ValueError):
    """A file, flag or setting is at fault. The command exits with 2."""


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
