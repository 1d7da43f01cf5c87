"""The text of --help. Typer's own has boxes and type names, which make it twice as long.

A command's docstring gives its description and, after a blank line, its examples.
"""

import shutil
from typing import Any

from typer import style

from rnnlm_cli.commands.terminal.tables import row_lines
from rnnlm_cli.commands.terminal.wrapping import wrap, wrap_message

Sections = dict[str, list[tuple[str, str]]]  # under each heading, names and their meanings
_WIDEST = 100


def help_text(command: Any, path: str) -> str:
    """`command` is a command or a group of Typer's, and `path` is how the user calls it."""
    width = min(_WIDEST, shutil.get_terminal_size().columns)
    description, examples = description_and_examples(command)
    lines = wrap(_usage(command, path), width, "  ")
    lines += wrap(description, width)
    if examples:
        lines += _heading("Examples")
    for example in examples:
        lines += wrap_message("  " + example, width)
    sections = _commands(command) if hasattr(command, "commands") else _flags(command)
    for heading, rows in sections.items():
        lines += _heading(heading)
        lines += row_lines(rows, "<<", width)
    return "\n".join(lines)


def description_and_examples(command: Any) -> tuple[str, list[str]]:
    description, _, examples = command.help.partition("\n\n")
    return " ".join(description.split()), [line.strip() for line in examples.splitlines()]


def in_help_order(command: Any) -> list[Any]:
    """The arguments, then the common flags, then the flags of each section."""
    return sorted(command.params, key=lambda p: (not is_argument(p), bool(_section(p, ""))))


def is_argument(parameter: Any) -> bool:
    return parameter.param_type_name == "argument"


def shown_default(parameter: Any) -> str:
    if isinstance(parameter.show_default, str):
        return parameter.show_default
    return str(parameter.default or "")


def _heading(text: str) -> list[str]:
    return ["", style(f"{text}:", bold=True)]


def _usage(command: Any, path: str) -> str:
    words = ["Usage:", path]
    if hasattr(command, "commands"):
        words.append("COMMAND")
    for argument in filter(is_argument, command.params):
        words.append(_name(argument) if argument.required else f"[{_name(argument)}]")
    return " ".join([*words, "[FLAGS]"])


def _commands(group: Any) -> Sections:
    sections: Sections = {}
    for name, command in group.commands.items():
        description, _ = description_and_examples(command)
        first_sentence = description.split(". ")[0].removesuffix(".") + "."
        sections.setdefault(_section(command, "Commands"), []).append((name, first_sentence))
    flags = [(_name(flag), flag.help) for flag in group.params]
    sections["Flags"] = [*flags, ("-h, --help", "Show this help. Each command has its own.")]
    return sections


def _flags(command: Any) -> Sections:
    common = "Common flags, with their [defaults]"
    sections: Sections = {}
    for parameter in in_help_order(command):
        default = shown_default(parameter)
        meaning = f"{parameter.help} [{default}]" if default else parameter.help
        sections.setdefault(_section(parameter, common), []).append((_name(parameter), meaning))
    sections[common].append(("-h, --help", "Show this help."))
    return sections


def _section(item: Any, usual: str) -> str:
    # Where no panel was named, Typer may hold a placeholder in place of None.
    return item.rich_help_panel if isinstance(item.rich_help_panel, str) else usual


def _name(parameter: Any) -> str:
    if is_argument(parameter):
        name = parameter.name.upper()
        return name if parameter.nargs == 1 else f"{name}..."
    flags = ", ".join(sorted(parameter.opts, key=len))
    return flags if parameter.is_flag else f"{flags} {parameter.metavar}"
