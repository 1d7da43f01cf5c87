"""`--mark-weight`: more weight for where the punctuation marks and the end of a text go.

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


def punctuation_tokens(tokenizer: Tokenizer, counts: Ids) -> list[int]:
    """<eos>, and the common tokens that hold only punctuation and line breaks."""

    def is_mark(token: int) -> bool:
        text = tokenizer.spellings.by_token.get(token, b"").decode(errors="replace").strip(" ")
        return bool(text) and all(c == "\n" or unicodedata.category(c)[0] == "P" for c in text)

    common = (-counts).argsort(kind="stable")[:_COMMONEST].tolist()
    return sorted({tokenizer.eos, *filter(is_mark, common)})


class PunctuationLoss(NamedTuple):
    columns: Tensor  # of the marks, among the logits
    weight: float

    def weigh(self, p: Tensor, target: Tensor, target_p: Tensor) -> Tensor:
        """Turn `[tokens, columns]` probabilities into the gradient of both losses, in place.

        It is right everywhere but at the `[tokens, 1]` targets. Their part is returned.
        """
        marks_p = p[:, self.columns]
        p.index_fill_(1, self.columns, 0)
        others_p = p.sum(1, keepdim=True).clamp_min_(1e-30)
        is_mark = torch.isin(target, self.columns)
        if_no_mark = 1 - self.weight * marks_p.sum(1, keepdim=True) / others_p
        factor = torch.where(is_mark, 1 + self.weight, if_no_mark)
        p.mul_(factor)
        p.index_copy_(1, self.columns, marks_p * (1 + self.weight))
        return (target_p * factor - 1 - torch.where(is_mark, self.weight, 0.0)).to(p.dtype)
