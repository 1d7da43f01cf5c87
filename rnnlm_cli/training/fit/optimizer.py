"""From gradients to changes of the weights: clipping, weight decay, and each weight's own rule.

The rules are written out because `torch.optim` takes over a second to import its compiler, runs
Muon in bf16, which most CPUs only emulate, and has no decay for tables with sparse gradients.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rnnlm_cli.arrays import Ids
from rnnlm_cli.network.modules import Network
from rnnlm_cli.network.runtime import product
from rnnlm_cli.network.weights import Update
from rnnlm_cli.settings.training import Settings

Gradients = dict[str, Tensor]  # of some weights, by name
Memory = dict[str, Tensor]  # what a rule remembers about one weight
Rule = Callable[[Tensor, Tensor, Memory, int, float], None]  # weight, gradient, memory, step, lr

MOMENTUM = 0.9
SQUARES = 0.99  # how much of the mean squared gradient is kept at each step
EPSILON = 1e-9
_WHITEN_EVERY = 3
_OUTPUT_HALF_PACE = 0.55
_USUAL_GRADIENTS = 5.0
_UPDATE_GROUPS_EVERY = 8  # steps, for each 12,000 rows


@dataclass
class _Trained:
    """One weight, and how it is trained."""

    weight: nn.Parameter
    rule: Rule
    decay: float
    pace: float
    update: Update
    memory: Memory
    owed_decay: Tensor  # the factor by which it has yet to shrink


def _trained(weight: nn.Parameter, update: Update, settings: Settings) -> _Trained:
    # Lookup rows have Adagrad under every optimizer. It ignores the scale of their gradient, and
    # slows each row down by itself, so they need no clipping and no schedule.
    rule = RULES[update.rule]
    if not update.is_lookup:
        rule = {"muon": rule, "adamw": adam, "sgd": sgd}[settings.optimizer]
    decay = getattr(settings, update.decay_setting) if update.decay_setting else 0.0
    pace = update.pace if rule is RULES[update.rule] else 1.0
    if update.pace_setting:
        pace = getattr(settings, update.pace_setting)
    owed_decay = torch.ones((), dtype=torch.float64)
    return _Trained(weight, rule, decay, pace, update, first_memory(rule, weight), owed_decay)


def first_memory(rule: Rule, weight: Tensor) -> Memory:
    """The rules change it only in place, so that it can lie in shared memory."""
    shape, rows = tuple(weight.shape), len(weight)
    shapes: dict[Rule, dict[str, tuple[int, ...]]] = {
        sgd: {},
        adam: {"mean": shape, "square": shape},
        row_rms: {"square": (rows,)},
        RULES["row_adagrad"]: {"square": (rows, 1)},
        RULES["half_row_adagrad"]: {"square": (rows, 2)},
        muon: {"mean": shape, "square": (max(shape),), "whitener": (min(shape), min(shape))},
    }
    return {name: weight.new_zeros(size) for name, size in shapes[rule].items()}


class Optimizer:
    def __init__(self, network: Network, settings: Settings, groups: Ids | None = None) -> None:
        """`groups` are those of the embedding's rows, which then share their updates."""
        self._settings = settings
        self._groups = (
            None if groups is None else GroupUpdates(groups, network.get_parameter("embedding"))
        )
        self._trained = {
            name: _trained(network.get_parameter(name), weight.update, settings)
            for name, weight in network.described.items()
            if weight.update
        }

    @functools.cached_property
    def parts(self) -> list[dict[str, slice]]:
        """For each worker, the weights that it updates, and which of their rows.

        Of N workers, each takes every Nth lookup row. Any other weight goes whole to the worker
        that has the least to do so far.
        """
        workers = self._settings.workers
        parts: list[dict[str, slice]] = [{} for _ in range(workers)]
        work = np.zeros(workers)
        for name, trained in sorted(self._trained.items(), key=lambda x: -_rough_cost(x[1])):
            if trained.update.is_lookup:
                for worker, part in enumerate(parts):
                    part[name] = slice(worker, None, workers)
            else:
                parts[work.argmin()][name] = slice(0, None, 1)
                work[work.argmin()] += _rough_cost(trained)
        return parts

    def take_gradients(self) -> Gradients:
        """Off the weights, which are then ready for the next backward pass."""
        gradients = {}
        for name, trained in self._trained.items():
            gradient, trained.weight.grad = trained.weight.grad, None
            if gradient is not None:
                gradients[name] = coalesced(gradient) if gradient.is_sparse else gradient
        return gradients

    def divide(self, gradients: Gradients, tokens: int) -> float:
        """Turn the gradients of a summed loss into those of its mean. Returns their norm²."""
        means = [values.div_(tokens) for values in self._values_to_clip(gradients)]
        return float(nn.utils.get_total_norm(means)) ** 2

    def _values_to_clip(self, gradients: Gradients) -> list[Tensor]:
        return [
            gradient.values() if gradient.is_sparse else gradient
            for name, gradient in gradients.items()
            if not self._trained[name].update.is_lookup
        ]

    @torch.no_grad()
    def step(
        self, gradients: Gradients, step: int, lr: float, gradient_norm: float, growth: int = 1
    ) -> None:
        """Clip, decay and update. `step` counts the updates made, from 1.

        A batch of `growth` times the usual size stands for so many steps. Their decay would add up,
        and their updates, which are mostly noise, would go √growth times as far as one.
        """
        decay_lr, lr = lr * growth, lr * math.sqrt(growth)
        if gradient_norm > self._settings.clip:
            for values in self._values_to_clip(gradients):
                values.mul_(self._settings.clip / gradient_norm)
        for name, gradient in gradients.items():
            trained = self._trained[name]
            weight = trained.weight
            if trained.decay:
                _decay(trained, step, decay_lr, gradient.is_sparse)
            if self._groups and trained.update.shared_in_groups:
                self._groups.update(weight, gradient, step, lr * self._settings.spelling_pace)
            own_lr = trained.pace * (self._settings.lr if trained.update.is_lookup else lr)
            trained.rule(weight, gradient, trained.memory, step, own_lr)

    @torch.no_grad()
    def forget(self, share: float) -> None:
        """Shrink the lookup rows, and their rule's memory too, so that they learn quickly again."""
        trained = self._trained["lookup"]
        for values in (trained.weight, *trained.memory.values()):
            values.mul_(1 - share)

    def state(self) -> dict[str, Tensor]:
        state = {}
        for name, trained in self._trained.items():
            state[f"{name}/owed"] = trained.owed_decay
            state |= {f"{name}/{key}": tensor for key, tensor in trained.memory.items()}
        if self._groups:
            state |= {f"groups/{key}": tensor for key, tensor in self._groups.memory.items()}
        return state

    def load_state(self, saved: dict[str, Tensor]) -> None:
        state = self.state()
        for name, tensor in saved.items():
            state[name].copy_(tensor.view(state[name].shape))


