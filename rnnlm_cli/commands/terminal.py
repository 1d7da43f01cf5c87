"""How results and messages are laid out. Results go to stdout, and commentary to stderr.

Users' text is never taken for markup. Widths count terminal cells: a Chinese character takes two.
Rich's own tables and wrapping are not used, because they break a long path or command in two.
"""

import dataclasses
import json
import math
import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from typing import Any, TextIO

from rich.cells import cell_len

from rnnlm_cli.text.normalise import CONTROL, UNSPACED, harmless

Rows = Sequence[Sequence[str]]
_GAP = "  "  # before each column
_NARROWEST_REMARK = 24

_COLOURS = ("blue", "red", "green", "magenta", "cyan", "orange")

# Each pattern finds the parts of a line that stay together, with the spaces before them.
_WORD = r" *[^ ]+| +"
_SHELL_WORD = r""" *(?:'[^']*'|"[^"]*"|[^ ])+"""
_COMMAND = r"`[^`]+`[^ ]*|rnnlm .*"
_COMMAND_OR_WORD = rf" *`[^`]+`[^ ]*|(?:^ +|(?<=:) )rnnlm .*|{_WORD}"
_CHARACTER_OR_WORD = rf" *(?:[{UNSPACED}]|[^ {UNSPACED}]+)[，。、；：？！）》」』”’]*| +"


def silence(stream: TextIO) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def say(message: str, style: str = "") -> None:
    """Commentary. On a terminal it is wrapped, and in colour."""
    message = harmless(message)
    width = terminal_width(sys.stderr)
    if width:
        lines = [part for line in message.split("\n") for part in wrap_message(line, width)]
        message = "\n".join(lines)
    if width and style:
        from rich.console import Console
        from rich.text import Text

        Console(file=sys.stderr, soft_wrap=True).print(Text(message, style))
    else:
        print(message, file=sys.stderr, flush=True)


def show(result: str, indent: str = "  ") -> None:
    """A result. On a terminal, a line that is too long goes on after `indent`."""
    width = terminal_width(sys.stdout)
    for line in harmless(result).split("\n"):
        print("\n".join(wrap(line, width, indent)) if width else line)


def print_verbatim(text: str) -> None:
    """A pipe or a file gets it just as it is, with its own line ends."""
    text = text.removeprefix("\ufeff")
    if sys.stdout.isatty():
        text = harmless(text.replace("\r\n", "\n"))
    sys.stdout.buffer.write(text.encode(errors="replace"))
    sys.stdout.buffer.flush()


class TextStream:
    """As `show`, for a text that arrives in pieces."""

    def __init__(self) -> None:
        self._unfinished_line = ""

    def write(self, piece: str) -> None:
        width = terminal_width(sys.stdout)
        if not width:
            print(harmless(piece), end="", flush=True)
            return
        # A line is held back until it is full, because its last word may still grow.
        text = self._unfinished_line + harmless(piece)
        lines = [part for line in text.split("\n") for part in wrap(line, width, "  ")]
        self._unfinished_line = lines.pop()
        for line in lines:
            print(line.rstrip(" "), flush=True)


def print_json(result: Any) -> None:
    print(as_json_line(result))


def as_json_line(result: Any) -> str:
    """JSON has no infinity or NaN, so they become null."""
    if dataclasses.is_dataclass(result) and not isinstance(result, type):
        result = dataclasses.asdict(result)
    line = json.dumps(_finite(result), ensure_ascii=False)
    return CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", line)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value


def figure(value: float | None) -> str:
    """A perplexity, or the like, at a sensible precision."""
    if value is None:
        return "n/a"
    if abs(value) < 10:
        return f"{value:.3f}"
    if abs(value) < 1e7:
        return f"{value:,.2f}"
    return f"{value:.2e}"


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}:{minutes:02}:{seconds:02}"
    return f"{minutes}:{seconds:02}"


