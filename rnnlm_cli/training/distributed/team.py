"""Workers that each take a share of every batch, and then all make the same update."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, distributed, nn

from rnnlm_cli.arrays import PAD
from rnnlm_cli.errors import RnnlmError
from rnnlm_cli.network.forward import NetworkState
from rnnlm_cli.network.runtime import is_out_of_memory
from rnnlm_cli.training.fit.batches import Batch

NO_START = "The workers could not start"


class WorkerLostError(RnnlmError):
    pass


@dataclass
class Team:
    """A team of one exchanges nothing. Rank 0 leads: it alone validates, writes and draws."""

    rank: int = 0
    size: int = 1
    device: str = "cpu"
    bytes_summed: int = 0  # by this worker, so far

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, batch: Batch) -> Batch:
        """This worker's columns. One that would get none reads a column without learning it."""
        if self.size == 1:
            return batch
        columns = self._columns(batch.inputs.shape[1])
        targets = batch.targets[:, columns]
        if self.rank >= batch.inputs.shape[1]:
            targets = np.full_like(targets, PAD)
        return replace(batch, inputs=batch.inputs[:, columns], targets=targets)

    def share_state(self, state: NetworkState) -> NetworkState:
        return state.map(lambda part: part[:, self._columns(part.shape[1])].contiguous())

    def whole_state(self, state: NetworkState, columns: int) -> NetworkState:
        """The state of all columns, so that a team of another size can go on from it."""

        def gather(share: Tensor) -> Tensor:
            whole = share.new_zeros(len(share), columns, *share.shape[2:])
            if self.rank < columns:
                whole[:, self._columns(columns)] = share
            return self._reduce(whole) if whole.numel() else whole

        return state.map(gather)

    def _columns(self, count: int) -> slice:
        return slice(self.rank, None, self.size) if self.rank < count else slice(1)

    def sum_gradients(self, parameters: Iterable[nn.Parameter], loss: float) -> float:
        """Add up the workers' gradients, in place, and their losses."""
        if self.size == 1:
            return loss
        parameters = list(parameters)
        parts, rows = zip(*(self._dense_part(p) for p in parameters), strict=True)
        flat = self._reduce(torch.cat([*map(torch.ravel, parts), parts[0].new_tensor([loss])]))
        sums = flat[:-1].split([part.numel() for part in parts])
        for parameter, part, used, total in zip(parameters, parts, rows, sums, strict=True):
            total = total.view(part.shape)
            if used is not None:
                total = torch.sparse_coo_tensor(
                    used[None], total, parameter.shape, is_coalesced=True, check_invariants=False
                )
            parameter.grad = total
        return float(flat[-1])

    def _dense_part(self, parameter: nn.Parameter) -> tuple[Tensor, Tensor | None]:
        """A gradient; or of a sparse one the rows that any worker used, and which those are."""
        gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
        if not gradient.is_sparse:
            return gradient, None
        gradient = gradient.coalesce()
        own = gradient.indices()[0]
        is_own = parameter.new_zeros(len(parameter), dtype=torch.uint8).index_fill_(0, own, 1)
        used = self._reduce(is_own, largest=True).nonzero()[:, 0]
        part = parameter.new_zeros(len(used), parameter.shape[1])
        return part.index_copy_(0, torch.searchsorted(used, own), gradient.values()), used

    def largest(self, *values: float) -> list[float]:
        """Workers' clocks and signals differ. Going by the largest, they all decide alike."""
        if self.size == 1:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.float64, device=self.device)
        return self._reduce(tensor, largest=True).tolist()

    def _reduce(self, tensor: Tensor, largest: bool = False) -> Tensor:
        if self.size > 1:
            operations = distributed.ReduceOp
            with noticing_losses():
                distributed.all_reduce(tensor, operations.MAX if largest else operations.SUM)
            self.bytes_summed += tensor.nbytes
        return tensor


@contextlib.contextmanager
def noticing_losses(what: str = "A worker has stopped or cannot be reached") -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        cause = str(error).partition("\n")[0][:300].rstrip(".")
        raise WorkerLostError(f"{what}: {cause}.") from error
