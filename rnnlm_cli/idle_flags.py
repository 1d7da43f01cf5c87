"""Every case in which a flag can have no effect. The command warns, and goes on."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from rnnlm_cli.config import flag
from rnnlm_cli.errors import warn

_ENCODING, _MACHINE, _TEXT = "encoding encoding_errors", "threads device", "field extract exclude"
# The flags, when they are idle, and why. A condition's parameters name other flags, or facts.
_CASES: list[tuple[str, Callable[..., Any], str]] = [
    (
        "field extract",
        lambda command: command in ("rescore", "decode"),
        "this command reads no corpus",
    ),
    ("exclude", lambda command: command == "rescore", "this command reads no corpus"),
    (_TEXT, lambda reads_records: not reads_records, "no text of yours is read"),
    (
        _MACHINE,
        lambda only_steps: only_steps,
        "this work runs on the CPU in numpy, which chooses its own threads",
    ),
    ("device", lambda command: command == "gradients", "gradients are measured on the CPU"),
    (_MACHINE, lambda uses_torch: not uses_torch, "an n-gram model runs on one CPU thread"),
    (_ENCODING, lambda decodes: not decodes, "no text file of yours is read"),
    (_TEXT, lambda reads_text: not reads_text, "a run's held-out text is read as it is"),
    ("fit_on", lambda fits: not fits, "no --mix weight, --cache or --dynamic is fitted"),
    (
        "count temperature top_k top_p seed",
        lambda beam: beam,
        "--beam lists the likeliest continuations, and draws nothing at random",
    ),
    (
        "top_k top_p seed",
        lambda temperature: temperature == 0,
        "--temperature 0 always takes the likeliest token",
    ),
    ("unique", lambda beam: beam, "--beam never lists a text twice"),
    ("pattern", lambda pattern: not pattern, "it is empty"),
    ("temperature top_p seed", lambda top_k: top_k == 1, "--top-k 1 leaves only one token"),
    (
        "context",
        lambda forgets_lines: forgets_lines,
        "this n-gram model starts anew on every line",
    ),
    (
        "context",
        lambda records_are_paragraphs: records_are_paragraphs,
        "to this model, each record or document stands alone",
    ),
    (
        "acoustic_scale old_lm_weight",
        lambda has_kaldi_costs: not has_kaldi_costs,
        "this list has no separate acoustic and language model costs",
    ),
    (
        "lm_weight word_bonus unk_penalty acoustic_scale old_lm_weight",
        lambda chooses: not chooses,
        "--costs writes the model's own costs, without weights",
    ),
    ("unk_penalty", lambda spells_all: spells_all, "this model has no unknown words"),
    ("tune", lambda lm_weight, word_bonus: True, "--lm-weight and --word-bonus fix both weights"),
    ("costs", lambda as_json, to_file: not to_file, "--json takes their place; add --out"),
    ("nbest", lambda as_json, to_file: not to_file, "--json takes the list's place; add --out"),
    ("hotword_bonus", lambda has_hotwords: not has_hotwords, "there are no --hotwords"),
    ("min_count", lambda tokens_from: tokens_from == "bpe", "bpe keeps every word, in pieces"),
    (
        "min_count vocab_size",
        lambda tokens_from: tokens_from == "outside",
        "the tokenizer that you named already has its vocabulary",
    ),
    (
        "seed",
        lambda uses_seed: not uses_seed,
        "it only chooses the held-out text, which is already chosen",
    ),
    ("candidates", lambda exact_softmax: exact_softmax, "this run uses the exact softmax"),
    (
        "lookup_order lookup_dropout lookup_pace",
        lambda has_tables: not has_tables,
        "this network has no lookup tables; --lookup-rows adds them",
    ),
    ("spelling_pace", lambda token_kind: token_kind == "char", "each token is one character"),
    ("embedding_start", lambda fine_tuning: fine_tuning, "--init-from gives the starting weights"),
    ("part", lambda has_two_parts: not has_two_parts, "this model has only one part"),
    ("workers", lambda under_torchrun: under_torchrun, "torchrun sets the number of workers"),
    ("labels", lambda pictures_in: pictures_in != "idx", "only IDX pictures have a label file"),
    (
        f"label_column {_ENCODING}",
        lambda pictures_in: pictures_in != "csv",
        "these pictures are not in a CSV file",
    ),
]


_NEEDS = [inspect.signature(applies).parameters for _, applies, _ in _CASES]


def warn_of_idle_flags(flags: Mapping[str, Any], **facts: Any) -> None:
    """`flags` are those that the user gave. A case is judged once all that it needs is known."""
    known = {**flags, **facts}
    for (names, applies, reason), needs in zip(_CASES, _NEEDS, strict=True):
        if needs.keys() <= known.keys() and applies(*(known[name] for name in needs)):
            for name in names.split():
                if name in flags:
                    warn(f"{flag(name)} has no effect: {reason}.")
