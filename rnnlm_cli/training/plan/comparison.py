"""A plan for each of several cells, such that only the cell differs."""

import bisect
import dataclasses
from collections.abc import Sequence

from rnnlm_cli.errors import InputError
from rnnlm_cli.network.cells import CELLS
from rnnlm_cli.network.weights import count_parameters
from rnnlm_cli.settings.training import FAIR_SIZE_RATIO, Settings
from rnnlm_cli.training.plan import cost
from rnnlm_cli.training.plan.automatic import MOST_EPOCHS, make_plan
from rnnlm_cli.training.plan.facts import Budget, Facts, Machine, two_digits

# With these, all networks get the same batches in the same order, and have the same parts.
_SHARED = (
    "layers", "embedding", "direct_path", "batch_size", "batch_growth", "bptt", "softmax",
    "candidates", "workers",
)  # fmt: skip
_WIDEST = 16_384
# Without tables the layers have more to learn. See docs/comparing.md for how these were chosen.
_LR_FACTORS = {"elman": 2.5, "gru": 1.4, "lstm": 2.0}


def plan_comparison(
    settings: Settings, cells: Sequence[str], facts: Facts, budget: Budget, is_timed: bool = True
) -> list[Settings]:
    """`budget` is for all of them together. If the user gave it, it also limits given epochs.

    The cell with the most gates sets the size. The others are wider, to have as many weights.
    """
    assert budget.seconds
    leading_cell = max(cells, key=lambda cell: len(CELLS[cell].gates))
    # A cell without a fused kernel needs more time for the same tokens.
    slowness = {cell: cost.slowness(cell, budget.machine) for cell in cells}
    time_share = slowness[leading_cell] / sum(slowness.values())
    share = dataclasses.replace(budget, seconds=budget.seconds * time_share)
    leader = make_plan(dataclasses.replace(settings, cell=leading_cell), facts, share)
    networks = [_of_the_same_size(leader, cell, facts.vocab_size) for cell in cells]

    epochs = MOST_EPOCHS if settings.is_open("epochs") else settings.epochs
    if is_timed or settings.is_open("epochs"):
        epochs = min(epochs, _epochs_that_fit(networks, facts, budget.machine, budget.seconds))
    if epochs != settings.epochs:
        settings = settings.without("epochs")
    shared = {name: getattr(leader, name) for name in _SHARED}
    settings = settings.choose("the same for every cell", **shared, epochs=epochs)

    planned = []
    for network in networks:
        own = settings.without("cell", "hidden").choose(
            "it is one of those compared", cell=network.cell
        )
        own = own.choose("so that every cell has about as many parameters", hidden=network.hidden)
        planned.append(_with_rates(own, make_plan(own, facts, share)))
    return planned


def _with_rates(settings: Settings, usual: Settings) -> Settings:
    """The layers learn faster than the plan of `train` has them, and the embedding does not."""
    if usual.optimizer != "muon" or usual.textbook or settings.is_given("lr"):
        return settings
    factor = _LR_FACTORS.get(usual.cell, _LR_FACTORS["lstm"])
    settings = settings.choose(
        "it suits this cell and this width", lr=two_digits(usual.lr * factor)
    )
    return settings.choose(
        "the embedding learns as fast as in `train`",
        embedding_pace=two_digits(usual.embedding_pace / factor),
        spelling_pace=two_digits(usual.spelling_pace / factor),
    )


def _of_the_same_size(leader: Settings, cell: str, vocab_size: int) -> Settings:
    def network(hidden: int) -> Settings:
        return dataclasses.replace(leader, cell=cell, hidden=hidden)

    def size(hidden: int) -> int:
        return count_parameters(network(hidden), vocab_size)

    wanted = count_parameters(leader, vocab_size)
    enough = 1 + bisect.bisect_left(range(1, _WIDEST), wanted, key=size)
    near = [leader.hidden, max(1, enough - 1), enough]
    hidden = min(near, key=lambda hidden: abs(size(hidden) - wanted))
    if max(size(hidden) / wanted, wanted / size(hidden)) > FAIR_SIZE_RATIO**0.5:
        raise InputError(
            f"No {cell} network has about as many parameters as the {leader.cell} of width "
            f"{leader.hidden}. Choose another --hidden."
        )
    return network(hidden)


def _epochs_that_fit(
    networks: list[Settings], facts: Facts, machine: Machine, seconds: float
) -> float:
    tokens = cost.affordable_tokens(networks[0], facts, machine, seconds / len(networks))
    needed = sum(cost.training_seconds(network, facts, machine, tokens) for network in networks)
    return float(f"{tokens * seconds / needed / facts.tokens:.2g}")
