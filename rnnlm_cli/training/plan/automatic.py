"""The automatic plan, as a pure function. docs/plan.md explains the main rules."""

import dataclasses
import math

from rnnlm_cli.network.lookup import row_width
from rnnlm_cli.network.weights import count_parameters, saved_bytes
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.storage.record import Validation
from rnnlm_cli.training.plan import cost
from rnnlm_cli.training.plan.facts import Budget, Constants, Facts, ramp, two_digits
from rnnlm_cli.training.plan.shape import (
    USUAL_WIDTH,
    plan_ngrams,
    plan_rows,
    plan_shape,
    row_scale,
    useful_order,
)

FITTED = Constants()
_USUAL_SECONDS = 110  # of training on the reference machine, without --time
_LARGE_TEXT_TOKENS = 6e6  # without --time, all of a larger text is read, however long that takes
MOST_EPOCHS, _MOST_TIMED_EPOCHS, _MOST_FINE_TUNING_EPOCHS = 20.0, 60.0, 5.0
_ALWAYS_HARMLESS_EPOCHS = 3.0

_FEWEST_CHECKS, _USUAL_CHECKS, _MOST_CHECKS = 2, 5, 40
_SAVED_PER_SECOND = 100e6  # bytes; each check may save the model
# Shares of the time. The last validation may take more if it can then read the whole text.
_SAVING, _CHECKING, _LAST_IN_PART, _LAST_WHOLE = 0.02, 0.01, 0.025, 0.07
_MOST_CHECK_TOKENS, _MOST_LAST_TOKENS = 200_000, 2_000_000

_ADAMW_LR, _SGD_LR, _ELMAN_SGD_LR, _SGD_CLIP = 0.004, 10.0, 2.0, 0.25
# Of the usual rates: to go on from a trained model, and to keep what it learnt from another text.
_CONTINUING, _FINE_TUNING = 0.7, 0.25
_NARROW_ROW_POWER = 0.6
# Sharing needs a second copy of the embedding, so it fades out for a vocabulary of this size.
_MANY_WORDS, _TOO_MANY_WORDS = 50_000, 100_000

# The risk is 1 with so many times the safe passes, and so many weights for each token of the text.
_RISKY_PASSES, _RISKY_WEIGHTS_PER_TOKEN = 6, 5
_HIGHEST_RISK, _MOST_LOOKUP_DROPOUT = 1.4, 0.5
_LOW_RISK = 0.2  # below it, one kind of dropout is enough, and the others only cost time
_SHORTEST_MEMORY, _SHORTEST_MEMORY_FOR_LETTERS = 120, 800  # steps


def make_plan(settings: Settings, facts: Facts, budget: Budget, k: Constants = FITTED) -> Settings:
    """Choose every setting that is still open."""
    seconds = budget.seconds or usual_seconds(facts.tokens)
    room = cost.allowed_bytes(settings) - budget.other_bytes

    settings = plan_ngrams(settings, facts)
    settings = plan_shape(settings, facts, budget, seconds, room, k)
    settings = plan_rows(settings, facts, seconds, room, k)
    if not 0 < facts.packed_bytes <= room:  # or the weights are known to fit
        cost.require_size(settings, facts.vocab_size, budget.other_bytes, facts.inherited)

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
    # Where most tokens are seen only a few times, no dropout keeps them from being memorised.
    sightings = math.inf if facts.inherited else facts.tokens / facts.vocab_size
    harmless = max(_ALWAYS_HARMLESS_EPOCHS, round((sightings / 2) ** 2, 0))
    if budget.seconds:
        likely = f"{affordable:,.0f}" if affordable >= 1 else f"{affordable:.1g}"
        most = min(harmless, _MOST_TIMED_EPOCHS)
        return settings.choose(f"at most; about {likely} fit in --time", epochs=most)

    most = _MOST_FINE_TUNING_EPOCHS if facts.fine_tunes else min(harmless, MOST_EPOCHS)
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


def plan_forgetting(settings: Settings, facts: Facts, k: Constants) -> Settings:
    """A row that is seldom used memorises its few uses. One that is used often loses by it."""
    if not settings.lookup_rows:
        return settings
    if facts.inherited:  # a run that continues has been given its parent's value
        return settings.choose("the rows must keep what the parent learnt", lookup_forgetting=0.0)
    uses = facts.tokens * useful_order(facts) / max(1, facts.frequent_ngrams)
    forgetting = round(1 / (1 + (uses / k.safe_row_uses) ** 2), 1)
    why = "in a second epoch, the rows would give the answers away"
    return settings.choose(
        why if forgetting else "each row is used often", lookup_forgetting=forgetting
    )


def _passes_in_rows(settings: Settings, passes: float) -> float:
    """How many passes the rows remember. Each earlier one counts for less."""
    kept = 1 - settings.lookup_forgetting
    return max(1, passes if kept == 1 else (1 - kept**passes) / (1 - kept))


def _muon_lr(settings: Settings, facts: Facts, k: Constants) -> float:
    narrowness = (USUAL_WIDTH / settings.hidden) ** k.lr_narrowness
    usual = facts.blend(k.lr_for_letters, k.lr_for_words) * min(1.5, narrowness)
    return usual * _enlargement(settings, facts, k) ** k.lr_growth


def _enlargement(settings: Settings, facts: Facts, k: Constants) -> float:
    """How many times the usual size the first batch has, for the sake of the workers."""
    tokens = cost.first_batch_tokens(settings, facts.tokens, facts.sequences)
    return max(1, tokens / k.batch_tokens)


