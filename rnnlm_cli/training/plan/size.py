"""The size of the saved weights: the limit, and what fits in it."""

import dataclasses
import math
from typing import Any

from rnnlm_cli.errors import InputError, some_of
from rnnlm_cli.network.weights import LOOKUP_KEYS, saved_bytes, weight_shapes
from rnnlm_cli.settings.checks import parse_bytes
from rnnlm_cli.settings.choices import Plan
from rnnlm_cli.settings.group import flag
from rnnlm_cli.settings.training import Settings

_USUAL_LIMIT = 100e6  # for what the plan chooses
_SIZES = ("hidden", "layers", "embedding", "lookup_rows")
_WIDTHS = ("hidden", "embedding")


def allowed_bytes(settings: Settings) -> float:
    return parse_bytes(settings.max_size) if settings.max_size else _USUAL_LIMIT


def in_megabytes(size: float) -> str:
    return f"{size / 1e6:,.1f} MB" if size > 1e6 else f"{size / 1e3:,.0f} kB"


def rows_that_fit(settings: Settings, vocab_size: int, room: float) -> int:
    one, two = (
        saved_bytes(dataclasses.replace(settings, lookup_rows=n), vocab_size) for n in (1, 2)
    )
    return max(0, 1 + int((room - one) // (two - one)))


def int8_bytes(settings: Settings, vocab_size: int) -> int:
    """Roughly what `export --int8` makes of the network."""
    total = 3500 + 6 * vocab_size
    for name, shape in weight_shapes(settings, vocab_size).items():
        stays = len(shape) == 1 or ("stack" in name and settings.cell != "lstm")
        total += math.prod(shape) * (16 if name == LOOKUP_KEYS else 4 if stays else 1)
    return total


def spare_bytes(plan: Plan, vocab_size: int, fine_tuning: bool) -> float:
    """What --max-size leaves beside the smallest network that the plan is free to choose."""
    free: dict[str, Any] = (
        {} if fine_tuning else {name: 8 for name in _WIDTHS if name not in plan.given}
    )
    least = saved_bytes(dataclasses.replace(plan.settings, **free), vocab_size)
    return allowed_bytes(plan.settings) - least if plan.get("max_size") else math.inf


def require_size(plan: Plan, vocab_size: int, taken_bytes: int, fine_tuning: bool) -> None:
    size, limit = saved_bytes(plan.settings, vocab_size) + taken_bytes, plan.get("max_size")
    if limit and size > parse_bytes(limit):
        fixed = ["init_from"] if fine_tuning else [name for name in _SIZES if name in plan.given]
        fixed += ["with_ngram"] * bool(taken_bytes)
        remedy = f"leave out {some_of(list(map(flag, fixed)))}"
        raise InputError(
            f"With these settings and a vocabulary of {vocab_size:,}, the model takes "
            f"{in_megabytes(size)}, which is over --max-size {limit}. Raise it, or "
            f"{remedy if fixed else 'use fewer tokens, with --vocab-size or --tokenizer char'}."
        )
