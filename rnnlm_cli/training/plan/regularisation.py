"""The last stage of the plan: dropout and weight decay, against memorising the text."""

import dataclasses
import math

from rnnlm_cli.network.weights import count_parameters
from rnnlm_cli.settings.choices import Plan
from rnnlm_cli.training.plan import cost
from rnnlm_cli.training.plan.constants import Constants
from rnnlm_cli.training.plan.facts import Facts, Origin
from rnnlm_cli.training.plan.rates import muon_lr, two_digits
from rnnlm_cli.training.plan.tables import passes_in_rows, row_scale

# The risk is 1 with so many times the safe passes, and so many weights for each token of the text.
_RISKY_PASSES, _RISKY_WEIGHTS_PER_TOKEN = 6, 5
_HIGHEST_RISK, _MOST_LOOKUP_DROPOUT = 1.4, 0.5
_LOW_RISK = 0.2  # below it, one kind of dropout is enough, and the others only cost time
_SHORTEST_MEMORY, _SHORTEST_MEMORY_FOR_LETTERS = 120, 800  # steps


def plan_regularisation(
    plan: Plan, facts: Facts, origin: Origin, passes: float, k: Constants
) -> None:
    _plan_dropout(plan, facts, passes, k)
    if plan.get("optimizer") == "muon" and not origin.fine_tunes:
        _plan_decay(plan, facts, passes, k)


def _plan_dropout(plan: Plan, facts: Facts, passes: float, k: Constants) -> None:
    dense = dataclasses.replace(plan.settings, lookup_rows=0)
    weights_per_token = count_parameters(dense, facts.vocab_size) / facts.tokens
    capacity = min(1.2, math.sqrt(weights_per_token / _RISKY_WEIGHTS_PER_TOKEN))
    risk = min(_HIGHEST_RISK, _repetition(passes, k) * capacity)

    high_risk = max(0, risk - _LOW_RISK) / (1 - _LOW_RISK)
    rates = {
        "dropout": k.dropout * risk,
        "input_dropout": k.input_dropout * high_risk,
        "weight_dropout": k.weight_dropout * high_risk,
    }
    if not plan.get("textbook"):  # it is the rare words that are memorised
        rates["embedding_dropout"] = k.embedding_dropout * high_risk * facts.wordiness
    if plan.get("lookup_rows"):  # rows that do not forget can memorise any text
        repetition = _repetition(passes_in_rows(plan, passes), k)
        rate = min(_MOST_LOOKUP_DROPOUT, k.lookup_dropout * repetition**2)
        rates["lookup_dropout"] = rate * row_scale(plan, facts)
    for name, rate in rates.items():
        why = f"about {passes:.2g} epochs could memorise the text without it"
        if not round(rate, 2):
            why = "there is little risk of memorising the text"
            if name == "lookup_dropout" and plan.get("lookup_forgetting"):
                why = "the rows forget instead"
        plan.choose(name, round(rate, 2), why)


def _repetition(passes: float, k: Constants) -> float:
    """Near 0 up to the safe passes. From there on, it grows with their logarithm."""
    return math.log(1 + (passes / k.safe_passes) ** 4, _RISKY_PASSES**4)


def _plan_decay(plan: Plan, facts: Facts, passes: float, k: Constants) -> None:
    """With decay, an update fades in 1 / (learning rate × decay) steps."""
    steps_per_pass = facts.tokens / cost.batch_tokens(plan.settings, facts)
    of_matrices = max(_SHORTEST_MEMORY, k.matrix_memory * math.sqrt(passes * steps_per_pass))
    shortest = facts.blend(_SHORTEST_MEMORY_FOR_LETTERS, _SHORTEST_MEMORY)  # no letter is rare
    of_embedding = max(shortest, k.embedding_memory * steps_per_pass)
    lr = max(muon_lr(plan, facts, k), plan.get("lr"))
    for name, steps in [("weight_decay", of_matrices), ("embedding_decay", of_embedding)]:
        why = f"an update fades in about {steps:,.0f} steps"
        plan.choose(name, two_digits(1 / (lr * steps)), why)
