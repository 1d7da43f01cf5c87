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

from typer import Argument, Exit, Option

from rnnlm_cli.commands.output import say
from rnnlm_cli.commands.progress import Display
from rnnlm_cli.config import SIGNAL_SETTINGS, Group, Settings, flag
from rnnlm_cli.errors import InputError, RnnlmError

Model = Annotated[
    Path | None,
    Option("--model", "-m", help="A run folder or ARPA file.", show_default="the newest run"),
]
RunFolder = Annotated[
    Path | None, Option("--model", "-m", help="A run folder.", show_default="the newest run")
]
Texts = Annotated[
    list[Path] | None,
    Argument(help="Files or folders; - is standard input.", show_default="held-out text"),
]
Json = Annotated[bool, Option("--json", help="Print JSON, and nothing else, on stdout.")]
Out = Annotated[Path | None, Option(help="The new run's folder.", show_default="runs/<file name>")]
Valid = Annotated[
    Path | None, Option(help="Validation text.", show_default="drawn from the corpus")
]
Test = Annotated[Path | None, Option(help="Test text, kept in the run for `rnnlm eval`.")]
Command = Callable[..., None]

# All that the process has done so far is compute, so its CPU time says when it began.
PROCESS_STARTED = time.monotonic() - time.process_time()


def command(
    *groups: type[Group], only: tuple[str, ...] = (), **helps: str
) -> Callable[[Command], Command]:
    """Give a command a flag for each setting in `groups`, and friendly errors.

    Its `given` parameter receives the settings that the user typed, checked, and `display` is
    where its notes go. `helps` replace the help of settings that mean something else here.
    """
    fields = {g: [f for f in dataclasses.fields(g) if not only or f.name in only] for g in groups}

    def decorate(function: Command) -> Command:
        wanted = inspect.signature(function).parameters

        @functools.wraps(function)
        def run(**arguments: Any) -> None:
            try:
                given: dict[str, Any] = {}
                for group in groups:
                    given |= group.checked({f.name: arguments.pop(f.name) for f in fields[group]})
                extras = {"given": given, "display": Display(PROCESS_STARTED)}
                function(**arguments, **{name: extras[name] for name in extras.keys() & wanted})
                sys.stdout.flush()
            except (RnnlmError, OSError, MemoryError, KeyboardInterrupt) as error:
                if os.environ.get("RNNLM_DEBUG"):
                    raise
                raise Exit(_report(error)) from error

        own = [p for p in wanted.values() if p.name not in ("given", "display")]
        added = [_parameter(f, group, helps.get(f.name)) for group in groups for f in fields[group]]
        run.__signature__ = inspect.Signature(own + added)  # type: ignore[attr-defined]
        run.__annotations__ = {p.name: p.annotation for p in own + added}
        return run

    return decorate


def signal_training(*more: str, **helps: str) -> Callable[[Command], Command]:
    batch_size = "Pictures, or windows of a series, in one step."
    return command(Settings, only=(*SIGNAL_SETTINGS, *more), batch_size=batch_size, **helps)


def _parameter(
    field: dataclasses.Field[Any], group: type[Group], help: str | None
) -> inspect.Parameter:
    default = "automatic" if field.metadata["auto"] else str(field.default or "")
    option = Option(
        flag(field.name),
        help=help or field.metadata["help"],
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
