"""The second stage of the plan: how much to train, and how much to validate."""

import math

from rnnlm_cli.network.weights import saved_bytes
from rnnlm_cli.settings.choices import Plan
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.storage.record import Validation
from rnnlm_cli.training.plan import cost
from rnnlm_cli.training.plan.facts import Budget, Facts, Origin
from rnnlm_cli.training.plan.machines import Machine

_USUAL_SECONDS = 110  # of training on the reference machine, without --time
_LARGE_TEXT_TOKENS = 6e6  # without --time, all of a larger text is read, however long that takes
MOST_EPOCHS, _MOST_TIMED_EPOCHS, _MOST_FINE_TUNING_EPOCHS = 20.0, 60.0, 5.0

_FEWEST_CHECKS, _USUAL_CHECKS, _MOST_CHECKS = 2, 5, 40
_SAVED_PER_SECOND = 100e6  # bytes; each check may save the model
# Shares of the time. The last validation may take more if it can then read the whole text.
_SAVING, _CHECKING, _LAST_IN_PART, _LAST_WHOLE = 0.03, 0.015, 0.04, 0.15
_MOST_CHECK_TOKENS, _MOST_LAST_TOKENS = 200_000, 2_000_000


def usual_seconds(tokens: int) -> float:
    """The budget without `--time`."""
    return _USUAL_SECONDS * max(1, tokens / _LARGE_TEXT_TOKENS)


def plan_epochs(plan: Plan, facts: Facts, budget: Budget, origin: Origin) -> float:
    """Returns how many passes the run is likely to make."""
    seconds = budget.seconds or usual_seconds(facts.tokens)
    tokens = cost.affordable_tokens(plan.settings, facts, budget.machine, seconds)
    affordable = tokens / facts.tokens
    if budget.seconds:
        why = "at most; training stops when --time is used up"
        most = plan.choose("epochs", _MOST_TIMED_EPOCHS, why)
        if affordable < most:
            likely = f"{affordable:,.0f}" if affordable >= 1 else f"{affordable:.1g}"
            plan.show("epochs", f"about {likely}", "an estimate; as many as fit in --time")
        return min(most, affordable)

    most = _MOST_FINE_TUNING_EPOCHS if origin.fine_tunes else MOST_EPOCHS
    if affordable > most:
        return plan.choose("epochs", most, "more epochs would only memorise the text")
    fewest = min(1, facts.tokens / _LARGE_TEXT_TOKENS)
    if affordable < fewest == 1:
        return plan.choose("epochs", 1.0, "a large text is read once; --time sets a limit")
    epochs = round(max(0.01, fewest, affordable), 2)
    return plan.choose("epochs", epochs, "as many as fit in about two minutes")


def plan_validation(
    settings: Settings,
    vocab_size: int,
    valid_tokens: int,
    machine: Machine,
    seconds: float,
    timed: bool,
) -> Validation:
    """For a run that trains for so many seconds."""
    saves = _SAVING * max(10, seconds) * _SAVED_PER_SECOND / saved_bytes(settings, vocab_size)
    checks = min(_MOST_CHECKS, max(_USUAL_CHECKS, round(0.7 * math.sqrt(seconds))))
    checks = max(_FEWEST_CHECKS, min(checks, int(saves)))

    affordable = seconds / cost.scoring_seconds(settings, vocab_size, machine)  # tokens, in all
    fewest = 500 if timed else 5000
    check_tokens = max(fewest, int(_CHECKING * affordable / checks))
    check_tokens = min(check_tokens, valid_tokens, _MOST_CHECK_TOKENS)
    reads_all = valid_tokens <= _LAST_WHOLE * affordable or not timed
    share = _LAST_WHOLE if reads_all else _LAST_IN_PART
    last_tokens = max(20 * fewest, check_tokens, int(share * affordable))
    return Validation(checks, check_tokens, min(last_tokens, valid_tokens, _MOST_LAST_TOKENS))
