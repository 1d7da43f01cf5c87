"""A matrix product through `product.c`, where that is faster. Its plain twin is `a @ b`."""

from typing import Any

import torch
from torch import Tensor

from rnnlm_cli.network.fast.compiled import address, call, can_take, panel_width

_FEWEST_ROWS = 256  # with fewer, rearranging `b` takes longer than the C code saves


def product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """`[..., depth]` times `[depth, width]`, plus a `[width]` bias."""
    rows = a.flatten(0, -2)
    if len(rows) >= _FEWEST_ROWS and _pays(rows):
        result = _Product.apply(rows, b, bias)
    else:
        result = rows @ b if bias is None else torch.addmm(bias, rows, b)
    return result.unflatten(0, a.shape[:-1])


def _pays(a: Tensor) -> bool:
    return can_take(a) and not torch.is_autocast_enabled("cpu") and bool(call("product_pays"))


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(a, b)
        (height, depth), width = a.shape, b.shape[1]
        assert len(b) == depth and a.dtype == b.dtype == torch.float32
        sums = a.new_zeros(height, width) if bias is None else bias.repeat(height, 1)
        panels = a.new_empty(depth, width + panel_width())
        left = address(a), a.stride(0), a.stride(1)
        right = address(b), b.stride(0), b.stride(1)
        call("add_matrix_product", height, depth, width, *left, *right, panels, sums)
        return sums

    @staticmethod
    def backward(ctx: Any, d_sums: Tensor) -> Any:
        a, b = ctx.saved_tensors
        d_bias = d_sums.sum(0) if ctx.needs_input_grad[2] else None
        return product(d_sums, b.T), product(a.T, d_sums), d_bias
