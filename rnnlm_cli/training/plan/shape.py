"""The size of the network, of its lookup tables, and of the batches that suit it."""

import math

from rnnlm_cli.errors import InputError
from rnnlm_cli.network.lookup import longest_order
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.training.plan import cost
from rnnlm_cli.training.plan.facts import Budget, Constants, Facts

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
_FEWEST_WORKER_TOKENS, _FEWEST_WORKER_ROWS = 400, 4  # of a batch, or more workers gain nothing
_TEAM_GROWTH = 0.75  # the first batch grows with this power of the workers
_WIDE = 256
_GPU_TOKENS = 4096  # of a batch, to keep one busy
_MOST_WORKERS = 16  # on a machine. They would wait ever longer for the largest matrix's update
_FEWEST_STEPS = 200  # of a run
_FEWEST_BATCHES, _FEWEST_LARGE_BATCHES = 50, 200  # in a pass
_WORD_STEPS, _LETTER_STEPS, _LONGEST_WINDOW = 32, 64, 256
_TOKENS_FOR_LONG_WINDOWS = 500_000  # a shorter text gains more from a batch with more rows

_WORD_ORDER, _LETTER_ORDER = 3, 6
_FEWEST_ROWS = 200
_ROWS_FOR_A_SECOND = 10_000  # of training: every row takes time to set up, to save and to pack
_BYTES_FOR_A_ROW = 4  # that is trained. Packing drops many, and gives the others more
_NUMBERS_IN_A_BYTE = 2.5  # of packed rows that lose next to nothing
_NARROWING = 0.3  # under the usual limit, the best width of a row falls with this power of the room
# Past the usual width, rows widen with this power of the room: packing makes them fit.
_WIDENING = 3
_MOST_NUMBERS = 128e6  # which training holds in memory, unless the size asks for far more


def has_tables(settings: Settings) -> bool:
    """So far. The number of rows is chosen after the width, and may yet be 0."""
    if settings.is_open("lookup_rows"):
        return settings.optimizer == "muon" and not settings.textbook
    return settings.lookup_rows > 0


