"""The output layer's log loss, exact and sampled."""

from typing import Any

import torch
from torch import Tensor

from rnnlm_cli.network.punctuation_loss import Marks
from rnnlm_cli.network.weights import IMPOSSIBLE

# Logits are made a tile at a time: it stays in cache, and memory does not grow with
# tokens × vocabulary.
_TILE_TOKENS, _TILE_WORDS = 1024, 2048
_TRAINING_LOGITS = 1 << 24


@torch.no_grad()
def target_log_probs(h: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
    """The exact log softmax(weight · h + bias)[target], for `[tokens, width]` features."""
    log_probs = (h * weight[targets]).sum(1) + bias[targets]
    for rows, out in zip(h.split(_TILE_TOKENS), log_probs.split(_TILE_TOKENS), strict=True):
        rows, partial_sums = _padded(rows, 0.0), []
        for w, b in zip(weight.split(_TILE_WORDS), bias.split(_TILE_WORDS), strict=True):
            logits = _logits(rows, w, b)
            peak = logits.amax(1, keepdim=True)
            partial_sums.append(logits.sub_(peak).exp_().sum(1).log_().add_(peak[:, 0]))
        out -= torch.stack(partial_sums).logsumexp(0)[: len(out)]
    return log_probs


def _logits(h: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if h.is_cpu and len(h) and torch.backends.cpu.get_cpu_capability() == "AVX512":
        # The same product as a 1 × 1 convolution goes to oneDNN, which unlike MKL uses AVX-512
        # on AMD's processors too, and is a third faster there.
        pixels = h[None, :, None].permute(0, 3, 1, 2)
        return torch.conv2d(pixels, weight[:, :, None, None], bias)[0, :, :, 0].T
    return torch.addmm(bias, h, weight.T)


def _padded(x: Tensor, value: float, spare: int = 0) -> Tensor:
    """To one of few lengths: oneDNN compiles code for each shape that it meets, and keeps it."""
    step = max(16, 1 << (len(x) // 12).bit_length())
    extra = -(len(x) + spare) % step + spare
    return torch.cat([x, x.new_full((extra, *x.shape[1:]), value)]) if extra else x


class _SummedLogLoss(torch.autograd.Function):
    """Σ −log softmax(logits)[target], whose gradient for the logits is p − onehot(target).

    The gradient is written out, in place, while each block of logits is at hand.
    """

    @staticmethod
    def forward(
        ctx: Any,
        h: Tensor,
        weight: Tensor,
        bias: Tensor,
        own: Tensor | None,
        columns: Tensor,
        log_q: Tensor | None,
        marks: Marks | None,
    ) -> Tensor:
        """`own` and `log_q` are each target's logit and correction, from `sampled_loss`."""
        loss, d_own = h.new_zeros(()), None if own is None else torch.empty_like(own)
        d_h, d_weight, d_bias = map(torch.zeros_like, (h, weight, bias))
        if torch.is_autocast_enabled(h.device.type):  # cast once, not for each product
            h, weight = (x.to(torch.get_autocast_dtype(h.device.type)) for x in (h, weight))
        size = max(1, _TRAINING_LOGITS // len(weight))
        for block in (slice(start, start + size) for start in range(0, len(h), size)):
            target, rows = columns[block, None], _padded(h[block], 0.0)
            logits = torch.addmm(bias, rows, weight.T)
            if own is not None:
                logits.scatter_(1, target, own[block, None].to(logits.dtype))
            if logits.dtype == torch.float32:  # one pass sooner, and as exact
                d_logits = logits.softmax(1)  # p
                target_log_p = d_logits.gather(1, target).log_()
                if target_log_p.isinf().any():  # p was too small for fp32
                    target_log_p = logits.log_softmax(1).gather(1, target)
            else:
                log_p = logits.log_softmax(1, dtype=logits.dtype)
                target_log_p = log_p.gather(1, target)
                d_logits = log_p.exp_()
            loss -= target_log_p.sum(dtype=loss.dtype)
            if log_q is not None:  # what the loss would be without the target's correction
                p = target_log_p[:, 0].to(loss.dtype).exp()
                loss += ((p * log_q[block].expm1()).log1p() - log_q[block]).sum()
            if marks:
                d_target = marks.weigh(d_logits[: len(target)], target, target_log_p.exp_())
            else:
                d_target = target_log_p.expm1_()  # p − 1 at the target
            d_logits[len(target) :] = 0
            if d_own is None:
                d_logits.scatter_(1, target, d_target)
            else:
                d_logits.scatter_(1, target, 0.0)
                d_own[block] = d_target[:, 0]
            d_h[block] = (d_logits @ weight)[: len(target)]
            d_weight += d_logits.T @ rows
            d_bias += d_logits.sum(0)
        ctx.gradients = d_h, d_weight, d_bias, d_own
        return loss

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> Any:
        scaled = (None if gradient is None else gradient * scale for gradient in ctx.gradients)
        return *scaled, None, None, None


def exact_loss(
    h: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, marks: Marks | None = None
) -> Tensor:
    """Nats, summed over `[tokens, width]` features. `marks` change only the gradient."""
    return _SummedLogLoss.apply(h, weight, bias, None, targets, None, marks)


def sampled_loss(
    h: Tensor,
    target_logits: Tensor,
    candidate_weight: Tensor,
    candidate_bias: Tensor,
    log_inclusion: Tensor,
    target_log_inclusion: Tensor,
    target_columns: Tensor,
    marks: Marks | None = None,
) -> Tensor:
    """The same loss, with the sum over the vocabulary estimated from some candidates.

    A candidate drawn with probability q stands for 1/q words like it, so log q comes off its
    logit. A position's own target takes its place among the candidates (`target_columns`), or a
    spare last column (−1) if it was not drawn.

    The gradient takes log q off the target's logit too: only then does it lead to the same weights
    as the exact loss. The value does not, so that it can be compared with the exact loss.
    """
    weight = _padded(candidate_weight, 0.0, spare=1)
    bias = _padded(candidate_bias - log_inclusion, IMPOSSIBLE, spare=1)
    own, columns = target_logits - target_log_inclusion, target_columns % len(weight)
    return _SummedLogLoss.apply(h, weight, bias, own, columns, target_log_inclusion, marks)
