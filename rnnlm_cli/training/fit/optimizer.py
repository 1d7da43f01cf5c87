"""From gradients to changes of the weights: clipping, weight decay, and each weight's own rule.

The rules are written out because `torch.optim` takes over a second to import its compiler, runs
Muon in bf16, which most CPUs only emulate, and has no decay for tables with sparse gradients.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rnnlm_cli.arrays import Ids
from rnnlm_cli.network.modules import Network
from rnnlm_cli.network.weights import Update
from rnnlm_cli.settings.training import Settings

Memory = dict[str, Tensor]  # what a rule remembers about one weight
Rule = Callable[[Tensor, Tensor, Memory, int, float], None]  # weight, gradient, memory, step, lr

MOMENTUM = 0.9
SQUARES = 0.99  # how much of the mean squared gradient is kept at each step
EPSILON = 1e-9
_WHITEN_EVERY = 8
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
    memory: Memory = field(default_factory=dict)
    owed_decay: float = 1.0  # the factor by which it has yet to shrink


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
    return _Trained(weight, rule, decay, pace, update)


class Optimizer:
    def __init__(self, network: Network, settings: Settings, groups: Ids | None = None) -> None:
        """`groups` are those of the embedding's rows, which then share their updates."""
        self._settings = settings
        self._device = network.device
        self._groups = None if groups is None else GroupUpdates(groups, network.device)
        self._trained = {
            name: _trained(network.get_parameter(name), weight.update, settings)
            for name, weight in network.described.items()
            if weight.update
        }

    def mean_gradient_norm(self, tokens: int) -> float:
        """Turn the gradients of a summed loss into those of its mean; their norm together."""
        for trained in self._trained.values():
            gradient = trained.weight.grad
            if gradient is not None and gradient.is_sparse:
                trained.weight.grad = coalesced(gradient)
        means = [values.div_(tokens) for values in self._values_to_clip()]
        return float(nn.utils.get_total_norm(means))

    def _values_to_clip(self) -> list[Tensor]:
        values = []
        for trained in self._trained.values():
            gradient = trained.weight.grad
            if not trained.update.is_lookup and gradient is not None:
                values.append(gradient.values() if gradient.is_sparse else gradient)
        return values

    @torch.no_grad()
    def step(self, step: int, lr: float, gradient_norm: float, growth: int = 1) -> None:
        """Clip, decay and update. `step` counts the updates made, from 1.

        A batch of `growth` times the usual size stands for so many steps. Their decay would add up,
        and their updates, which are mostly noise, would go √growth times as far as one.
        """
        decay_lr, lr = lr * growth, lr * math.sqrt(growth)
        if gradient_norm > self._settings.clip:
            for values in self._values_to_clip():
                values.mul_(self._settings.clip / gradient_norm)
        for trained in self._trained.values():
            weight, gradient = trained.weight, trained.weight.grad
            if gradient is None:
                continue
            if trained.decay:
                _decay(trained, step, decay_lr, gradient.is_sparse)
            if self._groups and trained.update.shared_in_groups:
                self._groups.update(weight, gradient, step, lr * self._settings.spelling_pace)
            own_lr = trained.pace * (self._settings.lr if trained.update.is_lookup else lr)
            trained.rule(weight, gradient, trained.memory, step, own_lr)

    @torch.no_grad()
    def shrink(self, name: str, factor: float) -> None:
        """Shrink a weight, and its rule's memory too, so that it learns quickly again."""
        trained = self._trained[name]
        for values in (trained.weight, *trained.memory.values()):
            values.mul_(factor)

    def zero_grad(self) -> None:
        for trained in self._trained.values():
            trained.weight.grad = None

    def state(self) -> dict[str, Tensor]:
        state = {}
        for name, trained in self._trained.items():
            state[f"{name}/owed"] = torch.tensor(trained.owed_decay, dtype=torch.float64)
            state |= {f"{name}/{key}": tensor for key, tensor in trained.memory.items()}
        if self._groups:
            state |= {f"groups/{key}": tensor for key, tensor in self._groups.memory.items()}
        return state

    def load_state(self, state: dict[str, Tensor]) -> None:
        for path, tensor in state.items():
            name, key = path.split("/")
            if key == "owed":
                self._trained[name].owed_decay = float(tensor)
            elif self._groups and name == "groups":
                self._groups.memory[key] = tensor.to(self._device, copy=True)
            else:
                self._trained[name].memory[key] = tensor.to(self._device, copy=True)


