"""Results go to stdout and commentary to stderr. Users' text is never taken for markup."""

import dataclasses
import errno
import io
import json
import math
import os
import sys
from typing import Any, TextIO

from rnnlm_cli.commands.terminal.wrapping import terminal_width, wrap, wrap_message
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


class PipeAware:
    """A stream for results. Windows reports a closed pipe as an invalid argument."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        return self._call(self._stream.write, text)

    def flush(self) -> None:
        self._call(self._stream.flush)

    def _call(self, method: Any, *arguments: str) -> Any:
        try:
            return method(*arguments)
        except OSError as error:
            if error.errno == errno.EINVAL:
                raise BrokenPipeError from error
            raise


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
