"""The output layer's log loss, exact and sampled."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from rnnlm_cli.network.fast import softmax as fast
from rnnlm_cli.network.fast.product import product
from rnnlm_cli.network.loss.punctuation import PunctuationLoss
from rnnlm_cli.network.weights import IMPOSSIBLE

# Logits are made a tile at a time: it stays in cache, and memory does not grow with
# tokens × vocabulary.
_TILE_TOKENS, _TILE_WORDS = 1024, 2048
_TRAINING_LOGITS = 1 << 24


@torch.no_grad()
def target_log_probs(h: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
    """The exact log softmax(weight · h + bias)[target], for `[tokens, width]` features."""
    target_logits = (h * weight[targets]).sum(1) + bias[targets]
    log_probs = fast.log_probs(h, weight, bias, target_logits)
    if log_probs is not None:
        return log_probs
    log_denominators = [_log_denominator(rows, weight, bias) for rows in h.split(_TILE_TOKENS)]
    return target_logits - torch.cat(log_denominators)


def _log_denominator(h: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """log Σ exp(logit), over the whole vocabulary."""
    rows = _padded(h, 0.0)
    by_tile = []
    for w, b in zip(weight.split(_TILE_WORDS), bias.split(_TILE_WORDS), strict=True):
        logits = _logits(rows, w, b)
        peak = logits.amax(1, keepdim=True)
        total = logits.sub_(peak).exp_().sum(1)
        by_tile.append(total.log() + peak[:, 0])
    return torch.stack(by_tile).logsumexp(0)[: len(h)]


def _logits(h: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if h.is_cpu and len(h) and torch.backends.cpu.get_cpu_capability() == "AVX512":
        # The same product as a 1 × 1 convolution goes to oneDNN, which unlike MKL uses AVX-512
        # on AMD's processors too, and is a third faster there.
        pixels = h[None, :, None].permute(0, 3, 1, 2)
        return torch.conv2d(pixels, weight[:, :, None, None], bias)[0, :, :, 0].T
    return torch.addmm(bias, h, weight.T)


def _padded(x: Tensor, value: float, spare: int = 0) -> Tensor:
    """With at least `spare` more rows, up to one of a few lengths.

    oneDNN compiles code for each shape that it meets, and keeps it.
    """
    step = max(16, 1 << (len(x) // 12).bit_length())
    length = (len(x) + spare + step - 1) // step * step
    if length == len(x):
        return x
    return torch.cat([x, x.new_full((length - len(x), *x.shape[1:]), value)])


def _softmax(logits: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
    """All probabilities, and the log of those in the `[tokens, 1]` columns."""
    if logits.dtype != torch.float32:
        log_p = logits.log_softmax(1, dtype=logits.dtype)
        target_log_p = log_p.gather(1, columns)
        return log_p.exp_(), target_log_p
    p = logits.softmax(1)  # one pass fewer than the above, and in fp32 as exact
    target_log_p = p.gather(1, columns).log_()
    if target_log_p.isinf().any():  # p was too small for fp32
        target_log_p = logits.log_softmax(1).gather(1, columns)
    return p, target_log_p


class _Targets(NamedTuple):
    columns: Tensor  # of the logits
    log_inclusion: Tensor | None  # in a sampled softmax, the log chance of each to be drawn
    punctuation: PunctuationLoss | None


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
        target_weight: Tensor | None,
        target_bias: Tensor | None,
        targets: _Targets,
    ) -> Tensor:
        """A sampled softmax brings each token's target's own row, since `weight` may lack it."""
        features = h
        target_logits = None
        if target_weight is not None and target_bias is not None:
            target_logits = (h * target_weight).sum(1) + target_bias
        loss = h.new_zeros(())
        d_h, d_target_logits = torch.empty_like(h), h.new_empty(len(h), 1)
        d_weight, d_bias = torch.zeros_like(weight), torch.zeros_like(bias)
        if torch.is_autocast_enabled(h.device.type):  # cast once, not for each product
            dtype = torch.get_autocast_dtype(h.device.type)
            h, weight = h.to(dtype), weight.to(dtype)

        block_size = max(1, _TRAINING_LOGITS // len(weight))
        for start in range(0, len(h), block_size):
            block = slice(start, start + block_size)
            columns = targets.columns[block, None]
            count = len(columns)
            rows = _padded(h[block], 0.0)
            logits = product(rows, weight.T, bias)
            if target_logits is not None:
                logits.scatter_(1, columns, target_logits[block, None].to(logits.dtype))

            p, target_log_p = _softmax(logits, columns)
            loss -= target_log_p.sum(dtype=loss.dtype)
            if targets.log_inclusion is not None:  # see the last paragraph of `sampled_loss`
                log_q = targets.log_inclusion[block]
                target_p = target_log_p[:, 0].to(loss.dtype).exp()
                loss += ((target_p * log_q.expm1()).log1p() - log_q).sum()

            d_logits = p
            if targets.punctuation:
                d_target = targets.punctuation.weigh(p[:count], columns, target_log_p.exp_())
            else:
                d_target = target_log_p.expm1_()  # p − 1
            d_logits[count:] = 0  # the padding
            if target_logits is None:
                d_logits.scatter_(1, columns, d_target)
            else:
                d_logits.scatter_(1, columns, 0.0)
                d_target_logits[block] = d_target
            d_h[block] = product(d_logits, weight)[:count]
            d_weight += product(d_logits.T, rows)
            d_bias += d_logits.sum(0)

        ctx.gradients = d_h, d_weight, d_bias, None, None, None
        if target_weight is not None:
            d_h.addcmul_(d_target_logits, target_weight)
            d_targets = d_target_logits * features, d_target_logits[:, 0]
            ctx.gradients = d_h, d_weight, d_bias, *d_targets, None
        return loss

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> Any:
        if scale == 1:  # as it is in training
            return ctx.gradients
        return tuple(None if gradient is None else gradient * scale for gradient in ctx.gradients)


def exact_loss(
    h: Tensor,
    weight: Tensor,
    bias: Tensor,
    targets: Tensor,
    punctuation: PunctuationLoss | None = None,
) -> Tensor:
    """Nats, summed over `[tokens, width]` features. `punctuation` changes only the gradient."""
    return _SummedLogLoss.apply(h, weight, bias, None, None, _Targets(targets, None, punctuation))


def sampled_loss(
    h: Tensor,
    target_weight: Tensor,
    target_bias: Tensor,
    candidate_weight: Tensor,
    candidate_bias: Tensor,
    log_inclusion: Tensor,
    target_log_inclusion: Tensor,
    target_columns: Tensor,
    punctuation: PunctuationLoss | None = None,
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
    targets = _Targets(target_columns % len(weight), target_log_inclusion, punctuation)
    target_bias = target_bias - target_log_inclusion
    return _SummedLogLoss.apply(h, weight, bias, target_weight, target_bias, targets)
