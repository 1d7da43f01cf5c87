"""`eval --dynamic`: a network that learns from the text that it has scored."""

import dataclasses
import functools
import itertools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rnnlm_cli.arrays import Floats, Ids, Mask
from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.models.batched import BatchedNetwork
from rnnlm_cli.models.interface import LanguageModel, TextScorer
from rnnlm_cli.models.mixed_model import HALVES, Folds, leading_network
from rnnlm_cli.models.recurrent_model import RecurrentModel
from rnnlm_cli.models.texts import text_to_fit
from rnnlm_cli.network.forward import NetworkState
from rnnlm_cli.network.lookup import with_plain_rows
from rnnlm_cli.network.runtime import computing, full_precision
from rnnlm_cli.settings.inference import Using
from rnnlm_cli.text.tokenizers.tokenizer import Encoded

_STRETCH = 32


class Adapted(NamedTuple):
    scorer: TextScorer
    settings: dict[str, Any]
    fitted_on: Path


def adapt(model: LanguageModel, run: Path, using: Using, watcher: Watcher) -> Adapted:
    network = leading_network(model)
    if not network:
        problem = "--part ngram leaves it out" if using.part else f"{run} is not one"
        if not model.order:
            problem = "here it has fewer tokens than the model of --mix; swap the two"
        raise InputError(f"--dynamic needs a recurrent model as --model, and {problem}.")
    if (model.mix_weight or 0) > 0.9:
        warn(
            "--dynamic changes only the recurrent model, which has just "
            f"{1 - (model.mix_weight or 0):.0%} of the mixture. --mix-weight changes that."
        )
    source, text = text_to_fit(model, run, using, Dynamic.TUNING_TOKENS)
    note = f"Tuning --dynamic on {source}."
    if not using.fit_on:
        note += " --fit-on chooses another text."
    watcher.note(note)
    scorer = _CrossFitted(network, model.started(text), watcher)
    return Adapted(scorer, dataclasses.asdict(scorer.usual.settings), source)


@dataclass(frozen=True, kw_only=True)
class DynamicSettings:
    """Rates of plain gradient descent on the loss summed over a stretch."""

    embedding_lr: float
    layer_lr: float


class Dynamic:
    """A TextScorer in which a copy of the model learns from each stretch after scoring it."""

    TUNING_TOKENS = 6000

    def __init__(self, model: RecurrentModel, settings: DynamicSettings) -> None:
        self.settings, self._model = settings, model
        weights = with_plain_rows(model.weights)
        self._batched = BatchedNetwork.build(
            model.settings, model.tokenizer, weights, model.running
        )
        self._batched.network.for_probing()
        self._previous = model.tokenizer.eos  # as a stream starts
        self._state: NetworkState | None = None

    @classmethod
    def tuned(cls, model: RecurrentModel, validation: Encoded, counted: Mask) -> "Dynamic":
        """Each rate in turn is raised, or else lowered, while the `counted` tokens gain by it."""

        @functools.cache
        def fit(settings: DynamicSettings) -> float:
            log_probs = cls(model, settings)(validation)[counted]
            return float(np.nan_to_num(log_probs.mean(), nan=-np.inf))

        best = DynamicSettings(embedding_lr=0.003, layer_lr=0.001)
        for name, factor in itertools.product(("embedding_lr", "layer_lr"), (2.5, 0.4)):
            for _ in range(6):
                trial = dataclasses.replace(best, **{name: getattr(best, name) * factor})
                if fit(trial) <= fit(best):
                    break
                best = trial
        return cls(model, best)

    def __call__(self, text: Encoded) -> Floats:
        scores: list[Floats] = []
        device = self._batched.network.device
        with computing(self._batched.threads), torch.enable_grad(), full_precision(device):
            for row, start in zip(text.rows(text.ids), self._model.starts(text), strict=True):
                if self._model.mode.restarts:
                    self._previous, self._state = start, None
                for stretch in np.array_split(row, math.ceil(len(row) / _STRETCH)):
                    scores.append(self._score_then_learn(stretch))
        return np.concatenate(scores, dtype=np.float64)

    def _score_then_learn(self, targets: Ids) -> Floats:
        network, tensor = self._batched.network, self._batched.tensor
        inputs = tensor(np.concatenate([[self._previous], targets[:-1]]))
        vectors = nn.functional.embedding(inputs[:, None], network.embedding.detach())
        h, state = network(inputs[:, None], self._state, vectors)
        self._previous = targets[-1]
        self._state = state.map(Tensor.detach)
        h = h[:, 0]
        weight = network.output_weight
        wanted = tensor(targets)[:, None]
        with torch.no_grad():
            log_p = torch.addmm(network.output_bias, h, weight.T).log_softmax(1)
            scores = log_p.gather(1, wanted)
            d_logits = log_p.exp_().scatter_(1, wanted, scores.exp() - 1)  # p − onehot
            d_h = d_logits @ weight
            weight.addmm_(d_logits.T, h, alpha=-self.settings.embedding_lr)
            network.bias.sub_(d_logits.sum(0), alpha=self.settings.embedding_lr)
        h.backward(d_h)
        with torch.no_grad():
            for parameter in network.parameters():
                if parameter.grad is not None:
                    parameter.sub_(parameter.grad, alpha=self.settings.layer_lr)
                    parameter.grad = None
        return scores[:, 0].cpu().numpy()


class _CrossFitted:
    """A TextScorer. If it meets the text that it was tuned on, see `Folds`."""

    def __init__(self, model: RecurrentModel, text: Encoded, watcher: Watcher) -> None:
        self._model, self._text, self._watcher = model, text, watcher
        self._folds = Folds(text)
        self.usual = Dynamic.tuned(model, text, np.ones(len(text.ids), bool))
        self._by_half: list[TextScorer] = []

    def __call__(self, text: Encoded) -> Floats:
        scores = self.usual(text)
        in_fold = self._folds.of(text)
        if in_fold is None:
            return scores
        if not self._by_half:
            self._watcher.note(
                "This is the text that was tuned on. So each half of it is scored with settings "
                "that are tuned on the other half."
            )
            self._by_half = [self._tuned_without(half) for half in HALVES]
        for half, scorer in zip(HALVES, self._by_half, strict=True):
            scores = np.where(in_fold == half, scorer(text), scores)
        return scores

    def _tuned_without(self, half: int) -> TextScorer:
        others = np.asarray(self._folds.of(self._text) != half)
        if not others.any():
            raise InputError(
                "This text is too short to be both tuned on and scored. Give another to --fit-on."
            )
        return Dynamic.tuned(self._model, self._text, others)
