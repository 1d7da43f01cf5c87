"""What a run takes over from an earlier one: the text, the shape, the tokens and the weights."""

import dataclasses
import math
from dataclasses import replace

import numpy as np

from rnnlm_cli.arrays import Arrays
from rnnlm_cli.errors import InputError, some_of, warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.inference.reciting import count_recited
from rnnlm_cli.models.loading import SavedModel
from rnnlm_cli.models.recurrent_model import RecurrentModel
from rnnlm_cli.models.texts import files_of_same_text
from rnnlm_cli.network.lookup import UNUSED, longest_order, place_values, with_plain_rows
from rnnlm_cli.network.weights import TOKEN_TABLE, describe_weights
from rnnlm_cli.settings.group import AS_BEFORE, flag
from rnnlm_cli.settings.training import Conditioning, Masking, Reading, Running, Settings, Shape
from rnnlm_cli.storage.model_file import is_model_file
from rnnlm_cli.storage.run import Run
from rnnlm_cli.text.corpus.sources import Inputs
from rnnlm_cli.text.corpus.store import Corpus
from rnnlm_cli.text.readers import STDIN
from rnnlm_cli.training.ngram_part import NgramPart
from rnnlm_cli.training.planning import Start
from rnnlm_cli.training.saving import as_setting

_INHERITED = "as in the parent run"
# A run on the same text keeps these. With the first four, its batches come in the parent's
# order, so it reads on from where that stopped.
_CONTINUED_SETTINGS = (
    "seed", "batch_size", "batch_growth", "bptt", "with_ngram", "optimizer", "lookup_forgetting",
)  # fmt: skip

_NOISE = 0.5  # of a new vector, as a share of the spread of the old ones


def with_parents_shape(settings: Settings, parent: SavedModel) -> Settings:
    """The shape and the tokens cannot change."""
    as_trained = parent.run.settings() if parent.run else parent.settings  # packing drops some rows
    name_of_parent = as_setting(parent.path)
    if settings.tokenizer == name_of_parent:  # as a fine-tuned run's config has it
        settings = settings.without("tokenizer")
    kept = [*Shape.fields(), "lowercase"]
    for name in filter(settings.is_given, [*kept, "tokenizer"]):
        value = getattr(as_trained, name)
        if getattr(settings, name) != value:
            raise InputError(
                f"--init-from keeps the {flag(name)} of {parent.path}, which is {value}. "
                "Leave that setting out."
            )
    inherited = {name: getattr(parent.settings, name) for name in [*kept, "sequence"]}
    if parent.settings.max_size:
        inherited["max_size"] = parent.settings.max_size
    settings = settings.without(*kept, "tokenizer").choose(_INHERITED, **inherited)
    return settings.choose("a run keeps its parent's tokens", tokenizer=name_of_parent)


def hand_over(
    parent: SavedModel, child: Run, corpus: Corpus, settings: Settings, watcher: Watcher
) -> tuple[Settings, Start]:
    """On the parent's own text, training continues. On another, it fine-tunes."""
    model, run = parent.network(Running()), parent.run
    weights, settings = with_rows_for_new_tokens(model, corpus, settings, watcher)
    if model.labels and not corpus.tokenizer.labels:
        warn(f"{parent.path} has labels, and this run will have none. --label keeps them.")
    start = Start(
        weights=weights,
        inherited=True,
        file_bytes=parent.size_bytes if parent.file else 0,
        recited=count_recited(parent),
    )
    ours, theirs = child.record.fingerprints, run.record.fingerprints if run else {}
    same_text = ours["train"] == theirs.get("train")
    if not run or not same_text or ours.get("labels") != theirs.get("labels"):
        _explain_fine_tuning(parent, same_text, Inputs.from_record(child.record.paths), watcher)
        return settings, start

    continued = {name: getattr(model.settings, name) for name in _CONTINUED_SETTINGS}
    if settings.is_given("batch_size"):  # which stays as it is
        del continued["batch_growth"]
    settings = settings.choose(_INHERITED, **continued)
    keeps_ngram = settings.with_ngram and run.record.order and not settings.is_given("max_size")
    return settings, dataclasses.replace(
        start,
        continues=True,
        recited=run.record.parent_recited,  # its own are tested again
        earlier_tokens=run.tokens_read(),
        packed_weights=parent.file.weights if parent.file else b"",
        ngram=NgramPart.of(parent.ngram().table) if keeps_ngram else None,
    )


