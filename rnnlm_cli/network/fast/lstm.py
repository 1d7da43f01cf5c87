"""An LSTM layer through `lstm.c`. Its plain twin is `torch.nn.LSTM`."""

from typing import Any

import torch
from torch import Tensor

from rnnlm_cli.network.fast.compiled import call, can_take, in_panels
from rnnlm_cli.network.fast.product import product

_MOST_LANES = 16  # of any build
_ROWS_FOR_A_THREAD = 2  # with fewer, oneDNN makes better use of the threads


def is_fastest(x: Tensor, hidden: int) -> bool:
    """Whether this code can run the layer, and is likely to do so sooner than torch."""
    if not can_take(x) or hidden % _MOST_LANES:
        return False
    if not (torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled):
        return True  # torch's own LSTM is then not fused, and several times slower
    has_rows = x.shape[1] >= _ROWS_FOR_A_THREAD * torch.get_num_threads()
    return has_rows and not torch.is_autocast_enabled("cpu")


def lstm(
    x: Tensor, h: Tensor, c: Tensor, w: Tensor, u: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor]:
    """`[time, batch, inputs]` and the `[batch, hidden]` state, to every step's h and the last c."""
    return _Layer.apply(x, h, c, w, u, bias)


class _Layer(torch.autograd.Function):
    """Only U h must wait for the step before. The other products are made for all steps at once."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, h: Tensor, c: Tensor, w: Tensor, u: Tensor, bias: Tensor
    ) -> tuple[Tensor, Tensor]:
        steps, (batch, hidden) = len(x), h.shape
        all_h, all_c = (x.new_empty(steps + 1, batch, hidden) for _ in range(2))
        all_h[0], all_c[0] = h, c
        inputs = x.flatten(0, 1)
        gates = product(inputs, w.T, bias).float()  # mixed precision ends with the product
        call("lstm_forward", steps, batch, hidden, in_panels(u.T), gates, all_h, all_c)
        ctx.save_for_backward(inputs, w, u, all_h, all_c, gates)
        return all_h[1:], all_c[-1].clone()

    @staticmethod
    def backward(ctx: Any, d_outputs: Tensor, d_last_c: Tensor) -> Any:
        inputs, w, u, all_h, all_c, gates = ctx.saved_tensors
        steps, batch, hidden = d_outputs.shape
        panels = in_panels(u)
        padded_width = panels[:, 0].numel()
        d_h = gates.new_zeros(batch, padded_width)
        d_c = d_last_c.clone(memory_format=torch.contiguous_format)
        d_z = torch.empty_like(gates)
        arrays = panels, all_c, gates, d_outputs.contiguous(), d_h, d_c, d_z
        call("lstm_backward", steps, batch, hidden, padded_width, *arrays)
        d_x = product(d_z, w).unflatten(0, (steps, batch))
        d_w, d_u = product(d_z.T, inputs), product(d_z.T, all_h[:-1].flatten(0, 1))
        return d_x, d_h[:, :hidden], d_c, d_w, d_u, d_z.sum(0)
