"""Writes docs/commands.md from the commands' own help: `make reference`."""

import typer.main

from rnnlm_cli.commands.app import app, arguments_first, description_and_examples, help_row, panel
from tests.tools import ROOT

PATH = ROOT / "docs" / "commands.md"
OPENING = """# Commands

Generated from `--help` by `make reference`. `rnnlm --version` prints the version.

Defaults are in [brackets]. A flag that several commands take is described under the first.
"""


def leaves(command, name):
    if not hasattr(command, "commands"):
        yield name, command
    for word, child in getattr(command, "commands", {}).items():
        yield from leaves(child, f"{name} {word}")


def reference():
    lines = [OPENING]
    described = set()
    for name, command in leaves(typer.main.get_command(app), "rnnlm"):
        description, examples = description_and_examples(command)
        lines += [f"## {name}", "", description, "", *(f"    {line}" for line in examples), ""]
        shared = []
        for parameter in sorted(arguments_first(command), key=lambda p: bool(panel(p))):
            usage, meaning = help_row(parameter)
            usage = usage.split(", ")[-1]  # without the short flag
            if (usage, meaning) in described:
                shared.append(f"`{usage.split()[0]}`")
            else:
                lines.append(f"- `{usage}`: " + meaning.replace("<", "\\<"))
                described.add((usage, meaning))
        if shared:
            lines.append(f"- As above: {', '.join(shared)}.")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PATH.write_text(reference(), encoding="utf-8")
