"""The loss: plain cross-entropy, then a faster form of it, then an estimate from a few words.

Every function takes the features `h` as `[tokens, width]`. A loss is in nats, summed over tokens.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rnnlm_cli.arrays import PAD, Floats, Ids
from rnnlm_cli.network.runtime import numpy_multiplies, product
from rnnlm_cli.network.weights import IMPOSSIBLE

_TILE_TOKENS, _TILE_WORDS = 1024, 2048  # so many logits stay in a CPU's cache
_GPU_TILE_TOKENS = 8192
_MOST_KEPT_LOGITS = 1 << 25  # with more, the backward pass computes them again to save memory
_LOG2_E = math.log2(math.e)


def plain_loss(h: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
    """Σ −ln softmax(V h + b)[target]. Its gradient for the logits is p − onehot(target)."""
    logits = functional.linear(_padded(h, 0), weight, bias)
    targets = functional.pad(targets, (0, len(logits) - len(targets)), value=PAD)
    return functional.cross_entropy(logits, targets, ignore_index=PAD, reduction="sum")


def fast_loss(h: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
    """The same, in less time and memory if the vocabulary is large."""
    return -target_log_probs(h, weight, bias, targets).sum()


def target_log_probs(h: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
    """ln p[target] = logit[target] − ln Σ exp(logit), for each token."""
    target_logits = (h * weight.index_select(0, targets)).sum(1) + bias.index_select(0, targets)
    return target_logits - _log_sums(h, weight, bias)


def _log_sums(h: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """ln Σ exp(V h + b) for each token, from one tile of the logits at a time."""
    keeps = torch.is_grad_enabled() and len(h) * len(weight) <= _MOST_KEPT_LOGITS
    words = list(zip(_tiles(weight, _TILE_WORDS), _tiles(bias, _TILE_WORDS), strict=True))
    sums = []
    for tokens in _tiles(h, _TILE_TOKENS if h.is_cpu else _GPU_TILE_TOKENS):
        by_tile = [_TileLogSum.apply(_padded(tokens, 0), w, b, keeps) for w, b in words]
        sums.append(functools.reduce(torch.logaddexp, by_tile)[: len(tokens)])
    return torch.cat(sums)


def _tiles(x: Tensor, size: int) -> Sequence[Tensor]:
    """Just over one tile stays whole, and so its gradient need not be put together again."""
    return x.split(size) if len(x) > 1.5 * size else [x]


class _TileLogSum(torch.autograd.Function):
    """`linear(h, weight, bias).logsumexp(1)`, whose gradient for the logits is their softmax."""

    @staticmethod
    def forward(ctx: Any, h: Tensor, weight: Tensor, bias: Tensor, keeps: bool) -> Tensor:
        terms, sums, log_sums = _exponentials(h, weight, bias)
        ctx.save_for_backward(h, weight, bias, terms if keeps else None, sums)
        return log_sums

    @staticmethod
    def backward(ctx: Any, d_log_sums: Tensor) -> Any:
        h, weight, bias, terms, sums = ctx.saved_tensors
        if terms is None:
            terms, sums, _ = _exponentials(h, weight, bias)
        # d_logits is terms × scale. The thin matrices take the scale, which is less work.
        scale = (d_log_sums / sums)[:, None]
        d_h = product(terms, weight.to(terms.dtype)) * scale
        d_weight = product(terms.T, (h * scale).to(terms.dtype))
        d_bias = product(scale.T.to(terms.dtype), terms)[0]
        return d_h, d_weight, d_bias, None


def _exponentials(h: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Terms in proportion to exp(logit), their sum for each token, and ln Σ exp(logit)."""
    bits = _linear(h * _LOG2_E, weight, bias * _LOG2_E)  # exp2 can be twice as fast as exp
    peaks = bits.amax(1, keepdim=True)
    terms = bits.sub_(peaks).exp2_()
    sums = terms.sum(1, dtype=h.dtype)
    return terms, sums, sums.log() + peaks[:, 0].to(h.dtype) / _LOG2_E


