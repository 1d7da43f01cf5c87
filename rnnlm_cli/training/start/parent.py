"""`--init-from`: what a run takes over from its parent. No torch."""

import contextlib
import dataclasses
import math
import warnings
from pathlib import Path

import numpy as np

from rnnlm_cli.arrays import Arrays
from rnnlm_cli.errors import InputError, some_of, warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.models.recurrent_model import RecurrentModel
from rnnlm_cli.network.lookup import UNUSED, longest_order, place_values
from rnnlm_cli.network.weights import LOOKUP, LOOKUP_KEYS, TABLES
from rnnlm_cli.settings.choices import Plan
from rnnlm_cli.settings.group import flag
from rnnlm_cli.settings.training import Conditioning, Reading, Settings, Shape
from rnnlm_cli.storage.files import write_arrays
from rnnlm_cli.storage.run import Run
from rnnlm_cli.text.corpus.copy import has_fingerprint
from rnnlm_cli.text.corpus.prepare import Corpus
from rnnlm_cli.text.readers import STDIN
from rnnlm_cli.training.request import Request

# With these, the batches come in the parent's order, so reading goes on where it stopped.
_ORDER = ("seed", "batch_size", "bptt")
_NOISE = 0.5  # of a new vector, over the spread of the old ones


def with_parents_text(request: Request, watcher: Watcher) -> Request:
    """With no corpus, or with the parent's under any name, the text is read as it was then."""
    if not request.init_from:
        return request
    parent = Run.open(request.init_from, "recurrent")
    paths = {name: list(map(Path, named)) for name, named in parent.record.paths.items()}
    if not request.corpus:
        if lost := [path for path in paths["corpus"] if path == STDIN or not path.exists()]:
            where = (
                "came from standard input" if STDIN in lost else f"is no longer at {some_of(lost)}"
            )
            raise InputError(
                f"The corpus of {parent.path} {where}. Name it where it is now: "
                "`rnnlm train CORPUS --init-from RUN`."
            )
        valid, test = (
            getattr(request, part) or next(filter(Path.is_file, paths.get(part, [])), None)
            for part in ("valid", "test")
        )
        request = dataclasses.replace(request, corpus=paths["corpus"], valid=valid, test=test)
    settings, usual = vars(parent.settings()), vars(Reading()) | vars(Conditioning())
    reading = {n: settings[n] for n in usual if settings[n] != usual[n] and n not in request.given}
    alike = dataclasses.replace(
        request, given=reading | request.given, from_config=request.from_config.union(reading)
    )
    in_place = request.paths()["corpus"] == parent.record.paths["corpus"]
    if not (reading and (in_place or _holds_the_text(alike, parent))):
        return request
    watcher.note(
        f"Reading the text as {parent.path} did, with its {', '.join(map(flag, reading))}."
    )
    return alike


def _holds_the_text(request: Request, parent: Run) -> bool:
    if not all(path.is_file() or path.is_dir() for path in request.corpus):  # a pipe is read once
        return False
    with contextlib.suppress(InputError), warnings.catch_warnings(action="ignore"):
        files, settings = request.sources(Watcher()).train, Settings.among(request.given)
        return has_fingerprint(files, settings, parent.record.fingerprints["train"])
    return False


def keep_the_shape(plan: Plan, model: RecurrentModel, parent: Path) -> None:
    kept = [*Shape.names(), "lowercase"]
    if plan.given.get("tokenizer") == str(parent):  # as a fine-tuned run's config has it
        del plan.given["tokenizer"]
    for name in [*kept, "tokenizer"]:
        if plan.given.get(name, value := getattr(model.settings, name)) != value:
            raise InputError(
                f"--init-from keeps the {flag(name)} of {parent}, which is {value}. "
                "Leave that setting out."
            )
    for name in kept:
        plan.fix(name, getattr(model.settings, name), f"as in {parent}")
    plan.fix("tokenizer", str(parent), "a run keeps its parent's tokens")
    if "sequence" not in plan.given:
        plan.fix("sequence", model.sequence, f"as in {parent}")


