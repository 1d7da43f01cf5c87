"""Where rnnlm parses a command line differently from Typer."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

from typer import BadParameter, Exit, Typer, echo
from typer.core import TyperCommand, TyperGroup, TyperOption

from rnnlm_cli.commands.terminal.help import help_text
from rnnlm_cli.commands.terminal.output import say

# Typer does not export this class, and its versions keep it in different modules.
UsageError: Any = BadParameter.__base__


class App(Typer):
    """Commands with our own help and messages."""

    def __init__(self, name: str, help: str) -> None:
        super().__init__(
            name=name,
            cls=_Group,
            help=help,
            add_completion=False,
            pretty_exceptions_enable=False,
            context_settings={"help_option_names": ["--help", "-h"]},
        )

    def command(self, *arguments: Any, **options: Any) -> Any:
        return super().command(*arguments, cls=_Command, **options)


class _Group(TyperGroup):
    def get_help(self, ctx: Any) -> str:
        return help_text(self, ctx.command_path)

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
        return help_text(self, ctx.command_path)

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
                say(f"Error: {option.opts[0]} takes one value, not {listed}. Give it once.", "red")
                raise Exit(2)


@contextlib.contextmanager
def _reporting_usage_errors(ctx: Any) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        say(f"Error: {error.format_message()}", "red")
        say(f"For help, run `{ctx.command_path} --help`.")
        raise Exit(2) from error
