"""The automatic plan: size, epochs and regularisation from the corpus and the budget.

docs/plan.md explains each rule.
"""

import itertools
import math
from collections import Counter
from typing import NamedTuple

from rnnlm_cli.network.weights import saved_bytes
from rnnlm_cli.settings.checks import parse_seconds
from rnnlm_cli.settings.choices import Plan
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.storage.record import Validation
from rnnlm_cli.text.corpus.store import Corpus
from rnnlm_cli.training.job import Start
from rnnlm_cli.training.plan import cost, size, tables
from rnnlm_cli.training.plan.regularisation import plan_regularisation
from rnnlm_cli.training.plan.tables import SMALL_ALPHABET, USUAL_LR

_DEFAULT_SECONDS = 110  # of training on the reference machine
_WIDTHS = (8, 16, 24, *range(32, 192, 16), *range(192, 512, 32), 512, 640, 768, 1024, 1536, 2048)
_TOKENS_PER_WEIGHT = 6.5  # the best use of a budget, for the weights outside the embedding
_TOKENS_PER_WEIGHT_WITH_TABLES = 14.0  # which hold much of what the matrices would have to
# While there is text that it has not read, a narrow network with tables does best to read on.
_FRESH_TOKENS_PER_WEIGHT, _NARROWEST_ON_FRESH = 50.0, 96
_NARROWEST = 32  # unless --max-size needs less
_EMBEDDING_SHARE, _NETWORK_SHARE = 0.55, 0.85  # of the size, at most; tables get what is left
_MOST_WEIGHTS_PER_TOKEN = 8.0
_MOST_EPOCHS = 20.0
_CONTINUED_LR = 0.7  # of the usual rate, for a run that goes on from a finished one
_LONGEST_WINDOW = 256
_TOKENS_FOR_LONG_WINDOWS = 500_000  # a shorter text gains more from twice as many rows
_SAVED_PER_SECOND = 100e6  # bytes; each check may save the model
_FITTING_VECTORS = "the widest vectors that fit in the allowed size"
_EXACT_ON_GPU = 50_000


class Planned(NamedTuple):
    seconds: float  # that the steps are likely to take on the reference machine
    spare_bytes: float  # of the file, for the lookup rows
    epochs: float  # with those of a parent on the same text
    batch_tokens: int


def plan_hardware(plan: Plan, corpus: Corpus, cuda: bool, workers: int) -> None:
    """What a GPU or a large team needs otherwise than two cores do."""
    if cuda and len(corpus.tokenizer) <= _EXACT_ON_GPU:
        plan.settle("softmax", "exact", "a GPU can afford it")
    tokens = min(workers * (4096 if cuda else 512), corpus.train.tokens / 200)
    if tokens > 1024:
        rows = max(8, round(tokens / _plan_steps(plan, corpus, 1024)))
        plan.settle("batch_size", rows, "large enough to keep the hardware busy")


def plan_training(
    plan: Plan, corpus: Corpus, seconds: float | None, start: Start, other_bytes: int = 0
) -> Planned:
    """Fill in `plan`. `seconds` is what `--time` leaves, in the reference machine's seconds.

    `other_bytes` of the model's file go to the tokenizer and any n-gram part.
    """
    tokens, vocab_size = corpus.train.tokens, len(corpus.tokenizer)
    budget = _budget(seconds, tokens)
    room = size.allowed_bytes(plan.settings) - other_bytes

    tables.consider(plan, tokens, corpus.train.sequences, vocab_size)
    _plan_width(plan, corpus, budget, room)
    rows, steps = _plan_batches(plan, corpus)
    token_seconds = cost.training_seconds(plan.settings, vocab_size, rows, steps)
    affordable_epochs = budget / token_seconds / tokens
    epochs = _plan_epochs(plan, affordable_epochs, tokens, bool(seconds), start.fine_tunes)
    all_epochs = start.earlier_tokens / tokens + epochs

    _plan_optimizer(plan, vocab_size, start)
    if corpus.tokenizer.labels and _labels_fix_lengths(corpus):
        plan.choose("mark_weight", 4.0, "each label has its own length, as a verse form does")
    tables.plan_rows(plan, vocab_size, all_epochs * tokens, room)
    tables.plan_paces(plan, corpus, all_epochs, start.fine_tunes)
    if not 0 < len(start.packed_weights) <= room:  # or the weights are known to fit
        size.require_size(plan, vocab_size, other_bytes, start.inherited)
    plan_regularisation(plan, corpus, all_epochs, tokens / (rows * steps), start.fine_tunes)
    spare_bytes = tables.spare_room(plan, vocab_size, room)
    return Planned(epochs * tokens * token_seconds, spare_bytes, all_epochs, round(rows * steps))