def _decay(trained: _Trained, step: int, lr: float, sparse: bool) -> None:
    """A pass over a large table would cost more than the step, so it decays only now and then."""
    every = min(64, 1 + trained.weight.numel() // 200_000) if sparse else 1
    trained.owed_decay *= max(0.0, 1 - lr * trained.decay)
    if step % every == 0:
        trained.weight.mul_(trained.owed_decay)
        trained.owed_decay = 1.0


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
    if not memory:
        memory |= {"mean": torch.zeros_like(weight), "square": torch.zeros_like(weight)}
    mean = memory["mean"].lerp_(gradient, 1 - MOMENTUM)
    square = memory["square"].mul_(SQUARES).addcmul_(gradient, gradient, value=1 - SQUARES)
    scale = (square / (1 - SQUARES**step)).sqrt_().add_(EPSILON)
    weight.addcdiv_(mean, scale, value=-lr / (1 - MOMENTUM**step))


def row_rms(weight: Tensor, gradient: Tensor, memory: Memory, step: int, lr: float) -> None:
    """RMSprop with one scale a row. A step costs only the rows that it used."""
    if not memory:
        memory["square"] = weight.new_zeros(len(weight))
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
    if not memory:
        memory["square"] = weight.new_zeros(len(weight), len(lrs))
    rows = gradient.indices()[0]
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
    if not memory:
        memory |= {"mean": torch.zeros_like(weight), "square": weight.new_zeros(max(weight.shape))}
    mean = memory["mean"].lerp_(gradient, 1 - MOMENTUM)
    x = gradient.lerp_(mean, MOMENTUM)
    tall = x.shape[0] >= x.shape[1]
    if not tall:
        x = x.T
    # X (XᵀX)^-½ is orthogonal. That factor changes slowly, so it serves several steps.
    if step < 20 or step % _WHITEN_EVERY == 0:
        with torch.autocast(x.device.type, enabled=False):  # the iteration is unstable in 16 bits
            memory["whitener"] = inverse_square_root(x.T @ x)
    update = (x @ memory["whitener"]).to(x.dtype)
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
        factor = torch.addmm(rest, rest, rest, beta=-4.775, alpha=2.0315)
        factor.diagonal().add_(3.4445)
        return factor

    rest = gram / trace
    root = factor = polynomial(rest)
    for _ in range(4):
        rest = factor @ rest @ factor
        factor = polynomial(rest)
        root = root @ factor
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

    def __init__(self, groups: Ids, device: torch.device) -> None:
        """`groups` lists those of each row, as `[rows, some]`. Group 0 stands for none."""
        self.memory: Memory = {}
        self._groups = torch.as_tensor(groups, device=device)
        tokens, columns = np.nonzero(groups)
        named = groups[tokens, columns]
        sizes = np.bincount(named, minlength=1)
        self._members = torch.as_tensor(tokens[named.argsort(kind="stable")], device=device)
        self._starts = torch.as_tensor(sizes.cumsum() - sizes, device=device)

    def update(self, embedding: Tensor, gradient: Tensor, step: int, lr: float) -> None:
        """RMSprop for each group. It moves most rows, so the gradients of some steps are summed."""
        memory = self.memory
        if not memory:
            memory["sum"] = torch.zeros_like(embedding)
        if gradient.is_sparse:
            memory["sum"].index_add_(0, gradient.indices()[0], gradient.values())
        else:
            memory["sum"] += gradient
        every = min(256, _UPDATE_GROUPS_EVERY * math.ceil(len(embedding) / 12_000))
        if step % every:
            return
        sums = self.gather(memory["sum"])
        new = torch.linalg.vector_norm(sums, dim=1).square_().div_(sums.shape[1])
        square = memory.setdefault("square", torch.zeros_like(new)).lerp_(new, 1 - SQUARES**every)
        sums /= (square / (1 - SQUARES**step)).sqrt_().add_(EPSILON)[:, None]
        embedding.sub_(self.spread(sums), alpha=lr * every**0.5)
        memory["sum"].zero_()

    def gather(self, by_token: Tensor) -> Tensor:
        """The sum of each group's rows."""
        return functional.embedding_bag(self._members, by_token, self._starts, mode="sum")

    def spread(self, by_group: Tensor) -> Tensor:
        """For each token, the sum of its groups' rows."""
        return functional.embedding_bag(self._groups, by_group, mode="sum")
