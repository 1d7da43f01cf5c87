"""Model-written text for a page that others will read. Copies of the user's text are dropped."""

import contextlib
import re
import warnings
from collections.abc import Iterator

import numpy as np

from rnnlm_cli.errors import InputError, RnnlmWarning
from rnnlm_cli.inference.generation.filters import SampleFilter
from rnnlm_cli.inference.generation.sample import Sample
from rnnlm_cli.inference.probing import as_encoded, written_samples
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.settings.inference import Sampling
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.storage.run import Run
from rnnlm_cli.text.normalise import normalise
from rnnlm_cli.text.sequences import read_texts

_DRAWS = 64
_PHRASE_BYTES = 24  # about five words, or eight Chinese characters
_SHORTEST_PART_BYTES = 12  # a shorter one, such as "Yes.", is a sequence of any text


class Writer:
    def __init__(self, model: LanguageModel, run: Run) -> None:
        self._model = model
        self._held_out_lines = _held_out_lines(model, run)
        self._seen = run.seen()
        self._filter = None
        with (
            contextlib.suppress(InputError),  # the run has neither its hashes nor its corpus
            warnings.catch_warnings(action="ignore", category=RnnlmWarning),
        ):
            self._filter = SampleFilter(model, Sampling(new=True))

    def samples(self, temperature: float, seed: int) -> Iterator[Sample]:
        """Those of a fixed number of draws that are no copies. There may be none."""
        tokens = 120 if self._model.tokenizer.kind == "char" else 50
        options = Sampling(count=_DRAWS, max_tokens=tokens, temperature=temperature, unique=True)
        shown = {""}
        for sample in written_samples(self._model, options, seed):
            if sample.text.strip() not in shown and not self._may_be_copy(sample):
                shown.add(sample.text.strip())
                yield sample

    def _is_known(self, text: str) -> bool:
        """Whether it is a training sequence, or a line of the held-out text."""
        if _plain(text) in self._held_out_lines:
            return True
        return self._filter is not None and not self._filter.passes(text)

    def _may_be_copy(self, sample: Sample) -> bool:
        if any(map(self._is_known, _parts(sample.text))):
            return True
        if any(seen.knows_part_of(sample.text, self._model.mode) for seen in self._seen):
            return True
        # Hashes know only whole lines. A recited part shows in how sure the model is of it.
        most_guessed = _PHRASE_BYTES
        if self._filter is None:
            size = len(sample.text.encode())
            if size < _PHRASE_BYTES:  # too short to tell
                return True
            most_guessed = min(most_guessed, size // 3)
        return self._longest_guessed(sample) >= most_guessed

    def _longest_guessed(self, sample: Sample) -> int:
        """The bytes in the longest stretch in which each token is the model's first guess."""
        model = self._model
        previous = model.starts(as_encoded(model, [sample]))[0]
        state = None
        longest = stretch = 0
        for token in sample.ids:
            logits, state = model.predict(np.array([[previous]]), state)
            logits[0, model.tokenizer.unk] = -np.inf  # which a sample never holds
            if logits[0, token] < logits[0].max():
                stretch = 0
            elif token != model.tokenizer.eos:
                stretch += len(model.tokenizer.spelling(token))
            longest = max(longest, stretch)
            previous = token
        return longest


def _parts(text: str) -> list[str]:
    """The text, its lines, beginnings and endings: a model may recite, and then go on."""
    parts = text.split("\n")
    for space in re.finditer(r"\s+", text):
        parts += [text[: space.start()], text[space.end() :]]
    return [text, *(part for part in parts if len(part.encode()) >= _SHORTEST_PART_BYTES)]


def _held_out_lines(model: LanguageModel, run: Run) -> set[str]:
    files = [run.held_out(part) for part in ("valid", "test") if run.held_out_path(part).exists()]
    lines: set[str] = set()
    if files:
        for block in read_texts(files, Reading(), model.mode):
            lines.update(map(_plain, "\n".join(block).split("\n")))
    return lines - {""}


def _plain(line: str) -> str:
    return " ".join(normalise(line).lower().split())
