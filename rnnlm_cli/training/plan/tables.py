"""The plan for the lookup tables: their n-grams before the first stage, and their rows after it."""

import math

from rnnlm_cli.errors import InputError
from rnnlm_cli.network.lookup import longest_order
from rnnlm_cli.settings.choices import Plan
from rnnlm_cli.training.plan.constants import Constants
from rnnlm_cli.training.plan.facts import Facts, Origin
from rnnlm_cli.training.plan.size import USUAL_LIMIT_BYTES, network_bytes

_WORD_ORDER, _LETTER_ORDER = 3, 6
_LEAST_COUNT = 3  # the row of a rarer n-gram mostly memorises it
_FEWEST_ROWS = 200
_ROWS_FOR_A_SECOND = 10_000  # of training: every row takes time to set up, to save and to pack
_BYTES_FOR_A_ROW = 4  # that is trained. Packing drops many, and gives the others more
_NUMBERS_IN_A_BYTE = 2.5  # of packed rows that lose next to nothing
_NARROWING = 0.3  # under the usual limit, the best width of a row falls with this power of the room
# Past the usual width, rows widen with this power of the room: packing makes them fit.
_WIDENING = 3
_MOST_NUMBERS = 128e6  # which training holds in memory, unless the size asks for far more


def plan_ngrams(plan: Plan, facts: Facts) -> int | None:
    """How often an n-gram must appear to get a row. None if there are to be no tables."""
    if plan.get("textbook"):
        if plan.get("lookup_rows") or plan.get("direct_path") == "on":
            raise InputError("--textbook has no lookup rows and no direct path. Leave one out.")
    elif plan.get("optimizer") != "muon":
        plan.choose("lookup_rows", 0, "they are tuned only for the muon optimizer")
    else:
        plan.choose("lookup_rows", 1, "their number is chosen later")
    if not plan.get("lookup_rows"):
        return None

    plan.choose("direct_path", "on", "it carries the lookup rows to the output")
    longest = longest_order(facts.vocab_size)
    order = min(round(useful_order(facts)), longest)
    if plan.choose("lookup_order", order, "longer n-grams seldom repeat") > longest:
        raise InputError(
            f"With {facts.vocab_size:,} tokens, --lookup-order can be {longest} at most."
        )
    return 1 if "lookup_rows" in plan.given else _LEAST_COUNT


def useful_order(facts: Facts) -> float:
    # A long n-gram would hold most of a short sequence, such as a name, and memorise it.
    half_a_sequence = (facts.tokens / facts.sequences - 1) / 2
    return max(_WORD_ORDER, min(facts.blend(_LETTER_ORDER, _WORD_ORDER), half_a_sequence))


def row_scale(plan: Plan, facts: Facts) -> float:
    """Under 1 if an input sums more rows than usual. They overlap, and all learn the same thing."""
    order: float = plan.given.get("lookup_order", useful_order(facts))
    return min(1, _WORD_ORDER / order) ** 2


def plan_forgetting(plan: Plan, facts: Facts, origin: Origin, k: Constants) -> None:
    """A row that is seldom used memorises its few uses. One that is used often loses by it."""
    if not plan.get("lookup_rows"):
        return
    if origin.inherited:  # a run that continues has been given its parent's value
        plan.choose("lookup_forgetting", 0.0, "the rows must keep what the parent learnt")
        return
    uses = facts.tokens * useful_order(facts) / max(1, facts.frequent_ngrams)
    forgetting = round(1 / (1 + (uses / k.safe_row_uses) ** 2), 1)
    why = "in a second epoch, the rows would give the answers away"
    plan.choose("lookup_forgetting", forgetting, why if forgetting else "each row is used often")


def passes_in_rows(plan: Plan, passes: float) -> float:
    """How many passes the rows remember. Each earlier one counts for less."""
    kept = 1 - plan.get("lookup_forgetting")
    return max(1, passes if kept == 1 else (1 - kept**passes) / (1 - kept))


def plan_rows(plan: Plan, facts: Facts, seconds: float, room: float, k: Constants) -> None:
    """With no limit on the size, the rows get as much room as in a usual run."""
    if not plan.get("lookup_rows"):
        return
    has_room = network_bytes(plan.settings, facts.vocab_size) <= room
    room = USUAL_LIMIT_BYTES if math.isinf(room) else max(1, room)
    fitting = plan.given.get("lookup_rows", min(facts.frequent_ngrams, room / _BYTES_FOR_A_ROW))
    if (fitting < _FEWEST_ROWS or not has_room) and "lookup_rows" not in plan.given:
        plan.choose("lookup_rows", 0, "too few n-grams repeat, or fit in the size")
        plan.choose("direct_path", "off", "it pays only with lookup tables")
        return

    # Many narrow rows do better than a few full ones.
    if_crowded = k.row_numbers * min(1, room / USUAL_LIMIT_BYTES) ** _NARROWING
    affordable = _NUMBERS_IN_A_BYTE * room / fitting
    if_roomy = min(affordable, k.row_numbers) * max(1, affordable / k.row_numbers) ** _WIDENING
    width = round(max(8, if_crowded, if_roomy))
    if width >= 2 * plan.get("embedding"):
        plan.choose("lookup_width", 0, "there is room for full rows")
    else:
        plan.choose("lookup_width", width, "narrow rows, so that more of them fit in the size")

    numbers = plan.get("lookup_width") or 2 * plan.get("embedding")
    in_memory = max(_MOST_NUMBERS, room / 2) / numbers
    rows = min(fitting, in_memory, max(_FEWEST_ROWS, _ROWS_FOR_A_SECOND * seconds))
    plan.choose("lookup_rows", math.ceil(rows), "one for each of the commonest n-grams")
