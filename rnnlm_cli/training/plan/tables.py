"""The plan for lookup tables, the direct path and the start from counts: each where it pays."""

from rnnlm_cli.choices import Plan
from rnnlm_cli.errors import InputError
from rnnlm_cli.network.lookup import longest_order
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
    if plan.get("lookup_rows"):
        fitting = rows_that_fit(plan.settings, vocab_size, room)
        rows = min(fitting, round(epochs * tokens / _TOKENS_FOR_A_ROW))
        if rows < _FEWEST_ROWS:
            plan.choose("lookup_rows", 0, "too few would fit in the size or the time")
            if not plan.get("lookup_rows"):
                plan.choose("direct_path", "off", "it pays only with lookup tables")
        else:
            plan.choose("lookup_rows", rows, "as many as suit the size and the time")
    letters = vocab_size < SMALL_ALPHABET
    words = corpus.tokenizer.kind == "word" and not letters and vocab_size <= _MOST_WORDS_TO_SHARE
    usual = (
        plan.get("optimizer") == "muon" and not plan.get("textbook") and tokens >= _FEWEST_TOKENS
    )
    if usual and not letters and epochs < _MANY_EPOCHS and not fine_tuning:
        plan.choose("embedding_start", "counts", "a head start, since there are few epochs")
    haste = 1.0  # of the layers alone: the embedding and the rows keep their rates
    few_epochs = 1.5 < epochs < _MANY_EPOCHS and not fine_tuning and "lr" not in plan.given
    if (
        usual
        and not letters
        and few_epochs
        and plan.get("lookup_rows")
        and plan.get("hidden") < 192
    ):
        haste = min(1.6, 192 / plan.get("hidden"))
        plan.choose("lr", round(haste * USUAL_LR["muon"], 3), "a narrow network can learn quickly")
    if usual and (plan.get("lookup_rows") or not letters):
        pace = round((0.3 if letters else 0.5) / haste, 2)
        plan.choose("embedding_pace", pace, "all other weights build on it")
    if usual and words and not fine_tuning:
        plan.choose(
            "spelling_pace",
            round(0.18 / haste, 2),
            "a rare word learns from words that are spelt like it",
        )
    if not plan.get("lookup_rows"):
        return 0
    pace = 4.5 if letters else max(3.0, 18 / max(1, epochs) ** 1.5) / haste
    pace *= USUAL_LR["muon"] / USUAL_LR[plan.get("optimizer")]
    plan.choose("lookup_pace", float(f"{pace:.2g}"), "a row is seen seldom, so it must learn fast")
    if (dropped := round(min(0.5, 0.05 * (epochs - 4)), 2)) > 0:
        plan.choose("lookup_dropout", dropped, "rare n-grams are easy to memorise")
    if "lookup_rows" in plan.given:
        return 1
    # A row must be met twice to be of use, and more often if it would be memorised.
    return max(2 / epochs, min(2 * epochs, 6 + epochs / 2 if letters else 3))
