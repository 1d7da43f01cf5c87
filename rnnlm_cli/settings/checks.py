"""What a setting's value may be, and how durations and sizes are written."""

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple


class Rule(NamedTuple):
    holds: Callable[[Any], bool]
    wanted: str


def between(low: float, high: float) -> Rule:
    return Rule(lambda value: low <= value <= high, f"from {low:,} to {high:,}")


def one_of(*names: str) -> Rule:
    return Rule(lambda value: value in names, f"one of {', '.join(names)}")


def matching(pattern: str, wanted: str) -> Rule:
    return Rule(lambda value: bool(re.fullmatch(pattern, value)), wanted)


def parse_seconds(duration: str) -> float:
    """'90s', '5m', '1h30m' or bare seconds, as seconds. NaN for anything else."""
    number = r"\s*(\d+(?:\.\d+)?)\s*"
    match = re.fullmatch(
        f"(?:{number}h)?(?:{number}m(?:in)?)?(?:{number}(?:s|sec)?)?", duration.strip().lower()
    )
    if not match or not any(match.groups()):
        return math.nan
    hours, minutes, seconds = (float(part or 0) for part in match.groups())
    return 3600 * hours + 60 * minutes + seconds


def parse_bytes(size: str) -> float:
    """'5MB', '800 kB' or '1.5GiB', as bytes. NaN for anything else: a bare 5 could mean 5 MB."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:([kmg])(i?)b?|b)", size.strip().lower())
    if not match:
        return math.nan
    number, prefix, binary = match.groups()
    base = 1024 if binary else 1000
    power = {None: 0, "k": 1, "m": 2, "g": 3}[prefix]
    return float(number) * base**power


def is_text_encoding(name: str) -> bool:
    try:
        "".encode(name)
    except (LookupError, ValueError):
        return False
    return True


def is_pattern(pattern: str) -> bool:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError):
        return False
    return True


def is_cell(name: str) -> bool:
    from rnnlm_cli.network.cells import CELLS  # here, so that --help does not wait for numpy

    return name in CELLS


CELL = Rule(is_cell, "one of lstm, gru, elman, or a cell that you added to network/cells.py")
ANYTHING = Rule(lambda value: True, "")
# Larger values would overflow the arithmetic that uses them.
NOT_HUGE = Rule(lambda value: 0 < value <= 1e30, "above 0 and at most 1e30")
POSITIVE = Rule(lambda value: 0 < value < math.inf, "above 0")
NOT_NEGATIVE = Rule(lambda value: 0 <= value < math.inf, "0 or more")
FINITE = Rule(lambda value: abs(value) <= 1e30, "a number from -1e30 to 1e30")
PROBABILITY = Rule(lambda value: 0 <= value < 1, "at least 0 and below 1")
ENCODING = Rule(is_text_encoding, "an encoding that Python knows, such as gb18030 or latin-1")
PATTERN = Rule(is_pattern, "a valid regular expression")
SEED = between(0, 2**32 - 1)
DURATION = Rule(lambda value: 0 < parse_seconds(value) <= 1e30, "a duration such as 90s, 5m or 2h")
SIZE = Rule(lambda value: 0 < parse_bytes(value) <= 1e30, "a size such as 800kB, 5MB or 1GB")
