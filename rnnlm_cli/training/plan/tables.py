"""The plan for lookup tables, the direct path and the start from counts: each where it pays."""

from rnnlm_cli.errors import InputError
from rnnlm_cli.network.lookup import longest_order
from rnnlm_cli.settings.choices import Plan
from rnnlm_cli.text.corpus.prepare import Corpus
from rnnlm_cli.training.plan.size import rows_that_fit

SMALL_ALPHABET = 300
USUAL_LR = {"muon": 0.015, "adamw": 0.004, "sgd": 10.0}
_FEWEST_TOKENS = 20_000
_FEWEST_ROWS = 200
_TOKENS_FOR_A_ROW = 6  # trained, at least: every row takes time to set up and to save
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
        order = min(longest, 6 if vocab_size < SMALL_ALPHABET and tokens > 12 * sequences else 3)
        if plan.choose("lookup_order", order, "longer n-grams seldom repeat") > longest:
            raise InputError(
                f"With {vocab_size:,} tokens, --lookup-order can be {longest} at most."
            )
        plan.choose("direct_path", "on", "it carries the lookup rows to the output")


def settle(plan: Plan, corpus: Corpus, epochs: float, room: float, fine_tuning: bool) -> float:
    """The most rows, and their rates. Returns how often an n-gram must appear to get one."""
    tokens, vocab_size = corpus.train.tokens, len(corpus.tokenizer)
    letters, haste = vocab_size < SMALL_ALPHABET, 1.0
    if plan.get("lookup_rows"):
        _count_rows(plan, rows_that_fit(plan.settings, vocab_size, room), epochs * tokens)
    if plan.get("optimizer") == "muon" and not plan.get("textbook") and tokens >= _FEWEST_TOKENS:
        if not letters and not fine_tuning:
            haste = _start_quickly(plan, corpus, epochs)
        if plan.get("lookup_rows") or not letters:
            pace = round((0.3 if letters else 0.5) / haste, 2)
            plan.choose("embedding_pace", pace, "all other weights build on it")
    if not plan.get("lookup_rows"):
        return 0
    _restrain_rows(plan, letters, epochs, haste)
    if "lookup_rows" in plan.given:
        return 1
    # A row must be met twice to be of use, and more often if it would be memorised.
    return max(2 / epochs, min(2 * epochs, 6 + epochs / 2 if letters else 3))


def _count_rows(plan: Plan, fitting: int, trained_tokens: float) -> None:
    rows = min(fitting, round(trained_tokens / _TOKENS_FOR_A_ROW))
    if rows >= _FEWEST_ROWS:
        plan.choose("lookup_rows", rows, "as many as suit the size and the time")
    elif not plan.choose("lookup_rows", 0, "too few would fit in the size or the time"):
        plan.choose("direct_path", "off", "it pays only with lookup tables")


def _start_quickly(plan: Plan, corpus: Corpus, epochs: float) -> float:
    """Returns how much faster than usual the layers learn. The embedding and the rows do not."""
    haste = 1.0
    if epochs < _MANY_EPOCHS:
        plan.choose("embedding_start", "counts", "a head start, since there are few epochs")
    few_epochs = 1.5 < epochs < _MANY_EPOCHS
    if few_epochs and "lr" not in plan.given and plan.get("lookup_rows"):
        haste = min(1.6, max(1.0, 192 / plan.get("hidden")))
    if haste > 1:
        plan.choose("lr", round(haste * USUAL_LR["muon"], 3), "a narrow network can learn quickly")
    if corpus.tokenizer.kind == "word" and len(corpus.tokenizer) <= _MOST_WORDS_TO_SHARE:
        why = "a rare word learns from words that are spelt like it"
        plan.choose("spelling_pace", round(0.18 / haste, 2), why)
    return haste


def _restrain_rows(plan: Plan, letters: bool, epochs: float, haste: float) -> None:
    pace, dropped = 4.5, min(0.5, 0.05 * (epochs - 4))
    if not letters:
        pace = max(3.0, 18 / max(1, epochs) ** 1.5) / haste
    elif plan.get("lookup_order") > 3:
        # Fast rows for long runs of letters memorise the text before the layers learn to spell.
        pace, dropped = min(pace, max(0.25, 2.5 / epochs)), min(0.15, dropped)
    pace *= USUAL_LR["muon"] / USUAL_LR[plan.get("optimizer")]
    plan.choose("lookup_pace", float(f"{pace:.2g}"), f"it suits about {epochs:.2g} epochs")
    if round(dropped, 2) > 0:
        plan.choose("lookup_dropout", round(dropped, 2), "rare n-grams are easy to memorise")
