"""A trained network as an ordinary torch module, for the user's own code."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from rnnlm_cli.arrays import Arrays
from rnnlm_cli.network.language import LanguageNetwork
from rnnlm_cli.network.lookup import with_plain_rows
from rnnlm_cli.network.state import NetworkState
from rnnlm_cli.settings.training import Settings


class _DenseNetwork(LanguageNetwork):
    """Its lookup rows get a dense gradient, which every optimiser of torch accepts."""

    def _sum_rows(self, table: Tensor, found: Tensor) -> Tensor:
        return functional.embedding(found, table).sum(-2)


class StandaloneNetwork(nn.Module):
    def __init__(
        self, settings: Settings, weights: Arrays, never_predicted: Sequence[int], start_id: int
    ) -> None:
        super().__init__()
        self.start_id = start_id  # the first input of a text
        with torch.random.fork_rng(devices=[]):
            self.network = _DenseNetwork(settings, len(weights["bias"]), never_predicted)
        self.network.load_weights(with_plain_rows(weights))
        self.eval()

    def forward(
        self, ids: Tensor, state: Sequence[Tensor] | None = None
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        """`[time, batch]` ids to `[time, batch, vocab]` logits, and the state after them.

        The state has the last few ids, for the lookup tables, then h, and then an LSTM's c.
        """
        if ids.dim() != 2:
            raise ValueError(f"ids must be [time, batch], and their shape is {list(ids.shape)}.")
        features, after = self.network(ids.long(), None if state is None else NetworkState(*state))
        logits = functional.linear(features, self.network.output_weight, self.network.output_bias)
        return logits, after.parts
