"""Flags that commands share, and the edge at which errors become a line and an exit status."""

import functools
import glob
import inspect
import os
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from rnnlm_cli.commands.progress import Display
from rnnlm_cli.commands.terminal import say, silence
from rnnlm_cli.errors import OUT_OF_MEMORY, InputError, RnnlmError
from rnnlm_cli.settings.group import Group, flag, warn_of_idle_flags
from rnnlm_cli.settings.group import Texts as RepeatedText
from rnnlm_cli.settings.inference import Recalling, Using
from rnnlm_cli.settings.training import (
    ENCODING_FLAGS,
    SIGNAL_SETTINGS,
    Operating,
    Reading,
    Settings,
)
from rnnlm_cli.system import restoring_umask


def _model_option(help: str) -> Any:
    return Option("--model", "-m", metavar="RUN", help=help, show_default="the newest run")


Model = Annotated[Path | None, _model_option("A run folder, .rnnlm file or ARPA file.")]
Network = Annotated[Path | None, _model_option("A run folder or .rnnlm file.")]
Networks = Annotated[
    list[Path] | None, _model_option("A run folder or .rnnlm file. Repeat it to compare models.")
]
RunFolder = Annotated[Path | None, _model_option("A run folder.")]
Texts = Annotated[
    list[Path] | None,
    Argument(help="Files or folders; - is standard input.", show_default="held-out text"),
]
Cache = Annotated[
    bool,
    Option(
        "--cache",
        help="Recall the text that has been read or written so far.",
        rich_help_panel=Recalling.__doc__,
    ),
]
Block = Annotated[
    Path | None,
    Option(metavar="FILE", help="Never suggest these words or phrases. Put one on each line."),
]
Json = Annotated[bool, Option("--json", help="Print JSON, and nothing else, on stdout.")]
Out = Annotated[
    Path | None,
    Option(metavar="DIR", help="The new run's folder.", show_default="runs/<file name>"),
]
Valid = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help="Validation text.",
        show_default="drawn from the corpus",
        rich_help_panel=Reading.__doc__,
    ),
]
Test = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help="Test text, kept in the run for `rnnlm eval`.",
        rich_help_panel=Reading.__doc__,
    ),
]
Config = Annotated[
    Path | None,
    Option(
        "--config",
        metavar="FILE",
        help="Read settings from TOML. Flags override them.",
        rich_help_panel=Operating.__doc__,
    ),
]
Command = Callable[..., None]
IN_NUMPY: dict[str, Any] = {
    "threads": "Threads for fitting a mixture. For the rest, numpy chooses its own.",
    "device": "The device for fitting a mixture. The rest runs on the CPU.",
}

# All that the process has done so far is compute, so its CPU time says when it began.
PROCESS_STARTED = time.monotonic() - time.process_time()
_WORK_WITHOUT_TEXT = (
    "eval_command", "score", "sample", "complete", "decode", "gradients", "report", "shrink",
    "export",
)  # fmt: skip
_PATH_SETTINGS = ("mix", "fit_on", "tokenizer")
# These settings are compared with the user's text, so they must be decoded as it is.
_TEXT_SETTINGS = ("field", "extract", "label", "pattern", "blank", "separator", "group", "prefix")


def command(
    without: Iterable[str] = (), first: Sequence[str] = (), **helps: str
) -> Callable[[Command], Command]:
    """Give a command friendly errors, and a flag for each setting in the groups that it takes.

    Its `display` shows its notes and its progress. `helps` replace the help of settings that mean
    something else here. Those in `first` lead the help, and those in `without` get no flag.
    """

    def decorate(function: Command) -> Command:
        wanted = inspect.signature(function).parameters
        groups = {name: p.annotation for name, p in wanted.items() if _is_group(p.annotation)}
        settings = {
            name: _parameter(group, name, name in first, helps.get(name))
            for group in groups.values()
            for name in group.fields()
            if name not in without
        }

        @functools.wraps(function)
        def run(**arguments: Any) -> None:

            try:
                if sys.platform == "win32":
                    arguments = expanded_paths(arguments)
                typed = {name: _decoded(name, arguments.pop(name)) for name in settings}
                own_arguments = dict(arguments)
                for parameter, group in groups.items():
                    arguments[parameter] = group.of(**{n: typed.get(n) for n in group.fields()})
                display = Display(PROCESS_STARTED)
                if "display" in wanted:
                    arguments["display"] = display
                with restoring_umask(), display.showing_warnings():
                    _warn_of_idle_arguments(function.__name__, typed | own_arguments)
                    function(**arguments)
                    sys.stdout.flush()
            except (RnnlmError, OSError, MemoryError, KeyboardInterrupt) as error:
                if os.environ.get("RNNLM_DEBUG"):
                    raise
                raise Exit(_report(error)) from error

        # Typer reads the flags from the signature.
        own = [
            parameter.replace(kind=Parameter.KEYWORD_ONLY)
            for parameter in wanted.values()
            if parameter.name not in (*groups, "display")
        ]
        parameters = [settings[name] for name in dict.fromkeys([*first, *settings])] + own
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def _is_group(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Group)


