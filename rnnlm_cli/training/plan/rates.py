"""The third stage of the plan: how fast each part of the network learns."""

from rnnlm_cli.network.lookup import row_width
from rnnlm_cli.settings.choices import Plan
from rnnlm_cli.training.plan.constants import Constants
from rnnlm_cli.training.plan.facts import Facts, Origin, ramp
from rnnlm_cli.training.plan.shape import USUAL_WIDTH
from rnnlm_cli.training.plan.tables import passes_in_rows, row_scale

_ADAMW_LR, _SGD_LR, _ELMAN_SGD_LR, _SGD_CLIP = 0.004, 10.0, 2.0, 0.25
# Of the usual rates: to go on from a trained model, and to keep what it learnt from another text.
_CONTINUING, _FINE_TUNING = 0.7, 0.25
_NARROW_ROW_POWER = 0.6
# Sharing needs a second copy of the embedding, so it fades out for a vocabulary of this size.
_MANY_WORDS, _TOO_MANY_WORDS = 50_000, 100_000


def muon_lr(plan: Plan, facts: Facts, k: Constants) -> float:
    narrowness = (USUAL_WIDTH / plan.get("hidden")) ** k.lr_narrowness
    return facts.blend(k.lr_for_letters, k.lr_for_words) * min(1.5, narrowness)


def plan_rates(plan: Plan, facts: Facts, origin: Origin, passes: float, k: Constants) -> None:
    """A pace is a multiple of `--lr`, so a given `--lr` changes all the rates alike."""
    optimizer = plan.get("optimizer")
    usual_lr = {"muon": muon_lr(plan, facts, k), "adamw": _ADAMW_LR, "sgd": _SGD_LR}[optimizer]
    _plan_lr(plan, origin, usual_lr)
    if optimizer == "muon" and not plan.get("textbook"):
        _plan_embedding_rates(plan, facts, origin, usual_lr, k)
        if not origin.inherited:
            _plan_first_embedding(plan, facts, passes)
    if plan.get("lookup_rows"):
        pace = two_digits(_row_lr(plan, passes, k) * row_scale(plan, facts) / usual_lr)
        plan.choose("lookup_pace", pace, "a row is seldom used, so it must learn quickly")
    if facts.labels_fix_lengths:
        plan.choose("mark_weight", 4.0, "each label has its own length, as a verse form does")


def _plan_lr(plan: Plan, origin: Origin, lr: float) -> None:
    why = f"it suits the {plan.get('optimizer')} optimizer and this network"
    if plan.get("optimizer") == "sgd":
        plan.choose("clip", _SGD_CLIP, "the sgd optimizer needs a tight limit")
        if plan.get("cell") == "elman":
            lr = _ELMAN_SGD_LR
    if origin.continues:
        lr, why = _CONTINUING * lr, "a little lower, to go on from a trained model"
    elif origin.fine_tunes:
        lr, why = _FINE_TUNING * lr, "a low learning rate, to keep what the model has learnt"
    plan.choose("lr", two_digits(lr), why)


def _plan_embedding_rates(
    plan: Plan, facts: Facts, origin: Origin, lr: float, k: Constants
) -> None:
    why = "all other weights build on the embedding, so it changes more slowly"
    plan.choose("embedding_pace", two_digits(k.embedding_lr / lr), why)
    if facts.has_whole_words and not origin.fine_tunes:
        spelling_lr = k.spelling_lr * (1 - ramp(facts.vocab_size, _MANY_WORDS, _TOO_MANY_WORDS))
        why = "a rare word learns from words that are spelt like it"
        plan.choose("spelling_pace", two_digits(spelling_lr / lr), why)


def _plan_first_embedding(plan: Plan, facts: Facts, passes: float) -> None:
    # With fewer tokens than that, each can have a direction of its own anyway.
    is_crowded = facts.vocab_size > 2 * plan.get("embedding")
    # On a short text that is read often, the counts would only help to memorise it.
    sightings = facts.tokens / facts.vocab_size
    if is_crowded and sightings > 2 * passes:
        plan.choose("embedding_start", "counts", "a head start for the rare tokens")


def _row_lr(plan: Plan, passes: float, k: Constants) -> float:
    """Rows that remember several passes share out what one pass would teach."""
    # In a narrow row each number has to say more, so it moves faster.
    narrowness = max(1, 2 * plan.get("embedding") / row_width(plan.settings))
    return k.row_lr * narrowness**_NARROW_ROW_POWER / passes_in_rows(plan, passes)


def two_digits(value: float) -> float:
    return float(f"{value:.2g}")
