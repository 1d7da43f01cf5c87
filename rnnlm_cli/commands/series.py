"""`rnnlm series train` and `rnnlm series forecast`"""

import csv
import io
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from typer import Argument, Option

from rnnlm_cli.commands import flags
from rnnlm_cli.commands.output import print_json, print_rows, say
from rnnlm_cli.commands.progress import Display
from rnnlm_cli.commands.spreadsheet import defused
from rnnlm_cli.errors import needing_extra, quoted
from rnnlm_cli.settings.group import Given
from rnnlm_cli.settings.training import Reading, Running
from rnnlm_cli.text.normalise import harmless

if TYPE_CHECKING:
    from rnnlm_cli.signals.series import Forecast

app = flags.App(help="Forecast the numeric columns of a CSV file.", no_args_is_help=True)
_MOST_CHARTS = 4


@app.command()
@flags.signal_training(batch_size="Windows of the series in one step.")
def train(
    given: Given,
    display: Display,
    table: Path = Argument(help="A CSV file, with or without dates."),
    column: list[str] | None = Option(
        None, help="A column to model; repeat for more.", show_default="all numeric ones"
    ),
    decimal: Literal["auto", ".", ","] = Option("auto", help="The decimal mark: . or ,"),
    out: flags.Out = None,
    as_json: flags.Json = False,
) -> None:
    """Train a forecaster, and set its held-out error beside those of simple rules."""
    display.measure, display.unit = "error", "values"
    with display:
        with needing_extra("signals"):
            from rnnlm_cli.signals.series_file import read_series
        series = read_series(table, column or [], decimal, Reading.among(given), display)
        from rnnlm_cli.signals.series import train_series

        summary = train_series(series, table, out, given, display)
    if as_json:
        print_json(summary)
        return
    print(f"Mean absolute error, one step ahead, over the latest {summary['held_out']:,} steps:")
    rows = [
        (name, *("n/a" if error is None else f"{error:.4g}" for error in errors.values()))
        for name, errors in summary["columns"].items()
    ]
    print_rows([("", "network", "naive", "drift", "seasonal naive"), *rows], "<>>>>")
    print(f"The 90% interval held {summary['interval_coverage']:.0%} of them, up to 12 ahead.")
    say(f"Next:\n  rnnlm series forecast --model {quoted(summary['run'])} --steps 12")


@app.command()
@flags.command(Running)
def forecast(
    given: Given,
    display: Display,
    model: flags.RunFolder = None,
    steps: int = Option(12, min=1, max=10_000, help="How far ahead."),
    out: Path | None = Option(None, help="Write the CSV here, not to stdout."),
    as_json: flags.Json = False,
) -> None:
    """Continue the series, as dated CSV rows with a 90% interval, and a chart on a terminal."""
    from rnnlm_cli.models.loading import model_path
    from rnnlm_cli.storage.files import require_writable, write_atomically
    from rnnlm_cli.storage.run import Run

    run = Run.open(model_path(model, display, "series"), "series")
    if out:
        require_writable(out, [Path(run.record.paths["corpus"][0])])
    with needing_extra("signals"):
        from rnnlm_cli.signals import series
    made = series.forecast(run, steps, given)
    if out:
        write_atomically(out, _as_csv(made))
    if as_json:
        bands = {"values": made.values, "lower": made.lower, "upper": made.upper}
        single = len(made.past.columns) == 1
        lists = {name: (band[:, 0] if single else band).tolist() for name, band in bands.items()}
        print_json({"columns": made.past.columns, "dates": made.dates} | lists)
        return
    if sys.stdout.isatty():
        _draw(made)
    if not out:
        print(harmless(_as_csv(made)), end="")


def _as_csv(made: "Forecast") -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    names = list(map(defused, made.past.columns))
    first = "step" if made.past.calendar.unit == "rows" else "date"
    writer.writerow([first, *(name + end for name in names for end in ("", " lower", " upper"))])
    for date, *bands in zip(made.dates, made.values, made.lower, made.upper, strict=True):
        writer.writerow([date, *(f"{x:.7g}" for three in zip(*bands, strict=True) for x in three)])
    return text.getvalue()


def _draw(made: "Forecast") -> None:
    from rnnlm_cli.commands.chart import print_chart

    steps = len(made.dates)
    shown = min(len(made.past.values), max(36, 3 * steps))
    past, ahead = range(1 - shown, 1), range(1, steps + 1)
    for index, name in enumerate(made.past.columns[:_MOST_CHARTS]):
        lines = {
            name: (past, made.past.values[-shown:, index].tolist()),
            "lower": (ahead, made.lower[:, index].tolist()),
            "upper": (ahead, made.upper[:, index].tolist()),
            "forecast": (ahead, made.values[:, index].tolist()),
        }
        ticks = (1 - shown, -shown // 2, 0, steps)
        print_chart(lines, {x: made.past.calendar.label(x) for x in ticks}, markers="•..x")
        print()