def _linear(h: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if numpy_multiplies(h):
        return product(h, weight.T).add_(bias)
    has_avx512 = h.is_cpu and torch.backends.cpu.get_cpu_capability() == "AVX512"
    if has_avx512 and len(h) and not torch.is_autocast_enabled("cpu"):
        # The same product as a 1 × 1 convolution goes to oneDNN, which unlike MKL uses AVX-512
        # on AMD's processors too, and is a third faster there.
        pixels = h[None, :, None].permute(0, 3, 1, 2)
        return torch.conv2d(pixels, weight[:, :, None, None], bias)[0, :, :, 0].T
    return functional.linear(h, weight, bias)


def _padded(x: Tensor, value: float) -> Tensor:
    """With more rows, up to one of a few lengths: oneDNN compiles and keeps code for each shape."""
    if numpy_multiplies(x) and len(x):
        return x
    step = max(16, 1 << (len(x) // 12).bit_length())
    missing = -len(x) % step if len(x) else step
    return torch.cat([x, x.new_full((missing, *x.shape[1:]), value)]) if missing else x


class Words(NamedTuple):
    """The candidates or the targets of a sampled softmax."""

    ids: Tensor
    weight: Tensor  # their rows of V
    bias: Tensor
    log_chance: Tensor  # of each to be drawn as a candidate


def candidate_chances(counts: Ids, size: int, never_predicted: list[int]) -> Floats:
    """Each word's chance to be a candidate: ∝ count^0.75, capped at 1, and `size` in all."""
    weights = (counts + 1.0) ** 0.75
    weights[never_predicted] = 0
    size = min(size, int(np.count_nonzero(weights)))
    ranked = np.sort(weights)[::-1]
    certain = np.arange(size)  # each guess at how many words are certain to be drawn
    # The first words are certain; the others share the places that are left.
    scales = (size - certain) / ranked[::-1].cumsum()[::-1][certain]
    scale = scales[np.argmax(scales * ranked[certain] <= 1 + 1e-9)]
    return np.minimum(1, weights * scale).astype(np.float32)


class Candidates:
    """Draws each word at regular intervals: a chance of 0.1 means every tenth draw.

    If the draws were independent, a rare word would be left alone for long, and then pushed down
    several times in a row. That noise costs 2 or 3% of the perplexity.
    """

    def __init__(self, chances: Floats, seed: int) -> None:
        self.chances = chances
        # Each word goes round a circle of 2³² places, and is drawn whenever it passes the start.
        self._strides = (chances.astype(np.float64) * (2**32 - 1)).astype(np.uint32)
        self._starts = np.random.default_rng(seed).integers(1, 2**32, len(chances), np.uint32)

    def draw(self, number: int) -> Ids:
        """In the order of the ids."""
        places = self._starts + self._strides * np.uint32(number % 2**32)
        return np.flatnonzero(places <= self._strides)


def sampled_loss(h: Tensor, targets: Words, candidates: Words) -> Tensor:
    """Cross-entropy, with the sum over the vocabulary estimated from the candidates."""
    target_logits, log_sums = _sampled_softmax(h, targets, candidates)
    losses = log_sums - target_logits
    return _shown_as_exact(losses.sum(), losses, targets)


def marked_loss(
    h: Tensor, targets: Words, candidates: Words, marks: Tensor, mark_weight: float
) -> Tensor:
    """`--mark-weight`: more weight for where the punctuation marks and the end of a text go.

    A wrong verse length costs little of the loss, so training hardly attends to it. This adds a
    second loss, for which mark comes next, with all other tokens as one outcome. The true
    probabilities minimise both losses, so the weight biases nothing. `marks` are the ids of
    candidates that are always drawn.
    """
    is_mark = torch.isin(candidates.ids, marks)
    others = candidates._replace(bias=candidates.bias.masked_fill(is_mark, IMPOSSIBLE))
    target_logits, of_others = _sampled_softmax(h, targets, others)
    mark_logits = functional.linear(h, candidates.weight[is_mark], candidates.bias[is_mark])
    log_sums = torch.logaddexp(of_others, mark_logits.to(h.dtype).logsumexp(1))
    losses = log_sums - target_logits
    mark_losses = torch.where(torch.isin(targets.ids, marks), losses, log_sums - of_others)
    return _shown_as_exact((losses + mark_weight * mark_losses).sum(), losses, targets)


def _sampled_softmax(h: Tensor, targets: Words, candidates: Words) -> tuple[Tensor, Tensor]:
    """Each target's logit, and ln Σ exp(logit) over the candidates and that target.

    A word drawn with chance q stands for 1/q words like it, so ln q comes off its logit. It comes
    off the target's too: only then does training lead to the same weights as the exact loss.
    """
    target_logits = (h * targets.weight).sum(1) + targets.bias - targets.log_chance
    bias = _padded(candidates.bias - candidates.log_chance, IMPOSSIBLE)
    log_sums = _log_sums(h, _padded(candidates.weight, 0), bias)
    before, after = (torch.searchsorted(candidates.ids, targets.ids + n) for n in (0, 1))
    was_drawn = after > before  # `isin` takes longer
    return target_logits, torch.where(was_drawn, log_sums, torch.logaddexp(log_sums, target_logits))


def _shown_as_exact(trained: Tensor, losses: Tensor, targets: Words) -> Tensor:
    """It has the gradient of `trained`. Its value can be compared with the exact loss.

    For that, each target in `losses` must count once, and not 1/q times.
    """
    log_q, target_p = targets.log_chance, (-losses.detach()).exp().clamp(max=1)
    shown = (losses.detach() + (target_p * log_q.expm1()).log1p() - log_q).sum()
    return trained - trained.detach() + shown
