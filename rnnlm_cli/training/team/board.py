"""The memory that the processes of one machine share: the weights, and what each worker found."""

import math

import numpy as np
import torch
from torch import Tensor

from rnnlm_cli.arrays import Arrays
from rnnlm_cli.network.forward import NetworkState
from rnnlm_cli.network.modules import sum_by_row
from rnnlm_cli.training.fit.language_loss import LanguageLoss
from rnnlm_cli.training.fit.optimizer import Gradients, Optimizer
from rnnlm_cli.training.team.processes import shared_memory

_ALIGNMENT = 64  # bytes, as in torch's own tensors
_LESSON_HEADER_BYTES = 4096


class Board:
    """Each worker has a slot for its loss, its gradients and its state.

    Of a sparse gradient, the slot holds the rows that were used, and which those are.
    """

    def __init__(
        self, handle: str, objective: LanguageLoss, optimizer: Optimizer, batch_tokens: int
    ) -> None:
        """No batch has more than `batch_tokens`. Only the memory that is written to is taken."""
        network, settings = objective.network, objective.settings
        self._workers, self._device = settings.workers, network.device
        self._shapes = {name: weight.shape for name, weight in network.named_parameters()}
        share_tokens = batch_tokens // self._workers + min(batch_tokens, settings.bptt)
        most_rows = objective.most_rows(share_tokens)

        slot = {"loss": _described(torch.float64, 1)}
        for name, weight in network.named_parameters():
            rows = min(len(weight), most_rows.get(name, len(weight)))
            slot[name] = _described(weight.dtype, rows, *weight.shape[1:])
            if name in most_rows:
                slot[f"{name}/rows"] = _described(torch.int64, rows)
        state = network.zero_state(1).map(_by_column)
        self._state_names = NetworkState._fields[: len(state.parts)]
        for name, part in zip(self._state_names, state.parts, strict=True):
            slot[name] = _described(part.dtype, share_tokens, *part.shape[1:])
        column_bytes = 2 * torch.int64.itemsize + sum(part.nbytes for part in state.parts)
        lesson_bytes = _LESSON_HEADER_BYTES + batch_tokens * column_bytes

        # All that lasts from one step to the next.
        self.own = network.state_dict(keep_vars=True) | optimizer.state()
        layout = {
            f"slots/{n}": _described(x.dtype, self._workers, *x.shape) for n, x in slot.items()
        }
        layout["lengths"] = _described(torch.int64, len(slot), self._workers)
        layout["squared_norms"] = _described(torch.float64, self._workers)
        layout["lesson"] = _described(torch.uint8, lesson_bytes)
        self._shared = _laid_out(handle, self.own | layout)

        self._slots = {name: self._shared[f"slots/{name}"] for name in slot}
        self._lengths = dict(zip(slot, self._shared["lengths"].numpy(), strict=True))
        self.squared_norms = self._shared["squared_norms"].numpy()
        self.lesson = self._shared["lesson"].numpy().data

    @torch.no_grad()
    def share_weights(self, is_first: bool) -> None:
        """The first process brings their values. One with a GPU keeps a copy of its own."""
        for name, tensor in self.own.items():
            if is_first:
                self._shared[name].copy_(tensor)
            if self._device.type == "cpu":
                tensor.data = self._shared[name]
            else:
                tensor.copy_(self._shared[name])

    def post(self, worker: int, loss: float, gradients: Gradients, state: NetworkState) -> None:
        found = dict(zip(self._state_names, state.map(_by_column).parts, strict=True))
        found["loss"] = torch.tensor([loss], dtype=torch.float64)
        for name, gradient in gradients.items():
            if gradient.is_sparse:
                found[name], found[f"{name}/rows"] = gradient.values(), gradient.indices()[0]
            else:
                found[name] = gradient
        self.fill_slot(worker, found)

    def fill_slot(self, worker: int, found: dict[str, Tensor]) -> None:
        for name, tensor in found.items():
            self._slots[name][worker, : len(tensor)] = tensor
            self._lengths[name][worker] = len(tensor)

    def slot(self, worker: int) -> Arrays:
        return {name: self._found(name, worker).numpy() for name in self._slots}

    def _found(self, name: str, worker: int) -> Tensor:
        return self._slots[name][worker, : self._lengths[name][worker]]

    # What the first so many workers have found, together.

    def loss(self, workers: int) -> float:
        return math.fsum(self._slots["loss"][:workers, 0].tolist())

    def state(self, workers: int) -> NetworkState:
        parts = [[self._found(name, each) for each in range(workers)] for name in self._state_names]
        return NetworkState(*(torch.cat([_by_column(x) for x in part], 1) for part in parts))

    def gradient(self, name: str, workers: int, rows: slice) -> Tensor:
        """Of a sparse one, `rows` can choose every second row, for example."""
        values = self._slots[name]
        if f"{name}/rows" not in self._slots:
            return values[:workers].sum(0).to(self._device)
        listed = self._slots[f"{name}/rows"][:workers].numpy()
        lengths = self._lengths[name][:workers]
        used = np.concatenate([some[:length] for some, length in zip(listed, lengths, strict=True)])
        places = np.concatenate([n * listed.shape[1] + np.arange(x) for n, x in enumerate(lengths)])
        chosen = used % rows.step == rows.start
        total = sum_by_row(values.flatten(0, 1), places[chosen], used[chosen], self._shapes[name])
        return total.to(self._device)


def _described(dtype: torch.dtype, *shape: int) -> Tensor:
    """Only a description: it takes no memory."""
    return torch.empty(shape, dtype=dtype, device="meta")


def _by_column(part: Tensor) -> Tensor:
    """A part of a state with the batch as its first axis, or as its second one again."""
    return part.transpose(0, 1)


def _laid_out(handle: str, layout: dict[str, Tensor]) -> dict[str, Tensor]:
    """Tensors like those, one after another in the shared memory."""
    sizes = [_ALIGNMENT * math.ceil(tensor.nbytes / _ALIGNMENT) for tensor in layout.values()]
    memory = torch.frombuffer(shared_memory(handle, sum(sizes)), dtype=torch.uint8)
    return {
        name: piece[: tensor.nbytes].view(tensor.dtype).view(tensor.shape)
        for (name, tensor), piece in zip(layout.items(), memory.split(sizes), strict=True)
    }
