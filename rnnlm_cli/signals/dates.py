"""Dates in any spelling, the calendar that they follow, and times that are not dates."""

import math
import re
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.signals.table import Table

# Spellings that a general parser takes for something else, or not at all.
_FORMATS = {
    r"\d{4}": "%Y",
    r"\d{6}": "%Y%m",
    r"\d{8}": "%Y%m%d",
    r"[A-Za-z]{3}-\d\d": "%b-%y",
    r"[A-Za-z]{3} \d\d": "%b %y",
    r"\d\d-[A-Za-z]{3}": "%y-%b",
    r"\d{4}M\d\d": "%YM%m",
    r"\d\d\.\d{4}": "%m.%Y",
    r"\d{4}\.\d\d": "%Y.%m",
    r"\d{4}-W\d\d-1": "%G-W%V-%u",
}
# Dates that count units since an origin: Excel's days, and Unix time.
_COUNTS = {r"\d{5}": ("D", "1899-12-30"), r"\d{9,10}": ("s", "unix"), r"\d{13}": ("ms", "unix")}
# Three numbers, or a year beside something else. A general parser would take any number for a date.
_LOOKS_LIKE_A_DATE = r"\d\D+\d+\D+\d|\d{4}[^\d.]|[^\d.]\d{4}"
_REWRITES = {
    "[年月]": "-",
    "[-日]$": "",
    r"^Q([1-4])\W*(\d{4})$": r"\2Q\1",
    r"^(\d{4})\W*Q([1-4])$": r"\1Q\2",
    r"^(\d{4})-?W(\d\d)$": r"\1-W\2-1",
    r"[ T]00:00(:00)?(Z|[-+]\d\d:?\d\d)$": "",  # midnight is that day, wherever it was
}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_MOST_STEPS_A_ROW = 5  # with more skipped dates than that, the step is not the series' own
_DAY = 86_400  # seconds
_SEASONS_BY_UNIT = {"months": 12, "workdays": 5}
_SEASONS_BY_SECONDS = {_DAY: 7, 7 * _DAY: 52, 3600: 24, 1800: 48, 900: 96}


@dataclass(frozen=True)
class Calendar:
    unit: str  # months, workdays, seconds, or rows where there are no dates
    step: int  # units from one value to the next
    last: str  # the date of the last value, or the number of its row

    @property
    def season(self) -> int:
        """Steps after which a pattern is apt to repeat; 1 for none."""
        if self.unit == "seconds":
            return _SEASONS_BY_SECONDS.get(self.step, 1)
        length = _SEASONS_BY_UNIT.get(self.unit, 1)
        return length // self.step if length % self.step == 0 else 1

    def label(self, ahead: int) -> str:
        """The date that many steps after the last one."""
        if self.unit == "rows":
            return str(int(self.last) + ahead)
        last = pd.Timestamp(self.last)
        count = ahead * self.step
        if self.unit == "workdays":
            date = last + pd.offsets.BDay(count)
        elif self.unit == "months" and last.is_month_end:
            date = last + pd.offsets.MonthEnd(count)
        else:
            date = last + pd.DateOffset(**{self.unit: count})
        has_time_of_day = self.unit == "seconds" and self.step % _DAY != 0
        return str(date) if has_time_of_day else str(date.date())


def read_dates(table: Table, text: pd.Series) -> pd.Series | None:
    """The dates in that column, or None if it holds something else."""
    first_cells = text[text != ""][:20]
    if not any(dates.notna().mean() > 0.5 for dates in _readings(first_cells)):
        return None
    readings = _readings(text)
    if not readings:
        table.refuse(text.notna(), "most rows after this one have no date. Write YYYY-MM-DD.")
    # Of the two readings of dates such as 01/02/2024, the one that skips fewer dates is meant.
    dates = min(readings, key=lambda dates: (dates.isna().sum(), _span(dates)))
    remedy = "Write YYYY-MM-DD, or give the order of the rows with --rows."
    table.refuse(dates.isna(), f"{text[dates.isna().idxmax()][:40]!r} is not a date. {remedy}")
    if _span(readings[0]) == _span(readings[-1]) < math.inf:
        differs = readings[0] != readings[-1]
        problem = "may have the day or the month first. Write YYYY-MM-DD."
        table.refuse(differs, f"{text[differs.idxmax()]} {problem}")
    repeated = dates.duplicated()
    problem = "appears twice. Keep one row for each date."
    table.refuse(repeated, f"the date {text[repeated.idxmax()]} {problem}")
    return dates


def _span(dates: pd.Series) -> float:
    steps = None if dates.isna().any() else steps_and_calendar(dates)[0]
    return math.inf if steps is None else steps.max()