def plan_workers(
    settings: Settings, tokens: int, sequences: int, fewest: int, cores: int
) -> Settings:
    """One for each core, if a batch can be large enough to keep each of them busy."""
    steps = _WORD_STEPS if settings.is_open("bptt") else settings.bptt
    if settings.mode.restarts:
        steps = min(_LONGEST_WINDOW if settings.is_open("bptt") else steps, tokens // sequences)
    batch = _largest_first_batch(settings, tokens)
    if not settings.is_open("batch_size"):
        batch = settings.batch_size * steps
    useful = int(batch / max(_FEWEST_WORKER_TOKENS, _FEWEST_WORKER_ROWS * steps))
    workers = max(fewest, min(cores, useful, fewest * _MOST_WORKERS))
    why = (
        "one for each core that it uses" if workers >= cores else "more would have too little to do"
    )
    return settings.choose(why, workers=workers)


def _largest_first_batch(settings: Settings, tokens: int) -> float:
    epochs = math.inf if settings.is_open("epochs") else settings.epochs
    largest = tokens / max(_FEWEST_BATCHES, _FEWEST_STEPS / epochs)
    if settings.textbook or settings.optimizer != "muon":  # these learn far less from large ones
        return min(largest, Constants.batch_tokens)
    return largest


def plan_ngrams(settings: Settings, facts: Facts) -> Settings:
    """Which n-grams may get a lookup row."""
    if settings.textbook and (settings.lookup_rows or settings.direct_path == "on"):
        raise InputError("--textbook has no lookup rows and no direct path. Leave one out.")
    if not has_tables(settings):
        why = "they suit only the muon optimizer and the default network"
        return settings.choose(why, lookup_rows=0)

    longest = longest_order(facts.vocab_size)
    order = min(round(useful_order(facts)), longest)
    settings = settings.choose("it carries the lookup rows to the output", direct_path="on")
    settings = settings.choose("longer n-grams seldom repeat", lookup_order=order)
    if settings.lookup_order > longest:
        raise InputError(
            f"With {facts.vocab_size:,} tokens, --lookup-order can be {longest} at most."
        )
    return settings


def useful_order(facts: Facts) -> float:
    # A long n-gram would hold most of a short sequence, such as a name, and memorise it.
    half_a_sequence = (facts.tokens / facts.sequences - 1) / 2
    return max(_WORD_ORDER, min(facts.blend(_LETTER_ORDER, _WORD_ORDER), half_a_sequence))


def row_scale(settings: Settings, facts: Facts) -> float:
    """Under 1 if an input sums more rows than usual. They overlap, and all learn the same thing."""
    is_fixed = facts.inherited or settings.is_given("lookup_order")
    order = settings.lookup_order if is_fixed else useful_order(facts)
    return min(1, _WORD_ORDER / order) ** 2


def plan_shape(
    settings: Settings, facts: Facts, budget: Budget, seconds: float, room: float, k: Constants
) -> Settings:
    """The width that suits the time, or else the widest that fits in the room."""

    def of_width(width: int, why: str, room: float) -> Settings:
        trial = _plan_embedding(settings.choose(why, hidden=width), facts, room, k)
        return _plan_batches(_plan_softmax(trial, facts, budget, k), facts, budget, k)

    def fits(trial: Settings, share: float) -> bool:
        return cost.network_bytes(trial, facts.vocab_size) <= share * room

    width, why = settings.hidden, ""
    if settings.is_open("hidden"):
        for width in _WIDTHS[_WIDTHS.index(_NARROWEST) :]:
            why = _why_wide_enough(of_width(width, "", math.inf), facts, budget, seconds, k)
            if why:
                break
        while width > _WIDTHS[0] and not fits(of_width(width, why, room), _NETWORK_SHARE):
            width = _WIDTHS[_WIDTHS.index(width) - 1]
            why = "the widest network that fits in the allowed size"
    shaped = of_width(width, why, room)

    # If the width cannot give way, the embedding does. Above 8 features it leaves room for tables.
    while settings.is_open("embedding") and shaped.embedding > 4:
        if fits(shaped, _NETWORK_SHARE if shaped.embedding > 8 else 1):
            break
        shaped = shaped.without("embedding").choose(
            _FITTING_VECTORS, embedding=shaped.embedding - 1
        )
    return shaped


def _why_wide_enough(
    settings: Settings, facts: Facts, budget: Budget, seconds: float, k: Constants
) -> str:
    """Empty if it is not. More weights learn more from each token, but leave time for fewer."""
    tokens = cost.affordable_tokens(settings, facts, budget.machine, seconds)
    passes = tokens / facts.tokens
    wanted = k.weights * (tokens / 1e6) ** k.weights_growth
    staleness = passes**4 / (passes**4 + k.safe_passes**4)
    wanted *= 1 + staleness * (k.weights_on_old_text - 1)
    if not has_tables(settings):
        wanted *= _WEIGHTS_WITHOUT_TABLES

    weights = cost.matrix_weights(settings)
    if weights >= wanted:
        time = "this time" if budget.seconds else "the usual time"
        return f"the widest network that can be trained well in {time}"
    if weights >= _MOST_WEIGHTS_PER_TOKEN * facts.tokens:
        return "a wider network would need more text"
    return "the widest network that the plan knows" if settings.hidden == _WIDTHS[-1] else ""


def _plan_embedding(settings: Settings, facts: Facts, room: float, k: Constants) -> Settings:
    width = settings.hidden
    token_tables = 2 if settings.textbook else 1
    share = _EMBEDDING_SHARE
    if has_tables(settings):  # on a long text, rows use the room better than wide vectors do
        share *= min(1, max(0.5, (max(0, room) / facts.tokens) ** 0.25))
    fitting = share * room / (cost.TOKEN_TABLE_BITS / 8 * facts.vocab_size * token_tables)
    features = _FEW_FEATURES * (width / _FEW_FEATURES) ** (k.embedding_growth * facts.wordiness)
    useful = width if settings.textbook else min(width, 8 * int(features / 8))

    if fitting < useful:
        return settings.choose(_FITTING_VECTORS, embedding=max(4, int(fitting)))
    if useful < width:
        return settings.choose(
            "wider vectors would cost more time than they gain", embedding=useful
        )
    return settings.choose("the same as the hidden width", embedding=width)


def _plan_softmax(settings: Settings, facts: Facts, budget: Budget, k: Constants) -> Settings:
    candidates = round(k.candidates * (settings.hidden / USUAL_WIDTH) ** _CANDIDATES_GROWTH)
    why = "words sampled at each step, to keep the softmax cheap"
    settings = settings.choose(why, candidates=candidates)
    if facts.vocab_size <= 2 * settings.candidates:
        return settings.choose("the vocabulary is small", softmax="exact")
    if budget.machine.is_gpu and facts.vocab_size <= _EXACT_ON_GPU:
        return settings.choose("a GPU can afford it", softmax="exact")
    return settings.choose("a large vocabulary; reported figures stay exact", softmax="sampled")


def _plan_batches(settings: Settings, facts: Facts, budget: Budget, k: Constants) -> Settings:
    tokens = min(k.batch_tokens, max(64, facts.tokens / _FEWEST_BATCHES))
    if budget.machine.is_gpu:
        to_keep_busy = min(settings.workers * _GPU_TOKENS, facts.tokens / _FEWEST_LARGE_BATCHES)
    else:
        to_keep_busy = min(
            k.team_tokens * settings.workers**_TEAM_GROWTH,
            _largest_first_batch(settings, facts.tokens),
        )
    tokens = max(tokens, to_keep_busy)

    if not settings.mode.restarts:
        useful = facts.blend(_LETTER_STEPS, _WORD_STEPS)
        affordable = max(_WORD_STEPS, _LETTER_STEPS * facts.tokens / _TOKENS_FOR_LONG_WINDOWS)
        why = "the state remembers what came earlier"
        settings = settings.choose(why, bptt=round(min(useful, affordable)))
    settings = settings.choose("only longer sequences are cut into windows", bptt=_LONGEST_WINDOW)
    if not settings.is_open("batch_size"):
        return settings
    steps = cost.time_steps(settings, facts.tokens, facts.sequences)
    fewest_rows = max(1, min(8, facts.sequences // _FEWEST_BATCHES))
    rows = max(fewest_rows, round(tokens / steps))
    settings = settings.choose(f"about {round(rows * steps):,} tokens a step", batch_size=rows)
    if settings.optimizer != "muon":
        return settings

    # A wide network's update costs much. For a narrow one, a larger batch only misses the cache.
    largest = k.largest_batch_tokens * settings.workers * max(1, settings.hidden / _WIDE)
    growth = round(min(largest, facts.tokens / k.fewest_grown_batches) / tokens)
    if growth <= 1:
        return settings.choose("larger batches would not help", batch_growth=1)
    return settings.choose(
        "later on, larger batches teach as much in less time", batch_growth=growth
    )


def plan_rows(
    settings: Settings, facts: Facts, seconds: float, room: float, k: Constants
) -> Settings:
    """With no limit on the size, the rows get as much room as in a usual run."""
    if not has_tables(settings):
        return settings
    has_room = cost.network_bytes(settings, facts.vocab_size) <= room
    room = cost.USUAL_LIMIT_BYTES if math.isinf(room) else max(1, room)
    fitting = settings.lookup_rows or min(facts.frequent_ngrams, room / _BYTES_FOR_A_ROW)
    if settings.is_open("lookup_rows") and (fitting < _FEWEST_ROWS or not has_room):
        if not settings.is_given("direct_path"):
            settings = settings.without("direct_path")
        return settings.choose("too few n-grams repeat, or fit in the size", lookup_rows=0)

    # Many narrow rows do better than a few full ones.
    if_crowded = k.row_numbers * min(1, room / cost.USUAL_LIMIT_BYTES) ** _NARROWING
    affordable = _NUMBERS_IN_A_BYTE * room / fitting
    if_roomy = min(affordable, k.row_numbers) * max(1, affordable / k.row_numbers) ** _WIDENING
    width = round(max(8, if_crowded, if_roomy))
    if width >= 2 * settings.embedding:
        settings = settings.choose("there is room for full rows", lookup_width=0)
    why = "narrow rows, so that more of them fit in the size"
    settings = settings.choose(why, lookup_width=min(width, 2 * settings.embedding))

    in_memory = max(_MOST_NUMBERS, room / 2) / (settings.lookup_width or 2 * settings.embedding)
    rows = min(fitting, in_memory, max(_FEWEST_ROWS, _ROWS_FOR_A_SECOND * seconds))
    return settings.choose("one for each of the commonest n-grams", lookup_rows=math.ceil(rows))
