"""`rnnlm series train` and `rnnlm series forecast`"""

import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from typer import Argument, Option

from rnnlm_cli.commands import flags
from rnnlm_cli.commands.progress import Display
from rnnlm_cli.commands.spreadsheet import is_table_name, require_table_or_plain_name, table_writer
from rnnlm_cli.commands.terminal import print_chart, print_json, print_table, say, show
from rnnlm_cli.errors import needing_extra, quoted
from rnnlm_cli.settings.training import Running, Settings
from rnnlm_cli.text.normalise import harmless
from rnnlm_cli.text.records.tables import defused

if TYPE_CHECKING:
    from rnnlm_cli.signals.series import Forecast

HELP = """Forecast the numeric columns of a CSV file.

    rnnlm series train sales.csv
    rnnlm series forecast --steps 12
    """
_MOST_CHARTS = 4


@flags.signal_training(batch_size="Windows of the series in one step.")
def train(
    settings: Settings,
    display: Display,
    table: Path = Argument(help="A CSV file, with or without dates."),
    column: list[str] | None = Option(
        None,
        metavar="NAME",
        help="A column to forecast. Repeat it for more.",
        show_default="all numeric ones",
    ),
    decimal: Literal["auto", ".", ","] = Option(
        "auto", metavar="MARK", help="The decimal mark: '.' or ','."
    ),
    rows: Literal["auto", "oldest-first", "newest-first"] = Option(
        "auto",
        metavar="ORDER",
        help="oldest-first or newest-first reads no dates, and takes the rows as even steps.",
    ),
    out: flags.Out = None,
    as_json: flags.Json = False,
) -> None:
    """Train a forecaster, and compare its error with those of simple rules.

    rnnlm series train sales.csv --column revenue
    """
    display.measure = "error"
    display.unit = "values"
    with display:
        with needing_extra("signals"):
            from rnnlm_cli.signals.series_file import read_series
        series = read_series(table, column or [], decimal, rows, settings, display)
        from rnnlm_cli.signals.series import train_series

        summary = train_series(series, table, out, settings, display)
    if as_json:
        print_json(summary)
        return
    show(f"Mean absolute error, one step ahead, over the latest {summary['held_out']:,} steps:")
    lines = [
        (name, *("n/a" if error is None else f"{error:.4g}" for error in errors.values()))
        for name, errors in summary["columns"].items()
    ]
    print_table([("", "network", "naive", "drift", "seasonal naive"), *lines], "<>>>>")
    show(f"The 90% interval held {summary['interval_coverage']:.0%} of them, up to 12 ahead.")
    say(f"Next:\n  rnnlm series forecast --model {quoted(summary['run'])} --steps 12")


@flags.command()
def forecast(
    running: Running,
    display: Display,
    model: flags.RunFolder = None,
    steps: int = Option(12, min=1, max=10_000, metavar="N", help="Steps to forecast."),
    out: Path | None = Option(
        None, metavar="FILE", help="Write the CSV here. A .tsv file gets tabs."
    ),
    as_json: flags.Json = False,
) -> None:
    """Continue the series, as CSV rows with a 90% interval. A terminal also gets a chart.

    rnnlm series forecast --steps 12 --out forecast.csv
    """
    from rnnlm_cli.models.loading import model_path
    from rnnlm_cli.storage.files import write_atomically
    from rnnlm_cli.storage.folders import require_safe_output

    path = model_path(model, display, "series")
    if out:
        require_safe_output(out, models=[path])
        require_table_or_plain_name(out)
    with needing_extra("signals"):
        from rnnlm_cli.signals import series
    made = series.forecast(path, steps, running)
    table = made.table()
    text = table.rename(columns=defused).to_csv(float_format="%.7g", lineterminator="\n")
    if out and is_table_name(out):
        with table_writer(out, [table.index.name, *table.columns]) as write_row:
            for date, *numbers in table.itertuples():
                write_row([date, *(float(f"{number:.7g}") for number in numbers)])
    elif out:
        write_atomically(out, text)
    if as_json:
        print_json(_as_json(made))
        return
    if sys.stdout.isatty():
        _draw(made)
    if not out:
        print(harmless(text), end="")


def _as_json(made: "Forecast") -> dict[str, Any]:
    result: dict[str, Any] = {"columns": made.past.columns, "dates": made.dates}
    for name, band in {"values": made.values, "lower": made.lower, "upper": made.upper}.items():
        result[name] = band[:, 0].tolist() if len(made.past.columns) == 1 else band.tolist()
    return result


def _draw(made: "Forecast") -> None:
    steps = len(made.dates)
    shown = min(len(made.past.values), max(36, 3 * steps))
    past = range(1 - shown, 1)
    ahead = range(1, steps + 1)
    for index, name in enumerate(made.past.columns[:_MOST_CHARTS]):
        values = zip(past, made.past.values[-shown:, index].tolist(), strict=True)
        real = {step: value for step, value in values if not math.isnan(value)}
        lines: dict[str, tuple[Sequence[float], Sequence[float]]] = {
            name: (list(real), list(real.values())),
            "lower": (ahead, made.lower[:, index].tolist()),
            "upper": (ahead, made.upper[:, index].tolist()),
            "forecast": (ahead, made.values[:, index].tolist()),
        }
        ticks = (1 - shown, -shown // 2, 0, steps)
        print_chart(lines, {x: made.past.calendar.label(x) for x in ticks}, markers="•..x")
        print()
