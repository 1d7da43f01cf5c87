"""Everything that the report says about one run."""

import contextlib
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rnnlm_cli.arrays import log_softmax
from rnnlm_cli.errors import InputError
from rnnlm_cli.inference.evaluate import Evaluation, evaluate
from rnnlm_cli.inference.generation.labelled_samples import draw
from rnnlm_cli.inference.generation.prompt import Sample
from rnnlm_cli.insight.gradient_flow import GradientFlow, gradient_flow
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.models.loading import load_model
from rnnlm_cli.models.mixed_model import leading_network
from rnnlm_cli.models.recurrent_model import RecurrentModel
from rnnlm_cli.models.texts import opening
from rnnlm_cli.settings.group import Given
from rnnlm_cli.settings.inference import Sampling
from rnnlm_cli.settings.training import Reading, read_config
from rnnlm_cli.storage.run import Run
from rnnlm_cli.text.sequences import read_texts
from rnnlm_cli.text.tokenizers.tokenizer import Detokenizer, Tokenizer

_VALID_CHARACTERS = 500_000
_COLOURED_TOKENS = 400
_GRADIENT_LENGTH = 40
TEMPERATURES = (0.5, 0.8, 1.0, 1.3)


class ShownToken(NamedTuple):
    text: str
    bits: float
    guesses: list[tuple[str, float]]


@dataclass(kw_only=True)
class Findings:
    name: str
    run: Run
    settings: Given
    metrics: list[dict[str, Any]]
    tokenizer: Tokenizer
    valid: Evaluation
    coloured: list[ShownToken]
    samples: dict[float, list[str]]
    flow: GradientFlow | None = None
    neighbours: dict[str, list[str]] = field(default_factory=dict)

    @property
    def bits_per_character_per_nat(self) -> float:
        """Turns a loss a token into one that compares across tokenizers."""
        return self.valid.bits_per_character / (self.valid.cross_entropy_bits * math.log(2))


def examine(run: Run, name: str, given: Given) -> Findings:
    model = load_model(run.path, given)
    valid = [run.held_out("valid")]
    text = next(
        read_texts(valid, Reading(), model.sequence, _VALID_CHARACTERS, label=model.label_field())
    )
    findings = Findings(
        name=name,
        run=run,
        settings=read_config(run.verified(run.config_path)),
        metrics=run.metrics(),
        tokenizer=model.tokenizer,
        valid=evaluate(model, [text]),
        coloured=_coloured(model, run),
        samples={temperature: _samples(model, temperature) for temperature in TEMPERATURES},
    )
    network = leading_network(model)
    if network:
        findings.neighbours = _neighbours(network)
        with contextlib.suppress(InputError):  # a text too short to follow a gradient through
            findings.flow = gradient_flow(network, valid, Reading(), _GRADIENT_LENGTH)
    return findings


def _coloured(model: LanguageModel, run: Run) -> list[ShownToken]:
    tokenizer = model.tokenizer
    read = opening(model, [run.held_out("valid")], Reading(), _COLOURED_TOKENS)
    starts = iter(model.starts(read).tolist())
    shown, detokenizer = [], Detokenizer(tokenizer)
    previous, state = next(starts), None
    for token in read.ids.tolist():
        logits, state = model.predict(np.array([[previous]]), state)
        log_p = log_softmax(logits[0])
        guesses = [(_label(tokenizer, t), math.exp(log_p[t])) for t in np.argsort(-log_p)[:4]]
        text = detokenizer.push(token)
        text = "¶\n" if token == tokenizer.eos else text
        shown.append(ShownToken(text, -float(log_p[token]) / math.log(2), guesses))
        previous = token
        if token == tokenizer.eos and model.sequence != "stream":
            previous, state = next(starts, token), None
    return shown


def _samples(model: LanguageModel, temperature: float) -> list[str]:
    tokens = 120 if model.tokenizer.kind == "char" else 50
    options = Sampling(count=2, max_tokens=tokens, temperature=temperature)
    made = draw(model, "", options, seed=0)
    samples = [item for item in made if isinstance(item, Sample)]
    return [f"[{s.label}] {s.text}" if s.label else s.text for s in samples]


def _neighbours(model: RecurrentModel) -> dict[str, list[str]]:
    """By the cosine of their embeddings, for a spread of the likeliest tokens."""
    tokenizer, vectors = model.tokenizer, model.named_weights.embedding
    by_frequency = np.argsort(-model.named_weights.bias)[:5000].tolist()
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
