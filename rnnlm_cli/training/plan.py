"""The automatic plan: size, epochs and regularisation from the corpus and the budget.

docs/training.md explains each rule.
"""

import math
from dataclasses import dataclass

from rnnlm_cli.config import Settings
from rnnlm_cli.planning import Plan
from rnnlm_cli.text.corpus import Corpus
from rnnlm_cli.training import cost
from rnnlm_cli.training.optimizer import TABLE_LR_SHARE

DEFAULT_SECONDS = 110  # of training on the reference machine
LEARNING_RATES = {"muon": 0.02, "adamw": 0.004, "sgd": 10.0}
_WIDTHS = (32, 48, 64, 80, 96, 112, 128, 144, 160, 176, 192, *range(224, 513, 32), 640, 768, 1024)
_TOKENS_PER_WEIGHT = 6.0  # the best use of a budget, for weights outside the embedding
_MOST_WEIGHTS_PER_TOKEN = 8.0
_MOST_EPOCHS = 24
_LONGEST_WINDOW = 256


@dataclass(frozen=True)
class Validation:
    """How much validation a run can afford."""

    checks: int
    check_tokens: int
    final_tokens: int


def plan_training(
    plan: Plan, corpus: Corpus, seconds: float | None, fine_tuning: bool
) -> Validation:
    """Fill in `plan`. `seconds` is the time there is for it, in the reference machine's seconds."""
    tokens, vocab_size = corpus.train.tokens, len(corpus.tokenizer)
    timed = seconds is not None
    if seconds is None:
        seconds = DEFAULT_SECONDS * max(1, tokens / 6e6)
    sized = False
    for width in _WIDTHS:
        rows, steps = _plan_network(plan, corpus, width)
        token_seconds = cost.training_seconds(plan.settings, vocab_size, rows, steps)
        weights = cost.parameters(plan.settings, 0)
        sized = seconds / token_seconds <= _TOKENS_PER_WEIGHT * weights * 1.2
        if sized or weights >= _MOST_WEIGHTS_PER_TOKEN * tokens:
            break
    why = "the widest that the time can train well" if sized else "as wide as the text supports"
    plan.choose("hidden", width, why)

    affordable = seconds / token_seconds / tokens
    if timed:
        most = plan.choose("epochs", 2.0 * _MOST_EPOCHS, "at most: more would only memorise")
        epochs = min(most, affordable)
    elif affordable > _MOST_EPOCHS:
        epochs = plan.choose("epochs", float(_MOST_EPOCHS), "more would only memorise the text")
    else:
        why = "about two minutes on two cores" if affordable >= 0.5 else "see all of a large text"
        epochs = plan.choose("epochs", round(affordable, 1) if affordable >= 0.5 else 1.0, why)
    _plan_regularisation(plan, corpus, epochs, steps_per_epoch=tokens / (rows * steps))
    cost.require_memory(plan.settings, vocab_size, round(rows * steps))
    return _plan_validation(plan.settings, corpus, epochs * tokens * token_seconds, timed)


def _plan_network(plan: Plan, corpus: Corpus, width: int) -> tuple[float, float]:
    """Every setting that follows from the width. Returns a usual batch's rows and steps."""
    store, vocab_size = corpus.train, len(corpus.tokenizer)
    width = plan.choose("hidden", width, "")
    if vocab_size < 300 and not plan.get("textbook"):
        plan.choose("embedding", min(width, 64), "a small alphabet needs few features")
    else:
        plan.choose("embedding", width, "the same as the hidden width")

    candidates = max(256, 64 * round(width / 24))
    if (
        vocab_size > 2 * plan.get("candidates")
        if "candidates" in plan.given
        else vocab_size > 2 * candidates
    ):
        plan.choose("softmax", "sampled", "a large vocabulary; reported figures stay exact")
    else:
        plan.choose("softmax", "exact", "the vocabulary is small")
    if plan.get("softmax") == "sampled":
        plan.choose("candidates", candidates, "a third of the cost of the recurrence")

    optimizer = plan.get("optimizer")
    plan.choose(
        "lr",
        LEARNING_RATES[optimizer]
        / (5 if optimizer == "sgd" and plan.get("cell") == "elman" else 1),
        f"suits {optimizer}",
    )
    if optimizer == "sgd":
        plan.choose("clip", 0.25, "suits sgd")

    batch_tokens = min(1024 if width <= 256 else 2048, max(64, store.tokens / 50))
    if plan.get("sequence") == "stream":
        steps = plan.choose("bptt", 64 if vocab_size < 300 else 32, "context enough to learn from")
    else:
        window = plan.choose("bptt", _LONGEST_WINDOW, "only longer sequences are cut into windows")
        steps = min(window, store.tokens / store.sequences)
    rows = max(1, round(batch_tokens / steps))
    rows = plan.choose("batch_size", rows, f"about {round(rows * steps):,} tokens a step")
    if plan.get("sequence") == "stream":
        return min(rows, store.tokens / steps), steps
    return min(max(rows, min(8, rows)), store.sequences), steps


def _plan_regularisation(plan: Plan, corpus: Corpus, epochs: float, steps_per_epoch: float) -> None:
    settings = plan.settings
    weights = cost.parameters(settings, len(corpus.tokenizer))
    # From 0 to 1: how likely this network is to memorise this text in this many passes.
    repeats = max(0.0, math.log2(max(epochs, 1) / 1.5) / 3)
    risk = min(1.0, repeats * min(1.0, math.sqrt(weights / corpus.train.tokens / 3)))
    why = f"for {epochs:.1f} passes over the text"
    for name, most in [("dropout", 0.4), ("input_dropout", 0.2), ("weight_dropout", 0.2)]:
        plan.choose(name, round(most * risk, 2), why)
    if settings.optimizer == "muon":
        # Decay is set by how long a weight should remember: 1 / (rate × decay) steps.
        memory_steps = max(60.0, steps_per_epoch * 0.6)
        decay = 1 / (LEARNING_RATES["muon"] * memory_steps)
        plan.choose("weight_decay", round(decay * 0.5, 3), why)
        plan.choose("embedding_decay", round(decay / TABLE_LR_SHARE, 3), why)


def _plan_validation(settings: Settings, corpus: Corpus, seconds: float, timed: bool) -> Validation:
    """Checks take about 2% of a run, and the last validation at most 15%."""
    affordable = seconds / cost.scoring_seconds(settings, len(corpus.tokenizer))
    checks = min(40, max(5, round(math.sqrt(seconds) * 0.7)))
    floor = 500 if timed else 5000
    check_tokens = min(corpus.valid.tokens, 200_000, max(floor, int(0.02 * affordable / checks)))
    final_tokens = min(corpus.valid.tokens, 2_000_000, max(20 * floor, int(0.15 * affordable)))
    return Validation(checks, check_tokens, max(check_tokens, final_tokens))
