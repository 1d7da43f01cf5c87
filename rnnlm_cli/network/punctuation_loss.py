"""Giving more weight to where the punctuation and the end of a text go.

A wrong verse length costs little of the loss, so training hardly attends to it. This adds a second
log loss, for which mark comes next, with all other tokens as one outcome. The true probabilities
minimise both losses, so the weight biases nothing.
"""

import unicodedata
from typing import NamedTuple

import torch
from torch import Tensor

from rnnlm_cli.arrays import Ids
from rnnlm_cli.text.tokenizers.tokenizer import Tokenizer

_COMMONEST = 100  # tokens, among which the marks are sought


def mark_tokens(tokenizer: Tokenizer, counts: Ids) -> list[int]:
    """<eos>, and the common tokens that hold only punctuation and line breaks."""

    def is_mark(token: int) -> bool:
        text = tokenizer.spellings.by_token.get(token, b"").decode(errors="replace").strip(" ")
        return bool(text) and all(c == "\n" or unicodedata.category(c)[0] == "P" for c in text)

    common = (-counts).argsort(kind="stable")[:_COMMONEST].tolist()
    return sorted({tokenizer.eos, *filter(is_mark, common)})


class Marks(NamedTuple):
    columns: Tensor  # of the logits
    extra_weight: float  # of the second loss

    def weigh(self, p: Tensor, target: Tensor, target_p: Tensor) -> Tensor:
        """Turn `[tokens, columns]` probabilities into the gradient of both losses, in place.

        It is right everywhere but at the `[tokens, 1]` targets. Their part is returned.
        """
        extra, marks_p = self.extra_weight, p[:, self.columns]
        others = p.index_fill_(1, self.columns, 0).sum(1, keepdim=True).clamp_min_(1e-30)
        is_mark = torch.isin(target, self.columns)
        factor = torch.where(is_mark, 1 + extra, 1 - extra * marks_p.sum(1, keepdim=True) / others)
        p.mul_(factor).index_copy_(1, self.columns, marks_p * (1 + extra))
        return (target_p * factor - 1 - extra * is_mark).to(p.dtype)
