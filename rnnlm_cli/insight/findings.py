"""Everything that the report says about one run."""

import contextlib
import itertools
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rnnlm_cli.arrays import log_softmax
from rnnlm_cli.errors import InputError
from rnnlm_cli.events import Watcher
from rnnlm_cli.inference.evaluate import Evaluation, evaluate
from rnnlm_cli.inference.generation.sample import Sample
from rnnlm_cli.inference.mixing import recall_fitted_text
from rnnlm_cli.inference.probing import as_encoded, validation_or_written
from rnnlm_cli.insight import GRADIENT_LENGTH
from rnnlm_cli.insight.gradient_flow import GradientFlow, gradient_flow, usual_text
from rnnlm_cli.insight.units import TEXT_TOKENS, Units, examine_units
from rnnlm_cli.insight.writing import Writer
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.models.loading import load_model
from rnnlm_cli.models.mixed_model import Mixture, leading_network
from rnnlm_cli.models.recurrent_model import RecurrentModel
from rnnlm_cli.models.saved_model import SavedModel
from rnnlm_cli.models.texts import opening, text_or_held_out
from rnnlm_cli.settings.inference import Using
from rnnlm_cli.settings.training import Conditioning, Reading, read_config
from rnnlm_cli.storage.record import Summary
from rnnlm_cli.storage.run import Run
from rnnlm_cli.text.corpus.seen import is_training_figure
from rnnlm_cli.text.sequences import read_texts
from rnnlm_cli.text.tokenizers.tokenizer import Detokenizer, Encoded, Tokenizer

_VALID_CHARACTERS = 500_000
_COLOURED_TOKENS = 400
TEMPERATURES = (0.5, 0.8, 1.0, 1.3)
# These hold the user's own words: a path, a field's name, or a pattern with someone's name in it.
_PRIVATE_SETTINGS = ("tokenizer", "field", "extract", "exclude", *Conditioning.fields())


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
    model = load_model(run.path, using)
    if isinstance(model, Mixture):
        recall_fitted_text(model, SavedModel(run.path))
    writer = Writer(model, run)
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
    label = model.label_field()
    return next(read_texts(files, Reading(), model.mode, _VALID_CHARACTERS, label=label))


def _written_passage(writer: Writer) -> list[Sample]:
    samples = []
    tokens = 0
    for sample in writer.samples(temperature=1.0, seed=1):
        samples.append(sample)
        tokens += len(sample.ids)
        if tokens >= _COLOURED_TOKENS:
            break
    return samples


def _samples(writer: Writer) -> dict[float, list[str]]:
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