def _warn_of_idle_arguments(command: str, arguments: dict[str, Any]) -> None:
    typed = {name: value for name, value in arguments.items() if value is not None}
    facts: dict[str, Any] = {"has_hotwords": "hotwords" in typed}
    if command == "sample":
        facts |= typed | {"has_beam": "beam" in typed}
    if command in _WORK_WITHOUT_TEXT:
        facts["reads_text"] = any(
            typed.get(name) for name in ("text", "simulate", "fit_on", "remember")
        )
        files = [typed.get(name) for name in ("model", "mix", "hotwords", "reference", "block")]
        named = [Path(file) for file in files if isinstance(file, str | Path)]
        has_text_file = any(file.is_file() and file.suffix != ".rnnlm" for file in named)
        facts["reads_file"] = facts["reads_text"] or has_text_file
    if command == "decode":
        ending = typed.get("out", Path()).suffix.lower()
        facts["gives_times"] = typed["as_json"] or ending in (".jsonl", ".ctm", ".srt")
    warn_of_idle_flags(typed, command=command, **facts)


def signal_training(**helps: str) -> Callable[[Command], Command]:
    """As `command`, with the settings that bear on series and images."""
    wanted = (*SIGNAL_SETTINGS, *ENCODING_FLAGS)
    unwanted = [name for name in Settings.fields() if name not in wanted]
    return command(without=unwanted, seed="Fixes every random choice.", **helps)


def require_out(out: Path, inputs: Sequence[Path | None], model: Path, using: Using) -> None:
    """For a command that also reads `--mix`, `--fit-on` and `--remember`."""
    from rnnlm_cli.storage.folders import require_safe_output
    from rnnlm_cli.text.readers import expand

    models = [model, Path(using.mix)] if using.mix else [model]
    texts = expand([Path(name) for name in (using.fit_on, *using.remember) if name])
    require_safe_output(out, [*inputs, *texts], models)


def expanded_paths(arguments: dict[str, Any]) -> dict[str, Any]:
    """With ~, * and ? in paths expanded, as a shell does on other systems."""
    expanded = dict(arguments)
    for name, value in arguments.items():
        if name == "remember" and value:
            expanded[name] = [str(match) for path in value for match in _matches(Path(path))]
        elif isinstance(value, list | tuple) and all(isinstance(item, Path) for item in value):
            expanded[name] = [match for path in value for match in _matches(path)]
        elif isinstance(value, Path) or (value and name in _PATH_SETTINGS):
            first, *others = _matches(Path(value))
            if others:
                raise InputError(f"{value} matches several files, and only one can be given here.")
            if first != Path(value):
                expanded[name] = first
    return expanded


def _matches(path: Path) -> list[Path]:
    path = Path(os.path.expanduser(path))  # noqa: PTH111  # unlike pathlib's, it never raises
    found = [] if path.exists() else glob.glob(str(path), recursive=True)  # noqa: PTH207
    return sorted(map(Path, found)) or [path]


def as_utf8(argument: str) -> str:
    """Arguments are UTF-8, like all other text, whatever the locale."""
    return os.fsencode(argument).decode(errors="replace")


def _decoded(name: str, value: Any) -> Any:
    return as_utf8(value) if value and name.removeprefix("like_") in _TEXT_SETTINGS else value


def _parameter(group: type[Group], name: str, leads: bool, help: str | None) -> Parameter:
    """Its default is None, so that a command can tell which settings the user gave."""
    field = group.fields()[name]
    declarer = next(each for each in group.__mro__ if name in each.__annotations__)
    metavars: dict[Any, str] = {int: "N", float: "X"}
    default = "" if field.type in (bool, RepeatedText) else str(field.default)
    option = Option(
        flag(field.name),
        metavar=metavars.get(field.type, field.metadata["metavar"]),
        help=help or field.metadata["help"],
        show_default="automatic" if field.metadata["auto"] else default,
        rich_help_panel=None if leads else declarer.__doc__,
    )
    kind: Any = list[str] if field.type == RepeatedText else field.type
    annotation = Annotated[kind | None, option]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _report(error: BaseException) -> int:
    """Tell the user what went wrong, and return the exit status."""
    if isinstance(error, BrokenPipeError):  # as after `| head`: the reader has all that it wants
        silence(sys.stdout)
        return 0
    if isinstance(error, KeyboardInterrupt):
        say(" ".join(["Interrupted.", *getattr(error, "__notes__", [])]))
        return 130
    message = OUT_OF_MEMORY if isinstance(error, MemoryError) else str(error)
    say(f"Error: {message}", "red")
    return 2 if isinstance(error, InputError) else 1
