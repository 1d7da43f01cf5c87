"""The size of the saved weights: the limit, and what fits in it."""

import dataclasses
import math
from typing import Any

from rnnlm_cli.errors import InputError, some_of
from rnnlm_cli.network.weights import describe_weights, saved_bytes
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
    for weight in describe_weights(settings, vocab_size):
        # ONNX Runtime has an 8-bit form only of the LSTM.
        in_other_cell = weight.name.startswith("stack") and settings.cell != "lstm"
        if not weight.update:  # the keys, which the graph holds twice
            total += 16 * weight.size
        elif len(weight.shape) == 1 or in_other_cell:
            total += 4 * weight.size
        else:
            total += weight.size
    return total


def spare_bytes(plan: Plan, vocab_size: int) -> float:
    """What --max-size leaves beside the smallest network that the plan is free to choose."""
    if not plan.get("max_size"):
        return math.inf
    narrowest: dict[str, Any] = {name: 8 for name in _WIDTHS if name not in plan.given}
    smallest = dataclasses.replace(plan.settings, **narrowest)
    return allowed_bytes(plan.settings) - saved_bytes(smallest, vocab_size)


def require_size(plan: Plan, vocab_size: int, ngram_bytes: int, inherited: bool) -> None:
    size = saved_bytes(plan.settings, vocab_size) + ngram_bytes
    limit = plan.get("max_size")
    if not limit or size <= parse_bytes(limit):
        return
    causes = ["init_from"] if inherited else [name for name in _SIZES if name in plan.given]
    if ngram_bytes:
        causes.append("with_ngram")
    remedy = "Raise it"
    # Leaving a flag out is no help if the vocabulary alone is too large.
    smallest = dataclasses.replace(plan.settings, hidden=8, embedding=8, layers=1, lookup_rows=0)
    if inherited or (causes and saved_bytes(smallest, vocab_size) <= parse_bytes(limit)):
        remedy += f", or leave out {some_of(list(map(flag, causes)))}"
    elif plan.settings.tokenizer in ("word", "bpe"):
        remedy += ", or use fewer tokens, with --vocab-size or --tokenizer char"
    raise InputError(
        f"With these settings and a vocabulary of {vocab_size:,}, the model takes "
        f"{in_megabytes(size)}, which is over --max-size {limit}. {remedy}."
    )
