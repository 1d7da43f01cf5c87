"""Writes docs/commands.md from the commands' own help: `make reference`."""

import typer.main

from rnnlm_cli.commands.app import app
from rnnlm_cli.commands.terminal.help import (
    description_and_examples,
    in_help_order,
    is_argument,
    shown_default,
)
from tests.tools import ROOT

PATH = ROOT / "docs" / "commands.md"
OPENING = """# Commands

Generated from `--help` by `make reference`.

Results go to stdout as UTF-8, and progress and advice to stderr. With `--json`, stdout is JSON
only, one object a line, with `null` for what is not a finite number. The exit status is 0 when
done, 2 for a fault in the input or flags, 130 when interrupted and 1 for anything else.
`RNNLM_DEBUG=1` turns an error into a traceback. On a terminal, long lines are wrapped between
words; output to a pipe or a file is not. `rnnlm --version` prints the version.
"""


def leaves(command, name):
    if not hasattr(command, "commands"):
        yield name, command
    for word, child in getattr(command, "commands", {}).items():
        yield from leaves(child, f"{name} {word}")


def _name(parameter):
    return parameter.name.upper() if is_argument(parameter) else parameter.opts[0]


def _row(parameter):
    if is_argument(parameter) or parameter.is_flag:
        usage = _name(parameter)
    else:
        usage = f"{_name(parameter)} {parameter.metavar}".replace("|", "\\|")
    return f"| `{usage}` | {parameter.help} | {shown_default(parameter)} |".replace("<", "\\<")


def reference():
    lines = [OPENING]
    seen = set()
    for name, command in leaves(typer.main.get_command(app), "rnnlm"):
        description, examples = description_and_examples(command)
        lines += [f"## {name}", "", description, ""]
        lines += [f"    {example}" for example in examples]
        lines += ["", "| | Meaning | Default |", "|---|---|---|"]
        shared = []
        for parameter in in_help_order(command):
            row = _row(parameter)
            if row in seen:
                shared.append(f"`{_name(parameter)}`")
            else:
                lines.append(row)
                seen.add(row)
        if shared:
            lines += ["", f"As above: {', '.join(shared)}."]
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PATH.write_text(reference(), encoding="utf-8")
