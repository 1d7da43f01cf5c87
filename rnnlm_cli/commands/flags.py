"""Flags that commands share, and the edge at which errors become a line and an exit status."""

import dataclasses
import functools
import inspect
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from rnnlm_cli.commands.output import say
from rnnlm_cli.config import SIGNAL_SETTINGS, Group, Settings, flag
from rnnlm_cli.errors import InputError, RnnlmError

Model = Annotated[
    Path | None,
    typer.Option("--model", "-m", help="A run folder or ARPA file.", show_default="the newest run"),
]
RunFolder = Annotated[
    Path | None, typer.Option("--model", "-m", help="A run folder.", show_default="the newest run")
]
Texts = Annotated[
    list[Path] | None,
    typer.Argument(help="Files or folders; - is standard input.", show_default="held-out text"),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on stdout.")]
Out = Annotated[
    Path | None, typer.Option(help="The new run's folder.", show_default="runs/<file name>")
]
Valid = Annotated[
    Path | None, typer.Option(help="Validation text.", show_default="drawn from the corpus")
]
Test = Annotated[Path | None, typer.Option(help="Test text, kept in the run for `rnnlm eval`.")]
Command = Callable[..., None]

# All that the process has done so far is compute, so its CPU time says when it began.
PROCESS_STARTED = time.monotonic() - time.process_time()


def command(*groups: type[Group], only: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Give a command a flag for each setting in `groups`, and friendly errors.

    Its `given` parameter receives the settings that the user typed, checked.
    """
    fields = {g: [f for f in dataclasses.fields(g) if not only or f.name in only] for g in groups}

    def decorate(function: Command) -> Command:
        @functools.wraps(function)
        def run(**arguments: Any) -> None:
            try:
                given: dict[str, Any] = {}
                for group in groups:
                    given |= group.checked({f.name: arguments.pop(f.name) for f in fields[group]})
                function(**arguments, **({"given": given} if groups else {}))
                sys.stdout.flush()
            except (RnnlmError, OSError, MemoryError, KeyboardInterrupt) as error:
                if os.environ.get("RNNLM_DEBUG"):
                    raise
                raise typer.Exit(_report(error)) from error

        own = [p for p in inspect.signature(function).parameters.values() if p.name != "given"]
        added = [_parameter(field, group) for group in groups for field in fields[group]]
        run.__signature__ = inspect.Signature(own + added)  # type: ignore[attr-defined]
        run.__annotations__ = {p.name: p.annotation for p in own + added}
        return run

    return decorate


def signal_training(*more: str) -> Callable[[Command], Command]:
    return command(Settings, only=(*SIGNAL_SETTINGS, *more))


def _parameter(field: dataclasses.Field[Any], group: type[Group]) -> inspect.Parameter:
    default = "automatic" if field.metadata["auto"] else str(field.default or "")
    option = typer.Option(
        flag(field.name),
        help=field.metadata["help"],
        show_default=default or False,
        rich_help_panel=group.__doc__,
    )
    kind: Any = field.type
    return inspect.Parameter(
        field.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[kind | None, option],
    )


def _report(error: BaseException) -> int:
    if isinstance(error, BrokenPipeError):  # as after `| head`: the reader has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    if isinstance(error, KeyboardInterrupt):
        say(" ".join(["Interrupted.", *getattr(error, "__notes__", [])]))
        return 130
    say(f"Error: {'Out of memory.' if isinstance(error, MemoryError) else error}", "red")
    return 2 if isinstance(error, InputError) else 1
