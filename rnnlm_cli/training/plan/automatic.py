"""The automatic plan, as a pure function. docs/plan.md explains each rule."""

import copy
from typing import NamedTuple

from rnnlm_cli.settings.choices import Plan
from rnnlm_cli.training.plan import cost, size
from rnnlm_cli.training.plan.amount import plan_epochs, usual_seconds
from rnnlm_cli.training.plan.constants import Constants
from rnnlm_cli.training.plan.facts import Budget, Facts, Origin
from rnnlm_cli.training.plan.machines import Machine
from rnnlm_cli.training.plan.rates import plan_rates
from rnnlm_cli.training.plan.regularisation import plan_regularisation
from rnnlm_cli.training.plan.shape import plan_shape
from rnnlm_cli.training.plan.tables import plan_forgetting, plan_ngrams, plan_rows

FITTED, FROM_NOTHING = Constants(), Origin()


class Planned(NamedTuple):
    plan: Plan  # every setting, with its reason
    passes: float  # that this run is likely to make
    machine: Machine
    seconds: float  # that its steps are likely to take on that machine


def make_plan(
    given: Plan, facts: Facts, budget: Budget, origin: Origin = FROM_NOTHING, k: Constants = FITTED
) -> Planned:
    """Choose every setting that `given` leaves open."""
    plan = copy.deepcopy(given)
    seconds = budget.seconds or usual_seconds(facts.tokens)
    room = size.allowed_bytes(plan.settings) - budget.other_bytes

    # The size.
    plan_ngrams(plan, facts)
    plan_shape(plan, facts, budget, seconds, room, k)
    plan_rows(plan, facts, seconds, room, k)
    if not 0 < origin.packed_bytes <= room:  # or the weights are known to fit
        size.require_size(plan, facts.vocab_size, budget.other_bytes, origin.inherited)

    # The amount of training.
    passes = plan_epochs(plan, facts, budget, origin)
    all_passes = passes + origin.earlier_tokens / facts.tokens

    plan_forgetting(plan, facts, origin, k)
    plan_rates(plan, facts, origin, all_passes, k)
    plan_regularisation(plan, facts, origin, all_passes, k)
    needed = cost.training_seconds(plan.settings, facts, budget.machine, passes * facts.tokens)
    return Planned(plan, passes, budget.machine, needed)
