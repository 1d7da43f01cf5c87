"""Dynamic evaluation: a copy of the model learns from each stretch of text after scoring it."""

import dataclasses
import functools
import itertools
import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from rnnlm_cli.arrays import Floats, Ids, Mask
from rnnlm_cli.models.batched import BatchedNetwork
from rnnlm_cli.models.recurrent_model import RecurrentModel
from rnnlm_cli.network.forward import NetworkState
from rnnlm_cli.network.lookup import with_plain_rows
from rnnlm_cli.network.runtime import computing, full_precision
from rnnlm_cli.text.tokenizers.tokenizer import Encoded

_STRETCH = 32


@dataclass(frozen=True, kw_only=True)
class DynamicSettings:
    """Rates of plain gradient descent on the loss summed over a stretch."""

    embedding_lr: float
    layer_lr: float


class Dynamic:
    """A TextScorer. The model that it was given stays as it is."""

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
