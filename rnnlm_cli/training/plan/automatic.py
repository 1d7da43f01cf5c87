"""The automatic plan, as a pure function. docs/plan.md explains each rule."""

import math

from rnnlm_cli.network.weights import saved_bytes
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.storage.record import Validation
from rnnlm_cli.training.plan import cost, size
from rnnlm_cli.training.plan.facts import Budget, Constants, Facts
from rnnlm_cli.training.plan.rates import plan_decay, plan_dropout, plan_forgetting, plan_rates
from rnnlm_cli.training.plan.shape import plan_ngrams, plan_rows, plan_shape

FITTED = Constants()
_USUAL_SECONDS = 110  # of training on the reference machine, without --time
_LARGE_TEXT_TOKENS = 6e6  # without --time, all of a larger text is read, however long that takes
MOST_EPOCHS, _MOST_TIMED_EPOCHS, _MOST_FINE_TUNING_EPOCHS = 20.0, 60.0, 5.0

_FEWEST_CHECKS, _USUAL_CHECKS, _MOST_CHECKS = 2, 5, 40
_SAVED_PER_SECOND = 100e6  # bytes; each check may save the model
# Shares of the time. The last validation may take more if it can then read the whole text.
_SAVING, _CHECKING, _LAST_IN_PART, _LAST_WHOLE = 0.03, 0.015, 0.04, 0.15
_MOST_CHECK_TOKENS, _MOST_LAST_TOKENS = 200_000, 2_000_000


def make_plan(settings: Settings, facts: Facts, budget: Budget, k: Constants = FITTED) -> Settings:
    """Choose every setting that is still open."""
    seconds = budget.seconds or usual_seconds(facts.tokens)
    room = size.allowed_bytes(settings) - budget.other_bytes

    settings = plan_ngrams(settings, facts)
    settings = plan_shape(settings, facts, budget, seconds, room, k)
    settings = plan_rows(settings, facts, seconds, room, k)
    if not 0 < facts.packed_bytes <= room:  # or the weights are known to fit
        size.require_size(settings, facts.vocab_size, budget.other_bytes, facts.inherited)

    settings = _plan_epochs(settings, facts, budget)
    passes = likely_passes(settings, facts, budget) + facts.earlier_tokens / facts.tokens
    settings = plan_forgetting(settings, facts, k)
    settings = plan_rates(settings, facts, passes, k)
    settings = plan_dropout(settings, facts, passes, k)
    return plan_decay(settings, facts, passes, k)


def usual_seconds(tokens: int) -> float:
    """The budget without `--time`."""
    return _USUAL_SECONDS * max(1, tokens / _LARGE_TEXT_TOKENS)


def _affordable_passes(settings: Settings, facts: Facts, budget: Budget) -> float:
    seconds = budget.seconds or usual_seconds(facts.tokens)
    return cost.affordable_tokens(settings, facts, budget.machine, seconds) / facts.tokens


def likely_passes(settings: Settings, facts: Facts, budget: Budget) -> float:
    """With `--time`, the epochs are only a limit."""
    if budget.seconds:
        return min(settings.epochs, _affordable_passes(settings, facts, budget))
    return settings.epochs


def _plan_epochs(settings: Settings, facts: Facts, budget: Budget) -> Settings:
    affordable = _affordable_passes(settings, facts, budget)
    if budget.seconds:
        likely = f"{affordable:,.0f}" if affordable >= 1 else f"{affordable:.1g}"
        return settings.choose(f"at most; about {likely} fit in --time", epochs=_MOST_TIMED_EPOCHS)

    most = _MOST_FINE_TUNING_EPOCHS if facts.fine_tunes else MOST_EPOCHS
    if affordable > most:
        return settings.choose("more epochs would only memorise the text", epochs=most)
    fewest = min(1, facts.tokens / _LARGE_TEXT_TOKENS)
    if affordable < fewest == 1:
        return settings.choose("a large text is read once; --time sets a limit", epochs=1.0)
    epochs = round(max(0.01, fewest, affordable), 2)
    return settings.choose("as many as fit in about two minutes", epochs=float(epochs))


def plan_validation(
    settings: Settings, facts: Facts, budget: Budget, valid_tokens: int
) -> Validation:
    """How much of it the planned run can afford."""
    machine, vocab_size, timed = budget.machine, facts.vocab_size, bool(settings.time)
    tokens = likely_passes(settings, facts, budget) * facts.tokens
    seconds = cost.training_seconds(settings, facts, machine, tokens)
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
