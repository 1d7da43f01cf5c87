"""What a run takes over from its parent: the text, the shape, the tokens and the weights."""

import contextlib
import dataclasses
import warnings
from pathlib import Path
from typing import Self

from rnnlm_cli.errors import InputError, some_of, warn
from rnnlm_cli.events import Choice, Watcher
from rnnlm_cli.inference.reciting import count_recited
from rnnlm_cli.models.saved_model import SavedModel
from rnnlm_cli.settings.choices import Plan
from rnnlm_cli.settings.group import flag
from rnnlm_cli.settings.training import Conditioning, Masking, Reading, Running, Settings, Shape
from rnnlm_cli.storage.packed.model_file import is_model_file
from rnnlm_cli.storage.run import Run
from rnnlm_cli.text.corpus.copy import has_fingerprint
from rnnlm_cli.text.corpus.earlier_run import EarlierRun
from rnnlm_cli.text.corpus.hashes import Hashes
from rnnlm_cli.text.corpus.sources import Sources
from rnnlm_cli.text.readers import STDIN
from rnnlm_cli.training.job import Start, Text
from rnnlm_cli.training.ngram_part import NgramPart
from rnnlm_cli.training.request import Request, as_setting
from rnnlm_cli.training.start.parent.grown_weights import with_rows_for_new_tokens

# A run on the same text keeps these. With the first four, its batches come in the parent's
# order, so it reads on from where that stopped.
_CONTINUED_SETTINGS = (
    "seed",
    "batch_size",
    "batch_growth",
    "bptt",
    "with_ngram",
    "optimizer",
    "lookup_forgetting",
)


class Parent:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._saved = SavedModel(path, "recurrent")
        self._run = self._saved.run
        self._model = self._saved.network(Running())

    @classmethod
    def named_by(cls, request: Request) -> Self | None:
        return cls(request.init_from) if request.init_from else None

    def fix_settings(self, plan: Plan) -> None:
        """The shape and the tokens cannot change."""
        settings = self._model.settings
        as_trained = self._run.settings() if self._run else settings  # packing drops some rows
        kept = [*Shape.names(), "lowercase"]
        name_of_parent = as_setting(self.path)
        if plan.given.get("tokenizer") == name_of_parent:  # as a fine-tuned run's config has it
            del plan.given["tokenizer"]
        for name in [*kept, "tokenizer"]:
            value = getattr(as_trained, name)
            if plan.given.get(name, value) != value:
                raise InputError(
                    f"--init-from keeps the {flag(name)} of {self.path}, which is {value}. "
                    "Leave that setting out."
                )
        for name in kept:
            plan.fix(name, getattr(settings, name), "as in the parent run")
        plan.fix("tokenizer", name_of_parent, "a run keeps its parent's tokens")
        plan.settle("sequence", settings.sequence, "as in the parent run")
        if settings.max_size:
            plan.settle("max_size", settings.max_size, "as in the parent run")

    def source_hashes(self) -> Hashes:
        return self._saved.source_hashes()

    def as_earlier_run(self) -> EarlierRun:
        """For reading the text. All that the parent was trained on, the new run has seen too."""
        run = self._run
        if not run:
            alone = self._saved.as_earlier_run()
            return dataclasses.replace(alone, lends_weights=True, lacks_sequence_hashes=True)
        has_all_hashes = run.sequences_path.exists() and not run.record.lacks_parent_hashes
        return dataclasses.replace(
            run.as_earlier_run(),
            lends_weights=True,
            sequence_hashes=run.hashes(run.sequences_path),
            lacks_sequence_hashes=not has_all_hashes,
        )

    def hand_over(self, text: Text, request: Request, watcher: Watcher) -> Start:
        """On the parent's own text, training continues. On another, it fine-tunes."""
        plan, corpus, saved, run = text.plan, text.prepared.corpus, self._saved, self._run
        weights, choices = with_rows_for_new_tokens(self._model, corpus, plan.get("seed"), watcher)
        if self._model.labels and not corpus.tokenizer.labels:
            warn(f"{self.path} has labels, and this run will have none. --label keeps them.")

        start = Start(
            weights=weights,
            choices=choices,
            inherited=True,
            file_bytes=saved.size_bytes if saved.file else 0,
            recited=count_recited(saved),
        )
        ours, theirs = text.prepared.fingerprints, run.record.fingerprints if run else {}
        same_text = ours["train"] == theirs.get("train")
        if not run or not same_text or ours.get("labels") != theirs.get("labels"):
            self._explain_fine_tuning(same_text, request, watcher)
            return start

        for name in _CONTINUED_SETTINGS:
            value = getattr(self._model.settings, name)
            replaced = name == "batch_growth" and "batch_size" in plan.given  # which stays as it is
            if value and name not in plan.given and not replaced:
                choices.append(Choice(name, value, "as in the parent run"))
        ngram = None
        if (
            plan.given.get("with_ngram", True)
            and run.record.order
            and "max_size" not in request.given
        ):
            ngram = NgramPart(saved.ngram().table, run.record.ngram_weight)
        return dataclasses.replace(
            start,
            continues=True,
            recited=run.record.parent_recited,  # its own are tested again
            earlier_tokens=run.tokens_read(),
            packed_weights=bytes(saved.file.weights) if saved.file else b"",
            ngram=ngram,
        )

    def _explain_fine_tuning(self, same_text: bool, request: Request, watcher: Watcher) -> None:
        if "ngram" in self._saved.parts:
            watcher.note(f"Using only the recurrent part of {self.path}, without its n-gram model.")
        if not self._run:
            watcher.note(f"{self.path} does not know its text, so it is fine-tuned on this one.")
        elif same_text:
            warn(f"The text has other labels than for {self.path}, so the model is fine-tuned.")
        elif _names_same_corpus(request, self._run) and request.corpus != [STDIN]:
            warn(
                f"The corpus has changed since {self.path} was trained, or is now read with "
                "other flags. So it is taken as new text, and the model is fine-tuned on it."
            )
        else:
            watcher.note(f"This is not the text of {self.path}, so the model is fine-tuned on it.")


