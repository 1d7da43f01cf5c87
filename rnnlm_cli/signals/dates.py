"""Dates in any spelling, and the calendar that they follow."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rnnlm_cli.arrays import Ids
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
_COUNTED = {r"\d{5}": ("D", "1899-12-30"), r"\d{9,10}": ("s", "unix"), r"\d{13}": ("ms", "unix")}
_RESPELT = {
    "[年月]": "-",
    "[-日]$": "",
    r"^Q([1-4])\W*(\d{4})$": r"\2Q\1",
    r"^(\d{4})\W*Q([1-4])$": r"\1Q\2",
    r"^(\d{4})-?W(\d\d)$": r"\1-W\2-1",
    r"[ T]00:00(:00)?(Z|[-+]\d\d:?\d\d)$": "",  # midnight is that day, wherever it was
}
_DAY = 86_400
_SEASONS = {"months": 12, "workdays": 5}
_SEASONS_BY_SECONDS = {_DAY: 7, 7 * _DAY: 52, 3600: 24, 1800: 48, 900: 96}


@dataclass(frozen=True)
class Calendar:
    unit: str  # months, workdays, seconds, or rows where there are no dates
    step: int
    last: str

    @property
    def season(self) -> int:
        """Steps after which a pattern is apt to repeat; 1 for none."""
        if self.unit == "seconds":
            return _SEASONS_BY_SECONDS.get(self.step, 1)
        length = _SEASONS.get(self.unit, 1)
        return length // self.step if length % self.step == 0 else 1

    def label(self, ahead: int) -> str:
        """The date that many steps after the last one."""
        if self.unit == "rows":
            return str(int(self.last) + ahead)
        last, count = pd.Timestamp(self.last), ahead * self.step
        if self.unit == "workdays":
            date = last + pd.offsets.BDay(count)
        elif self.unit == "months" and last.is_month_end:
            date = last + pd.offsets.MonthEnd(count)
        else:
            date = last + pd.DateOffset(**{self.unit: count})
        return str(date if self.unit == "seconds" and self.step % _DAY else date.date())


def read_dates(table: Table, text: pd.Series) -> pd.Series | None:
    """None if that column does not hold dates."""
    if not _readings(text[text != ""][:20], 0.5):
        return None
    readings = _readings(text, 0)
    whole = [dates for dates in readings if dates.notna().all()]
    if not whole:
        row = max(readings, key=pd.Series.count).isna().idxmax()
        raise table.error(row, f"{text[row][:40]!r} is not a date.")
    # 01/02/2024: the reading that skips fewer dates is the right one.
    whole.sort(key=lambda dates: place(dates)[0].max())
    first, last = whole[0], whole[-1]
    if not first.equals(last) and place(first)[0].max() == place(last)[0].max():
        row = (first != last).idxmax()
        raise table.error(
            row, f"{text[row]} may have the day or the month first. Write YYYY-MM-DD."
        )
    if first.duplicated().any():
        row = first.duplicated().idxmax()
        raise table.error(row, f"the date {text[row]} appears twice. Keep one row for each date.")
    return first


def _readings(text: pd.Series, least_share: float) -> list[pd.Series]:
    """Each way to read the column in which more than `least_share` of it are dates."""
    for pattern, plain in _RESPELT.items():
        text = text.str.replace(pattern, plain, regex=True)
    counted = [c for pattern, c in _COUNTED.items() if text.str.fullmatch(pattern).all()]
    known = [f for pattern, f in _FORMATS.items() if text.str.fullmatch(pattern).mean() > 0.5]
    parsed = []
    with warnings.catch_warnings(action="ignore"):
        if counted:
            unit, origin = counted[0]
            parsed = [pd.to_datetime(text.astype(int), unit=unit, origin=origin, utc=True)]
        elif known:
            parsed = [pd.to_datetime(text, format=known[0], errors="coerce", utc=True)]
        elif text.str.contains(r"\d\D+\d+\D+\d|\d{4}[^\d.]|[^\d.]\d{4}").mean() > 0.5:
            parsed = [
                pd.to_datetime(text, format="mixed", dayfirst=day_first, errors="coerce", utc=True)
                for day_first in {False, not text.str.match(r"\d{4}").any()}
            ]
    parsed = [dates.dt.tz_localize(None) for dates in parsed]
    if not counted and not text.str.contains(r"\d{4}").any():  # two-digit years lie in the past
        soon = pd.Timestamp.now() + pd.DateOffset(years=1)
        parsed = [dates.where(dates < soon, dates - pd.DateOffset(years=100)) for dates in parsed]
    return [dates for dates in parsed if dates.notna().mean() > least_share]


def place(dates: pd.Series) -> tuple[Ids, Calendar]:
    """How many steps each date lies after the earliest."""
    seconds = dates.to_numpy("datetime64[s]")
    days, months = seconds.astype("datetime64[D]"), seconds.astype("datetime64[M]")
    unit, ticks, weekdays = "seconds", seconds.astype(np.int64), dates.dt.day_of_week.nunique()
    if (
        len(np.unique(months)) == len(dates)
        and np.diff(np.sort(days)).astype(int).min(initial=28) >= 28
    ):
        unit, ticks = "months", months.astype(np.int64)
    elif (np.is_busday(days) & (days == seconds)).all() and weekdays == 5:
        unit, ticks = "workdays", np.busday_count(days.min(), days)
    gaps = np.diff(np.unique(ticks))
    step = int(pd.Series(gaps).mode()[0]) if len(gaps) else 1
    places = np.round((ticks - ticks.min()) / step).astype(np.int64)
    return places, Calendar(unit, step, dates.max().isoformat())
