"""Flags that commands share, and the edge at which errors become a line and an exit status."""

import copy
import dataclasses
import functools
import inspect
import os
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer
from typer.core import TyperCommand, TyperOption

from rnnlm_cli.commands.output import say, silence
from rnnlm_cli.commands.progress import Display
from rnnlm_cli.errors import OUT_OF_MEMORY, InputError, RnnlmError
from rnnlm_cli.settings import group as settings_group
from rnnlm_cli.settings.group import Group, flag
from rnnlm_cli.settings.idle_flags import (
    ENCODING_FLAGS,
)
from rnnlm_cli.settings.training import SIGNAL_SETTINGS, Reading, Settings
from rnnlm_cli.text.normalise import harmless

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
    Path | None,
    Option(
        help="Validation text.",
        show_default="drawn from the corpus",
        rich_help_panel=Reading.__doc__,
    ),
]
Test = Annotated[
    Path | None,
    Option(help="Test text, kept in the run for `rnnlm eval`.", rich_help_panel=Reading.__doc__),
]
Command = Callable[..., None]

# All that the process has done so far is compute, so its CPU time says when it began.
PROCESS_STARTED = time.monotonic() - time.process_time()


class Strict(TyperCommand):
    """A flag that takes one value is refused if it is given two, since one would be dropped."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        collecting = copy.copy(self)
        collecting.params = [copy.copy(parameter) for parameter in self.params]
        single = [p for p in collecting.params if isinstance(p, TyperOption) and not p.multiple]
        for option in single:
            option.multiple = True
        found = collecting.make_parser(ctx).parse_args(args=list(args))[0]
        for option in single:
            if len(values := dict.fromkeys(found.get(str(option.name), ()))) > 1:
                listed = harmless(" and ".join(map(repr, values)))
                say(f"Error: {option.opts[0]} takes one value, not {listed}. Give it once.", "red")
                raise Exit(2)
        return super().parse_args(ctx, args)


class App(Typer):
    def command(self, *arguments: Any, **options: Any) -> Any:
        return super().command(*arguments, cls=Strict, **options)


def command(
    *groups: type[Group], without: Sequence[str] = (), first: Sequence[str] = (), **helps: str
) -> Callable[[Command], Command]:
    """Give a command a flag for each setting in `groups`, and friendly errors.

    Its `given` parameter receives the settings that the user typed, checked, and `display` is
    where its notes go. `helps` replace the help of settings that mean something else here.
    Those in `first` are listed on the first screen of the help, and those in `without` get no flag.
    """
    fields = {g: [f for f in dataclasses.fields(g) if f.name not in without] for g in groups}

    def decorate(function: Command) -> Command:
        wanted = inspect.signature(function).parameters

        @functools.wraps(function)
        def run(**arguments: Any) -> None:
            try:
                given: dict[str, Any] = {}
                for group in groups:
                    given |= group.checked({f.name: arguments.pop(f.name) for f in fields[group]})
                given |= {n: as_utf8(given[n]) for n in ("field", "extract", "label") if n in given}
                display = Display(PROCESS_STARTED)
                extras = {"given": given, "display": display}
                with display.showing_warnings():
                    function(**arguments, **{name: extras[name] for name in extras.keys() & wanted})
                sys.stdout.flush()
            except (RnnlmError, OSError, MemoryError, KeyboardInterrupt) as error:
                if os.environ.get("RNNLM_DEBUG"):
                    raise
                raise Exit(_report(error)) from error

        own = [p for p in wanted.values() if p.name not in ("given", "display")]
        added = [
            _parameter(f, None if f.name in first else group.__doc__, helps.get(f.name))
            for group in groups
            for f in fields[group]
        ]
        added.sort(key=lambda p: first.index(p.name) if p.name in first else len(first))
        own = [p.replace(kind=inspect.Parameter.KEYWORD_ONLY) for p in own]
        run.__signature__ = inspect.Signature(added + own)  # type: ignore[attr-defined]
        run.__annotations__ = {p.name: p.annotation for p in own + added}
        return run

    return decorate


def as_utf8(argument: str) -> str:
    """Arguments are UTF-8, like all other text, whatever the locale."""
    return os.fsencode(argument).decode(errors="replace")


def signal_training(**helps: str) -> Callable[[Command], Command]:
    helps["seed"] = "Fixes every random choice."
    wanted = (*SIGNAL_SETTINGS, *ENCODING_FLAGS)
    return command(Settings, without=[n for n in Settings.names() if n not in wanted], **helps)


def _parameter(
    field: dataclasses.Field[Any], panel: str | None, help: str | None
) -> inspect.Parameter:
    default = "automatic" if field.metadata["auto"] else str(field.default or "")
    option = Option(
        flag(field.name),
        help=help or field.metadata["help"],
        show_default=default or False,
        rich_help_panel=panel,
    )
    kind: Any = list[str] if field.type == settings_group.Texts else field.type
    return inspect.Parameter(
        field.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[kind | None, option],
    )


def _report(error: BaseException) -> int:
    if isinstance(error, BrokenPipeError):  # as after `| head`: the reader has all that it wants
        silence(sys.stdout)
        return 0
    if isinstance(error, KeyboardInterrupt):
        say(" ".join(["Interrupted.", *getattr(error, "__notes__", [])]))
        return 130
    say(f"Error: {OUT_OF_MEMORY if isinstance(error, MemoryError) else error}", "red")
    return 2 if isinstance(error, InputError) else 1