def plan_rates(settings: Settings, facts: Facts, passes: float, k: Constants) -> Settings:
    """A pace is a multiple of `--lr`, so a given `--lr` changes all the rates alike."""
    usual_lrs = {"muon": _muon_lr(settings, facts, k), "adamw": _ADAMW_LR, "sgd": _SGD_LR}
    lr = usual_lrs[settings.optimizer]
    settings = _plan_lr(settings, facts, lr)
    if settings.optimizer == "muon" and not settings.textbook:
        settings = _plan_embedding(settings, facts, passes, lr, k)
    if settings.lookup_rows:
        # In a narrow row each number has to say more, so it moves faster. Rows that remember
        # several passes share out what one pass would teach.
        narrowness = max(1, 2 * settings.embedding / row_width(settings))
        row_lr = k.row_lr * narrowness**_NARROW_ROW_POWER / _passes_in_rows(settings, passes)
        pace = two_digits(row_lr * row_scale(settings, facts) / lr)
        settings = settings.choose(
            "a row is seldom used, so it must learn quickly", lookup_pace=pace
        )
    if facts.labels_fix_lengths:
        why = "each label has its own length, as a verse form does"
        settings = settings.choose(why, mark_weight=4.0)
    return settings


def _plan_lr(settings: Settings, facts: Facts, lr: float) -> Settings:
    why = f"it suits the {settings.optimizer} optimizer and this network"
    if settings.optimizer == "sgd":
        settings = settings.choose("the sgd optimizer needs a tight limit", clip=_SGD_CLIP)
        if settings.cell == "elman":
            lr = _ELMAN_SGD_LR
    if facts.continues:
        lr, why = _CONTINUING * lr, "a little lower, to go on from a trained model"
    elif facts.fine_tunes:
        lr, why = _FINE_TUNING * lr, "a low learning rate, to keep what the model has learnt"
    return settings.choose(why, lr=two_digits(lr))


def _plan_embedding(
    settings: Settings, facts: Facts, passes: float, lr: float, k: Constants
) -> Settings:
    lr /= math.sqrt(_enlargement(settings, facts, k))  # these rates grow as with `batch_growth`
    why = "all other weights build on the embedding, so it changes more slowly"
    settings = settings.choose(why, embedding_pace=two_digits(k.embedding_lr / lr))
    if facts.has_whole_words and not facts.fine_tunes:
        spelling_lr = k.spelling_lr * (1 - ramp(facts.vocab_size, _MANY_WORDS, _TOO_MANY_WORDS))
        why = "a rare word learns from words that are spelt like it"
        settings = settings.choose(why, spelling_pace=two_digits(spelling_lr / lr))

    # With fewer tokens than that, each can have a direction of its own anyway.
    is_crowded = facts.vocab_size > 2 * settings.embedding
    # On a short text that is read often, the counts would only help to memorise it.
    sightings = facts.tokens / facts.vocab_size
    if is_crowded and sightings > 2 * passes and not facts.inherited:
        settings = settings.choose("a head start for the rare tokens", embedding_start="counts")
    return settings


def plan_dropout(settings: Settings, facts: Facts, passes: float, k: Constants) -> Settings:
    dense = dataclasses.replace(settings, lookup_rows=0)
    weights_per_token = count_parameters(dense, facts.vocab_size) / facts.tokens
    capacity = min(1.2, math.sqrt(weights_per_token / _RISKY_WEIGHTS_PER_TOKEN))
    risk = min(_HIGHEST_RISK, _repetition(passes, k) * capacity)

    high_risk = max(0, risk - _LOW_RISK) / (1 - _LOW_RISK)
    rates = {
        "dropout": k.dropout * risk,
        "input_dropout": k.input_dropout * high_risk,
        "weight_dropout": k.weight_dropout * high_risk,
    }
    if not settings.textbook:  # it is the rare words that are memorised
        rates["embedding_dropout"] = k.embedding_dropout * high_risk * facts.wordiness
    if settings.lookup_rows:  # rows that do not forget can memorise any text
        repetition = _repetition(_passes_in_rows(settings, passes), k)
        rate = min(_MOST_LOOKUP_DROPOUT, k.lookup_dropout * repetition**2)
        rates["lookup_dropout"] = rate * row_scale(settings, facts)
    for name, rate in rates.items():
        why = f"about {passes:.2g} epochs could memorise the text without it"
        if not round(rate, 2):
            why = "there is little risk of memorising the text"
            if name == "lookup_dropout" and settings.lookup_forgetting:
                why = "the rows forget instead"
        settings = settings.choose(why, **{name: round(rate, 2)})
    return settings


def _repetition(passes: float, k: Constants) -> float:
    """Near 0 up to the safe passes. From there on, it grows with their logarithm."""
    return math.log(1 + (passes / k.safe_passes) ** 4, _RISKY_PASSES**4)


def plan_decay(settings: Settings, facts: Facts, passes: float, k: Constants) -> Settings:
    """With decay, an update fades in 1 / (learning rate × decay) steps."""
    if settings.optimizer != "muon" or facts.fine_tunes:
        return settings
    steps_per_pass = facts.tokens / cost.first_batch_tokens(settings, facts.tokens, facts.sequences)
    of_matrices = max(_SHORTEST_MEMORY, k.matrix_memory * math.sqrt(passes * steps_per_pass))
    shortest = facts.blend(_SHORTEST_MEMORY_FOR_LETTERS, _SHORTEST_MEMORY)  # no letter is rare
    of_embedding = max(shortest, k.embedding_memory * steps_per_pass)
    lr = max(_muon_lr(settings, facts, k), settings.lr)
    for name, steps in [("weight_decay", of_matrices), ("embedding_decay", of_embedding)]:
        why = f"an update fades in about {steps:,.0f} steps"
        settings = settings.choose(why, **{name: two_digits(1 / (lr * steps))})
    return settings
