"""What a network costs in time, memory and bytes. Times are those of a reference machine."""

import dataclasses
import itertools
import math

import numpy as np

from rnnlm_cli.errors import InputError, some_of
from rnnlm_cli.network.cells import CELLS
from rnnlm_cli.network.forward import is_standard
from rnnlm_cli.network.lookup import row_width
from rnnlm_cli.network.weights import TOKEN_TABLE, count_parameters, describe_weights
from rnnlm_cli.settings.group import flag, parse_bytes
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.system import free_bytes
from rnnlm_cli.training.plan.facts import Facts, Machine

_HALF_SPEED_ROWS = 1  # a batch with so few rows runs at half the speed
_EXPONENTIAL_PRODUCTS = 20  # an exponential costs as much as so many
_ENDLESS_TOKENS = 1e18
_BATCHES_BEFORE_DOUBLING = 600
_GROWTH_POWER = 0.4  # a batch grows with this power of the tokens read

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


def matrix_weights(settings: Settings) -> int:
    """Those that every token is multiplied by, short of the softmax."""
    return count_parameters(dataclasses.replace(settings, lookup_rows=0), 0)


def slowness(cell: str, machine: Machine) -> float:
    """Of its matrix products, beside an LSTM's."""
    return 1 if cell == "lstm" and is_standard(cell) else machine.unfused_slowness


def time_steps(settings: Settings, tokens: int, sequences: int) -> float:
    """Of a usual batch, for a text of so many tokens and sequences."""
    if not settings.mode.restarts:
        return settings.bptt
    return min(settings.bptt, tokens / sequences)


def first_batch_tokens(settings: Settings, tokens: int, sequences: int) -> int:
    return min(tokens, round(settings.batch_size * time_steps(settings, tokens, sequences)))


def growth_points(first_size: float, most_times: int) -> list[float]:
    """The tokens that have been read when a batch becomes twice its first size, three times, ...

    At first, any small batch shows the way, and many steps are best. Later the gradient is mostly
    noise: a large batch then teaches as much for each token, and takes less time for each.
    """
    before_doubling = _BATCHES_BEFORE_DOUBLING * first_size
    return [
        before_doubling * (times / 2) ** (1 / _GROWTH_POWER) for times in range(2, most_times + 1)
    ]


def training_seconds(settings: Settings, facts: Facts, machine: Machine, tokens: float) -> float:
    return float(np.interp(tokens, *_course(settings, facts, machine)))


def affordable_tokens(settings: Settings, facts: Facts, machine: Machine, seconds: float) -> float:
    tokens_by_then, times = _course(settings, facts, machine)
    return float(np.interp(seconds, times, tokens_by_then))


def _course(settings: Settings, facts: Facts, machine: Machine) -> tuple[list[float], list[float]]:
    """Tokens read, and seconds passed, at each point where the speed changes."""
    first_size = first_batch_tokens(settings, facts.tokens, facts.sequences)
    points = [0, *growth_points(first_size, settings.batch_growth), _ENDLESS_TOKENS]
    times = [0.0]
    for growth, (start, end) in enumerate(itertools.pairwise(points), start=1):
        token_seconds = _token_seconds(
            settings, facts, machine, growth * first_size / settings.workers
        )
        times.append(times[-1] + (end - start) * token_seconds / machine.cores)
    return points, times


def _token_seconds(settings: Settings, facts: Facts, machine: Machine, tokens: float) -> float:
    """On one core, for each of the `tokens` that a worker has of a batch."""
    steps = time_steps(settings, facts.tokens, facts.sequences)
    matrices = matrix_weights(settings)
    slowdown = (1 + _HALF_SPEED_ROWS * steps / tokens) * slowness(settings.cell, machine)
    if settings.backprop == "per-step":
        slowdown *= 1 + 2 * steps / 3
    words = float(facts.vocab_size)
    if settings.softmax == "sampled":
        words = min(words, settings.candidates)
    # Each weight is multiplied and added once on the way forward, and twice on the way back.
    flops = 6 * (matrices * slowdown + words * settings.embedding)
    return (
        flops / machine.flops
        + machine.token_seconds
        + (settings.embedding + settings.layers * settings.hidden) * machine.seconds_per_feature
        + (machine.step_seconds + matrices * machine.seconds_per_weight) / tokens
    )


def scoring_seconds(settings: Settings, vocab_size: int, machine: Machine) -> float:
    """For each token, with the exact softmax. A stream is read in a single row, which is slow."""
    slowdown = 1 if settings.mode.restarts else 3
    softmax = vocab_size * (settings.embedding + _EXPONENTIAL_PRODUCTS)
    flops = 2 * (matrix_weights(settings) * slowdown + softmax)
    return flops / (machine.flops * min(2, machine.cores)) + machine.scoring_seconds


def require_memory(settings: Settings, vocab_size: int, batch_tokens: int) -> None:
    """Refuse at once a run that would exhaust the memory."""
    # Weights, gradients, the optimizer's memory, and the copies made while saving.
    copies = 5 if settings.softmax == "sampled" and settings.optimizer == "muon" else 10
    rows = settings.lookup_rows * row_width(settings)
    dense = count_parameters(settings, vocab_size) - rows
    weights = 4 * (copies * dense + 4 * rows + 5 * matrix_weights(settings))
    gates = len(CELLS[settings.cell].gates)
    activations = 16 * batch_tokens * settings.layers * settings.hidden * (gates + 2)
    free = free_bytes()
    if weights + activations > free:
        remedy = "--batch-size"
        if 32 * rows > weights + activations:
            remedy = "--lookup-rows"
        elif weights > activations:
            remedy = "--hidden or --layers"
        raise InputError(
            f"This run needs about {(weights + activations) / 1e9:,.1f} GB of memory, and "
            f"{free / 1e9:,.1f} GB is free. Lower {remedy}."
        )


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
    whose = "" if settings.is_given("max_size") or not inherited else ", the parent's limit"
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
        f"{rounded_up_size(size + _LIMIT_BYTES)}, which is over --max-size {settings.max_size}"
        f"{whose}. {remedy}."
    )
