"""A table as an evenly spaced series, oldest first."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.signals.dates import (
    Calendar,
    even_steps,
    named_numbers,
    read_dates,
    steps_and_calendar,
    times_of,
)
from rnnlm_cli.signals.table import Table, numeric_columns, read_columns, read_numbers

FEWEST_ROWS = 30
_TIME_HEADING = re.compile(r"date|datum|time|year|month|week|day|period|index|^t$|^id$|年|日期")
_YEAR_HEADING = re.compile(r"(fiscal.)?year|fy|jahr|年")
_ROW_NUMBER_HEADINGS = ("id", "index")
_SAY_THE_ORDER = "add --rows oldest-first or --rows newest-first to take the rows as even steps"
# The headings of a date that is spread over several columns, and what joins its parts.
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
    path: Path, wanted: list[str], decimal: str, rows: str, reading: Reading, watcher: Watcher
) -> Series:
    """`rows` is auto, or else says which row is the oldest: oldest-first or newest-first."""
    table = read_columns(path, reading)
    numeric = numeric_columns(table.cells)
    time_columns = _time_columns(table.cells, numeric)
    dates = None
    if rows == "auto":
        time_columns, dates = _with_dates(table, time_columns, numeric)
    else:
        time_columns += [name for names, _ in _split_dates(table.cells) for name in names]
    if wanted:
        columns = _named_columns(table, wanted)
    else:
        columns = [name for name in numeric if name not in time_columns] or numeric[-1:]
        unused = [name for name in table.cells if name not in columns + time_columns]
        if unused:
            watcher.note(f"Left out, as not numbers: {', '.join(unused)}.")
    numbers = read_numbers(table, columns, decimal)
    _require_enough(table, numbers)
    numbers = _without_empty_ends(numbers)
    if dates is not None:
        steps, calendar = steps_and_calendar(dates[numbers.index])
        return _on_calendar(numbers, _require_even(table, time_columns, steps), calendar)

    labels = table.cells.loc[numbers.index, time_columns]
    labels = labels.loc[:, labels.nunique() > 1]
    steps = np.arange(len(numbers))
    if rows == "newest-first":
        steps = steps[::-1]
    elif rows == "auto" and labels.empty:
        watcher.note(f"{table.name} has no dates, so its rows are even steps, oldest first.")
    elif rows == "auto":
        steps = _steps_of_labels(table, labels)
        oldest = numbers.index[steps.argmin()]
        watcher.note(
            f"{table.name} has no dates. By '{labels.columns[0]}', row {oldest} is oldest."
        )
    return _on_calendar(numbers, steps, Calendar("rows", 1, str(steps.max() + 1)))


def _steps_of_labels(table: Table, labels: pd.DataFrame) -> Ids:
    times = times_of(labels)
    if times is None:
        raise InputError(
            f"{table.name}: '{labels.columns[0]}' holds no dates, and does not show which row is "
            f"the oldest. Write dates as YYYY-MM-DD, or {_SAY_THE_ORDER}."
        )
    if labels.columns[0].lower() in _ROW_NUMBER_HEADINGS:
        return times.argsort().argsort()  # each row's rank: a skipped id is no skipped time
    return _require_even(table, list(labels), even_steps(times))


def _require_even(table: Table, time_columns: list[str], steps: Ids | None) -> Ids:
    if steps is None:
        raise InputError(
            f"{table.name}: the times under '{time_columns[0]}' are unevenly spaced, and a "
            f"forecast needs one step, such as a day. Keep only rows that have the same step, or "
            f"{_SAY_THE_ORDER}."
        )
    return steps


def _require_enough(table: Table, numbers: pd.DataFrame) -> None:
    counts = numbers.count()
    if counts.min() < FEWEST_ROWS:
        remedy = " Choose others with --column." if len(counts) > 1 else ""
        raise InputError(
            f"{table.name} is too short: '{counts.idxmin()}' has {counts.min()} value(s), and "
            f"training needs {FEWEST_ROWS}.{remedy}"
        )


def _without_empty_ends(numbers: pd.DataFrame) -> pd.DataFrame:
    """People write dates in advance. Those rows are dropped, and other gaps get a warning."""
    kept = numbers.loc[numbers.first_valid_index() : numbers.last_valid_index()]
    is_empty = kept.isna()
    if is_empty.any(axis=None):
        row = is_empty.any(axis=1).idxmax()
        warn(
            f"{is_empty.to_numpy().sum()} empty cell(s), the first in row {row}, "
            "are filled in for the network to read. Errors are measured on real values only."
        )
    if len(kept) < len(numbers):
        warn(f"{len(numbers) - len(kept)} row(s) of empty cells at the ends are dropped.")
    return kept


def _time_columns(cells: pd.DataFrame, numeric: list[str]) -> list[str]:
    found = []
    for position, (name, text) in enumerate(cells.items()):
        if name in numeric:
            tells_time = len(numeric) > 1 and _counts_time(name, text, position)
        else:
            are_names = text.nunique() >= 5 and named_numbers(text).notna().all()
            tells_time = text.str.contains(r"\d").mean() > 0.5 or are_names
        if tells_time:
            found.append(name)
    return found


def _with_dates(
    table: Table, time_columns: list[str], numeric: list[str]
) -> tuple[list[str], pd.Series | None]:
    """The columns that tell the time, and the dates that they give, if any."""
    for columns, text in _split_dates(table.cells):
        dates = read_dates(table, text)
        if dates is not None:
            return columns, dates
    for name in sorted(time_columns, key=lambda name: name in numeric):  # plain numbers last
        text = table.cells[name]
        # Beside a column of weeks, say, a year is only a part of the time.
        is_part = len(time_columns) > 1 and _YEAR_HEADING.fullmatch(name.lower())
        if name.lower() in _ROW_NUMBER_HEADINGS or (is_part and not text.is_unique):
            continue
        dates = read_dates(table, text)
        if dates is not None:
            return time_columns, dates
    return time_columns, None


def _split_dates(cells: pd.DataFrame) -> Iterator[tuple[list[str], pd.Series]]:
    """Each group of columns that may hold the parts of a date, with those parts joined."""
    by_lower_case = {name.lower(): name for name in cells}
    for parts, joiner in _SPLIT_DATES.items():
        if all(part in by_lower_case for part in parts):
            columns = [by_lower_case[part] for part in parts]
            text = cells[columns[0]].str.cat(cells[columns[1:]], sep=joiner)
            if "time" not in parts or text.str.contains(":").all():  # or "time" is a duration
                yield columns, text.str.replace("QQ", "Q")  # a quarter is written 1 or Q1


def _counts_time(name: str, text: pd.Series, position: int) -> bool:
    """Whether numbers only count the time: years, 202401, 12.2024, or a data frame's index."""
    if text.str.fullmatch(r"(0\d|1[012])\.(1[5-9]|20)\d\d").all():  # 12.2024
        return True
    changes = pd.to_numeric(text, errors="coerce").diff()[1:]
    share_in_one_direction = max((changes > 0).mean(), (changes < 0).mean())
    if _YEAR_HEADING.fullmatch(name.lower()):
        return True
    if _TIME_HEADING.search(name.lower()):
        return share_in_one_direction > 0.9
    are_dates = text.str.fullmatch(r"(1[5-9]|20)\d\d(0\d|1[012])([0-3]\d)?").all()  # 202401(31)
    is_index = position == 0 and (changes.abs() == 1).all()
    return (are_dates or is_index) and share_in_one_direction == 1


def _named_columns(table: Table, wanted: list[str]) -> list[str]:
    """Those columns as the table spells them. Letter case matters only if it tells two apart."""
    ignoring_case = {name.casefold(): name for name in table.cells}
    columns = []
    for name in wanted:
        column = name if name in table.cells else ignoring_case.get(name.casefold())
        if column is None:
            listed = ", ".join(table.cells)
            raise InputError(f"{table.name} has no column '{name}'. Its columns are: {listed}.")
        if column not in columns:
            columns.append(column)
    return columns


def _on_calendar(numbers: pd.DataFrame, steps: Ids, calendar: Calendar) -> Series:
    """Put each row at its step, with NaN at the steps that the table skips."""
    length = int(steps.max()) + 1
    if length > len(steps):
        skipped = np.setdiff1d(np.arange(length), steps)
        first = calendar.label(ahead=int(skipped[0]) - (length - 1))
        warn(
            f"{len(skipped)} skipped step(s), the first being {first}, are filled in for the "
            "network to read. Errors are measured on real values only."
        )
    values = np.full((length, numbers.shape[1]), np.nan)
    values[steps] = numbers.to_numpy()
    return Series(list(numbers), values, calendar)
