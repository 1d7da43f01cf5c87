"""The plan for lookup tables, the direct path and the start from counts: each where it pays."""

import math

from rnnlm_cli.errors import InputError
from rnnlm_cli.network.lookup import longest_order
from rnnlm_cli.settings.choices import Plan
from rnnlm_cli.text.corpus.store import Corpus
from rnnlm_cli.training.plan.size import USUAL_LIMIT_BYTES, network_bytes

SMALL_ALPHABET = 300
USUAL_LR = {"muon": 0.015, "adamw": 0.004, "sgd": 10.0}
_FEWEST_TOKENS = 20_000
_FEWEST_ROWS = 200
_TOKENS_FOR_A_ROW = 6  # trained, at least: every row takes time to set up and to save
_BYTES_FOR_A_ROW = 4  # that is trained. Packing drops many, and gives the others more
_NUMBERS_IN_A_BYTE = 2.5  # of packed rows that lose next to nothing
# Where rows compete for the room, their best width grows only slowly with it. Past a megabyte,
# wider rows gain under 0.3%, and every command would take longer to unpack them.
_WIDTH_IN_A_MEGABYTE, _WIDTH_GROWTH = 48, 1 / 7
_MOST_NUMBERS = 128e6  # which training holds in memory, unless the size asks for far more
_NEARLY_FULL = 0.7
_NARROW_PACE_POWER = 0.6
_MOST_WORDS_TO_SHARE = 50_000  # sharing passes over the whole embedding
_MANY_EPOCHS = 6  # past these, a head start no longer matters


def consider(plan: Plan, tokens: int, sequences: int, vocab_size: int) -> None:
    """Whether there are to be tables. The number of rows is 1 for now."""
    if plan.get("textbook"):
        if plan.get("lookup_rows") or plan.get("direct_path") == "on":
            raise InputError("--textbook has no lookup rows and no direct path. Leave one out.")
    elif plan.get("optimizer") != "muon":
        plan.choose("lookup_rows", 0, "they are tuned only for the muon optimizer")
    elif tokens < _FEWEST_TOKENS:
        plan.choose("lookup_rows", 0, "the text is too short for n-grams to repeat")
    else:
        plan.choose("lookup_rows", 1, "the text is long enough")
    if plan.get("lookup_rows"):
        longest = longest_order(vocab_size)
        # A long n-gram would hold most of a short sequence, such as a name, and memorise it.
        long_runs_of_letters = vocab_size < SMALL_ALPHABET and tokens > 12 * sequences
        order = min(longest, 6 if long_runs_of_letters else 3)
        if plan.choose("lookup_order", order, "longer n-grams seldom repeat") > longest:
            raise InputError(
                f"With {vocab_size:,} tokens, --lookup-order can be {longest} at most."
            )
        plan.choose("direct_path", "on", "it carries the lookup rows to the output")


def plan_rows(plan: Plan, vocab_size: int, trained_tokens: float, room: float) -> None:
    """The most rows that there may be. Counting the n-grams may then find fewer."""
    if not plan.get("lookup_rows"):
        return
    spare_bytes = spare_room(plan, vocab_size, room)
    rows = round(min(spare_bytes / _BYTES_FOR_A_ROW, trained_tokens / _TOKENS_FOR_A_ROW))
    if rows >= _FEWEST_ROWS:
        plan.choose("lookup_rows", rows, "as many as suit the size and the time")
    elif not plan.choose("lookup_rows", 0, "too few would fit in the size or the time"):
        plan.choose("direct_path", "off", "it pays only with lookup tables")


def spare_room(plan: Plan, vocab_size: int, room: float) -> float:
    """The bytes that are left for the rows. With no limit, they get as many as in a usual run."""
    if math.isinf(room):
        return USUAL_LIMIT_BYTES
    return max(0.0, room - network_bytes(plan.settings, vocab_size))


