"""A continuous cache: tokens that recently followed a similar state become likelier.

After Grave, Joulin and Usunier (2017), with three additions that validation text favours: older
entries count for less, tokens that surprised the model count for more, and the cache is trusted
more when its matches are close.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rnnlm_cli.arrays import Floats, Ids, Mask
from rnnlm_cli.models.recurrent_model import RecurrentModel
from rnnlm_cli.models.scoring import State, Stream, score_rows
from rnnlm_cli.network.runtime import computing
from rnnlm_cli.text.tokenizers.tokenizer import Encoded

CACHE_TOKENS = 2000
_BLOCK = 256
_LEAST_NATS, _MOST_NATS = 0.05, 30.0  # of an entry's surprisal
_PIECE = 8192  # tokens whose features are held at once


@dataclass(frozen=True)
class CacheSettings:
    """An entry weighs surprisal × exp(sharpness × (cosine − 1)) / age ^ forgetting.

    With S their sum, the odds of cache against model are exp(trust) × S ^ confidence.
    """

    sharpness: float = 10.0
    forgetting: float = 0.0
    trust: float = -2.0
    confidence: float = 0.0


class Cache:
    """A TextScorer. Each token is scored before it enters the cache."""

    TUNING_TOKENS = 20_000

    def __init__(self, model: RecurrentModel, settings: CacheSettings) -> None:
        self.settings, self._model = settings, model
        self._stream = Stream(self._score_beside_features, model.tokenizer.eos)
        self._keys = torch.zeros(0, model.batched.network.output_weight.shape[1])
        self._ids, self._surprisals = torch.zeros(0, dtype=torch.int64), torch.zeros(0)

    @classmethod
    def tuned(cls, model: RecurrentModel, validation: Encoded, counted: Mask) -> "Cache":
        """An empty cache, with the settings that suit the `counted` validation tokens best."""
        probe = cls(model, CacheSettings())
        kernels = list(itertools.product((6.0, 9.0, 13.0, 18.0, 26.0, 40.0), (0.0, 0.4, 0.7, 1.0)))
        with computing(model.batched.threads):
            log_probs, evidence = probe._read(validation, kernels)
            trusts = torch.arange(-10, 6, 0.25)[:, None]
            fits = {}
            for kernel, sums in zip(kernels, evidence, strict=True):
                for confidence in (0.0, 0.25, 0.5, 0.75, 1.0):
                    mixed = _mixed(log_probs, sums, trusts, confidence)
                    fit, at = mixed[:, torch.from_numpy(counted)].mean(1).max(0)
                    fits[CacheSettings(*kernel, float(trusts[at]), confidence)] = float(fit)
        return cls(model, max(fits, key=fits.__getitem__))

    def __call__(self, text: Encoded) -> Floats:
        s = self.settings
        with computing(self._model.batched.threads):
            log_probs, (sums,) = self._read(text, [(s.sharpness, s.forgetting)])
            return _mixed(log_probs, sums, s.trust, s.confidence).double().numpy()

    def _score_beside_features(
        self, inputs: Ids, targets: Ids, state: State
    ) -> tuple[Floats, State]:
        log_probs, h, state = self._model.batched.score_with_features(inputs, targets, state)
        return np.concatenate([log_probs[..., None], h], axis=-1, dtype=np.float32), state

    def _read(self, text: Encoded, kernels: list[tuple[float, float]]) -> tuple[Tensor, Tensor]:
        """The model's log probabilities, and `[kernels, 2, tokens]` sums of the cache's weights.

        The first sum is over entries that hold the target, the second over all of them.
        """
        ids = torch.from_numpy(text.ids)
        log_probs = torch.empty(len(ids))
        sums = torch.empty(len(kernels), 2, len(ids))
        done = 0
        for piece in map(torch.from_numpy, self._pieces(text)):
            here = slice(done, done + len(piece))
            log_probs[here] = piece[:, 0]
            for cosine, age, holds_target in self._windows(piece, ids[here]):
                distance = cosine.sub_(1).masked_fill_((age < 1) | (age > CACHE_TOKENS), -torch.inf)
                log_age = age.clamp_(min=1).log_()
                block = slice(done, done + len(age))
                done += len(age)
                for (sharpness, forgetting), out in zip(kernels, sums[:, :, block], strict=True):
                    weights = (distance * sharpness).sub_(log_age, alpha=forgetting).exp_()
                    out[1] = weights @ self._surprisals
                    out[0] = weights.mul_(holds_target) @ self._surprisals
        return log_probs, sums

    def _pieces(self, text: Encoded) -> Iterator[Floats]:
        """Each token's log probability beside its features, in order, some at a time."""
        model, score = self._model, self._score_beside_features
        rows = text.runs(model.mode).rows(text.ids)
        places = np.cumsum([len(row) for row in rows]) // _PIECE
        for (_, is_long), group in itertools.groupby(
            zip(places, rows, model.starts(text), strict=False),
            lambda x: (x[0], len(x[1]) > _PIECE),
        ):
            _, some, starts = zip(*group, strict=True)
            if not model.mode.restarts or is_long:
                stream = Stream(score, starts[0]) if model.mode.restarts else self._stream
                yield from map(stream.read, np.split(some[0], range(_PIECE, len(some[0]), _PIECE)))
            else:
                yield np.concatenate(score_rows(score, some, np.array(starts)))

    def _windows(self, piece: Tensor, ids: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """For a block of tokens at a time, `[tokens, entries]` comparisons with the cache."""
        for block, targets in zip(piece.split(_BLOCK), ids.split(_BLOCK), strict=True):
            queries = torch.nn.functional.normalize(block[:, 1:], dim=1)
            surprisals = (_LEAST_NATS - block[:, 0]).clamp(max=_MOST_NATS)
            self._surprisals = torch.cat([self._surprisals[-CACHE_TOKENS:], surprisals])
            self._keys = torch.cat([self._keys[-CACHE_TOKENS:], queries])
            self._ids = torch.cat([self._ids[-CACHE_TOKENS:], targets])
            times = torch.arange(len(self._ids), dtype=torch.float32)
            age = times[-len(targets) :, None] - times
            yield queries @ self._keys.T, age, (targets[:, None] == self._ids).float()


def _mixed(log_probs: Tensor, sums: Tensor, trust: Tensor | float, confidence: float) -> Tensor:
    on_target, total = sums
    log_total = total.clamp(min=1e-30).log()
    log_odds = (trust + confidence * log_total).masked_fill(total <= 1e-30, -torch.inf)
    from_cache = log_odds + on_target.log() - log_total
    return torch.logaddexp(log_probs, from_cache) - torch.nn.functional.softplus(log_odds)
