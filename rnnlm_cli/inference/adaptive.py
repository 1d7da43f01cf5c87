"""`eval --cache` and `eval --dynamic`: scorers that learn from the text they have scored."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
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
from rnnlm_cli.models.interface import LanguageModel, State, Stream, TextScorer, score_rows
from rnnlm_cli.models.mixed_model import HALVES, Folds, leading_network
from rnnlm_cli.models.recurrent_model import RecurrentModel
from rnnlm_cli.models.texts import text_to_fit
from rnnlm_cli.network.forward import NetworkState
from rnnlm_cli.network.lookup import with_plain_rows
from rnnlm_cli.network.runtime import computing, full_precision
from rnnlm_cli.settings.inference import Using
from rnnlm_cli.text.tokenizers.tokenizer import Encoded

CACHE_TOKENS = 2000
_BLOCK = 256
_LEAST_NATS, _MOST_NATS = 0.05, 30.0  # of an entry's surprisal
_PIECE = 8192  # tokens whose features are held at once

_STRETCH = 32


class Adapted(NamedTuple):
    scorer: TextScorer
    settings: dict[str, Any]
    fitted_on: Path


def adapt(model: LanguageModel, run: Path, method: str, using: Using, watcher: Watcher) -> Adapted:
    network = leading_network(model)
    if not network:
        problem = "--part ngram leaves it out" if using.part else f"{run} is not one"
        if not model.order:
            problem = "here it has fewer tokens than the model of --mix; swap the two"
        raise InputError(f"--{method} needs a recurrent model as --model, and {problem}.")
    if (model.mix_weight or 0) > 0.9:
        warn(
            f"--{method} changes only the recurrent model, which has just "
            f"{1 - (model.mix_weight or 0):.0%} of the mixture. --mix-weight changes that."
        )
    kind = Cache if method == "cache" else Dynamic
    source, text = text_to_fit(model, run, using, kind.TUNING_TOKENS)
    note = f"Tuning --{method} on {source}."
    if not using.fit_on:
        note += " --fit-on chooses another text."
    watcher.note(note)
    scorer = _CrossFitted(kind, network, model.started(text), watcher)
    return Adapted(scorer, dataclasses.asdict(scorer.usual.settings), source)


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
    """A TextScorer in which tokens that recently followed a similar state become likelier.

    After Grave, Joulin and Usunier (2017), with three additions that validation text favours: older
    entries count for less, tokens that surprised the model count for more, and the cache is trusted
    more when its matches are close. Each token is scored before it enters the cache.
    """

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

    def __init__(
        self, kind: type[Cache | Dynamic], model: RecurrentModel, text: Encoded, watcher: Watcher
    ) -> None:
        self._kind, self._model, self._text, self._watcher = kind, model, text, watcher
        self._folds = Folds(text)
        self.usual = kind.tuned(model, text, np.ones(len(text.ids), bool))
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
        return self._kind.tuned(self._model, self._text, others)