def plan_row_width(plan: Plan, spare_bytes: float, epochs: float) -> None:
    """Once the rows are counted. Many narrow rows do better than a few full ones."""
    rows, full_width = plan.get("lookup_rows"), 2 * plan.get("embedding")
    if_crowded = _WIDTH_IN_A_MEGABYTE * min(1, spare_bytes / 1e6) ** _WIDTH_GROWTH
    wanted = max(if_crowded, _NUMBERS_IN_A_BYTE * spare_bytes / rows)
    affordable = max(_MOST_NUMBERS, spare_bytes / 2) / rows
    width = max(8, 8 * round(min(wanted, affordable) / 8))
    if width >= _NEARLY_FULL * full_width:
        plan.choose("lookup_width", 0, "there is room for full rows")
    else:
        plan.choose("lookup_width", width, "narrow rows, so that more of them fit in the size")
    if plan.get("lookup_width"):
        # Each number has to say more, so it moves faster. On a second pass, that would memorise.
        power = _NARROW_PACE_POWER / max(1.0, epochs) ** 2
        factor = max(1.0, full_width / plan.get("lookup_width")) ** power
        pace = float(f"{factor * plan.get('lookup_pace'):.2g}")
        plan.choose("lookup_pace", pace, f"{plan.reasons['lookup_pace']}, and narrow rows")


def plan_paces(plan: Plan, corpus: Corpus, epochs: float, fine_tuning: bool) -> None:
    """The learning rates of the embedding and of the rows, as multiples of that of the layers."""
    letters = len(corpus.tokenizer) < SMALL_ALPHABET
    lr_factor = 1.0
    long_enough = corpus.train.tokens >= _FEWEST_TOKENS
    if plan.get("optimizer") == "muon" and not plan.get("textbook") and long_enough:
        if not letters and not fine_tuning:
            lr_factor = _start_quickly(plan, corpus, epochs)
        if plan.get("lookup_rows") or not letters:
            pace = 0.3 if letters else 0.5
            why = "all other weights build on the embedding, so it changes more slowly"
            plan.choose("embedding_pace", round(pace / lr_factor, 2), why)
    if plan.get("lookup_rows"):
        _restrain_rows(plan, letters, epochs, lr_factor)


def least_count(plan: Plan, vocab_size: int, epochs: float) -> float:
    """How often an n-gram must appear in the text to get a row."""
    if "lookup_rows" in plan.given:
        return 1
    to_be_met_twice = 2 / epochs
    # The more often the text is read, the sooner the row of a rare n-gram memorises it.
    ceiling = 6 + epochs / 2 if vocab_size < SMALL_ALPHABET else 3
    not_to_be_memorised = min(2 * epochs, ceiling)
    return max(to_be_met_twice, not_to_be_memorised)


def _start_quickly(plan: Plan, corpus: Corpus, epochs: float) -> float:
    """Returns how much faster than usual the layers learn. The embedding and the rows do not."""
    lr_factor = 1.0
    if epochs < _MANY_EPOCHS:
        plan.choose("embedding_start", "counts", "a head start, since there are few epochs")
    few_epochs = 1.5 < epochs < _MANY_EPOCHS
    if few_epochs and "lr" not in plan.given and plan.get("lookup_rows"):
        lr_factor = min(1.6, max(1.0, 192 / plan.get("hidden")))
    if lr_factor > 1:
        plan.choose(
            "lr", round(lr_factor * USUAL_LR["muon"], 3), "a narrow network can learn quickly"
        )
    if corpus.tokenizer.kind == "word" and len(corpus.tokenizer) <= _MOST_WORDS_TO_SHARE:
        why = "a rare word learns from words that are spelt like it"
        plan.choose("spelling_pace", round(0.18 / lr_factor, 2), why)
    return lr_factor


def _restrain_rows(plan: Plan, letters: bool, epochs: float, lr_factor: float) -> None:
    pace = 4.5
    dropped = min(0.5, 0.05 * (epochs - 4))
    if not letters:
        pace = max(3.0, 18 / max(1, epochs) ** 1.5) / lr_factor
    elif plan.get("lookup_order") > 3:
        # Fast rows for long runs of letters memorise the text before the layers learn to spell.
        pace = min(pace, max(0.25, 2.5 / epochs))
        dropped = min(0.15, dropped)
    else:  # short runs do so too, but later
        pace = min(pace, max(1.0, 10 / epochs))
    pace *= USUAL_LR["muon"] / USUAL_LR[plan.get("optimizer")]
    plan.choose("lookup_pace", float(f"{pace:.2g}"), f"it suits about {epochs:.2g} epochs")
    if round(dropped, 2) > 0:
        plan.choose("lookup_dropout", round(dropped, 2), "rare n-grams are easy to memorise")