def start_from(
    model: RecurrentModel, run: Run, corpus: Corpus, plan: Plan, request: Request, watcher: Watcher
) -> None:
    """Save the first weights. On the parent's own text, go on from where it stopped."""
    assert request.init_from
    parent = Run.open(request.init_from)
    write_arrays(run.initial_path, _widened(model, corpus, plan, watcher), {})
    if model.labels and not corpus.tokenizer.labels:
        warn(f"{parent.path} has labels, and this run will have none. --label keeps them.")
    ours, theirs = run.record, parent.record
    changed = [
        n for n in ("train", "labels") if ours.fingerprints.get(n) != theirs.fingerprints.get(n)
    ]
    if changed:
        if theirs.order:
            watcher.note(
                f"Using only the recurrent part of {parent.path}, without its n-gram model."
            )
        if changed == ["labels"]:
            warn(f"The text has other labels than for {parent.path}, so the model is fine-tuned.")
        elif ours.paths["corpus"] == theirs.paths["corpus"] != [str(STDIN)]:
            warn(
                f"The corpus has changed since {parent.path} was trained, or is now read with "
                "other flags. So it is taken as new text, and the model is fine-tuned on it."
            )
        else:
            watcher.note(
                f"This is not the text of {parent.path}, so the model is fine-tuned on it."
            )
        return
    trained = theirs.summary.tokens_trained if theirs.summary else 0
    trained = trained or max((row["tokens_trained"] for row in parent.metrics()), default=0)
    run.update(continues=True, earlier_tokens=theirs.earlier_tokens + trained)
    for name in [*_ORDER, "max_size", "with_ngram", "optimizer"]:
        if value := getattr(model.settings, name):
            plan.settle(name, value, f"as in {parent.path}")
    if plan.get("with_ngram") and theirs.order and "max_size" not in request.given:
        run.ngram_path.write_bytes(parent.verified(parent.ngram_path).read_bytes())
        run.update(order=theirs.order, ngram_weight=theirs.ngram_weight)


def _widened(model: RecurrentModel, corpus: Corpus, plan: Plan, watcher: Watcher) -> Arrays:
    """The parent's weights, with rows for the tokens that were added."""
    weights, old, new = dict(model.weights), model.tokenizer, corpus.tokenizer
    if len(new) == len(old):
        return weights
    counts, random = corpus.train.counts, np.random.default_rng(plan.get("seed"))
    starts = [token for token, _ in old.labels.values()] or [old.bos]
    labels = [token - len(old) for token, _ in new.labels.values() if token >= len(old)]
    for name in TABLES & weights.keys():
        table = weights[name]
        rows = random.normal(
            table.mean(0), _NOISE * table.std(0), (len(new) - len(old), table.shape[1])
        )
        rows[labels] = table[starts].mean(0)
        weights[name] = np.concatenate([table, rows], dtype=np.float32)
    bias = np.log((counts[len(old) :] + 1) / counts.sum())
    if model.settings.textbook:  # whose bias did not start as the unigram model
        bias += math.log(np.exp(weights["bias"]).sum())
    weights["bias"] = np.concatenate([weights["bias"], bias], dtype=np.float32)
    return (
        weights | _rekeyed(weights, len(old), len(new), plan, watcher)
        if LOOKUP in weights
        else weights
    )


def _rekeyed(weights: Arrays, old: int, new: int, plan: Plan, watcher: Watcher) -> Arrays:
    """A key's base is the size of the vocabulary. The keys keep their order."""
    keys, order = weights[LOOKUP_KEYS], plan.get("lookup_order")
    digits = keys[:, None] // place_values(old, order) % (old + 1)
    if (longest := longest_order(new)) < order:
        watcher.note(f"With {new:,} tokens, the lookup tables keep n-grams of up to {longest}.")
        plan.fix("lookup_order", order := longest, "the longest that this vocabulary allows")
    fits = (keys != UNUSED) & ~digits[:, order:].any(1)
    plan.fix("lookup_rows", int(fits.sum()), plan.reasons["lookup_rows"])
    keys = digits[fits, :order] @ place_values(new, order)
    return {LOOKUP: weights[LOOKUP][fits], LOOKUP_KEYS: keys}
