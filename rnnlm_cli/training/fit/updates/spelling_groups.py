"""Tokens that are spelt alike learn from each other, as "merger" can from "mergers".

The tokens of a group all get the update that their summed gradient asks for. It is as if each
vector were the sum of the token's own and its groups', but the model needs no more weights.
"""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rnnlm_cli.arrays import Ids
from rnnlm_cli.text.tokenizers.specials import WORD_START
from rnnlm_cli.training.fit.updates.rules import EPSILON, SQUARES, Memory

_SHORTEST_STEM, _LONGEST_ENDING = 3, 4
_UPDATE_EVERY = 8  # steps, for each 12,000 tokens of the vocabulary


def spelling_groups(tokens: Sequence[str]) -> Ids:
    """`[vocab, 5]` groups: by stem, by the first 4 and 6 letters, and by the last 2 and 3.

    Group 0 stands for none.
    """
    words = [token.removeprefix(WORD_START).lower() for token in tokens]
    known = set(words)

    def stem(word: str) -> str:
        lengths = range(max(_SHORTEST_STEM, len(word) - _LONGEST_ENDING), len(word))
        return next((word[:n] for n in reversed(lengths) if word[:n] in known), word)

    def ending(word: str, length: int) -> str:
        return word[-length:] if len(word) > length + 1 else ""

    columns = [[stem(word) for word in words]]
    columns += [[word[:length] for word in words] for length in (4, 6)]
    columns += [[ending(word, length) for word in words] for length in (2, 3)]

    groups = np.zeros((len(words), len(columns)), np.int64)
    count = 0
    for column, names in enumerate(columns):
        numbers = {}
        for name, members in Counter(names).items():
            if name and members > 1:
                count += 1
                numbers[name] = count
        groups[:, column] = [numbers.get(name, 0) for name in names]
    return groups


class GroupUpdates:
    def __init__(self, groups: Ids, device: torch.device) -> None:
        self.memory: Memory = {}
        self._groups = torch.as_tensor(groups, device=device)
        tokens, columns = np.nonzero(groups)
        named = groups[tokens, columns]
        sizes = np.bincount(named, minlength=1)
        self._members = torch.as_tensor(tokens[named.argsort(kind="stable")], device=device)
        self._starts = torch.as_tensor(sizes.cumsum() - sizes, device=device)

    def update(self, embedding: Tensor, gradient: Tensor, step: int, lr: float) -> None:
        """RMSprop for each group. It moves most rows, so the gradients of some steps are summed."""
        memory = self.memory
        if not memory:
            memory["sum"] = torch.zeros_like(embedding)
        if gradient.is_sparse:
            memory["sum"].index_add_(0, gradient.indices()[0], gradient.values())
        else:
            memory["sum"] += gradient
        every = min(256, _UPDATE_EVERY * math.ceil(len(embedding) / 12_000))
        if step % every:
            return
        sums = self.gather(memory["sum"])
        new = torch.linalg.vector_norm(sums, dim=1).square_().div_(sums.shape[1])
        square = memory.setdefault("square", torch.zeros_like(new)).lerp_(new, 1 - SQUARES**every)
        sums /= (square / (1 - SQUARES**step)).sqrt_().add_(EPSILON)[:, None]
        embedding.sub_(self.spread(sums), alpha=lr * every**0.5)
        memory["sum"].zero_()

    def gather(self, by_token: Tensor) -> Tensor:
        """The sum of each group's rows."""
        return functional.embedding_bag(self._members, by_token, self._starts, mode="sum")

    def spread(self, by_group: Tensor) -> Tensor:
        """For each token, the sum of its groups' rows."""
        return functional.embedding_bag(self._groups, by_group, mode="sum")
