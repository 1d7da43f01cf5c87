"""Tokens that are spelt alike learn from each other, as "merger" can from "mergers".

The tokens of a group all get the update that their summed gradient asks for. It is as if each
vector were the sum of the token's own and its groups', but the model needs no more weights.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rnnlm_cli.arrays import Ids
from rnnlm_cli.text.tokenizers.specials import WORD_START

_SHORTEST_STEM, _LONGEST_ENDING = 3, 4


def spelling_groups(tokens: Sequence[str]) -> Ids:
    """`[vocab, 5]` groups: by stem, by the first 4 and 6 letters, and by the last 2 and 3.

    Group 0 stands for none.
    """
    words = [token.removeprefix(WORD_START).lower() for token in tokens]
    known = set(words)

    def stem(word: str) -> str:
        lengths = range(max(_SHORTEST_STEM, len(word) - _LONGEST_ENDING), len(word))
        return next((word[:n] for n in reversed(lengths) if word[:n] in known), word)

    columns = [list(map(stem, words)), *([word[:n] for word in words] for n in (4, 6))]
    columns += [[word[-n:] * (len(word) > n + 1) for word in words] for n in (2, 3)]
    groups, count = np.zeros((len(words), len(columns)), np.int64), 0
    for names, out in zip(columns, groups.T, strict=True):
        numbers = {"": 0}
        inverse = np.array([numbers.setdefault(name, len(numbers)) for name in names])
        shared = np.bincount(inverse, minlength=1) > 1
        shared[0] = False
        out[:] = ((count + shared.cumsum()) * shared)[inverse]
        count += int(shared.sum())
    return groups


class Groups:
    def __init__(self, groups: Ids, device: torch.device) -> None:
        self._groups = torch.as_tensor(groups, device=device)
        tokens, columns = np.nonzero(groups)
        named = groups[tokens, columns]
        sizes = np.bincount(named, minlength=1)
        self._members = torch.as_tensor(tokens[named.argsort(kind="stable")], device=device)
        self._starts = torch.as_tensor(sizes.cumsum() - sizes, device=device)

    def gather(self, by_token: Tensor) -> Tensor:
        """The sum of each group's rows."""
        return functional.embedding_bag(self._members, by_token, self._starts, mode="sum")

    def spread(self, by_group: Tensor) -> Tensor:
        """For each token, the sum of its groups' rows."""
        return functional.embedding_bag(self._groups, by_group, mode="sum")
