"""The first stage of the plan: the size of the network, and of the batches that suit it."""

import math

from rnnlm_cli.settings.choices import Plan
from rnnlm_cli.training.plan import cost, size
from rnnlm_cli.training.plan.constants import Constants
from rnnlm_cli.training.plan.facts import Budget, Facts

USUAL_WIDTH = 128
_WIDTHS = (8, 16, 24, *range(32, 192, 16), *range(192, 512, 32), *range(512, 2049, 128))
_NARROWEST = 32  # unless --max-size needs less
_MOST_WEIGHTS_PER_TOKEN = 8.0  # of the text
_WEIGHTS_WITHOUT_TABLES = 2.0  # times as many: the matrices must then hold the n-grams too
_EMBEDDING_SHARE, _NETWORK_SHARE = 0.55, 0.85  # of the room, at most; the tables get what is left
_FEW_FEATURES = 64  # enough for letters
_FITTING_VECTORS = "the widest vectors that fit in the allowed size"

_CANDIDATES_GROWTH = 0.7  # the power of the width
_EXACT_ON_GPU = 50_000  # words
_WORKER_TOKENS, _GPU_TOKENS = 512, 4096  # of a batch, to keep each one busy
_FEWEST_BATCHES, _FEWEST_LARGE_BATCHES = 50, 200  # in a pass
_WORD_STEPS, _LETTER_STEPS, _LONGEST_WINDOW = 32, 64, 256
_TOKENS_FOR_LONG_WINDOWS = 500_000  # a shorter text gains more from a batch with more rows


def plan_shape(
    plan: Plan, facts: Facts, budget: Budget, seconds: float, room: float, k: Constants
) -> None:
    """The width that suits the time, or else the widest that fits in the room."""

    def fits(width: int) -> bool:
        _plan_for_width(plan, facts, budget, width, room, k)
        return size.network_bytes(plan.settings, facts.vocab_size) <= _NETWORK_SHARE * room

    if "hidden" in plan.given:
        if not fits(plan.get("hidden")):
            _narrow_the_embedding(plan, facts.vocab_size, room)
        return
    width, why = _width_for_the_time(plan, facts, budget, seconds, k)
    while not fits(width) and width > _WIDTHS[0]:
        width = _WIDTHS[_WIDTHS.index(width) - 1]
        why = "the widest network that fits in the allowed size"
    plan.choose("hidden", width, why)
    if width == _WIDTHS[0]:
        _narrow_the_embedding(plan, facts.vocab_size, room)


def _width_for_the_time(
    plan: Plan, facts: Facts, budget: Budget, seconds: float, k: Constants
) -> tuple[int, str]:
    """The first that has enough weights, and the reason."""
    for width in _WIDTHS[_WIDTHS.index(_NARROWEST) :]:
        _plan_for_width(plan, facts, budget, width, math.inf, k)
        weights = cost.matrix_weights(plan.settings)
        trained_tokens = cost.affordable_tokens(plan.settings, facts, budget.machine, seconds)
        if weights >= _wanted_weights(plan, facts, trained_tokens, k):
            time = "this time" if budget.seconds else "the usual time"
            return width, f"the widest network that can be trained well in {time}"
        if weights >= _MOST_WEIGHTS_PER_TOKEN * facts.tokens:
            return width, "a wider network would need more text"
    return _WIDTHS[-1], "the widest network that the plan knows"


def _wanted_weights(plan: Plan, facts: Facts, trained_tokens: float, k: Constants) -> float:
    """More weights learn more from each token, but leave time for fewer tokens."""
    passes = trained_tokens / facts.tokens
    weights = k.weights * (trained_tokens / 1e6) ** k.weights_growth
    staleness = passes**4 / (passes**4 + k.safe_passes**4)
    weights *= 1 + staleness * (k.weights_on_old_text - 1)
    return weights if plan.get("lookup_rows") else _WEIGHTS_WITHOUT_TABLES * weights


