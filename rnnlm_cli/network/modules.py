"""The network in torch: what trains, and what scores whole texts."""

import functools
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rnnlm_cli.arrays import Arrays, Ids
from rnnlm_cli.errors import InputError
from rnnlm_cli.network.cells import CELLS, Cell
from rnnlm_cli.network.forward import (
    CellParts,
    ForwardPass,
    NetworkState,
    fingerprint,
    is_standard,
    through_layers,
    through_time,
)
from rnnlm_cli.network.lookup import NO_TOKEN, place_values, remembered_ids, with_plain_rows
from rnnlm_cli.network.weights import IMPOSSIBLE, LAYER_WEIGHTS, Weight, describe_weights
from rnnlm_cli.settings.training import Settings

# Each runs all time steps in one call, several times faster than a loop in Python.
FUSED = {"elman": nn.RNN, "gru": nn.GRU, "lstm": nn.LSTM}


class Network(nn.Module):
    """A module whose weights follow their description in weights.py."""

    def __init__(self, weights: list[Weight]) -> None:
        super().__init__()
        self.described = {weight.name: weight for weight in weights}

    def set_first_values(self) -> None:
        """Make each described weight, except those that the layers have drawn themselves."""
        for weight in self.described.values():
            if weight.first_values is None:
                continue
            owner_name, _, name = weight.name.rpartition(".")
            owner = self.get_submodule(owner_name)
            values = _first_tensor(weight.shape, *weight.first_values)
            if weight.update:
                setattr(owner, name, nn.Parameter(values))
            else:
                owner.register_buffer(name, values.to(getattr(torch, weight.stored_as)))

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def saved_weights(self) -> Arrays:
        """As a model file stores them. On a CPU, some share the network's memory."""
        stored = {}
        for name, tensor in self.state_dict().items():
            stored[name] = tensor.to(getattr(torch, self.described[name].stored_as))
        return to_arrays(stored)

    def load_weights(self, weights: Arrays, whole: bool = True) -> None:
        tensors = {name: torch.from_numpy(array) for name, array in weights.items()}
        try:
            self.load_state_dict(tensors, strict=whole)
        except RuntimeError as error:
            raise InputError("The saved weights do not fit the run's config.toml.") from error


def to_arrays(tensors: Mapping[str, Tensor]) -> Arrays:
    """Views, on a CPU: save or copy them before the tensors change."""
    return {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}