def _readings(text: pd.Series) -> list[pd.Series]:
    """Each way to read the column as dates, with NaT where a cell is not a date."""
    for pattern, replacement in _REWRITES.items():
        text = text.str.replace(pattern, replacement, regex=True)
    for pattern, (unit, origin) in _COUNTS.items():
        if text.str.fullmatch(pattern).all():
            return [pd.to_datetime(text.astype(int), unit=unit, origin=origin)]
    for pattern, date_format in _FORMATS.items():
        if text.str.fullmatch(pattern).mean() > 0.5:
            return [_parsed(text, date_format)]
    if text.str.contains(_LOOKS_LIKE_A_DATE).mean() <= 0.5:
        return []
    if text.str.match(r"\d{4}").any():  # after a year, the month always comes first
        return [_parsed(text, "mixed")]
    return [_parsed(text, "mixed"), _parsed(text, "mixed", day_first=True)]


def _parsed(text: pd.Series, date_format: str, day_first: bool = False) -> pd.Series:
    with warnings.catch_warnings(action="ignore"):
        dates = pd.to_datetime(
            text, format=date_format, dayfirst=day_first, errors="coerce", utc=True
        )
    dates = dates.dt.tz_localize(None)
    if text.str.contains(r"\d{4}").any():
        return dates
    soon = pd.Timestamp.now() + pd.DateOffset(years=1)  # two-digit years lie in the past
    return dates.where(dates < soon, dates - pd.DateOffset(years=100))


def steps_and_calendar(dates: pd.Series) -> tuple[Ids | None, Calendar]:
    """The `even_steps` of the dates, and the calendar of those steps."""
    unit, times = _in_units(dates)
    step = round(_usual_gap(times))
    return even_steps(times), Calendar(unit, step, dates.max().isoformat())


def even_steps(times: Ids | Floats) -> Ids | None:
    """How many steps each time lies after the earliest, or None if no one step suits them."""
    if len(times) < 2:
        return None
    order = times.argsort()
    gaps = np.diff(times[order]) / _usual_gap(times)
    whole_gaps = gaps.round()
    share_off_step = (abs(gaps - whole_gaps) > 0.2).mean()  # a holiday may move a weekly date
    if (whole_gaps == 0).any() or share_off_step > 0.05 or whole_gaps.mean() > _MOST_STEPS_A_ROW:
        return None
    steps = np.zeros(len(times), np.int64)
    steps[order[1:]] = whole_gaps.cumsum()
    return steps


def _usual_gap(times: Ids | Floats) -> float:
    """The typical one of the short gaps. Longer ones skip a step or more."""
    gaps = np.diff(np.unique(times))
    if not len(gaps):
        return 1
    short = np.quantile(gaps, 0.1, method="lower")
    return float(np.quantile(gaps[gaps < 1.5 * short], 0.5, method="lower"))


def _in_units(dates: pd.Series) -> tuple[str, Ids]:
    """The unit in which the dates are evenly spaced, and each date as a count of that unit."""
    seconds = dates.to_numpy("datetime64[s]")
    days = seconds.astype("datetime64[D]")
    months = seconds.astype("datetime64[M]")
    gaps_in_days = np.diff(np.sort(days)).astype(int)
    if len(np.unique(months)) == len(dates) and (gaps_in_days >= 28).all():
        return "months", months.astype(np.int64)
    all_at_midnight = (days == seconds).all()
    if all_at_midnight and np.is_busday(days).all() and dates.dt.day_of_week.nunique() == 5:
        return "workdays", np.busday_count(days.min(), days)
    return "seconds", seconds.astype(np.int64)


def times_of(labels: pd.DataFrame) -> Floats | None:
    """For rows with labels such as `wk52 FY24`, `March` or `0.25`, a number that grows with time.

    None if the labels show no single order.
    """
    numbers = pd.concat([_numbers_in(labels[name]) for name in labels], axis=1).to_numpy(float)
    changing = numbers[:, np.ptp(numbers, axis=0) > 0]
    if np.isnan(numbers).any() or not changing.size:
        return None
    if changing.shape[1] == 1:
        times = changing[:, 0]
        if not _direction(changing):  # weeks, say, may start again each year
            times = np.unwrap(times, period=np.ptp(times) + 1)
        return times if _direction(times[:, None]) else None
    # The largest unit comes first, as in "FY24 wk52", or last.
    direction = np.sign(_direction(changing) + _direction(changing[:, ::-1]))
    return direction * np.arange(len(labels), dtype=float) if direction else None


def _numbers_in(text: pd.Series) -> pd.DataFrame:
    """A column for each number that the cells hold."""
    whole = pd.to_numeric(text.str.replace(",", "."), errors="coerce")
    for numbers in (named_numbers(text), whole):
        if numbers.notna().all():
            return numbers.to_frame()
    return pd.DataFrame([re.findall(r"\d+", cell) for cell in text], text.index).astype(float)


def named_numbers(text: pd.Series) -> pd.Series:
    """The names of months or days as numbers, with NaN for any other cell."""
    numbers = {name: number for names in (_MONTHS, _DAYS) for number, name in enumerate(names)}
    return text.str.extract(r"^([A-Za-z]{3})[A-Za-z]*\.?$")[0].str.lower().map(numbers)


def _direction(rows: Floats) -> int:
    """1 if each row is above the one before, -1 if each is below it, and otherwise 0."""
    index = pd.MultiIndex.from_arrays(rows.T)
    return index.is_unique * (index.is_monotonic_increasing - index.is_monotonic_decreasing)