def _labels_fix_lengths(corpus: Corpus) -> bool:
    """In prose, punctuation is hard to predict, and stressing it costs 5% of the perplexity."""
    text = corpus.train.excerpt(200_000, in_runs=False)
    assert text.starts is not None
    counts = Counter(zip(text.starts.tolist(), text.lengths.tolist(), strict=True))
    commonest = {label: count for (label, _), count in reversed(counts.most_common())}
    return sum(count for count in commonest.values() if count >= 10) > counts.total() / 2


def _budget(seconds: float | None, tokens: int) -> float:
    return seconds or _DEFAULT_SECONDS * max(1, tokens / 6e6)


def likely_seconds(plan: Plan, tokens: int) -> float:
    """Of the whole run, before anything else is planned."""
    return parse_seconds(plan.get("time")) if plan.get("time") else _budget(None, tokens)


def better_width(plan: Plan, corpus: Corpus, seconds: float | None, other_bytes: int) -> int | None:
    """That of a new model with this budget, if it is much larger than the plan's."""
    kept = ("sequence", "cell", "layers", "textbook", "optimizer", "max_size")
    new = Plan({name: plan.get(name) for name in kept})
    train = corpus.train
    tables.consider(new, train.tokens, train.sequences, len(corpus.tokenizer))
    room = size.allowed_bytes(new.settings) - other_bytes
    _plan_width(new, corpus, _budget(seconds, train.tokens), room)
    return new.get("hidden") if new.get("hidden") >= 1.5 * plan.get("hidden") else None


def _plan_width(plan: Plan, corpus: Corpus, budget: float, room: float) -> None:
    tokens, vocab_size = corpus.train.tokens, len(corpus.tokenizer)
    enough = _TOKENS_PER_WEIGHT_WITH_TABLES if plan.get("lookup_rows") else _TOKENS_PER_WEIGHT
    for narrower, width in itertools.pairwise((_WIDTHS[0], *_WIDTHS)):
        _plan_network(plan, corpus, width, room)
        if size.network_bytes(plan.settings, vocab_size) > _NETWORK_SHARE * room:
            if "hidden" in plan.given and plan.get("max_size"):
                return _narrow_the_embedding(plan, vocab_size, room)
            _plan_network(plan, corpus, narrower, room)
            plan.choose("hidden", narrower, "the widest network that fits in the allowed size")
            return
        if width < _NARROWEST:
            continue
        token_seconds = cost.training_seconds(
            plan.settings, vocab_size, *_plan_batches(plan, corpus)
        )
        weights = cost.matrix_weights(plan.settings)
        affordable = budget / token_seconds
        fresh = plan.get("lookup_rows") and affordable <= tokens and width >= _NARROWEST_ON_FRESH
        if affordable <= (_FRESH_TOKENS_PER_WEIGHT if fresh else enough) * weights:
            plan.choose("hidden", width, "the widest network that can be trained well in this time")
            return
        if weights >= _MOST_WEIGHTS_PER_TOKEN * tokens:
            return