def _rough_cost(trained: _Trained) -> float:
    """Of its update, in microseconds."""
    weight = trained.weight
    if trained.rule is muon:
        return 150 + weight.numel() * (min(weight.shape) + 100) / 40_000
    return 50 + min(weight.numel() / 300, 10 * weight[0].numel())


def _decay(trained: _Trained, step: int, lr: float, sparse: bool) -> None:
    """A pass over a large table would cost more than the step, so it decays only now and then."""
    every = min(64, 1 + trained.weight.numel() // 200_000) if sparse else 1
    trained.owed_decay *= max(0.0, 1 - lr * trained.decay)
    if step % every == 0:
        trained.weight.mul_(float(trained.owed_decay))
        trained.owed_decay.fill_(1)


def coalesced(gradient: Tensor) -> Tensor:
    """autograd forgets that a sparse gradient was in order. Checking is quicker than sorting."""
    rows = gradient._indices()[0]
    if (rows[1:] > rows[:-1]).all():
        return gradient._coalesced_(True)
    return gradient.coalesce()


def sgd(weight: Tensor, gradient: Tensor, memory: Memory, step: int, lr: float) -> None:
    weight.add_(gradient, alpha=-lr)


def adam(weight: Tensor, gradient: Tensor, memory: Memory, step: int, lr: float) -> None:
    gradient = gradient.to_dense()
    mean = memory["mean"].lerp_(gradient, 1 - MOMENTUM)
    square = memory["square"].mul_(SQUARES).addcmul_(gradient, gradient, value=1 - SQUARES)
    scale = (square / (1 - SQUARES**step)).sqrt_().add_(EPSILON)
    weight.addcdiv_(mean, scale, value=-lr / (1 - MOMENTUM**step))


def row_rms(weight: Tensor, gradient: Tensor, memory: Memory, step: int, lr: float) -> None:
    """RMSprop with one scale a row. A step costs only the rows that it used."""
    if gradient.is_sparse:
        rows, values = gradient.indices()[0], gradient.values()
    else:
        rows, values = torch.arange(len(weight), device=weight.device), gradient
    square = memory["square"].mul_(SQUARES)
    square.index_add_(
        0,
        rows,
        torch.linalg.vector_norm(values, dim=1).square_(),
        alpha=(1 - SQUARES) / values.shape[1],
    )
    scale = (square[rows] / (1 - SQUARES**step)).sqrt_().add_(EPSILON)
    weight.index_add_(0, rows, values.mul_((-lr / scale)[:, None]))


def adagrad(
    weight: Tensor, gradient: Tensor, memory: Memory, step: int, lr: float, paces: list[float]
) -> None:
    """For rows that are seen only a few times. Each part of a row has one scale, and a pace."""
    lrs = [lr * pace for pace in paces]
    rows = gradient.indices()[0]
    if not len(rows):  # a worker's part of a tiny batch
        return
    values = gradient.values().unflatten(1, (len(lrs), -1))
    new = torch.linalg.vector_norm(values, dim=2).square_().div_(values.shape[2])
    square = memory["square"].index_select(0, rows).add_(new)
    memory["square"].index_copy_(0, rows, square)
    # Some usual gradients are added, so that a first sighting does not move a row far.
    scale = square.add_(new.median(0).values, alpha=_USUAL_GRADIENTS).add_(1e-30).rsqrt_()
    scale *= -scale.new_tensor(lrs)
    weight.index_add_(0, rows, values.mul_(scale[..., None]).flatten(1))


def muon(weight: Tensor, gradient: Tensor, memory: Memory, step: int, lr: float) -> None:
    """Nesterov momentum, made orthogonal, with every unit then moving equally fast."""
    mean = memory["mean"].lerp_(gradient, 1 - MOMENTUM)
    x = gradient.lerp_(mean, MOMENTUM)
    tall = x.shape[0] >= x.shape[1]
    if not tall:
        x = x.T
    # X (XᵀX)^-½ is orthogonal. That factor changes slowly, so it serves several steps.
    if step < 20 or step % _WHITEN_EVERY == 0:
        with torch.autocast(x.device.type, enabled=False):  # the iteration is unstable in 16 bits
            memory["whitener"].copy_(inverse_square_root(product(x.T, x)))
    update = product(x, memory["whitener"]).to(x.dtype)
    row_square = torch.linalg.vector_norm(update, dim=1).square_()
    row_scale = memory["square"].lerp_(row_square, 0.05).add(1e-20).rsqrt_()
    norm = (row_square * row_scale.square()).sum().sqrt_().add_(EPSILON)
    row_scale *= math.sqrt(weight.shape[0]) / norm
    upright_weight = weight if tall else weight.T
    upright_weight.addcmul_(update, row_scale[:, None], value=-lr)


def inverse_square_root(gram: Tensor) -> Tensor:
    """Roughly gram^-½, by Muon's five Newton-Schulz steps, taken on the small Gram matrix."""
    trace = gram.trace() + 1e-20

    def polynomial(rest: Tensor) -> Tensor:
        factor = product(rest, rest).mul_(2.0315).sub_(rest, alpha=4.775)
        factor.diagonal().add_(3.4445)
        return factor

    rest = gram / trace
    root = factor = polynomial(rest)
    for _ in range(4):
        rest = product(product(factor, rest), factor)
        factor = polynomial(rest)
        root = product(root, factor)
    return root / trace.sqrt()


RULES: dict[str, Rule] = {
    "muon": muon,
    "adam": adam,
    "row_rms": row_rms,
    "row_adagrad": functools.partial(adagrad, paces=[1]),
    "half_row_adagrad": functools.partial(adagrad, paces=[1, _OUTPUT_HALF_PACE]),
}


class GroupUpdates:
    """The rows of a group all get the update that their summed gradient asks for.

    It is as if each row were the sum of its own vector and its groups', but without more weights.
    """

    def __init__(self, groups: Ids, embedding: Tensor) -> None:
        """`groups` lists those of each row, as `[rows, some]`. Group 0 stands for none."""
        device = embedding.device
        self._groups = torch.as_tensor(groups, device=device)
        tokens, columns = np.nonzero(groups)
        named = groups[tokens, columns]
        sizes = np.bincount(named, minlength=1)
        self._members = torch.as_tensor(tokens[named.argsort(kind="stable")], device=device)
        self._starts = torch.as_tensor(sizes.cumsum() - sizes, device=device)
        self.memory = {
            "sum": torch.zeros_like(embedding),
            "square": embedding.new_zeros(len(sizes)),
        }

    def update(self, embedding: Tensor, gradient: Tensor, step: int, lr: float) -> None:
        """RMSprop for each group. It moves most rows, so the gradients of some steps are summed."""
        memory = self.memory
        if gradient.is_sparse:
            memory["sum"].index_add_(0, gradient.indices()[0], gradient.values())
        else:
            memory["sum"] += gradient
        every = min(256, _UPDATE_GROUPS_EVERY * math.ceil(len(embedding) / 12_000))
        if step % every:
            return
        sums = self.gather(memory["sum"])
        new = torch.linalg.vector_norm(sums, dim=1).square_().div_(sums.shape[1])
        square = memory["square"].lerp_(new, 1 - SQUARES**every)
        sums /= (square / (1 - SQUARES**step)).sqrt_().add_(EPSILON)[:, None]
        embedding.sub_(self.spread(sums), alpha=lr * every**0.5)
        memory["sum"].zero_()

    def gather(self, by_token: Tensor) -> Tensor:
        """The sum of each group's rows."""
        return functional.embedding_bag(self._members, by_token, self._starts, mode="sum")

    def spread(self, by_group: Tensor) -> Tensor:
        """For each token, the sum of its groups' rows."""
        return functional.embedding_bag(self._groups, by_group, mode="sum")