def _explain_fine_tuning(
    parent: SavedModel, same_text: bool, inputs: Inputs, watcher: Watcher
) -> None:
    path = parent.path
    if "ngram" in parent.parts:
        watcher.note(f"Using only the recurrent part of {path}, without its n-gram model.")
    if not parent.run:
        watcher.note(f"{path} does not know its text, so it is fine-tuned on this one.")
    elif same_text:
        warn(f"The text has other labels than for {path}, so the model is fine-tuned.")
    elif _names_same_corpus(inputs, parent.run) and inputs.corpus != [STDIN]:
        warn(
            f"The corpus has changed since {path} was trained, or is now read with other flags. "
            "So it is taken as new text, and the model is fine-tuned on it."
        )
    else:
        watcher.note(f"This is not the text of {path}, so the model is fine-tuned on it.")


def with_parents_text(
    inputs: Inputs, settings: Settings, watcher: Watcher
) -> tuple[Inputs, Settings]:
    """With no corpus, or with the parent's under any name, the text is read as it was then."""
    if not inputs.init_from or is_model_file(inputs.init_from):
        return inputs, settings
    parent = Run.open(inputs.init_from, "recurrent")
    if not inputs.corpus:
        inputs = _with_parents_files(inputs, parent)
    reading = {
        name: value
        for name, value in parent.settings().values(Reading, Masking, Conditioning).items()
        if settings.is_open(name) and value != getattr(settings, name)
    }
    as_then = settings.choose(AS_BEFORE, **reading)
    if reading and (
        _names_same_corpus(inputs, parent) or files_of_same_text(inputs, as_then, parent)
    ):
        flags = ", ".join(map(flag, reading))
        watcher.note(f"Reading the text as {parent.path} did, with its {flags}.")
        return inputs, as_then
    return inputs, settings


def _with_parents_files(inputs: Inputs, parent: Run) -> Inputs:
    then = Inputs.from_record(parent.record.paths)
    lost = [path for path in then.corpus if path == STDIN or not path.exists()]
    if lost:
        where = "came from standard input" if STDIN in lost else f"is no longer at {some_of(lost)}"
        raise InputError(
            f"The corpus of {parent.path} {where}. Name it where it is now: "
            "`rnnlm train CORPUS --init-from RUN`."
        )
    valid, test = (path if path and path.is_file() else None for path in (then.valid, then.test))
    return Inputs(then.corpus, inputs.valid or valid, inputs.test or test, inputs.init_from)


def _names_same_corpus(inputs: Inputs, parent: Run) -> bool:
    return inputs.as_record()["corpus"] == parent.record.paths["corpus"]


def with_rows_for_new_tokens(
    model: RecurrentModel, corpus: Corpus, settings: Settings, watcher: Watcher
) -> tuple[Arrays, Settings]:
    """The weights, and the settings that change with them.

    A new token starts near the average vector, and a new label as the average label.
    """
    weights = with_plain_rows(model.weights)
    old, new = model.tokenizer, corpus.tokenizer
    added = len(new) - len(old)
    if not added:
        return weights, settings

    random = np.random.default_rng(settings.seed)
    old_labels = list(old.labels.tokens.values()) or [old.bos]
    new_labels = [token - len(old) for token in new.labels.tokens.values() if token >= len(old)]
    for weight in describe_weights(model.settings, len(old)):
        if weight.update and weight.update.rule == TOKEN_TABLE.rule:
            table = weights[weight.name]
            rows = random.normal(table.mean(0), _NOISE * table.std(0), (added, table.shape[1]))
            rows[new_labels] = table[old_labels].mean(0)
            weights[weight.name] = np.concatenate([table, rows], dtype=np.float32)

    counts = corpus.train.counts
    bias = np.log((counts[len(old) :] + 1) / counts.sum())
    if model.settings.textbook:  # whose bias did not start as log probabilities
        bias += math.log(np.exp(weights["bias"]).sum())
    weights["bias"] = np.concatenate([weights["bias"], bias], dtype=np.float32)
    if not model.settings.lookup_rows:
        return weights, settings

    old_order = model.settings.lookup_order
    order = min(old_order, longest_order(len(new)))
    weights |= _with_new_keys(weights, len(old), len(new), old_order, order)
    if order < old_order:
        watcher.note(f"With {len(new):,} tokens, the lookup tables keep n-grams of up to {order}.")
    return weights, replace(settings, lookup_rows=len(weights["lookup"]), lookup_order=order)


def _with_new_keys(
    weights: Arrays, old_size: int, new_size: int, old_order: int, order: int
) -> Arrays:
    """The lookup table. A key's base is the size of the vocabulary; the keys keep their order."""
    keys = weights["lookup_keys"]
    digits = keys[:, None] // place_values(old_size, old_order) % (old_size + 1)
    fits = (keys != UNUSED) & ~digits[:, order:].any(1)
    keys = digits[fits, :order] @ place_values(new_size, order)
    return {"lookup": weights["lookup"][fits], "lookup_keys": keys}