def _narrow_the_embedding(plan: Plan, vocab_size: int, room: float) -> None:
    for width in range(plan.get("embedding"), _NARROWEST // 4, -4):
        plan.choose("embedding", width, _FITTING_VECTORS)
        if size.network_bytes(plan.settings, vocab_size) <= _NETWORK_SHARE * room:
            return
    while plan.get("embedding") > 4 and size.network_bytes(plan.settings, vocab_size) > room:
        if "embedding" in plan.given:
            return
        plan.choose("embedding", plan.get("embedding") - 1, _FITTING_VECTORS)


def _plan_network(plan: Plan, corpus: Corpus, width: int, room: float) -> None:
    vocab_size = len(corpus.tokenizer)
    width = plan.choose("hidden", width, "a wider network would need more text")
    token_tables = 2 if plan.get("textbook") else 1
    share = _EMBEDDING_SHARE
    if plan.get("lookup_rows"):  # on a long text, rows use the room better than wide vectors do
        share *= min(1, max(0.5, (max(0, room) / corpus.train.tokens) ** 0.25))
    most_width = share * room / (size.TOKEN_TABLE_BITS / 8 * vocab_size * token_tables)
    if most_width < width:
        fitting = int(most_width)
        fitting = max(4, fitting - fitting % (8 if fitting > 32 else 1))
        plan.choose("embedding", fitting, _FITTING_VECTORS)
    elif vocab_size < SMALL_ALPHABET and not plan.get("textbook"):
        plan.choose("embedding", min(width, 64), "a small alphabet needs few features")
    else:
        plan.choose("embedding", width, "the same as the hidden width")
    candidates = max(256, 64 * round(width / 24))
    if plan.get("lookup_rows"):  # their sharp predictions need more rivals
        candidates = max(candidates, min(640, 64 * round(width / 16)))
    candidates = plan.given.get("candidates", candidates)
    if vocab_size > 2 * candidates:
        plan.choose("softmax", "sampled", "a large vocabulary; reported figures stay exact")
    else:
        plan.choose("softmax", "exact", "the vocabulary is small")
    plan.choose("candidates", candidates, "words sampled at each step, to keep the softmax cheap")


def _plan_batches(plan: Plan, corpus: Corpus) -> tuple[float, float]:
    """Returns a usual batch's rows and steps."""
    store = corpus.train
    batch_tokens = min(1024 if plan.get("hidden") <= 256 else 2048, max(64, store.tokens / 50))
    steps = _plan_steps(plan, corpus, batch_tokens)
    available = store.tokens / steps if plan.get("sequence") == "stream" else store.sequences
    rows = max(min(8, store.sequences // 50), round(batch_tokens / steps), 1)
    rows = plan.choose("batch_size", rows, f"about {round(rows * steps):,} tokens a step")
    return min(rows, available), steps


def _plan_steps(plan: Plan, corpus: Corpus, batch_tokens: float) -> float:
    """Returns the time steps of a usual batch."""
    if plan.get("sequence") == "stream":
        has_room = batch_tokens > 1024 or corpus.train.tokens >= _TOKENS_FOR_LONG_WINDOWS
        long = len(corpus.tokenizer) < SMALL_ALPHABET and has_room
        return plan.choose("bptt", 64 if long else 32, "the state remembers what came earlier")
    window = plan.choose("bptt", _LONGEST_WINDOW, "only longer sequences are cut into windows")
    return min(window, corpus.train.tokens / corpus.train.sequences)


def _plan_epochs(
    plan: Plan, affordable: float, tokens: int, timed: bool, fine_tuning: bool
) -> float:
    """Returns how many passes the run is likely to make."""
    if timed:
        most = plan.choose(
            "epochs", 3 * _MOST_EPOCHS, "at most; training stops when --time is used up"
        )
        if affordable < most:
            likely = f"{affordable:,.0f}" if affordable >= 1 else f"{affordable:.1g}"
            plan.show("epochs", f"about {likely}", "an estimate; as many as fit in --time")
        return min(most, affordable)
    most = _MOST_EPOCHS / 4 if fine_tuning else _MOST_EPOCHS
    if affordable > most:
        return plan.choose("epochs", most, "more epochs would only memorise the text")
    if tokens > 6e6 and affordable < 1:
        return plan.choose("epochs", 1.0, "a large text is read once; --time sets a limit")
    return plan.choose(
        "epochs", max(0.01, round(affordable, 2)), "as many as fit in about two minutes"
    )


def _plan_optimizer(plan: Plan, vocab_size: int, start: Start) -> None:
    optimizer = plan.get("optimizer")
    lr = USUAL_LR[optimizer]
    if optimizer == "sgd":
        plan.choose("clip", 0.25, "the sgd optimizer needs a tight limit")
        if plan.get("cell") == "elman":
            lr = 2.0

    if start.fine_tunes:
        plan.choose("lr", lr / 4, "a low learning rate, to keep what the model has learnt")
    elif optimizer == "muon" and vocab_size < SMALL_ALPHABET:
        lr = 0.025 if plan.get("lookup_rows") else 0.04
        plan.choose("lr", lr, "a learning rate that suits a small alphabet")
    else:
        plan.choose("lr", lr, f"a learning rate that suits the {optimizer} optimizer")

    if start.continues:
        lower = round(_CONTINUED_LR * plan.get("lr"), 4)
        plan.settle("lr", lower, "a little lower, to go on from a trained model")
        plan.settle("embedding_start", "random", "--init-from gives the starting weights")


def plan_validation(settings: Settings, corpus: Corpus, seconds: float, timed: bool) -> Validation:
    """Checks take about 2% of a run, and the last validation 15%, or 6% if it is partial."""
    affordable = seconds / cost.scoring_seconds(settings, len(corpus.tokenizer))
    checks = min(40, max(5, round(math.sqrt(seconds) * 0.7)))
    saves = 0.03 * seconds * _SAVED_PER_SECOND / saved_bytes(settings, len(corpus.tokenizer))
    hurried = seconds > 10 and (seconds < 35 or saves < 1)  # five saves would cost too much
    checks = min(checks, max(2 if hurried else 5, int(saves)))
    floor = 500 if timed else 5000
    check_tokens = min(corpus.valid.tokens, 200_000, max(floor, int(0.02 * affordable / checks)))
    share = 0.15 if corpus.valid.tokens <= 0.15 * affordable or not timed else 0.06
    final_tokens = max(20 * floor, check_tokens, int(share * affordable))
    return Validation(checks, check_tokens, min(corpus.valid.tokens, 2_000_000, final_tokens))
