"""Draws the events of long work: bars on a terminal, plain lines anywhere else."""

import contextlib
import math
import sys
import warnings
from collections.abc import Iterator
from typing import Any, Self

from rich import filesize
from rich.cells import cell_len

from rnnlm_cli.commands.terminal import duration, figure, print_rows, say, terminal_width, wrap
from rnnlm_cli.errors import RnnlmWarning
from rnnlm_cli.events import Check, Watcher, perplexity
from rnnlm_cli.text.normalise import harmless

_NOTEBOOK_WIDTH = 100
_QUIET_SECONDS = 30  # without a terminal, the longest time between two lines


def is_notebook() -> bool:
    return type(sys.stdout).__module__.startswith("ipykernel")


class Display(Watcher):
    # Series and images have others.
    measure = "perplexity"
    unit = "tokens"

    def __init__(self, started: float | None = None) -> None:
        super().__init__(started)
        self._terminal = sys.stderr.isatty() or is_notebook()  # both can draw a line anew
        self._bar: Any = None
        self._stage = ""
        self._shown_sequences: list[str] = []
        self._begin_a_run()

    def _begin_a_run(self) -> None:
        self._has_heading = False
        self._last_line = self.clock()
        self._first: tuple[float, float] | None = None  # time and progress of the first step
        self._tokens = 0
        self._loss = math.nan  # a running mean

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close_bar()

    def note(self, message: str) -> None:
        self._say(message, "dim")

    @contextlib.contextmanager
    def showing_warnings(self) -> Iterator[None]:
        """Within it, each of the library's warnings becomes a line, once."""
        shown = set()
        usual = warnings.showwarning

        def show(message: Warning | str, category: type[Warning], *place: Any) -> None:
            if category is not RnnlmWarning:
                usual(message, category, *place)
            elif str(message) not in shown:
                shown.add(str(message))
                self._say(f"Warning: {message}", "yellow")

        with warnings.catch_warnings(action="always", category=RnnlmWarning):
            warnings.showwarning = show  # type: ignore[assignment]
            yield

    def preparing(self, stage: str, done_bytes: int, total_bytes: int | None) -> None:
        if self._terminal:
            self._open_bar(stage, total=total_bytes, unit="B", unit_scale=True, delay=0.5)
            self._bar.update(done_bytes - self._bar.n)
        elif self.clock() - self._last_line > _QUIET_SECONDS:
            self._say(f"{stage}: {filesize.decimal(done_bytes)}")

    def worked(self, stage: str, done: int, total: int) -> None:
        if self._terminal:
            self._open_bar(stage, total=total, bar_format="{l_bar}{bar}| {remaining} left")
            self._bar.update(done - self._bar.n)
        elif self.clock() - self._last_line > _QUIET_SECONDS:
            self._say(f"{stage}: {done:,} of {total:,}")

    def clear(self) -> None:
        """Before a result is printed while the work goes on."""
        if self._bar is not None:
            self._bar.clear()

    def was_read(self, sequences: list[str]) -> None:
        from rich.text import Text

        if sequences == self._shown_sequences:  # `compare` reads its text for each model
            return
        self._shown_sequences = sequences
        self._say("The first sequences, as they were read:", "bold")
        width = (terminal_width(sys.stderr) or 100) - 3
        for text in sequences:
            line = Text(harmless(text).replace("\n", "\\n").replace("\t", "\\t"))
            line.truncate(width, overflow="ellipsis")
            print(f"  {line}", file=sys.stderr)

    def planned(self, headline: str, choices: list[tuple[str, Any, str]]) -> None:
        self._close_bar()
        self._begin_a_run()
        self._say(headline, "bold")
        rows = [(name.replace("_", "-"), str(value), reason) for name, value, reason in choices]
        print_rows(rows, "<<<", sys.stderr)

    def stepped(self, progress: float, loss: float, tokens: int) -> None:
        now = self.clock()
        if self._first is None:
            self._first = (now, progress)
            self._loss = loss
            return
        self._tokens += tokens
        self._loss += 0.05 * (loss - self._loss)
        first_time, first_progress = self._first
        elapsed = max(1e-9, now - first_time)
        gained = progress - first_progress
        left = duration(elapsed * (1 - progress) / gained) if gained > 0 else "?"
        status = f"loss {self._loss:.4g}, {self._tokens / elapsed:,.0f} {self.unit}/s, {left} left"
        if self._terminal:
            layout = "{percentage:3.0f}% |{bar}| {desc}"
            self._open_bar("Training", total=1.0, bar_format=layout, miniters=0, mininterval=0.2)
            self._bar.set_description_str(status, refresh=False)
            self._bar.update(progress - self._bar.n)
        elif now - self._last_line > _QUIET_SECONDS:
            self._say(f"{progress:.0%}: {status}")

    def checked(self, check: Check, sample: str) -> None:
        if not self._has_heading:
            heading = f"   time  epoch  train loss  valid {self.measure}"
            self._say(f"{heading}  sample" if sample else heading, "bold")
            self._has_heading = True
        loss = check.valid_loss
        valid = figure(perplexity(loss) if self.measure == "perplexity" else loss)
        row = (
            f"{duration(check.seconds):>7}  {check.epoch:5.1f}  {figure(check.train_loss):>10}  "
            f"{valid:>{len(self.measure) + 6}}  "
        )
        sample = harmless(" ".join(sample.split()))
        width = terminal_width(sys.stderr) or (_NOTEBOOK_WIDTH if is_notebook() else None)
        if width:
            sample = _opening(sample, width - len(row) - 1)
        self._say((row + sample).rstrip())
        super().checked(check, sample)

    def _say(self, message: str, style: str = "") -> None:
        self.clear()
        say(message, style)
        self._last_line = self.clock()

    def _open_bar(self, stage: str, **options: Any) -> None:
        if stage != self._stage:
            from tqdm import tqdm

            self._close_bar()
            options |= {"ncols": _NOTEBOOK_WIDTH} if is_notebook() else {"dynamic_ncols": True}
            self._bar = tqdm(desc=stage, leave=False, file=sys.stderr, **options)
            self._stage = stage

    def _close_bar(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None
        self._stage = ""


def _opening(text: str, width: int) -> str:
    """As many whole words as fit."""
    first_line = wrap(text, width)[0]
    return first_line if cell_len(first_line) <= width else ""
