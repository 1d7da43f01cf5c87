"""Writes docs/commands.md from the commands' own help: `make reference`."""

from collections import defaultdict

import typer.main

from rnnlm_cli.commands.app import app, arguments_first, description_and_examples, help_row, panel
from tests.tools import ROOT

PATH = ROOT / "docs" / "commands.md"
OPENING = """# Commands

Generated from `--help` by `make reference`.

Results go to stdout as UTF-8, and progress and advice to stderr. With `--json`, stdout is JSON
only, one object a line, with `null` for what is not a finite number. The exit status is 0 when
done, 2 for a fault in the input or flags, 130 when interrupted and 1 for anything else.
`RNNLM_DEBUG=1` turns an error into a traceback. On a terminal, long lines are wrapped between
words; output to a pipe or a file is not. `rnnlm --version` prints the version.

Defaults are in [brackets]. Flags that several commands take are described once.
"""


def leaves(command, name):
    if not hasattr(command, "commands"):
        yield name, command
    for word, child in getattr(command, "commands", {}).items():
        yield from leaves(child, f"{name} {word}")


def _item(parameter):
    name, meaning = help_row(parameter)
    return f"- `{name.split(', ')[-1]}`: {meaning}".replace("<", "\\<")


def _shared_groups(commands):
    """The sections of the help that several commands have, with the flags of the first."""
    found = defaultdict(list)
    for command in commands:
        for heading in dict.fromkeys(filter(None, map(panel, command.params))):
            found[heading].append([p for p in command.params if panel(p) == heading])
    return {
        heading: uses[0]
        for heading, uses in found.items()
        if any(_names(other) & _names(uses[0]) for other in uses[1:])
    }


def _names(parameters):
    return {p.opts[0] if p.param_type_name == "option" else p.name.upper() for p in parameters}


def _section(name, command, groups, described):
    description, examples = description_and_examples(command)
    lines = [f"## {name}", "", description, "", *(f"    {line}" for line in examples), ""]
    whole = [
        heading for heading, group in groups.items() if _names(group) <= _names(command.params)
    ]
    also = [f"[{heading}](#{heading.lower().replace(' ', '-')})" for heading in whole]
    in_whole_groups = {_item(p) for heading in whole for p in groups[heading]}
    for parameter in arguments_first(command):
        if _item(parameter) not in described:
            lines.append(_item(parameter))
            described.add(_item(parameter))
        elif _item(parameter) not in in_whole_groups:
            also += [f"`{flag}`" for flag in _names([parameter])]
    return "\n".join([*lines, f"- Also: {', '.join(also)}.", ""])


def reference():
    commands = dict(leaves(typer.main.get_command(app), "rnnlm"))
    groups = _shared_groups(commands.values())
    described = {_item(parameter) for group in groups.values() for parameter in group}
    sections = [_section(name, command, groups, described) for name, command in commands.items()]
    sections.append("## Groups of flags\n")
    for heading, group in groups.items():
        sections.append("\n".join([f"### {heading}", "", *map(_item, group), ""]))
    return "\n".join([OPENING, *sections])


if __name__ == "__main__":
    PATH.write_text(reference(), encoding="utf-8")
