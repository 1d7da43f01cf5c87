"""Results go to stdout and commentary to stderr. Users' text is never taken for markup."""

import dataclasses
import io
import json
import math
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from rnnlm_cli.text.normalise import CONTROL, harmless


class Unbreakable:
    """A stream for commentary. If its reader or its terminal goes away, the work goes on."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream or io.StringIO()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:
            silence(self._stream)
        return len(text)


def silence(stream: TextIO) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def say(message: str, style: str = "", file: TextIO | None = None) -> None:
    """A line of commentary, in colour on a terminal."""
    file = file or sys.stderr
    if style and file.isatty():
        from rich.console import Console
        from rich.text import Text

        Console(file=file, soft_wrap=True).print(Text(harmless(message), style))
    else:
        print(harmless(message), file=file, flush=True)


def print_json(result: Any) -> None:
    """One line. JSON has no infinity or NaN, so they become null."""
    if dataclasses.is_dataclass(result) and not isinstance(result, type):
        result = dataclasses.asdict(result)
    line = json.dumps(_finite(result), ensure_ascii=False)
    print(CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", line))


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def figure(value: float | None) -> str:
    """A perplexity, or the like, at a sensible precision."""
    if value is None:
        return "n/a"
    return format(value, ".3f" if abs(value) < 10 else ",.2f" if abs(value) < 1e7 else ".2e")


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else minutes
    return f"{hours}:{seconds:02}"


def print_rows(rows: Iterable[Sequence[str]], align: str, file: TextIO | None = None) -> None:
    """Aligned columns. `align` has '<' or '>' for each."""
    from rich.cells import cell_len

    cells = [[harmless(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (
            f"{cell:{side}{width - cell_len(cell) + len(cell)}}"
            for cell, side, width in zip(row, align, widths, strict=True)
        )
        print(("  " + "  ".join(padded)).rstrip(), file=file or sys.stdout)
