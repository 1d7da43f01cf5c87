"""The recurrent stack in torch, whose fused modules compute the equations of `cells.py`."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rnnlm_cli.network.cells import CELLS
from rnnlm_cli.network.fast import lstm as fast

MODULES = {"elman": nn.RNN, "gru": nn.GRU, "lstm": nn.LSTM}

CellParts = tuple[Tensor, ...]  # h, and an LSTM's c: each `[layers, batch, hidden]`


def locked_dropout(x: Tensor, probability: float) -> Tensor:
    """Dropout on `[time, batch, features]` with one mask for all time steps."""
    if not probability:
        return x
    return x * functional.dropout(x.new_ones(1, *x.shape[1:]), probability)


class RecurrentStack(nn.Module):
    """Layers of Elman, GRU or LSTM cells, with dropout on each layer's output.

    Each layer is a one-layer torch module, which keeps the fused kernels and leaves what happens
    between layers to us.
    """

    def __init__(
        self,
        cell: str,
        features: int,
        hidden: int,
        layers: int = 1,
        *,
        batch_first: bool = False,
        residual: bool = False,
        dropout: float = 0.0,
        weight_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.parts = len(CELLS[cell].state)
        self.hidden = hidden
        self.batch_first, self.residual = batch_first, residual
        self.dropout, self.weight_dropout = dropout, weight_dropout
        self.layers = nn.ModuleList(
            MODULES[cell](hidden if depth else features, hidden) for depth in range(layers)
        )

    def zero_state(self, batch: int) -> CellParts:
        weight = next(self.parameters())
        shape = (len(self.layers), batch, self.hidden)
        return tuple(weight.new_zeros(shape) for _ in range(self.parts))

    def forward(self, x: Tensor, state: CellParts | None = None) -> tuple[Tensor, CellParts]:
        """`[time, batch, features]` to `[time, batch, hidden]`, or both with the batch first."""
        if self.batch_first:
            x = x.transpose(0, 1)
        if state is None:
            state = self.zero_state(x.shape[1])
        by_layer = []
        for depth, layer in enumerate(self.layers):
            y, after = self._run(layer, x, tuple(part[depth : depth + 1] for part in state))
            if self.training:
                y = locked_dropout(y, self.dropout)
            x = x + y if self.residual and depth else y
            by_layer.append(after)
        if self.batch_first:
            x = x.transpose(0, 1)
        return x, tuple(torch.cat(part) for part in zip(*by_layer, strict=True))

    def _run(self, layer: nn.Module, x: Tensor, state: CellParts) -> tuple[Tensor, CellParts]:
        weights: list[Tensor] = list(layer.parameters())
        w, u, b, b_recurrent = weights
        drops_weights = self.training and self.weight_dropout
        if drops_weights:
            u = functional.dropout(u, self.weight_dropout)
        if isinstance(layer, nn.LSTM) and fast.is_fastest(x, self.hidden):
            h, c = state
            y, c = fast.lstm(x, h[0], c[0], w, u, b + b_recurrent)
            return y, (y[-1:], c[None])

        # torch takes and returns a pair for an LSTM, and a bare h for the other cells.
        arguments = (x, state if self.parts > 1 else state[0])
        if drops_weights:
            y, after = torch.func.functional_call(layer, {"weight_hh_l0": u}, arguments)
        else:
            y, after = layer(*arguments)
        if self.parts == 1:
            after = (after,)
        # Mixed precision ends with the layer.
        return y.to(x.dtype), tuple(part.to(x.dtype) for part in after)
