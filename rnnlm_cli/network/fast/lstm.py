"""An LSTM layer through `lstm.c`. Its plain twin is `torch.nn.LSTM`."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from rnnlm_cli.network.fast.compiled import call, can_take, lanes

_MOST_LANES = 16  # of any build
# A wider layer's weights do not stay in one core's cache. There, and with few rows, oneDNN wins.
_WIDEST_BESIDE_ONEDNN, _FEWEST_ROWS_BESIDE_ONEDNN = 160, 16


def is_fastest(x: Tensor, hidden: int) -> bool:
    """Whether this code can run the layer, and is likely to do so sooner than torch."""
    if not can_take(x) or hidden % _MOST_LANES:
        return False
    if not (torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled):
        return True  # torch's own LSTM is then not fused, and several times slower
    is_fp32_training = torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu")
    suits = hidden <= _WIDEST_BESIDE_ONEDNN and x.shape[1] >= _FEWEST_ROWS_BESIDE_ONEDNN
    return is_fp32_training and suits


def lstm(
    x: Tensor, h: Tensor, c: Tensor, w: Tensor, u: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor]:
    """`[time, batch, inputs]` and the `[batch, hidden]` state, to every step's h and the last c."""
    return _Layer.apply(x, h, c, torch.cat([u, w], 1), bias)


class _Layer(torch.autograd.Function):
    """h and x are joined, so that each time step needs one product, with the joined [U W]."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, h: Tensor, c: Tensor, weights: Tensor, bias: Tensor
    ) -> tuple[Tensor, Tensor]:
        steps, batch, _ = x.shape
        hidden, width = h.shape[1], weights.shape[1]
        all_h, all_c = (x.new_empty(steps + 1, batch, hidden) for _ in range(2))
        all_h[0], all_c[0] = h, c
        joined = x.new_empty(steps, batch, width)
        gates = x.new_empty(steps, batch, 4 * hidden)
        # Each panel has all four gates of a few units, in the order in which they are read.
        panels = weights.view(4, -1, lanes(), width).permute(1, 3, 0, 2).contiguous()
        arrays = panels, bias, x.contiguous(), all_h, all_c, joined, gates
        call("lstm_forward", steps, batch, hidden, width, *arrays)
        ctx.save_for_backward(weights, joined, all_c, gates)
        return all_h[1:], all_c[-1].clone()

    @staticmethod
    def backward(ctx: Any, d_outputs: Tensor, d_last_c: Tensor) -> Any:
        weights, joined, all_c, gates = ctx.saved_tensors
        steps, batch, hidden = d_outputs.shape
        width, panel_width = weights.shape[1], 4 * lanes()
        padded_width = panel_width * math.ceil(width / panel_width)
        padded = functional.pad(weights, (0, padded_width - width))
        panels = padded.view(4 * hidden, -1, panel_width).transpose(0, 1).contiguous()
        d_joined = joined.new_empty(steps + 1, batch, padded_width)
        d_joined[-1] = 0
        d_c = d_last_c.clone(memory_format=torch.contiguous_format)
        d_z = torch.empty_like(gates)
        inputs = panels, all_c, gates, d_outputs.contiguous()
        call("lstm_backward", steps, batch, hidden, padded_width, *inputs, d_joined, d_c, d_z)
        d_z = d_z.flatten(0, 1)
        d_weights = d_z.T @ joined.flatten(0, 1)
        d_x, d_h = d_joined[:-1, :, hidden:width], d_joined[0, :, :hidden]
        return d_x, d_h, d_c, d_weights, d_z.sum(0)
