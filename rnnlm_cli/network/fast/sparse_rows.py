"""Rows of a large table, whose gradient costs only as much as the rows that were used."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


class _SummedRows(torch.autograd.Function):
    """torch's own sparse gradient lists a row once for each use, and is slow to add them up."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Tensor) -> Tensor:
        ctx.rows, ctx.shape = rows, table.shape
        return functional.embedding_bag(rows, table.detach(), mode="sum")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        # Each use as one number, with its row in the high bits. numpy sorts those very quickly.
        rows = ctx.rows.cpu().numpy()
        uses = np.sort(rows << 32 | np.arange(len(rows))[:, None], axis=None)
        ordered = uses >> 32
        starts = np.flatnonzero(np.diff(ordered, prepend=-1))
        used, places, offsets = (
            torch.as_tensor(array, device=gradient.device)
            for array in (ordered[starts], uses & 0xFFFFFFFF, starts)
        )
        sums = functional.embedding_bag(places, gradient.contiguous(), offsets, mode="sum")
        return torch.sparse_coo_tensor(
            used[None], sums, ctx.shape, is_coalesced=True, check_invariants=False
        ), None


def summed_rows(table: Tensor, rows: Tensor) -> Tensor:
    """`table[rows].sum(-2)`, with a sparse gradient."""
    sums = _SummedRows.apply(table, rows.reshape(-1, rows.shape[-1]))
    return sums.view(*rows.shape[:-1], -1)


def coalesced(gradient: Tensor) -> Tensor:
    """autograd forgets that a sparse gradient was in order. Checking is quicker than sorting."""
    rows = gradient._indices()[0]
    if (rows[1:] > rows[:-1]).all():
        return gradient._coalesced_(True)
    return gradient.coalesce()
