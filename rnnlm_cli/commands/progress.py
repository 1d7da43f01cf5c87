"""Draws the events of long work: bars on a terminal, plain lines anywhere else."""

import contextlib
import math
import shutil
import sys
import warnings
from collections.abc import Iterator
from typing import Any, Self

from rich import filesize

from rnnlm_cli.commands.output import duration, figure, print_rows, say
from rnnlm_cli.errors import RnnlmWarning
from rnnlm_cli.events import Check, Choice, Watcher, perplexity
from rnnlm_cli.text.normalise import harmless

_QUIET_SECONDS = 30  # without a terminal, the longest time between two lines


class Display(Watcher):
    measure, unit = "perplexity", "tokens"  # series and images have others

    def __init__(self, started: float | None = None) -> None:
        super().__init__(started)
        self._terminal = sys.stderr.isatty()
        self._bar: Any = None
        self._stage, self._headed = "", False
        self._last_line = self.clock()
        self._first: tuple[float, float] | None = None  # time and progress of the first step
        self._tokens, self._loss = 0, math.nan

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close_bar()

    def note(self, message: str) -> None:
        self._say(message, "dim")

    @contextlib.contextmanager
    def showing_warnings(self) -> Iterator[None]:
        """Within it, each of the library's warnings becomes a line, once."""
        shown, usual = set(), warnings.showwarning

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

    def planned(self, headline: str, choices: list[Choice]) -> None:
        self._close_bar()
        self._say(headline, "bold")
        rows = [(c.name.replace("_", "-"), str(c.value), c.reason) for c in choices]
        print_rows(rows, "<<<", sys.stderr)

    def stepped(self, progress: float, loss: float, tokens: int) -> None:
        now = self.clock()
        if self._first is None:
            self._first, self._loss = (now, progress), loss
            return
        self._tokens += tokens
        self._loss += 0.05 * (loss - self._loss)
        elapsed, gained = max(1e-9, now - self._first[0]), progress - self._first[1]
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
        if not self._headed:
            heading = f"   time  epoch  train loss  valid {self.measure}"
            self._say(heading + "  sample" * bool(sample), "bold")
            self._headed = True
        loss = check.valid_loss
        valid = figure(perplexity(loss) if self.measure == "perplexity" else loss)
        row = (
            f"{duration(check.seconds):>7}  {check.epoch:5.1f}  {figure(check.train_loss):>10}  "
            f"{valid:>{len(self.measure) + 6}}  {harmless(' '.join(sample.split()))}"
        )
        if self._terminal:
            from rich.cells import set_cell_size

            row = set_cell_size(row, shutil.get_terminal_size().columns - 1)
        self._say(row.rstrip())

    def _say(self, message: str, style: str = "") -> None:
        self.clear()
        say(message, style)
        self._last_line = self.clock()

    def _open_bar(self, stage: str, **options: Any) -> None:
        if stage != self._stage:
            from tqdm import tqdm

            self._close_bar()
            self._bar = tqdm(
                desc=stage, leave=False, dynamic_ncols=True, file=sys.stderr, **options
            )
            self._stage = stage

    def _close_bar(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar, self._stage = None, ""
