"""Recurrent language models: train, evaluate, sample and score.

The names in `__all__` are the whole public interface. Every submodule is private.
"""

from typing import TYPE_CHECKING, Any

from rnnlm_cli import system  # noqa: F401  (it must notice every fork from now on)
from rnnlm_cli.errors import InputError, RnnlmError, RnnlmWarning

if TYPE_CHECKING:
    from rnnlm_cli.api import (
        Evaluation,
        Model,
        Sample,
        State,
        Stream,
        Summary,
        Transcript,
        Word,
        load,
        train,
    )

__all__ = [
    "Evaluation",
    "InputError",
    "Model",
    "RnnlmError",
    "RnnlmWarning",
    "Sample",
    "State",
    "Stream",
    "Summary",
    "Transcript",
    "Word",
    "load",
    "train",
]


def __getattr__(name: str) -> Any:
    """Import on first use, so that `rnnlm --help` need not wait for numpy."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from rnnlm_cli import api

    return getattr(api, name)


def __dir__() -> list[str]:
    return __all__
