"""The recurrent stack in torch, whose fused modules compute the equations of `cells.py`."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rnnlm_cli.network.cells import CELLS

# Each cell's module, and its time for one operation: only the LSTM has a fused kernel on a CPU.
MODULES = {"elman": (nn.RNN, 1.5), "gru": (nn.GRU, 1.5), "lstm": (nn.LSTM, 1.0)}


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
        self.parts, self.hidden = len(CELLS[cell].state), hidden
        self.batch_first, self.residual = batch_first, residual
        self.dropout, self.weight_dropout = dropout, weight_dropout
        self.layers = nn.ModuleList(
            MODULES[cell][0](hidden if depth else features, hidden) for depth in range(layers)
        )
        for name, parameter in self.named_parameters():
            if "bias" in name:
                nn.init.zeros_(parameter)

    def zero_state(self, batch: int) -> Tensor:
        """`[parts, layers, batch, hidden]`"""
        return next(self.parameters()).new_zeros(self.parts, len(self.layers), batch, self.hidden)

    def forward(self, x: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """`[time, batch, features]` to `[time, batch, hidden]`, or both with the batch first."""
        if self.batch_first:
            x = x.transpose(0, 1)
        if state is None:
            state = self.zero_state(x.shape[1])
        after = []
        for depth, layer in enumerate(self.layers):
            y, layer_state = self._run(layer, x, state[:, depth : depth + 1])
            y = locked_dropout(y, self.dropout * self.training)
            x = x + y if self.residual and depth else y
            after.append(layer_state)
        return x.transpose(0, 1) if self.batch_first else x, torch.cat(after, dim=1)

    def _run(self, layer: nn.Module, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        arguments = (x, state.unbind() if self.parts > 1 else state[0])
        if self.training and self.weight_dropout:
            weight = layer.get_parameter("weight_hh_l0")
            dropped = {"weight_hh_l0": functional.dropout(weight, self.weight_dropout)}
            y, after = torch.func.functional_call(layer, dropped, arguments)
        else:
            y, after = layer(*arguments)
        after = torch.stack(after) if self.parts > 1 else after[None]
        return y.to(x.dtype), after.to(x.dtype)  # mixed precision ends with the layer