def print_rows(rows: Rows, align: str, file: TextIO | None = None) -> None:
    """Rows that end in a remark, which is wrapped. `align` has '<' or '>' for each column."""
    file = file or sys.stdout
    for line in row_lines(rows, align, terminal_width(file)):
        print(line, file=file)


def row_lines(rows: Rows, align: str, width: int | None) -> list[str]:
    widths = column_widths(rows)
    remarks_start = sum(widths[:-1]) + len(_GAP)
    is_too_wide = width and sum(widths) > width
    if width and is_too_wide and width - remarks_start < _NARROWEST_REMARK and len(align) > 2:
        joined = [[*row[:-2], _GAP.join(row[-2:])] for row in rows]
        return row_lines(joined, align[:-2] + "<", width)
    lines = []
    for row in rows:
        line = ""
        for cell, side, room in zip(map(harmless, row), align, widths, strict=True):
            padding = " " * (room - cell_len(_GAP + cell))
            line += _GAP + (cell + padding if side == "<" else padding + cell)
        line = line.rstrip()
        lines += wrap(line, width, " " * remarks_start) if width and is_too_wide else [line]
    return lines


def print_table(rows: Rows, align: str) -> None:
    """A header and rows. Columns that do not fit go on below, beside the first column again."""
    width = terminal_width(sys.stdout)
    widths = column_widths(rows)
    count = len(align)
    while width and count > 2 and sum(widths[:count]) > width:
        count -= 1
    print_rows([row[:count] for row in rows], align[:count])
    if count < len(align):
        print()
        print_table([[row[0], *row[count:]] for row in rows], align[0] + align[count:])


def column_widths(rows: Rows) -> list[int]:
    """Each includes the gap before the column."""
    columns = zip(*rows, strict=True)
    return [max(cell_len(_GAP + harmless(cell)) for cell in column) for column in columns]


def print_chart(
    lines: Mapping[str, tuple[Sequence[float], Sequence[float]]],
    x_ticks: Mapping[float, str],
    y_ticks: Mapping[float, str] | None = None,
    markers: str = "•x+o*#",  # these tell the lines apart where there is no colour
) -> None:
    """`lines` maps a name to its x and y values. Ticks map a place to its label."""
    import plotext

    plotext.clear_figure()
    plotext.theme("clear")
    plotext.limit_size(False, False)
    plotext.plot_size(min(100, terminal_width(sys.stdout) or 80), 18)
    legend = []
    for index, (name, (x, y)) in enumerate(lines.items()):
        marker = markers[index % len(markers)]
        plotext.plot(list(x), list(y), marker=marker, color=_COLOURS[index % len(_COLOURS)])
        legend.append(f"{marker} {name}")
    plotext.xticks(list(x_ticks), [harmless(label) for label in x_ticks.values()])
    if y_ticks:
        plotext.yticks(list(y_ticks), list(y_ticks.values()))
        plotext.ylim(min(y_ticks), max(y_ticks))
    chart = plotext.build().rstrip("\n")
    print(chart if sys.stdout.isatty() else plotext.uncolorize(chart))
    show("  " + "   ".join(legend))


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
    return _fill(re.findall(_WORD, line.expandtabs()), width, indent)


def wrap_message(line: str, width: int) -> list[str]:
    """As `wrap`, with a hanging indent, but a suggested command stays safe to copy.

    A command stands in backticks, or begins with "rnnlm" after an indent or a colon.
    """
    indent = " " * (len(line) - len(line.lstrip(" ")) + 2)
    lines = []
    for filled in _fill(re.findall(_COMMAND_OR_WORD, line), width, indent):
        is_long_command = cell_len(filled) > width and re.fullmatch(_COMMAND, filled.strip())
        if is_long_command and sys.platform != "win32":  # whose shells continue a line differently
            *unfinished, last = _fill(re.findall(_SHELL_WORD, filled), width - len(" \\"), indent)
            lines += [part + " \\" for part in unfinished] + [last]
        else:
            lines.append(filled)
    return lines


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
