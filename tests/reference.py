"""Writes docs/commands.md from the commands' own help: `make reference`."""

import typer.main

from rnnlm_cli.commands.app import app
from tests.tools import ROOT

PATH = ROOT / "docs" / "commands.md"
OPENING = """# Commands

Generated from `--help` by `make reference`.

Results go to stdout as UTF-8, and progress and advice to stderr. With `--json`, stdout is JSON
only, one object a line, with `null` for what is not a finite number. The exit status is 0 when
done, 2 for a fault in the input or flags, 130 when interrupted and 1 for anything else.
`RNNLM_DEBUG=1` turns an error into a traceback.
"""


def leaves(command, name):
    if not hasattr(command, "commands"):
        yield name, command
    for word, child in getattr(command, "commands", {}).items():
        yield from leaves(child, f"{name} {word}")


def _row(parameter):
    name = parameter.opts[0] if parameter.opts[0][0] == "-" else parameter.name.upper()
    default = (
        parameter.show_default if isinstance(parameter.show_default, str) else parameter.default
    )
    text = (parameter.help or "").replace("<", "\\<")
    return name, f"| `{name}` | {text} | {str(default or '').replace('<', chr(92) + '<')} |"


def reference():
    lines, seen = [OPENING], set()
    for name, command in leaves(typer.main.get_command(app), "rnnlm"):
        rows = [_row(parameter) for parameter in command.params]
        lines += [f"## {name}\n", command.help + "\n", "| | Meaning | Default |", "|---|---|---|"]
        lines += [row for _, row in rows if row not in seen]
        if shared := [f"`{flag}`" for flag, row in rows if row in seen]:
            lines.append(f"\nAs above: {', '.join(shared)}.")
        lines.append("")
        seen |= {row for _, row in rows}
    return "\n".join(lines)


if __name__ == "__main__":
    PATH.write_text(reference(), encoding="utf-8")
