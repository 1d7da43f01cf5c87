"""A plan for each of several cells, such that only the cell differs."""

import bisect
import copy
import dataclasses
from collections.abc import Sequence

from rnnlm_cli.errors import InputError
from rnnlm_cli.network.cells import CELLS
from rnnlm_cli.network.weights import count_parameters
from rnnlm_cli.settings.choices import Plan
from rnnlm_cli.settings.group import Given
from rnnlm_cli.settings.training import FAIR_SIZE_RATIO, Settings
from rnnlm_cli.training.plan import cost
from rnnlm_cli.training.plan.amount import MOST_EPOCHS
from rnnlm_cli.training.plan.automatic import make_plan
from rnnlm_cli.training.plan.facts import Budget, Facts
from rnnlm_cli.training.plan.machines import Machine
from rnnlm_cli.training.plan.rates import two_digits

# Tables and n-gram parts would do most of the predicting, and hide what the cell can do.
NO_EXTRAS: Given = {"lookup_rows": 0, "with_ngram": False}
# With these, all networks get the same batches in the same order, and have the same parts.
_SHARED = (
    "layers", "embedding", "direct_path", "batch_size", "batch_growth", "bptt", "softmax",
    "candidates",
)  # fmt: skip
_WIDEST = 16_384
# Without tables the layers have more to learn. See docs/comparing.md for how these were chosen.
_LR_FACTORS = {"elman": 2.5, "gru": 1.4, "lstm": 2.0}
_PACES = ("embedding_pace", "spelling_pace")  # multiples of the learning rate


def plan_comparison(
    given: Plan, cells: Sequence[str], facts: Facts, budget: Budget, is_timed: bool = True
) -> dict[str, Given]:
    """`budget` is for all of them together. If the user gave it, it also limits given epochs.

    The cell with the most gates sets the size. The others are wider, to have as many weights.
    """
    assert budget.seconds
    leading = copy.deepcopy(given)
    leading.fix("cell", max(cells, key=lambda cell: len(CELLS[cell].gates)), "it sets the size")
    # A cell without a fused kernel needs more time for the same tokens.
    slowness = {cell: cost.slowness(cell, budget.machine) for cell in cells}
    time_share = slowness[leading.get("cell")] / sum(slowness.values())
    share = dataclasses.replace(budget, seconds=budget.seconds * time_share)
    leader = make_plan(leading, facts, share).plan.settings
    networks = [_of_the_same_size(leader, cell, facts.vocab_size) for cell in cells]

    epochs = given.given.get("epochs", MOST_EPOCHS)
    if is_timed or "epochs" not in given.given:
        epochs = min(epochs, _epochs_that_fit(networks, facts, budget.machine, budget.seconds))
    shared = {name: getattr(leader, name) for name in _SHARED} | NO_EXTRAS | {"epochs": epochs}
    if leader.softmax == "exact":
        del shared["candidates"]
    shapes = {each.cell: shared | {"cell": each.cell, "hidden": each.hidden} for each in networks}
    return {cell: shape | _rates(given, shape, facts, share) for cell, shape in shapes.items()}


def _rates(given: Plan, shape: Given, facts: Facts, budget: Budget) -> Given:
    """The layers learn faster than the plan of `train` has them, and the embedding does not."""
    plan = copy.deepcopy(given)
    for name, value in shape.items():
        plan.fix(name, value, "it is compared")
    usual = make_plan(plan, facts, budget).plan.settings
    if usual.optimizer != "muon" or usual.textbook or "lr" in given.given:
        return {}
    factor = _LR_FACTORS.get(usual.cell, _LR_FACTORS["lstm"])
    paces = [name for name in _PACES if name not in given.given]
    return {"lr": two_digits(usual.lr * factor)} | {
        name: two_digits(getattr(usual, name) / factor) for name in paces
    }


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
