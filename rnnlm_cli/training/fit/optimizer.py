"""Update rules.

They are written out because `torch.optim` takes over a second to import its compiler, runs Muon
in bf16, which most CPUs only emulate, and has no decay for tables with sparse gradients.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from rnnlm_cli.arrays import Ids
from rnnlm_cli.network.sparse_rows import coalesced
from rnnlm_cli.network.weights import LOOKUP, TABLES
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.training.fit.spelling_groups import Groups

Memory = dict[str, Tensor]  # what a rule remembers about one parameter
Rule = Callable[[Tensor, Tensor, Memory, int, float], None]  # weight, gradient, memory, step, lr

_MOMENTUM, _SQUARES = 0.9, 0.99
_EPSILON = 1e-9
_SHARED = "groups"
_WHITEN_EVERY, _SHARE_EVERY = 4, 8
_DIRECT_PACE, _OUTPUT_HALF_PACE = 0.3, 0.55
_USUAL_GRADIENTS = 5.0


def sgd(weight: Tensor, gradient: Tensor, memory: Memory, step: int, lr: float) -> None:
    weight.add_(gradient, alpha=-lr)


def adam(weight: Tensor, gradient: Tensor, memory: Memory, step: int, lr: float) -> None:
    gradient = gradient.to_dense()
    if not memory:
        memory |= {"mean": torch.zeros_like(weight), "square": torch.zeros_like(weight)}
    mean = memory["mean"].lerp_(gradient, 1 - _MOMENTUM)
    square = memory["square"].mul_(_SQUARES).addcmul_(gradient, gradient, value=1 - _SQUARES)
    scale = (square / (1 - _SQUARES**step)).sqrt_().add_(_EPSILON)
    weight.addcdiv_(mean, scale, value=-lr / (1 - _MOMENTUM**step))


def row_rms(weight: Tensor, gradient: Tensor, memory: Memory, step: int, lr: float) -> None:
    """RMSprop with one scale a row. A step costs only the rows that it used."""
    if not memory:
        memory["square"] = weight.new_zeros(len(weight))
    if gradient.is_sparse:
        rows, values = gradient.indices()[0], gradient.values()
    else:
        rows, values = torch.arange(len(weight), device=weight.device), gradient
    square = memory["square"].mul_(_SQUARES)
    square.index_add_(
        0,
        rows,
        torch.linalg.vector_norm(values, dim=1).square_(),
        alpha=(1 - _SQUARES) / values.shape[1],
    )
    scale = (square[rows] / (1 - _SQUARES**step)).sqrt_().add_(_EPSILON)
    weight.index_add_(0, rows, values.mul_((-lr / scale)[:, None]))


def row_adagrad(weight: Tensor, gradient: Tensor, memory: Memory, step: int, lr: float) -> None:
    """For lookup rows, most of which are seen only a few times. Each half has one scale."""
    if not memory:
        memory["square"] = weight.new_zeros(len(weight), 2)
    rows, halves = gradient.indices()[0], gradient.values().view(-1, 2, weight.shape[1] // 2)
    new = torch.linalg.vector_norm(halves, dim=2).square_().div_(halves.shape[2])
    square = memory["square"].index_select(0, rows).add_(new)
    memory["square"].index_copy_(0, rows, square)
    # Some usual gradients are added, so that a first sighting does not move a row far.
    scale = square.add_(new.median(0).values, alpha=_USUAL_GRADIENTS).add_(1e-30).rsqrt_()
    scale *= scale.new_tensor([-lr, -lr * _OUTPUT_HALF_PACE])
    weight.index_add_(0, rows, halves.mul_(scale[..., None]).flatten(1))


def muon(weight: Tensor, gradient: Tensor, memory: Memory, step: int, lr: float) -> None:
    """Nesterov momentum, made orthogonal, with every unit then moving equally fast."""
    if not memory:
        memory |= {"mean": torch.zeros_like(weight), "square": weight.new_zeros(max(weight.shape))}
    x = gradient.lerp_(memory["mean"].lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM)
    tall = x.shape[0] >= x.shape[1]
    x = x if tall else x.T
    # X (XᵀX)^-½ is orthogonal. That factor changes slowly, so it serves several steps.
    if step < 20 or step % _WHITEN_EVERY == 0:
        with torch.autocast(x.device.type, enabled=False):  # the iteration is unstable in 16 bits
            memory["whitener"] = inverse_square_root(x.T @ x)
    update = (x @ memory["whitener"]).to(x.dtype)
    row_square = torch.linalg.vector_norm(update, dim=1).square_()
    row_scale = memory["square"].lerp_(row_square, 0.05).add(1e-20).rsqrt_()
    norm = (row_square * row_scale.square()).sum().sqrt_().add_(_EPSILON)
    row_scale *= math.sqrt(weight.shape[0]) / norm
    (weight if tall else weight.T).addcmul_(update, row_scale[:, None], value=-lr)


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


class Optimizer:
    def __init__(self, network: nn.Module, settings: Settings, groups: Ids | None = None) -> None:
        """`groups` are those of the embedding's rows, which then share their updates."""
        self._settings = settings
        device = next(network.parameters()).device
        self._groups = None if groups is None else Groups(groups, device)
        self.parameters = dict(network.named_parameters())
        self._memory: dict[str, Memory] = {name: {} for name in self.parameters}
        self._owed = {name: torch.ones((), dtype=torch.float64) for name in self.parameters}
        self._shared: Memory = {}

    def mean_gradient_norm(self, tokens: int) -> float:
        """Turn the gradients of a summed loss into those of its mean; their norm together."""
        for parameter in self.parameters.values():
            if parameter.grad is not None and parameter.grad.is_sparse:
                parameter.grad = coalesced(parameter.grad)
        means = [values.div_(tokens) for values in self._gradient_values()]
        return float(nn.utils.get_total_norm(means))

    def _gradient_values(self) -> list[Tensor]:
        """Lookup rows are left out, since their rule takes no notice of the gradient's scale."""
        named = self.parameters.items()
        gradients = (p.grad for name, p in named if p.grad is not None and name != LOOKUP)
        return [gradient.values() if gradient.is_sparse else gradient for gradient in gradients]

    @torch.no_grad()
    def step(self, step: int, lr: float, gradient_norm: float) -> None:
        """Clip, decay and update. `step` counts the updates made, from 1."""
        if gradient_norm > self._settings.clip:
            for values in self._gradient_values():
                values.mul_(self._settings.clip / gradient_norm)
        for name, weight in self.parameters.items():
            if weight.grad is None:
                continue
            rule, decay = self._treatment(name, weight)
            if decay:
                # A pass over a large table would cost more than the step, so its decay is
                # collected and paid now and then.
                every = min(64, 1 + weight.numel() // 200_000) if weight.grad.is_sparse else 1
                owed = self._owed[name].mul_(max(0.0, 1 - lr * decay))
                if step % every == 0:
                    weight.mul_(float(owed))
                    owed.fill_(1)
            if name == "embedding" and self._groups:
                self._share(self._groups, weight, weight.grad, step, lr)
            rule(weight, weight.grad, self._memory[name], step, lr * self._pace(name))

    def _share(
        self, groups: Groups, weight: Tensor, gradient: Tensor, step: int, lr: float
    ) -> None:
        """RMSprop for each group. It moves most rows, so the gradients of some steps are summed."""
        memory = self._shared
        if not memory:
            memory["sum"] = torch.zeros_like(weight)
        if gradient.is_sparse:
            memory["sum"].index_add_(0, gradient.indices()[0], gradient.values())
        else:
            memory["sum"] += gradient
        every = min(256, _SHARE_EVERY * math.ceil(len(weight) / 12_000))
        if step % every == 0:
            sums, rate = groups.gather(memory["sum"]), 1 - _SQUARES**every
            new = torch.linalg.vector_norm(sums, dim=1).square_().div_(sums.shape[1])
            square = memory.setdefault("square", torch.zeros_like(new)).lerp_(new, rate)
            sums /= (square / (1 - _SQUARES**step)).sqrt_().add_(_EPSILON)[:, None]
            weight.sub_(groups.spread(sums), alpha=lr * self._settings.spelling_pace * every**0.5)
            memory["sum"].zero_()

    def _pace(self, name: str) -> float:
        """A parameter's learning rate, over that of the run."""
        settings = self._settings
        paces = {LOOKUP: settings.lookup_pace, "embedding": settings.embedding_pace}
        return _DIRECT_PACE if name == "direct" else paces.get(name, 1.0)

    def _treatment(self, name: str, weight: Tensor) -> tuple[Rule, float]:
        """A parameter's rule and weight decay."""
        if name == LOOKUP:
            return row_adagrad, 0.0
        settings, is_table = self._settings, name in TABLES
        is_matrix = weight.ndim == 2 and not is_table
        decay = settings.embedding_decay if is_table else settings.weight_decay * is_matrix
        if settings.optimizer != "muon":
            return sgd if settings.optimizer == "sgd" else adam, decay
        return muon if is_matrix else row_rms if is_table else adam, decay

    def zero_grad(self) -> None:
        for parameter in self.parameters.values():
            parameter.grad = None

    def state(self) -> dict[str, Tensor]:
        return {
            f"{name}/{key}": tensor
            for name, memory in self._memory.items()
            for key, tensor in (memory | {"owed": self._owed[name]}).items()
        } | {f"{_SHARED}/{key}": tensor for key, tensor in self._shared.items()}

    def load_state(self, state: dict[str, Tensor]) -> None:
        for path, tensor in state.items():
            name, key = path.split("/")
            if key == "owed":
                self._owed[name] = tensor.clone()
            elif name == _SHARED:
                self._shared[key] = tensor.to(self.parameters["embedding"].device, copy=True)
            else:
                self._memory[name][key] = tensor.to(self.parameters[name].device, copy=True)
