"""A table as an evenly spaced series, oldest first."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from rnnlm_cli.arrays import Floats
from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.signals.dates import Calendar, place, read_dates
from rnnlm_cli.signals.table import Table, numeric_columns, read_numbers, read_table

FEWEST_ROWS = 30
_TIME_HEADING = re.compile(r"date|datum|time|year|month|week|day|period|index|^t$|^id$|年|日期")
_SPLIT_DATES = {
    ("year", "month", "day"): "-",
    ("year", "month"): "-",
    ("year", "quarter"): "Q",
    ("date", "time"): " ",
}


class Series(NamedTuple):
    columns: list[str]
    values: Floats  # [time, columns], NaN where unknown
    calendar: Calendar


def read_series(
    path: Path, wanted: list[str], decimal: str, reading: Reading, watcher: Watcher
) -> Series:
    table = read_table(path, reading)
    cells = table.cells
    numeric = numeric_columns(cells)
    clocks, dates = _clocks(table, numeric)
    columns = _chosen(table, wanted) or [c for c in numeric if c not in clocks] or numeric[-1:]
    if unused := [c for c in cells if c not in columns + clocks and not wanted]:
        watcher.note(f"Left out, as not numbers: {', '.join(unused)}.")
    numbers = read_numbers(table, columns, decimal)
    if (counts := numbers.count()).min() < FEWEST_ROWS:
        raise InputError(
            f"{table.name} is too short: '{counts.idxmin()}' has {counts.min()} value(s), and "
            f"training needs {FEWEST_ROWS}.{' Choose others with --column.' * (len(columns) > 1)}"
        )
    known = numbers.notna().any(axis=1)
    numbers = numbers.loc[known.idxmax() : known[::-1].idxmax()]  # dates may be filled in ahead
    if (empty := numbers.isna()).any(axis=None):
        warn(
            f"{empty.sum(axis=None)} empty cell(s), the first in row {empty.any(axis=1).idxmax()}, "
            "are filled in from their neighbours and left out of the one-step errors."
        )
    if len(numbers) < len(known):
        warn(f"{len(known) - len(numbers)} row(s) of empty cells at the ends are dropped.")
    if dates is not None:
        return _on_calendar(numbers, dates[numbers.index])
    if clocks:
        order = cells[clocks[0]].str.extract(r"(\d{4,}|^\d+$)")[0].astype(float)
        numbers = numbers[::-1] if order.iloc[0] > order.iloc[-1] else numbers
        (watcher.note if clocks[0] in numeric else warn)(
            f"'{clocks[0]}' cannot be read as dates, so row {numbers.index[0]} is taken as the "
            "oldest, and the rows as even steps. Dates are best written YYYY-MM-DD."
        )
    else:
        watcher.note(f"{table.name} has no dates, so its rows are even steps, oldest first.")
    return Series(columns, numbers.to_numpy(), Calendar("rows", 1, str(len(numbers))))


def _clocks(table: Table, numeric: list[str]) -> tuple[list[str], pd.Series | None]:
    """The columns that tell the time, and the dates that they give, if any."""
    cells, named = table.cells, {name.lower(): name for name in table.cells}
    for parts, glue in _SPLIT_DATES.items():
        if all(part in named for part in parts):
            found = [named[part] for part in parts]
            text = cells[found[0]].str.cat(cells[found[1:]], sep=glue).str.replace("QQ", "Q")
            timed = "time" not in parts or text.str.contains(":").all()
            if timed and (dates := read_dates(table, text)) is not None:
                return found, dates
    clocks = [
        name
        for index, name in enumerate(cells)
        if (_is_clock(name, cells[name], index) and len(numeric) > 1)
        or (name not in numeric and cells[name].str.contains(r"\d").mean() > 0.5)
    ]
    for name in sorted(clocks, key=lambda name: name in numeric):
        if (
            name.lower() not in ("id", "index")
            and (dates := read_dates(table, cells[name])) is not None
        ):
            return clocks, dates
    return clocks, None


def _is_clock(name: str, text: pd.Series, index: int) -> bool:
    """Numbers that only count the time: years, 202401, 12.2024, or a data frame's index."""
    if text.str.fullmatch(r"(0\d|1[012])\.(1[5-9]|20)\d\d").all():
        return True
    steps = pd.to_numeric(text, errors="coerce").diff()[1:]
    if _TIME_HEADING.search(name.lower()):
        return max((steps > 0).mean(), (steps < 0).mean()) > 0.9
    dated = text.str.fullmatch(r"(1[5-9]|20)\d\d(0\d|1[012])([0-3]\d)?").all()
    counting = (steps.abs() == 1).all() and (name == "column 1" or not index)
    return (dated or counting) and (steps.gt(0).all() or steps.lt(0).all())


def _chosen(table: Table, wanted: list[str]) -> list[str]:
    names = {name.casefold(): name for name in table.cells} | {name: name for name in table.cells}
    for name in wanted:
        if name not in names and name.casefold() not in names:
            listed = ", ".join(table.cells)
            raise InputError(f"{table.name} has no column '{name}'. Its columns are: {listed}.")
    return list(dict.fromkeys(names.get(name) or names[name.casefold()] for name in wanted))


def _on_calendar(numbers: pd.DataFrame, dates: pd.Series) -> Series:
    places, calendar = place(dates)
    steps = int(places.max()) + 1
    if steps > 2 * len(places) or len(set(places)) < len(places):
        warn("The dates are unevenly spaced. The rows are taken as even steps all the same.")
        places, steps = places.argsort().argsort(), len(places)
    elif steps > len(places):
        first = calendar.label(int(np.setdiff1d(np.arange(steps), places)[0]) - steps + 1)
        warn(
            f"{steps - len(places)} skipped date(s), the first being {first}, are filled in from "
            "their neighbours and left out of the one-step errors."
        )
    values = np.full((steps, numbers.shape[1]), np.nan)
    values[places] = numbers.to_numpy()
    return Series(list(numbers), values, calendar)
