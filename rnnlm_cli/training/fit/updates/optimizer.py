"""Clipping, weight decay, and for each weight the update that its description asks for."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from rnnlm_cli.arrays import Ids
from rnnlm_cli.network.fast.sparse_rows import coalesced
from rnnlm_cli.network.module import Network
from rnnlm_cli.network.weights import Update
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.training.fit.updates.rules import RULES, Memory, Rule, adam, sgd
from rnnlm_cli.training.fit.updates.spelling_groups import GroupUpdates

_GROUPS = "groups"  # in a checkpoint, the name of the spelling groups' memory


@dataclass
class _Trained:
    """One weight, and how it is trained."""

    weight: nn.Parameter
    rule: Rule
    decay: float
    pace: float
    is_lookup: bool  # such rows need no clipping and no schedule: Adagrad slows each one down
    shared_by_spelling: bool
    memory: Memory = field(default_factory=dict)
    owed_decay: float = 1.0  # the factor by which it has yet to shrink


def _trained(weight: nn.Parameter, update: Update, settings: Settings) -> _Trained:
    # Lookup rows have one rule under every optimizer. It ignores the scale of their gradient.
    rule = RULES[update.rule]
    if not update.is_lookup:
        rule = {"muon": rule, "adamw": adam, "sgd": sgd}[settings.optimizer]
    decay = getattr(settings, update.decay_setting) if update.decay_setting else 0.0
    pace = update.pace if rule is RULES[update.rule] else 1.0
    if update.pace_setting:
        pace = getattr(settings, update.pace_setting)
    return _Trained(weight, rule, decay, pace, update.is_lookup, update.shared_by_spelling)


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
            if not trained.is_lookup and gradient is not None:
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
            if self._groups and trained.shared_by_spelling:
                self._groups.update(weight, gradient, step, lr * self._settings.spelling_pace)
            own_lr = trained.pace * (self._settings.lr if trained.is_lookup else lr)
            trained.rule(weight, gradient, trained.memory, step, own_lr)

    @torch.no_grad()
    def forget_rows(self, share: float) -> None:
        """Shrink the lookup rows, and Adagrad's sums too, so that they learn quickly again."""
        for trained in self._trained.values():
            if trained.is_lookup:
                for values in (trained.weight, *trained.memory.values()):
                    values.mul_(1 - share)

    def zero_grad(self) -> None:
        for trained in self._trained.values():
            trained.weight.grad = None

    def state(self) -> dict[str, Tensor]:
        state = {}
        for name, trained in self._trained.items():
            state[f"{name}/owed"] = torch.tensor(trained.owed_decay, dtype=torch.float64)
            state |= {f"{name}/{key}": tensor for key, tensor in trained.memory.items()}
        if self._groups:
            state |= {f"{_GROUPS}/{key}": tensor for key, tensor in self._groups.memory.items()}
        return state

    def load_state(self, state: dict[str, Tensor]) -> None:
        for path, tensor in state.items():
            name, key = path.split("/")
            if key == "owed":
                self._trained[name].owed_decay = float(tensor)
            elif self._groups and name == _GROUPS:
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
