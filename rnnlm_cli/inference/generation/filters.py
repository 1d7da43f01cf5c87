"""`--unique`, `--new` and the user's own test: keep drawing until enough samples pass."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from rnnlm_cli.errors import InputError, some_of, warn
from rnnlm_cli.inference.generation.drawing import draw
from rnnlm_cli.inference.generation.prompt import Sample
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.settings.inference import Sampling
from rnnlm_cli.storage.run import Run
from rnnlm_cli.text.corpus.copy import has_fingerprint
from rnnlm_cli.text.corpus.originals import Originals, hashes_of
from rnnlm_cli.text.corpus.seen import Hashes
from rnnlm_cli.text.corpus.sources import Sources
from rnnlm_cli.text.normalise import normalise, normalised_lines
from rnnlm_cli.text.readers import STDIN
from rnnlm_cli.text.sequences import MULTILINE, read_texts, sequences_of
from rnnlm_cli.text.tokenizers.tokenizer import Tokenizer

_PATIENCE = 2000  # samples dropped in a row


class SampleFilter:
    def __init__(
        self, model: LanguageModel, options: Sampling, accept: Callable[[str], object] | None = None
    ) -> None:
        self._model, self._options, self._accept = model, options, accept
        self._originals = [o for path in model.paths if options.new for o in _originals(path)]
        self._given: set[str] = set()
        self.kept, self.dropped, self._cut_off = 0, Counter[str](), 0

    def passes(self, text: str) -> bool:
        if self._options.unique and normalise(text) in self._given:
            self.dropped["repeated"] += 1
        elif self._originals and not text.strip():
            self.dropped["empty"] += 1
        elif self._originals and self._is_copy(text):
            self.dropped["in the training text"] += 1
        elif self._accept and not self._accept(text):
            self.dropped["not accepted"] += 1
        else:
            return True
        return False

    def _is_copy(self, text: str) -> bool:
        last = normalised_lines(text)[-1]
        if self._model.sequence in MULTILINE:
            last = sequences_of(normalise(text), self._model.sequence)[-1]
        for tokenizer, hashes in self._originals:
            (own,) = hashes_of(tokenizer.encode([last]))
            if hashes[hashes[:-1].searchsorted(own)] == own:
                return True
        return False

    def samples(self, prompt: str, seed: int | None) -> Iterator[Sample]:
        """`count` samples that pass, or fewer if the model seems to have no more."""
        options, in_a_row = self._options, 0
        patience = 1 if options.is_greedy else _PATIENCE
        for sample in draw(self._model, prompt, options, seed, endless=True):
            if isinstance(sample, str):
                continue
            in_a_row += 1
            if self.passes(sample.text):
                self.kept, in_a_row = self.kept + 1, 0
                self._cut_off += not sample.finished
                if options.unique:
                    self._given.add(normalise(sample.text))
                yield sample
            if self.kept == options.count or in_a_row == patience:
                return

    def report(self) -> str:
        reasons = ", ".join(f"{count:,} {why}" for why, count in self.dropped.items())
        return (
            f"Dropped {self.dropped.total():,} of {self.dropped.total() + self.kept:,} samples"
            + (f": {reasons}." if reasons else ".")
            + f" Of the rest, {self._cut_off:,} were cut off by --max-tokens." * bool(self._cut_off)
        )

    def shortfall(self) -> str | None:
        if self.kept == self._options.count:
            return None
        why = f"the last {_PATIENCE:,} were all dropped. Raise --temperature"
        why += ", or use a wider --pattern" * bool(self._options.pattern)
        if self._options.is_greedy:
            why = "--temperature 0 and --top-k 1 always give the same text. Raise them"
        given = f"{self.kept:,} of {self._options.count:,} samples"
        return f"The model has no more to give after {given}: {why}."


def _originals(path: Path) -> list[tuple[Tokenizer, Hashes]]:
    """A run's hashes include those of the run that it was fine-tuned from, if that had any."""
    if path.is_file():
        raise InputError(f"--new needs a run folder. {path.name} has no record of its text.")
    run = Run.open(path)
    found, parents = [_own_originals(run)], run.record.paths.get("init_from")
    if parents and (run.record.lacks_parent_hashes or not run.originals_path.exists()):
        with contextlib.suppress(InputError):
            if Run.open(Path(parents[0])).record.created < run.record.created:
                return found + _originals(Path(parents[0]))
        warn(
            f"{path} was fine-tuned from {parents[0]}. That run or its corpus has moved or "
            "changed, so --new cannot rule out copies of that corpus."
        )
    return found


def _own_originals(run: Run) -> tuple[Tokenizer, Hashes]:
    path = run.path
    tokenizer, settings = run.tokenizer(), run.settings()
    if len(hashes := run.hashes(run.originals_path)):
        return tokenizer, hashes
    paths = {name: list(map(Path, named)) for name, named in run.record.paths.items()}
    problem = "is no longer there"
    if "train" not in run.record.fingerprints:
        raise InputError(
            f"--new needs a record of the training text. {path} has none. Train again."
        )
    if STDIN in paths["corpus"]:
        problem = "was standard input"
    elif all(file.exists() for file in paths["corpus"]):
        valid, test = (
            next(filter(Path.exists, paths.get(part, [])), None) for part in ("valid", "test")
        )
        files = Sources.find(paths["corpus"], valid, test, settings.exclude).train
        problem = "has changed"
        if has_fingerprint(files, settings, run.record.fingerprints["train"]):
            originals = Originals()
            for block in read_texts(files, settings, settings.sequence):
                originals.add(tokenizer.encode(block))
            return tokenizer, originals.hashes()
    raise InputError(
        f"--new needs the training text, because {path} has no {run.originals_path.name}. That "
        f"text, {some_of(paths['corpus'])}, {problem}. Put the original back there, or train again."
    )
