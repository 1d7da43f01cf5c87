"""The order of rows whose times are not dates, such as `wk52 FY24`, `March` or `0.25`."""

import itertools
import re
from typing import Any

import numpy as np
import pandas as pd

from rnnlm_cli.arrays import Floats

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")


def are_month_or_day_names(text: pd.Series) -> bool:
    return text.nunique() >= len(_DAYS) - 2 and _as_named_numbers(text) is not None


def times_of(labels: pd.DataFrame) -> Floats | None:
    """For each row, a number that grows with time. None if the labels show no single order."""
    numbers = pd.concat([_numbers_in(labels[name]) for name in labels], axis=1).to_numpy()
    if np.isnan(numbers).any():
        return None
    changing = numbers[:, np.ptp(numbers, axis=0) > 0]
    if changing.shape[1] == 1:
        times = changing[:, 0]
        if not _direction(times.tolist()):  # weeks, say, may start again each year
            times = np.unwrap(times, period=np.ptp(times) + 1)
        return times if _direction(times.tolist()) else None
    # The largest unit comes first, as in "FY24 wk52", or last.
    directions = {_direction(changing.tolist()), _direction(changing[:, ::-1].tolist())} - {0}
    if len(directions) != 1:
        return None
    return directions.pop() * np.arange(len(labels), dtype=float)


def _numbers_in(text: pd.Series) -> pd.DataFrame:
    """A column for each number that the cells hold."""
    named = _as_named_numbers(text)
    if named is not None:
        return named.to_frame()
    whole = pd.to_numeric(text.str.replace(",", "."), errors="coerce")
    if whole.notna().all():
        return whole.astype(float).to_frame()
    found = [re.findall(r"\d+", cell) for cell in text]
    return pd.DataFrame(found, index=text.index).astype(float)


def _as_named_numbers(text: pd.Series) -> pd.Series | None:
    if not text.str.fullmatch(r"[A-Za-z]+\.?").all():
        return None
    beginnings = text.str[:3].str.lower()
    for names in (_MONTHS, _DAYS):
        if beginnings.isin(names).all():
            return beginnings.map(names.index).astype(float)
    return None


def _direction(values: list[Any]) -> int:
    """1 if each is above the one before, -1 if each is below it, and otherwise 0."""
    pairs = list(itertools.pairwise(values))
    if all(first < second for first, second in pairs):
        return 1
    if all(first > second for first, second in pairs):
        return -1
    return 0