def with_parents_text(request: Request, watcher: Watcher) -> Request:
    """With no corpus, or with the parent's under any name, the text is read as it was then."""
    if not request.init_from or is_model_file(request.init_from):
        return request
    parent = Run.open(request.init_from, "recurrent")
    if not request.corpus:
        request = _with_parents_files(request, parent)

    used = vars(parent.settings())
    defaults = vars(Reading()) | vars(Masking()) | vars(Conditioning())
    reading = {
        name: used[name]
        for name, default in defaults.items()
        if used[name] != default and name not in request.given
    }
    if not reading:
        return request
    as_then = request.with_defaults(reading)
    if not _names_same_corpus(request, parent) and not _holds_same_text(as_then, parent):
        return request
    flags = ", ".join(map(flag, reading))
    watcher.note(f"Reading the text as {parent.path} did, with its {flags}.")
    return as_then


def _with_parents_files(request: Request, parent: Run) -> Request:
    corpus = parent.named_paths("corpus")
    lost = [path for path in corpus if path == STDIN or not path.exists()]
    if lost:
        where = "came from standard input" if STDIN in lost else f"is no longer at {some_of(lost)}"
        raise InputError(
            f"The corpus of {parent.path} {where}. Name it where it is now: "
            "`rnnlm train CORPUS --init-from RUN`."
        )

    def held_out(part: str) -> Path | None:
        return next(filter(Path.is_file, parent.named_paths(part)), None)

    valid = request.valid or held_out("valid")
    test = request.test or held_out("test")
    return dataclasses.replace(request, corpus=corpus, valid=valid, test=test)


def _names_same_corpus(request: Request, parent: Run) -> bool:
    return request.paths()["corpus"] == parent.record.paths["corpus"]


def _holds_same_text(request: Request, parent: Run) -> bool:
    if not all(path.is_file() or path.is_dir() for path in request.corpus):  # a pipe is read once
        return False
    with contextlib.suppress(InputError), warnings.catch_warnings(action="ignore"):
        settings = Settings.among(request.given)
        files = Sources.find(request.corpus, request.valid, request.test, settings.exclude).train
        return has_fingerprint(files, settings, parent.record.fingerprints["train"])
    return False
