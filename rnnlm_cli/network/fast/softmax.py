"""The exact softmax's denominators through `softmax.c`. The plain twin is in `loss/softmax.py`."""

import torch
from torch import Tensor

from rnnlm_cli.network.fast.compiled import call, can_take, in_panels

_FEWEST_TOKENS = 32  # with fewer, most of a panel is padding
_LARGEST_EXACT_TOTAL = 1e30  # `exponential` stops growing at e^80


def log_probs(h: Tensor, weight: Tensor, bias: Tensor, target_logits: Tensor) -> Tensor | None:
    """None if it cannot help. Each token's logits are shifted by its target's, so p is 1 / sum."""
    if not can_take(h) or len(h) < _FEWEST_TOKENS:
        return None
    panels, shifts = in_panels(h.T), in_panels(target_logits[None]).flatten()
    totals = torch.zeros_like(shifts)
    arrays = panels, weight.contiguous(), bias.contiguous(), shifts, totals
    call("summed_exponentials", len(panels), *weight.shape, *arrays)
    totals = totals[: len(h)]
    return -totals.log() if totals.max() < _LARGEST_EXACT_TOTAL else None
