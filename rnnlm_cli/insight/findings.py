"""Everything that the report says about one run.

Others will read the page, so model-written text that may copy the user's text is dropped.
"""

import contextlib
import itertools
import math
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rnnlm_cli.arrays import log_softmax
from rnnlm_cli.errors import InputError, RnnlmWarning
from rnnlm_cli.events import Watcher
from rnnlm_cli.inference.evaluate import Evaluation, evaluate
from rnnlm_cli.inference.generation.filters import SampleFilter
from rnnlm_cli.inference.generation.sample import Sample
from rnnlm_cli.inference.probing import as_encoded, validation_or_written, written_samples
from rnnlm_cli.insight import GRADIENT_LENGTH
from rnnlm_cli.insight.gradient_flow import GradientFlow, gradient_flow, usual_text
from rnnlm_cli.insight.units import TEXT_TOKENS, Units, examine_units
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.models.loading import SavedModel, load_model, recall_fitted_text
from rnnlm_cli.models.mixed_model import Mixture, leading_network
from rnnlm_cli.models.recurrent_model import RecurrentModel
from rnnlm_cli.models.texts import opening, text_or_held_out
from rnnlm_cli.settings.inference import Sampling, Using
from rnnlm_cli.settings.training import Conditioning, Reading, read_config
from rnnlm_cli.storage.record import Summary
from rnnlm_cli.storage.run import Run
from rnnlm_cli.text.corpus.seen import is_training_figure
from rnnlm_cli.text.normalise import normalise
from rnnlm_cli.text.sequences import read_texts
from rnnlm_cli.text.tokenizers.tokenizer import Detokenizer, Encoded, Tokenizer

_VALID_CHARACTERS = 500_000
_COLOURED_TOKENS = 400
TEMPERATURES = (0.5, 0.8, 1.0, 1.3)
# These hold the user's own words: a path, a field's name, or a pattern with someone's name in it.
_PRIVATE_SETTINGS = ("tokenizer", "field", "extract", "exclude", *Conditioning.fields())

_DRAWS = 64
_PHRASE_BYTES = 24  # about five words, or eight Chinese characters
_SHORTEST_PART_BYTES = 12  # a shorter one, such as "Yes.", is a sequence of any text


class ShownToken(NamedTuple):
    text: str
    bits: float
    guesses: list[tuple[str, float]]


@dataclass(kw_only=True)
class Findings:
    name: str
    run: Run
    settings: dict[str, Any]
    metrics: list[dict[str, Any]]
    tokenizer: Tokenizer
    valid: Evaluation | None  # None without the validation text
    valid_characters: int
    recorded: Summary | None  # at the end of training, if that is about this very model
    coloured: list[ShownToken]
    samples: dict[float, list[str]]
    flow: GradientFlow | None = None
    units: Units | None = None
    neighbours: dict[str, list[str]] = field(default_factory=dict)

    @property
    def is_training_figure(self) -> bool:
        """Whether much of the validation text was trained on. The hashes may have been deleted."""
        if self.valid and self.valid.trained_share is not None:
            return self.valid.is_training_figure
        return is_training_figure(self.run.record.trained_share)

    def in_bits_per_character(self, loss_nats: float) -> float:
        """A loss a token, in a unit that compares across tokenizers."""
        assert self.valid
        extra_bits = loss_nats / math.log(2) - self.valid.cross_entropy_bits
        tokens_per_character = self.valid.tokens / self.valid_characters
        return self.valid.bits_per_character + extra_bits * tokens_per_character


