"""Breaking lines between words. Widths count terminal cells: a Chinese character takes two."""

import os
import re
import shutil
import sys
from typing import TextIO

from rich.cells import cell_len

from rnnlm_cli.text.normalise import UNSPACED

# Each pattern finds the parts of a line that stay together, with the spaces before them.
_WORD = r" *[^ ]+| +"
_SHELL_WORD = r""" *(?:'[^']*'|"[^"]*"|[^ ])+"""
_COMMAND = r"`[^`]+`[^ ]*|rnnlm .*"
_COMMAND_OR_WORD = rf" *`[^`]+`[^ ]*|(?:^ +|(?<=:) )rnnlm .*|{_WORD}"
_CHARACTER_OR_WORD = rf" *(?:[{UNSPACED}]|[^ {UNSPACED}]+)[，。、；：？！）》」』”’]*| +"


def terminal_width(file: TextIO) -> int | None:
    """None for a pipe or a file, whose lines are never wrapped."""
    if not file.isatty():
        return None
    try:
        columns = os.get_terminal_size(file.fileno()).columns
    except OSError:
        columns = 0
    return columns or shutil.get_terminal_size().columns


def wrap(line: str, width: int, indent: str = "") -> list[str]:
    """Lines that fit in `width`. All but the first begin with `indent`.

    A word that is wider than a whole line, such as a long path, stays whole, so it can be copied.
    """
    line = line.expandtabs()
    return _fill(re.findall(_WORD, line), width, indent)


def wrap_message(line: str, width: int) -> list[str]:
    """As `wrap`, with a hanging indent, but a suggested command stays safe to copy.

    A command stands in backticks, or begins with "rnnlm" after an indent or a colon.
    """
    indent = " " * (len(line) - len(line.lstrip(" ")) + 2)
    lines = []
    for filled in _fill(re.findall(_COMMAND_OR_WORD, line), width, indent):
        if cell_len(filled) > width and re.fullmatch(_COMMAND, filled.strip()):
            lines += _wrap_command(filled, width, indent)
        else:
            lines.append(filled)
    return lines


def _wrap_command(command: str, width: int, indent: str) -> list[str]:
    if sys.platform == "win32":  # its two shells continue a line in different ways
        return [command]
    *unfinished, last = _fill(re.findall(_SHELL_WORD, command), width - len(" \\"), indent)
    return [line + " \\" for line in unfinished] + [last]


def _fill(words: list[str], width: int, indent: str) -> list[str]:
    lines = [""]
    for word in words:
        for part in _parts(word, width - len(indent)):
            if lines[-1] and part.strip() and cell_len(lines[-1] + part) > width:
                lines.append(indent + part.lstrip(" "))
            else:
                lines[-1] += part
    return lines


def _parts(word: str, width: int) -> list[str]:
    """Chinese has no spaces, so a long stretch of it may break between any two characters."""
    is_path_or_command = "/" in word or " " in word.strip()
    if cell_len(word) <= width or is_path_or_command:
        return [word]
    return re.findall(_CHARACTER_OR_WORD, word)