def _plan_for_width(
    plan: Plan, facts: Facts, budget: Budget, width: int, room: float, k: Constants
) -> None:
    plan.choose("hidden", width, "it is being tried")
    _plan_embedding(plan, facts, width, room, k)
    _plan_softmax(plan, facts, budget, width, k)
    _plan_batches(plan, facts, budget, width, k)


def _plan_embedding(plan: Plan, facts: Facts, width: int, room: float, k: Constants) -> None:
    token_tables = 2 if plan.get("textbook") else 1
    share = _EMBEDDING_SHARE
    if plan.get("lookup_rows"):  # on a long text, rows use the room better than wide vectors do
        share *= min(1, max(0.5, (max(0, room) / facts.tokens) ** 0.25))
    fitting = share * room / (size.TOKEN_TABLE_BITS / 8 * facts.vocab_size * token_tables)
    features = _FEW_FEATURES * (width / _FEW_FEATURES) ** (k.embedding_growth * facts.wordiness)
    useful = width if plan.get("textbook") else min(width, 8 * int(features / 8))

    if fitting < useful:
        plan.choose("embedding", max(4, int(fitting)), _FITTING_VECTORS)
    elif useful < width:
        plan.choose("embedding", useful, "wider vectors would cost more time than they gain")
    else:
        plan.choose("embedding", width, "the same as the hidden width")


def _narrow_the_embedding(plan: Plan, vocab_size: int, room: float) -> None:
    """For a given width. Down to 8 features, it also leaves the tables their share."""
    for features in range(plan.get("embedding"), 3, -1):
        plan.choose("embedding", features, _FITTING_VECTORS)
        share = _NETWORK_SHARE if features > 8 else 1
        if size.network_bytes(plan.settings, vocab_size) <= share * room:
            return


def _plan_softmax(plan: Plan, facts: Facts, budget: Budget, width: int, k: Constants) -> None:
    candidates = round(k.candidates * (width / USUAL_WIDTH) ** _CANDIDATES_GROWTH)
    why = "words sampled at each step, to keep the softmax cheap"
    if facts.vocab_size <= 2 * plan.choose("candidates", candidates, why):
        plan.choose("softmax", "exact", "the vocabulary is small")
    elif budget.machine.is_gpu and facts.vocab_size <= _EXACT_ON_GPU:
        plan.choose("softmax", "exact", "a GPU can afford it")
    else:
        plan.choose("softmax", "sampled", "a large vocabulary; reported figures stay exact")


def _plan_batches(plan: Plan, facts: Facts, budget: Budget, width: int, k: Constants) -> None:
    tokens = min(k.batch_tokens, max(64, facts.tokens / _FEWEST_BATCHES))
    to_keep_busy = budget.workers * (_GPU_TOKENS if budget.machine.is_gpu else _WORKER_TOKENS)
    tokens = max(tokens, min(to_keep_busy, facts.tokens / _FEWEST_LARGE_BATCHES))

    if plan.get("sequence") == "stream":
        useful = facts.blend(_LETTER_STEPS, _WORD_STEPS)
        affordable = max(_WORD_STEPS, _LETTER_STEPS * facts.tokens / _TOKENS_FOR_LONG_WINDOWS)
        plan.choose("bptt", round(min(useful, affordable)), "the state remembers what came earlier")
    else:
        plan.choose("bptt", _LONGEST_WINDOW, "only longer sequences are cut into windows")
    steps = cost.usual_steps(plan.settings, facts)
    fewest_rows = max(1, min(8, facts.sequences // _FEWEST_BATCHES))
    rows = max(fewest_rows, round(tokens / steps))
    plan.choose("batch_size", rows, f"about {round(rows * steps):,} tokens a step")

    if "batch_size" not in plan.given and plan.get("optimizer") == "muon":
        # A wider network trains for longer, and its update costs more.
        largest = k.largest_batch_tokens * math.sqrt(max(1, width / USUAL_WIDTH))
        largest = min(largest, facts.tokens / k.fewest_grown_batches)
        growth = max(1, round(largest / tokens))
        why = "later on, larger batches teach as much in less time"
        plan.choose("batch_growth", growth, why if growth > 1 else "larger batches would not help")
