"""The `rnnlm` command: its list of commands, its help, and the start of its process.

Each command imports its library when it runs, so --help is quick. A command's docstring gives its
description and, after a blank line, its examples.
"""

import contextlib
import copy
import errno
import io
import shutil
import signal
import sys
from collections.abc import Callable, Iterator
from typing import Any, TextIO

from typer import BadParameter, Exit, Option, Typer, echo, style
from typer.core import TyperCommand, TyperGroup, TyperOption

from rnnlm_cli.commands import images, series
from rnnlm_cli.commands.choose import choose
from rnnlm_cli.commands.compare import compare
from rnnlm_cli.commands.complete import complete
from rnnlm_cli.commands.decode import decode
from rnnlm_cli.commands.eval import eval_command
from rnnlm_cli.commands.export import export
from rnnlm_cli.commands.flags import Command
from rnnlm_cli.commands.gradients import gradients
from rnnlm_cli.commands.report import report
from rnnlm_cli.commands.rescore import rescore
from rnnlm_cli.commands.runs import runs
from rnnlm_cli.commands.sample import sample
from rnnlm_cli.commands.score import score
from rnnlm_cli.commands.select import select
from rnnlm_cli.commands.shrink import shrink
from rnnlm_cli.commands.terminal import row_lines, say, silence, wrap, wrap_message
from rnnlm_cli.commands.train import ngram, train
from rnnlm_cli.system import give_way_when_crowded, stop_signals, tune_process

VERSION = "0.4.0"  # pyproject.toml reads it from here
_HELP = """Train a recurrent language model on your own text, and put it to work.

    rnnlm train corpus.txt
    rnnlm eval
    rnnlm sample --prompt "Once upon"
    """
_WIDEST_HELP = 100
# Typer does not export this class, and its versions keep it in different modules.
UsageError: Any = BadParameter.__base__
Sections = dict[str, list[tuple[str, str]]]  # under each heading, names and their meanings


def main() -> None:
    tune_process()
    give_way_when_crowded()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    sys.stdout = _GuardedStream(sys.stdout, is_needed=True)
    sys.stderr = _GuardedStream(sys.stderr, is_needed=False)
    for number in stop_signals():
        signal.signal(number, signal.default_int_handler)
    # On Windows, Typer would expand patterns and prompts too. See `flags.expanded_paths`.
    app(prog_name="rnnlm", windows_expand_args=False)


