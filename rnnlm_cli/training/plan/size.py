"""The size of the model's file: its limit, and what is likely to fit in it once it is packed."""

import dataclasses
import math

from rnnlm_cli.errors import InputError, some_of
from rnnlm_cli.network.weights import TOKEN_TABLE, describe_weights
from rnnlm_cli.settings.checks import parse_bytes
from rnnlm_cli.settings.group import flag
from rnnlm_cli.settings.training import Settings

USUAL_LIMIT_BYTES = 10e6
_SHORT_RUN_SECONDS = 300
_LIMIT_GROWTH = 0.6  # past that, the limit grows with this power of the time
_SHAPE_SIZES = ("hidden", "layers", "embedding", "lookup_rows", "lookup_width")

# Bits for each weight. Packing can always get down to the last, but the model then loses much.
TOKEN_TABLE_BITS, _MATRIX_BITS, _FEWEST_BITS = 2.5, 4.0, 2.0
_VECTOR_BITS = 5.0
_STEP_BITS = 4  # for each row of a weight
_LIMIT_BYTES = 8  # the file holds its own limit, and a larger one may have more digits
_BYTES_FOR_A_WEIGHT = 150  # its finest step, and the codes that deflate lists


def plan_limit(settings: Settings, seconds: float, least_bytes: float = 0) -> Settings:
    """For a run of so many seconds. If the user chose a size, there is no limit."""
    if any(map(settings.is_given, (*_SHAPE_SIZES, "vocab_size"))):
        return settings
    limit = USUAL_LIMIT_BYTES * max(1, seconds / _SHORT_RUN_SECONDS) ** _LIMIT_GROWTH
    megabytes = max(int(limit / 1e6), math.ceil(least_bytes / 1e6))
    return settings.choose("the usual limit for a run of this length", max_size=f"{megabytes}MB")


def allowed_bytes(settings: Settings) -> float:
    return parse_bytes(settings.max_size) if settings.max_size else math.inf


def as_size(size: float) -> str:
    if size < 1e3:
        return f"{size:.0f} bytes"
    return f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{size / 1e3:,.1f} kB"


def rounded_up_size(size: float) -> str:
    """A value for `--max-size` that holds so many bytes."""
    return f"{math.ceil(size / 100) / 10:.1f}kB".replace(".0k", "k")


def network_bytes(settings: Settings, vocab_size: int, smallest: bool = False) -> float:
    """Packed, and without its lookup rows: when it loses little, or at its `smallest`."""
    total = 0.0
    for weight in describe_weights(settings, vocab_size):
        if weight.update and not weight.update.is_lookup:
            if len(weight.shape) == 1:
                bits = _VECTOR_BITS
            elif smallest:
                bits = _FEWEST_BITS
            else:
                bits = TOKEN_TABLE_BITS if weight.update.rule == TOKEN_TABLE.rule else _MATRIX_BITS
            rows = weight.size / weight.shape[-1]
            total += (bits * weight.size + _STEP_BITS * rows) / 8 + _BYTES_FOR_A_WEIGHT
    return total


def narrowest_bytes(settings: Settings, vocab_size: int) -> float:
    """Of the smallest network that the plan is free to choose."""
    return network_bytes(settings.choose("it is being tried", hidden=8, embedding=8), vocab_size)


def require_size(settings: Settings, vocab_size: int, other_bytes: int, inherited: bool) -> None:
    """`other_bytes` are those of the rest of the file: the tokenizer, and any n-gram part."""
    size = network_bytes(settings, vocab_size, smallest=True) + other_bytes
    if size <= allowed_bytes(settings):
        return
    causes = ["init_from"] if inherited else list(filter(settings.is_given, _SHAPE_SIZES))
    if settings.with_ngram:
        causes.append("with_ngram")
    remedy = "Raise it"
    # Leaving a flag out is no help if the vocabulary alone is too large.
    tiny = dataclasses.replace(settings, hidden=8, embedding=8, layers=1, lookup_rows=0)
    tiny_size = network_bytes(tiny, vocab_size, smallest=True) + other_bytes
    if inherited or (causes and tiny_size <= allowed_bytes(settings)):
        remedy += f", or leave out {some_of(list(map(flag, causes)))}"
    elif settings.tokenizer in ("word", "bpe"):
        remedy += ", or use fewer tokens, with --vocab-size or --tokenizer char"
    raise InputError(
        f"With these settings and a vocabulary of {vocab_size:,}, the model needs at least "
        f"{rounded_up_size(size + _LIMIT_BYTES)}, which is over --max-size {settings.max_size}. "
        f"{remedy}."
    )
