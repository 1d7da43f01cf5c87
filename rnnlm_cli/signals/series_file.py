"""A table as an evenly spaced series, oldest first."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from rnnlm_cli.config import Reading
from rnnlm_cli.errors import InputError
from rnnlm_cli.events import Watcher
from rnnlm_cli.inference.model import Floats
from rnnlm_cli.signals.dates import Calendar, place, read_dates
from rnnlm_cli.signals.table import Table, is_number, read_numbers, read_table

FEWEST_ROWS = 30
_TIME_HEADING = re.compile(r"date|datetime|time|timestamp|year|month|week|day|period|t|index|id")


@dataclass(frozen=True)
class Series:
    columns: list[str]
    values: Floats  # [time, columns], NaN where unknown
    calendar: Calendar


def read_series(
    path: Path, wanted: list[str], decimal: str, reading: Reading, watcher: Watcher
) -> Series:
    table = read_table(path, reading)
    cells = table.cells
    numeric = [c for c in cells if is_number(cells[c]).sum() > 0.5 * (cells[c] != "").sum()]
    clocks = [c for c in numeric if _TIME_HEADING.fullmatch(c.lower()) and len(numeric) > 1]
    if numeric[0] == "column 1" and len(numeric) > 1 and _counts_up(cells["column 1"]):
        clocks.append("column 1")  # a data frame's index, or years without a heading
    columns = _chosen(table, wanted) or [c for c in numeric if c not in clocks] or numeric[-1:]
    numbers = read_numbers(table, columns, decimal, watcher)
    if (count := int(numbers.count().min())) < FEWEST_ROWS:
        raise InputError(
            f"{table.name} is too short: {count} values, where training needs {FEWEST_ROWS}."
        )
    if (empty := numbers.isna()).any(axis=None):
        watcher.warn(
            f"{empty.sum(axis=None)} empty cell(s), the first in row {empty.any(axis=1).idxmax()}, "
            "are filled in from their neighbours and left out of the errors."
        )
    # Year and month in columns of their own are no date, but the rows' order still holds.
    others = [c for c in cells if c not in numeric] + clocks * (len(clocks) == 1)
    dates = next((d for c in others if (d := read_dates(table, c)) is not None), None)
    if dates is not None:
        return _on_calendar(numbers, dates, watcher)
    watcher.note(f"{table.name} has no dates, so its rows are taken as evenly spaced steps.")
    if clocks and _counts_up(cells[clocks[0]][::-1]):
        numbers = numbers[::-1]
    return Series(columns, numbers.to_numpy(), Calendar("rows", 1, str(len(numbers))))


def _counts_up(column: pd.Series) -> bool:
    return column.str.isdecimal().all() and (np.diff(column.astype(float)) == 1).all()


def _chosen(table: Table, wanted: list[str]) -> list[str]:
    names = {name.casefold(): name for name in table.cells} | {name: name for name in table.cells}
    for name in wanted:
        if name not in names and name.casefold() not in names:
            listed = ", ".join(table.cells)
            raise InputError(f"{table.name} has no column '{name}'. Its columns are: {listed}.")
    return list(dict.fromkeys(names.get(name) or names[name.casefold()] for name in wanted))


def _on_calendar(numbers: pd.DataFrame, dates: pd.Series, watcher: Watcher) -> Series:
    places, calendar = place(dates)
    steps = int(places.max()) + 1
    if steps > 2 * len(places) or len(set(places)) < len(places):
        watcher.warn(
            "The dates are unevenly spaced. The rows are taken as even steps all the same."
        )
        places, steps = places.argsort().argsort(), len(places)
    elif steps > len(places):
        first = calendar.label(int(np.setdiff1d(np.arange(steps), places)[0]) - steps + 1)
        watcher.warn(
            f"{steps - len(places)} skipped date(s), the first being {first}, are filled in from "
            "their neighbours and left out of the errors."
        )
    values = np.full((steps, numbers.shape[1]), np.nan)
    values[places] = numbers.to_numpy()
    return Series(list(numbers), values, calendar)
