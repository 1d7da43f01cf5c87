"""The rules that turn a gradient into a change of a weight.

They are written out because `torch.optim` takes over a second to import its compiler, runs Muon
in bf16, which most CPUs only emulate, and has no decay for tables with sparse gradients.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from rnnlm_cli.network.fast.product import product

Memory = dict[str, Tensor]  # what a rule remembers about one weight
Rule = Callable[[Tensor, Tensor, Memory, int, float], None]  # weight, gradient, memory, step, lr

MOMENTUM = 0.9
SQUARES = 0.99  # how much of the mean squared gradient is kept at each step
EPSILON = 1e-9
_WHITEN_EVERY = 8
_OUTPUT_HALF_PACE = 0.55
_USUAL_GRADIENTS = 5.0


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


def row_adagrad(weight: Tensor, gradient: Tensor, memory: Memory, step: int, lr: float) -> None:
    """For lookup rows, most of which are seen only a few times. Each row has one scale."""
    _adagrad_by_part(weight, gradient, memory, [lr])


def half_row_adagrad(
    weight: Tensor, gradient: Tensor, memory: Memory, step: int, lr: float
) -> None:
    """The same for full rows, whose halves each have a scale and a learning rate."""
    _adagrad_by_part(weight, gradient, memory, [lr, lr * _OUTPUT_HALF_PACE])


def _adagrad_by_part(weight: Tensor, gradient: Tensor, memory: Memory, lrs: list[float]) -> None:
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
    "row_adagrad": row_adagrad,
    "half_row_adagrad": half_row_adagrad,
}