class _GuardedStream:
    """A stream whose reader may go away. Unless the stream is needed, the work then goes on."""

    def __init__(self, stream: TextIO | None, is_needed: bool) -> None:
        self._stream = stream or io.StringIO()
        self._is_needed = is_needed

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._call(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._call(self._stream.flush)

    def _call(self, method: Callable[..., object], *arguments: str) -> None:
        try:
            method(*arguments)
        except OSError as error:
            if not self._is_needed:
                silence(self._stream)
            elif error.errno == errno.EINVAL:  # which is how Windows reports a closed pipe
                raise BrokenPipeError(errno.EPIPE, "Broken pipe") from error
            else:
                raise


class _Group(TyperGroup):
    def get_help(self, ctx: Any) -> str:
        sections: Sections = {}
        for name, command in self.commands.items():
            description, _ = description_and_examples(command)
            first_sentence = description.split(". ")[0].removesuffix(".") + "."
            sections.setdefault(panel(command) or "Commands", []).append((name, first_sentence))
        sections["Flags"] = [help_row(flag) for flag in self.params]
        sections["Flags"].append(("-h, --help", "Show this help. Each command has its own."))
        return _help_text(self, [ctx.command_path, "COMMAND"], sections)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not args:
            echo(self.get_help(ctx))
            raise Exit(2)
        with _reporting_usage_errors(ctx):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with _reporting_usage_errors(ctx):  # such as a command that does not exist
            return super().invoke(ctx)


class _Command(TyperCommand):
    def get_help(self, ctx: Any) -> str:
        usage = [ctx.command_path]
        common = "Common flags, with their [defaults]"
        sections: Sections = {common: []}
        for parameter in arguments_first(self):
            name, meaning = help_row(parameter)
            sections.setdefault(panel(parameter) or common, []).append((name, meaning))
            if not isinstance(parameter, TyperOption):
                usage.append(name if parameter.required else f"[{name}]")
        sections[common].append(("-h, --help", "Show this help."))
        return _help_text(self, usage, sections)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        with _reporting_usage_errors(ctx):
            self._refuse_two_values(ctx, args)
            return super().parse_args(ctx, args)

    def _refuse_two_values(self, ctx: Any, args: list[str]) -> None:
        """Typer would keep the last value of a repeated flag, and drop the others."""
        collector = copy.copy(self)  # a copy of this command whose flags all keep every value
        collector.params = [copy.copy(parameter) for parameter in self.params]
        single = [p for p in collector.params if isinstance(p, TyperOption) and not p.multiple]
        for option in single:
            option.multiple = True
        found, _, _ = collector.make_parser(ctx).parse_args(args=list(args))
        for option in single:
            values = dict.fromkeys(found.get(str(option.name), ()))
            if len(values) > 1:
                listed = " and ".join(map(repr, values))
                raise UsageError(f"{option.opts[0]} takes one value, not {listed}. Give it once.")


@contextlib.contextmanager
def _reporting_usage_errors(ctx: Any) -> Iterator[None]:
    """Older versions of Typer would send the escape codes in a file's name to the terminal."""
    try:
        yield
    except UsageError as error:
        say(f"Error: {error.format_message()}", "red")
        say(f"For help, run `{ctx.command_path} --help`.")
        raise Exit(2) from error


def _help_text(command: Any, usage: list[str], sections: Sections) -> str:
    """Typer's own help has boxes and type names, which make it half as long again."""
    width = min(_WIDEST_HELP, shutil.get_terminal_size().columns)
    description, examples = description_and_examples(command)
    lines = wrap(f"Usage: {' '.join(usage)} [FLAGS]", width, "  ") + wrap(description, width)
    lines += ["", style("Examples:", bold=True)]
    for example in examples:
        lines += wrap_message("  " + example, width)
    for heading, rows in sections.items():
        lines += ["", style(f"{heading}:", bold=True), *row_lines(rows, "<<", width)]
    return "\n".join(lines)


def description_and_examples(command: Any) -> tuple[str, list[str]]:
    description, _, examples = command.help.partition("\n\n")
    return " ".join(description.split()), [line.strip() for line in examples.splitlines()]


def arguments_first(command: Any) -> list[Any]:
    return sorted(command.params, key=lambda parameter: isinstance(parameter, TyperOption))


def panel(item: Any) -> str:
    # Where no panel was named, Typer may hold a placeholder in place of None.
    return item.rich_help_panel if isinstance(item.rich_help_panel, str) else ""


def help_row(parameter: Any) -> tuple[str, str]:
    """How an argument or a flag is written, and its meaning with its default."""
    if isinstance(parameter, TyperOption):
        flags = ", ".join(sorted(parameter.opts, key=len))
        name = flags if parameter.is_flag else f"{flags} {parameter.metavar}"
    else:
        name = parameter.name.upper() + ("" if parameter.nargs == 1 else "...")
    is_described = isinstance(parameter.show_default, str)
    default = parameter.show_default if is_described else parameter.default
    return name, f"{parameter.help} [{default}]" if default else str(parameter.help)


def _group(name: str, help: str, panels: dict[str, list[Command]]) -> Typer:
    group = Typer(
        name=name,
        cls=_Group,
        help=help,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["--help", "-h"]},
    )
    for heading, commands in panels.items():
        for command in commands:
            word = command.__name__.removesuffix("_command")
            group.command(word, cls=_Command, rich_help_panel=heading)(command)
    return group


_PANELS = {
    "Language models": [
        train, eval_command, sample, complete, score, select, decode, rescore, choose, ngram,
        shrink, export,
    ],
    "Looking inside": [runs, compare, gradients, report],
}  # fmt: skip
app = _group("rnnlm", _HELP, _PANELS)
for subgroup in (
    _group("series", series.HELP, {"Commands": [series.train, series.forecast]}),
    _group(
        "images", images.HELP, {"Commands": [images.train, images.eval_command, images.classify]}
    ),
):
    app.add_typer(subgroup, rich_help_panel="Other sequences")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"rnnlm {VERSION}")
        raise Exit


@app.callback()
def _flags_before_the_command(
    version: bool = Option(False, "--version", callback=_show_version, help="Show the version."),
) -> None:
    pass
