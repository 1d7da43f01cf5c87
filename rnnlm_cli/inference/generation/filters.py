"""`--unique`, `--new` and the user's own test: keep drawing until enough samples pass."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rnnlm_cli.errors import InputError, some_of, warn
from rnnlm_cli.inference.generation.sample import Sample, draw
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.models.texts import reread_corpus
from rnnlm_cli.settings.inference import Sampling
from rnnlm_cli.storage.run import Run
from rnnlm_cli.text.corpus.seen import Hashes, hashes_of
from rnnlm_cli.text.normalise import normalise, normalised_lines
from rnnlm_cli.text.tokenizers.tokenizer import Tokenizer

_PATIENCE = 2000  # samples dropped in a row


class _TrainingText(NamedTuple):
    """The sorted hashes of a run's training sequences, and the tokenizer that they rest on."""

    tokenizer: Tokenizer
    hashes: Hashes

    def has(self, sequence: str) -> bool:
        (wanted,) = hashes_of(self.tokenizer.encode([sequence]))
        index = self.hashes.searchsorted(wanted)
        return bool(index < len(self.hashes) and self.hashes[index] == wanted)


class SampleFilter:
    def __init__(
        self, model: LanguageModel, options: Sampling, accept: Callable[[str], object] | None = None
    ) -> None:
        self._model = model
        self._options = options
        self._accept = accept
        paths = model.paths if options.new else ()
        self._training_texts = [text for path in paths for text in _training_texts(path)]
        self._kept_texts: set[str] = set()
        self._kept_count = 0
        self._cut_off_count = 0
        self.dropped: Counter[str] = Counter()  # by the reason

    def passes(self, text: str) -> bool:
        if self._options.unique and normalise(text) in self._kept_texts:
            self.dropped["repeated"] += 1
        elif self._training_texts and not text.strip():
            self.dropped["empty"] += 1
        elif self._training_texts and self._is_copy(text):
            self.dropped["in the training text"] += 1
        elif self._accept and not self._accept(text):
            self.dropped["not accepted"] += 1
        else:
            return True
        return False

    def _is_copy(self, text: str) -> bool:
        if self._model.mode.is_multiline:
            last = self._model.mode.sequences_of(normalise(text))[-1]
        else:
            last = normalised_lines(text)[-1]
        return any(training_text.has(last) for training_text in self._training_texts)

    def samples(self, prompt: str, seed: int | None) -> Iterator[Sample]:
        """`count` samples that pass, or fewer if the model seems to have no more."""
        options = self._options
        patience = 1 if options.is_greedy else _PATIENCE
        dropped_in_a_row = 0
        for sample in draw(self._model, prompt, options, seed, endless=True):
            if isinstance(sample, str):
                continue
            if self.passes(sample.text):
                dropped_in_a_row = 0
                self._kept_count += 1
                self._cut_off_count += not sample.finished
                if options.unique:
                    self._kept_texts.add(normalise(sample.text))
                yield sample
            else:
                dropped_in_a_row += 1
            if self._kept_count == options.count or dropped_in_a_row == patience:
                return

    def report(self) -> str:
        dropped = self.dropped.total()
        report = f"Dropped {dropped:,} of {dropped + self._kept_count:,} samples"
        if dropped:
            report += ": " + ", ".join(f"{count:,} {why}" for why, count in self.dropped.items())
        report += "."
        if self._cut_off_count:
            report += f" Of the rest, {self._cut_off_count:,} were cut off by --max-tokens."
        return report

    def shortfall(self) -> str | None:
        """Why there were fewer samples than were asked for, if there were."""
        options = self._options
        if self._kept_count == options.count:
            return None
        if options.is_greedy:
            why = "--temperature 0 and --top-k 1 always give the same text. Raise them"
        else:
            why = f"the last {_PATIENCE:,} were all dropped. Raise --temperature"
            if options.pattern:
                why += ", or use a wider --pattern"
        given = f"{self._kept_count:,} of {options.count:,} samples"
        return f"The model has no more to give after {given}: {why}."


def _training_texts(path: Path) -> list[_TrainingText]:
    """A run's hashes include those of the run that it was fine-tuned from, if that had any."""
    if path.is_file():
        raise InputError(f"--new needs a run folder. {path.name} has no record of its text.")
    run = Run.open(path)
    hashes = run.hashes(run.sequences_path)
    if not len(hashes):
        hashes = _hashes_from_corpus(run)
    found = [_TrainingText(run.tokenizer(), hashes)]

    parents = run.record.paths.get("init_from")
    if parents and not run.has_all_sequences:
        parent = Path(parents[0])
        with contextlib.suppress(InputError):
            # A younger run in the parent's place is not the parent.
            if Run.open(parent).record.created < run.record.created:
                return found + _training_texts(parent)
        warn(
            f"{path} was fine-tuned from {parents[0]}. That run or its corpus has moved or "
            "changed, so --new cannot rule out copies of that corpus."
        )
    return found


def _hashes_from_corpus(run: Run) -> Hashes:
    """For a run that has saved none. Its corpus must be as it was."""
    if "train" not in run.record.fingerprints:
        raise InputError(
            f"--new needs a record of the training text. {run.path} has none. Train again."
        )
    try:
        blocks = reread_corpus(run)
    except InputError as problem:
        raise InputError(
            f"--new needs the training text, because {run.path} has no {run.sequences_path.name}. "
            f"That text, {some_of(run.named_paths('corpus'))}, {problem}. Put the original back "
            "there, or train again."
        ) from problem
    tokenizer = run.tokenizer()
    return np.sort(np.concatenate([hashes_of(tokenizer.encode(block)) for block in blocks]))