def examine(run: Run, passage: Path | None, using: Using, watcher: Watcher) -> Findings:
    """`passage` is the text to colour. Without it, the model writes one."""
    watcher.note(f"Examining {run.path}.")
    model = load_model(run.path, using)
    if isinstance(model, Mixture):
        recall_fitted_text(model, SavedModel(run.path))
    writer = _Writer(model, run)
    if passage:
        files, reading = text_or_held_out([passage], using, run.path, watcher)
        text = opening(model, files, reading, _COLOURED_TOKENS)
    else:
        text = as_encoded(model, _written_passage(writer))
    valid = _validation_text(model, run)
    settings = read_config(run.verified(run.config_path))
    findings = Findings(
        name=run.path.resolve().name,
        run=run,
        settings={name: settings[name] for name in settings if name not in _PRIVATE_SETTINGS},
        metrics=run.metrics(),
        tokenizer=model.tokenizer,
        valid=evaluate(model, [valid]) if valid else None,
        valid_characters=sum(len(model.tokenizer.prepared(text)) + 1 for text in valid),
        recorded=None if using.part or using.label else run.record.summary,
        coloured=_coloured(model, text),
        samples=_samples(writer),
    )
    if run.record.summary and run.record.summary.recited:
        watcher.note(f"{run.path} recites private strings, so the page shows none of its text.")
        findings.coloured, findings.samples = [], {}
    network = leading_network(model)
    if network:
        if findings.samples:  # or its very tokens may be whole sequences, as in a list of names
            findings.neighbours = _neighbours(network)
        measured = validation_or_written(network, run, TEXT_TOKENS, _COLOURED_TOKENS)
        findings.units = examine_units(network, measured, text)
        text = usual_text(network, run.path, GRADIENT_LENGTH, Watcher())
        with contextlib.suppress(InputError):  # a text too short to follow a gradient through
            findings.flow = gradient_flow(network, text, GRADIENT_LENGTH)
    return findings


def _validation_text(model: LanguageModel, run: Run) -> list[str]:
    if not run.held_out_path("valid").exists():
        return []
    files = [run.held_out("valid")]
    return next(model.read_texts(files, Reading(), _VALID_CHARACTERS))


def _written_passage(writer: "_Writer") -> list[Sample]:
    samples = []
    tokens = 0
    for sample in writer.samples(temperature=1.0, seed=1):
        samples.append(sample)
        tokens += len(sample.ids)
        if tokens >= _COLOURED_TOKENS:
            break
    return samples


def _samples(writer: "_Writer") -> dict[float, list[str]]:
    """Without their labels, which are the user's own words."""
    found = {}
    for temperature in TEMPERATURES:
        texts = [sample.text for sample in itertools.islice(writer.samples(temperature, seed=0), 2)]
        if texts:
            found[temperature] = texts
    return found


def _coloured(model: LanguageModel, text: Encoded) -> list[ShownToken]:
    tokenizer = model.tokenizer
    shown = []
    state = None
    for start, row in zip(model.starts(text).tolist(), text.rows(text.ids), strict=True):
        if model.mode.restarts:
            state = None
        detokenizer = Detokenizer(tokenizer)
        for previous, token in itertools.pairwise([start, *row.tolist()]):
            logits, state = model.predict(np.array([[previous]]), state)
            log_p = log_softmax(logits[0])
            guesses = [(_label(tokenizer, t), math.exp(log_p[t])) for t in np.argsort(-log_p)[:4]]
            spelt = "¶\n" if token == tokenizer.eos else detokenizer.push(token)
            shown.append(ShownToken(spelt, -float(log_p[token]) / math.log(2), guesses))
        if row[-1] != tokenizer.eos:  # it was cut off
            shown[-1] = shown[-1]._replace(text=shown[-1].text + "…\n")
    return shown


def _neighbours(model: RecurrentModel) -> dict[str, list[str]]:
    """By the cosine of their embeddings, for a spread of the likeliest tokens."""
    tokenizer, vectors = model.tokenizer, model.weights["embedding"]
    by_frequency = np.argsort(-model.stepper.output_bias)[:5000].tolist()
    words = [t for t in by_frequency if tokenizer.tokens[t].strip("▁").isalpha()]
    units = vectors[words] / (np.linalg.norm(vectors[words], axis=1, keepdims=True) + 1e-9)
    ranks = np.unique(np.geomspace(1, max(1, min(400, len(words))), 16).astype(int)) - 1
    return {
        _label(tokenizer, words[rank]): [
            _label(tokenizer, words[other]) for other in np.argsort(-units @ units[rank])[1:7]
        ]
        for rank in ranks[ranks < len(words) - 1]
    }


def _label(tokenizer: Tokenizer, token: int) -> str:
    return tokenizer.tokens[token].replace(" ", "▁").replace("\n", "↵")


class _Writer:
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
        tokens = 120 if self._model.tokenizer.tokens_are_characters else 50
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
    blocks = read_texts(files, Reading(), model.mode) if files else []
    return {_plain(line) for block in blocks for line in "\n".join(block).split("\n")} - {""}


def _plain(line: str) -> str:
    return " ".join(normalise(line).lower().split())