def _first_tensor(shape: tuple[int, ...], kind: str, *numbers: float) -> Tensor:
    if kind == "normal":
        return torch.empty(shape).normal_(std=numbers[0])
    if kind == "uniform":
        return torch.empty(shape).uniform_(-numbers[0], numbers[0])
    if kind == "constant":
        constants = torch.tensor(numbers, dtype=torch.float32)
        return constants.repeat_interleave(shape[0] // len(numbers))
    # numpy's zeros take no time or memory until they are used.
    return torch.from_numpy(np.zeros(shape, np.float32))


class EquationLayer(nn.Module):
    """One layer that runs its cell's function. Its weights start as those of torch's modules do."""

    def __init__(self, cell: Cell, features: int, hidden: int) -> None:
        super().__init__()
        if abs(fingerprint(cell, torch.tensor) - fingerprint(cell)) > 1e-6:
            raise InputError(
                "Your cell in network/cells.py gives other results in torch than in numpy, so it "
                "would sample otherwise than it trains. Their std and var differ, for example."
            )
        self.cell = cell
        rows = len(cell.gates) * hidden
        shapes = (rows, features), (rows, hidden), (rows,), (rows,)
        for name, shape in zip(LAYER_WEIGHTS, shapes, strict=True):
            setattr(self, name, nn.Parameter(_first_tensor(shape, "uniform", hidden**-0.5)))

    def forward(self, x: Tensor, state: CellParts) -> tuple[Tensor, CellParts]:
        return through_time(self.cell, attrgetter(*LAYER_WEIGHTS)(self), x, state)


class RecurrentStack(nn.Module):
    """Layers of one cell, with dropout on each layer's output.

    Each layer is a module of its own, which keeps the fused kernels and leaves what happens between
    layers to us.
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
        make = FUSED[cell] if is_standard(cell) else functools.partial(EquationLayer, CELLS[cell])
        self.layers = nn.ModuleList(
            make(hidden if depth else features, hidden) for depth in range(layers)
        )

    def zero_state(self, batch: int) -> CellParts:
        weight = next(self.parameters())
        return [weight.new_zeros(len(self.layers), batch, self.hidden) for _ in range(self.parts)]

    def forward(self, x: Tensor, state: CellParts | None = None) -> tuple[Tensor, CellParts]:
        """`[time, batch, features]` to `[time, batch, hidden]`, or both with the batch first."""
        if self.batch_first:
            x = x.transpose(0, 1)
        layers = [functools.partial(self._run, layer) for layer in self.layers]
        x, state = through_layers(layers, x, state or self.zero_state(x.shape[1]), self.residual)
        return x.transpose(0, 1) if self.batch_first else x, state

    def _run(self, layer: Any, x: Tensor, state: CellParts) -> tuple[Tensor, CellParts]:
        takes_bare_h = isinstance(layer, nn.RNN | nn.GRU)
        arguments = x, state[0] if takes_bare_h else tuple(state)
        if self.training and self.weight_dropout:
            u = functional.dropout(layer.weight_hh_l0, self.weight_dropout)
            y, after = torch.func.functional_call(layer, {"weight_hh_l0": u}, arguments)
        else:
            y, after = layer(*arguments)
        if takes_bare_h:
            after = [after]
        y = y.to(x.dtype)  # mixed precision ends with the layer
        if self.training:
            y = locked_dropout(y, self.dropout)
        return y, [part.to(x.dtype) for part in after]


def locked_dropout(x: Tensor, probability: float) -> Tensor:
    """Dropout on `[time, batch, features]` with one mask for all time steps."""
    if not probability:
        return x
    return x * functional.dropout(x.new_ones(1, *x.shape[1:]), probability)


class LanguageNetwork(Network, ForwardPass):
    settings: Settings
    embedding: nn.Parameter
    bias: nn.Parameter
    untied: nn.Parameter  # only in the textbook network
    lookup: Tensor
    lookup_steps: Tensor | None  # only if the rows are packed
    impossible: Tensor

    def __init__(
        self,
        settings: Settings,
        vocab_size: int,
        never_predicted: Sequence[int],
        counts: Ids | None = None,
    ) -> None:
        """With the training text's `counts` of each token, it starts as the unigram model."""
        super().__init__(describe_weights(settings, vocab_size))
        self.settings = settings
        self.sparse_gradient = True  # of the lookup rows
        self.stack = RecurrentStack(
            settings.cell,
            settings.embedding,
            settings.hidden,
            settings.layers,
            residual=not settings.textbook,
            dropout=settings.dropout,
            weight_dropout=settings.weight_dropout,
        )
        self.projection = nn.Module()  # holds the weight "projection.weight"
        self.set_first_values()
        if settings.textbook:
            for weight in self.parameters():
                nn.init.uniform_(weight, -0.1, 0.1)
        elif counts is not None:
            self.bias.data = torch.tensor(np.log((counts + 1) / counts.sum())).float()

        self.register_buffer("lookup_steps", None)
        places = torch.from_numpy(place_values(vocab_size, settings.lookup_order))
        self.register_buffer("places", places, persistent=False)
        impossible = torch.zeros(vocab_size)
        impossible[list(never_predicted)] = IMPOSSIBLE
        self.register_buffer("impossible", impossible, persistent=False)

    @property
    def output_weight(self) -> Tensor:
        """V of softmax(V h + b), `[vocab, width]`: the embedding itself, unless untied."""
        return self.untied if self.settings.textbook else self.embedding

    @property
    def output_bias(self) -> Tensor:
        """b, with <bos> and padding ruled out."""
        return self.bias + self.impossible

    def load_to_score(self, weights: Arrays) -> None:
        """Packed lookup rows stay in 8 bits, and so cannot be trained."""
        if "lookup_steps" in weights:
            del self.lookup
            self.register_buffer("lookup", torch.from_numpy(weights["lookup"]))
            self.lookup_steps = torch.from_numpy(weights["lookup_steps"])
        self.load_weights(weights)

    def for_probing(self) -> Self:
        """No dropout, but able to run backward, which cuDNN refuses to do in eval mode."""
        self.eval()
        self.stack.layers.train()
        return self

    def zero_state(self, batch: int) -> NetworkState:
        recent_ids = self.places.new_full((remembered_ids(self.settings), batch), NO_TOKEN)
        return NetworkState(recent_ids, *self.stack.zero_state(batch))

    def forward(
        self, ids: Tensor, state: NetworkState | None = None, vectors: Tensor | None = None
    ) -> tuple[Tensor, NetworkState]:
        """`[time, batch]` ids to the `[time, batch, width]` features that the softmax reads.

        A caller that wants another gradient for the embedding looks up the ids' `vectors` itself.
        """
        x = functional.embedding(ids, self.embedding) if vectors is None else vectors
        weights = {name: attrgetter(name)(self) for name in self.described}
        h, state = self.features(weights, ids, x, state or self.zero_state(ids.shape[1]))
        return h.to(x.dtype), state  # mixed precision ends here, so that the loss is summed in fp32

    def sum_rows(self, found: Tensor) -> Tensor:
        if self.training and self.settings.lookup_dropout:
            dropped = torch.rand(found.shape, device=found.device) < self.settings.lookup_dropout
            found = found.masked_fill(dropped, 0)
        if self.lookup_steps is not None:
            return (self.lookup[found] * self.lookup_steps[found]).sum(-2)
        if self.sparse_gradient:
            return summed_rows(self.lookup, found)
        return functional.embedding(found, self.lookup).sum(-2)

    def recur(self, x: Tensor, state: CellParts) -> tuple[Tensor, CellParts]:
        return self.stack(x, state)

    def drop_inputs(self, x: Tensor) -> Tensor:
        """Some features at every step, and then all features of some tokens."""
        if self.training:
            x = locked_dropout(x, self.settings.input_dropout)
            if self.settings.embedding_dropout:
                ones = x.new_ones(*x.shape[:2], 1)
                x = x * functional.dropout(ones, self.settings.embedding_dropout)
        return x

    def drop_shortcut(self, shortcut: Tensor) -> Tensor:
        return locked_dropout(shortcut, self.settings.dropout) if self.training else shortcut


class StandaloneNetwork(nn.Module):
    """A trained network for the user's own code. It uses only torch's ordinary operations."""

    def __init__(
        self, settings: Settings, weights: Arrays, never_predicted: Sequence[int], start_id: int
    ) -> None:
        super().__init__()
        self.start_id = start_id  # the first input of a text
        with torch.random.fork_rng(devices=[]):
            self.network = LanguageNetwork(settings, len(weights["bias"]), never_predicted)
        self.network.load_weights(with_plain_rows(weights))
        self.network.sparse_gradient = False  # most optimisers of torch refuse a sparse one
        self.eval()

    def forward(
        self, ids: Tensor, state: Sequence[Tensor] | None = None
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        """`[time, batch]` ids to `[time, batch, vocab]` logits, and the state after them.

        The state has the last few ids, for the lookup tables, then h, and then an LSTM's c.
        """
        if ids.dim() != 2:
            raise ValueError(f"ids must be [time, batch], and their shape is {list(ids.shape)}.")
        if state is not None:
            wanted = [list(part.shape) for part in self.network.stack.zero_state(ids.shape[1])]
            if [list(part.shape) for part in state[1:]] != wanted:
                raise RuntimeError(f"After its ids, the state must have the shapes {wanted}.")
        features, after = self.network(ids.long(), None if state is None else NetworkState(*state))
        logits = functional.linear(features, self.network.output_weight, self.network.output_bias)
        return logits, after.parts


def summed_rows(table: Tensor, rows: Tensor) -> Tensor:
    """`table[rows].sum(-2)`, with a sparse gradient that costs only the rows that were used."""
    sums = _SummedRows.apply(table, rows.reshape(-1, rows.shape[-1]))
    return sums.view(*rows.shape[:-1], -1)


class _SummedRows(torch.autograd.Function):
    """torch's own sparse gradient lists a row once for each use, and is slow to add them up."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Tensor) -> Tensor:
        ctx.rows, ctx.shape = rows, table.shape
        return functional.embedding_bag(rows, table.detach(), mode="sum")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        rows = ctx.rows.cpu().numpy()
        return sum_by_row(gradient, np.arange(len(rows))[:, None], rows, ctx.shape), None


def sum_by_row(values: Tensor, places: Ids, rows: Ids, shape: torch.Size) -> Tensor:
    """A sparse table, to whose `rows` the `values` at those `places` are added."""
    # Each use as one number, with its row in the high bits. numpy sorts those very quickly.
    uses = np.sort(rows << 32 | places, axis=None)
    ordered = uses >> 32
    starts = np.flatnonzero(np.diff(ordered, prepend=-1))
    used, sources, offsets = (
        torch.as_tensor(array, device=values.device)
        for array in (ordered[starts], uses & 0xFFFFFFFF, starts)
    )
    sums = functional.embedding_bag(sources, values.contiguous(), offsets, mode="sum")
    return torch.sparse_coo_tensor(
        used[None], sums, shape, is_coalesced=True, check_invariants=False
    )
