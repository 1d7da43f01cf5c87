"""No flag is ignored in silence. This table says when one has no effect, and why."""

from collections.abc import Collection
from typing import Any

from rnnlm_cli.errors import warn
from rnnlm_cli.settings.group import flag

_MACHINE = "threads device"
_LOOKUP = "lookup_order lookup_width lookup_dropout lookup_forgetting lookup_pace"
_WEIGHTS = "lm_weight word_bonus unk_penalty hotword_bonus acoustic_scale old_lm_weight"

# The flags, the facts that make them idle, and the reason.
_TABLE: list[tuple[str, dict[str, Any], str]] = [
    # From the command line alone.
    ("count temperature top_k top_p seed", {"has_beam": True}, "--beam draws nothing at random"),
    ("unique", {"has_beam": True}, "--beam never lists a text twice"),
    ("top_k top_p seed", {"temperature": 0}, "--temperature 0 always takes the likeliest token"),
    ("temperature top_p seed", {"top_k": 1}, "--top-k 1 leaves only one token"),
    ("pattern", {"pattern": ""}, "it is empty"),
    ("field extract exclude", {"reads_text": False}, "no text of yours is read"),
    ("encoding encoding_errors", {"reads_file": False}, "no text file of yours is read"),
    ("label", {"command": "shrink", "reads_text": False}, "no text is given to --fit-on"),
    ("hotword_bonus", {"has_hotwords": False}, "there are no --hotwords"),
    ("frame_seconds", {"gives_times": False}, "only JSON, .ctm, .srt and a stream have word times"),
    # From the model or the input.
    ("part", {"parts": 1}, "this model has only one part"),
    (_MACHINE, {"is_ngram": True}, "an n-gram model runs on one CPU thread"),
    ("threads", {"uses_threads": False}, "numpy does this work, and chooses its own threads"),
    ("device", {"uses_torch": False}, "this work runs on the CPU, without torch"),
    ("fit_on", {"fits": False}, "no --mix weight, --cache or --dynamic is fitted"),
    ("unk_penalty", {"has_unknown_words": False}, "this model has no unknown words"),
    ("acoustic_scale old_lm_weight", {"has_kaldi_costs": False}, "this list has no Kaldi costs"),
    (_WEIGHTS, {"only_costs": True}, "--costs writes the model's own costs, without weights"),
    ("labels", {"is_idx": False}, "only IDX pictures have a label file"),
    ("encoding encoding_errors label_column", {"is_csv": False}, "these pictures are no CSV file"),
    ("label", {"uses_own_corpus": True}, "the run's corpus has its own labels"),
    # From the plan of a run.
    ("min_count", {"tokenizer": "bpe"}, "bpe keeps every word, in pieces"),
    ("min_count vocab_size", {"has_fixed_tokens": True}, "that tokenizer has its own vocabulary"),
    ("seed", {"draws_split": False}, "it only chooses the held-out text, which is already chosen"),
    ("candidates", {"softmax": "exact"}, "this run uses the exact softmax"),
    (_LOOKUP, {"lookup_rows": 0}, "this network has no lookup tables; --lookup-rows adds them"),
    ("spelling_pace", {"tokens_are_characters": True}, "each token is one character"),
    ("batch_growth", {"ends_before_growth": True}, "this run ends before a batch would grow"),
    ("lookup_forgetting", {"ends_before_relearning": True}, "this run learns its rows only once"),
    ("embedding_start", {"is_inherited": True}, "--init-from gives the starting weights"),
    ("workers", {"under_torchrun": True}, "torchrun sets the number of workers"),
]


def warn_of_idle_flags(given: Collection[str], **facts: Any) -> None:
    """Warn of each given flag that these facts make idle."""
    for names, needed, reason in _TABLE:
        if needed.items() <= facts.items():
            for name in filter(given.__contains__, names.split()):
                warn(f"{flag(name)} has no effect: {reason}.")
