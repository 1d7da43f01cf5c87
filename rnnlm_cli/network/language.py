"""The language model: token vectors, the recurrent stack, and a softmax over the same vectors."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from rnnlm_cli.arrays import Arrays, Ids
from rnnlm_cli.network.fast.compiled import can_take
from rnnlm_cli.network.fast.lookup import find_rows
from rnnlm_cli.network.fast.norm import normalised
from rnnlm_cli.network.fast.product import product
from rnnlm_cli.network.fast.sparse_rows import summed_rows
from rnnlm_cli.network.lookup import halves, keys_of, place_values, remembered_ids, rows_of
from rnnlm_cli.network.module import Network, first_tensor
from rnnlm_cli.network.stack import RecurrentStack, locked_dropout
from rnnlm_cli.network.state import NO_TOKEN, NetworkState
from rnnlm_cli.network.weights import IMPOSSIBLE, describe_weights, design_of
from rnnlm_cli.settings.training import Settings


class LanguageNetwork(Network):
    embedding: nn.Parameter
    bias: nn.Parameter
    untied: nn.Parameter | None
    gain: nn.Parameter | None
    direct: nn.Parameter | None
    lookup: Tensor | None
    lookup_steps: Tensor | None  # only if the rows are packed
    spread: nn.Parameter | None
    impossible: Tensor
    lookup_keys: Tensor
    places: Tensor

    def __init__(
        self,
        settings: Settings,
        vocab_size: int,
        never_predicted: Sequence[int],
        counts: Ids | None = None,
    ) -> None:
        """With the training text's `counts` of each token, it starts as the unigram model."""
        super().__init__(describe_weights(settings, vocab_size))
        self.settings = settings
        self.design = design_of(settings)
        self.stack = RecurrentStack(
            settings.cell,
            settings.embedding,
            settings.hidden,
            settings.layers,
            residual=self.design.residual,
            dropout=settings.dropout,
            weight_dropout=settings.weight_dropout,
        )

        self.projection = nn.Module()  # holds the weight "projection.weight"
        # These stay None unless they are described.
        self.untied = self.gain = self.direct = self.lookup = self.spread = None
        self.register_buffer("lookup_steps", None)
        self.set_first_values(counts)
        if self.design.redrawn_from:
            for weight in self.parameters():
                weight.data = first_tensor(weight.shape, self.design.redrawn_from)

        if self.lookup is not None:
            places = torch.from_numpy(place_values(vocab_size, settings.lookup_order))
            self.register_buffer("places", places, persistent=False)
        impossible = torch.zeros(vocab_size)
        impossible[list(never_predicted)] = IMPOSSIBLE
        self.register_buffer("impossible", impossible, persistent=False)

    @property
    def output_weight(self) -> Tensor:
        """V of softmax(V h + b), `[vocab, width]`: the embedding itself, unless untied."""
        return self.embedding if self.untied is None else self.untied

    @property
    def output_bias(self) -> Tensor:
        """b, with <bos> and padding ruled out."""
        return self.bias + self.impossible

    def load_to_score(self, weights: Arrays) -> None:
        """Packed lookup rows stay in 8 bits, and so cannot be trained."""
        if "lookup_steps" in weights:
            del self.lookup
            self.register_buffer("lookup", torch.from_numpy(weights["lookup"]))
            self.lookup_steps = torch.from_numpy(weights["lookup_steps"])
        self.load_weights(weights)

    def for_probing(self) -> Self:
        """No dropout, but able to run backward, which cuDNN refuses to do in eval mode."""
        self.eval()
        self.stack.layers.train()
        return self

    def zero_state(self, batch: int) -> NetworkState:
        recent_ids = torch.full((remembered_ids(self.settings), batch), NO_TOKEN)
        return NetworkState(recent_ids.to(self.device), *self.stack.zero_state(batch))

    def forward(
        self, ids: Tensor, state: NetworkState | None = None, vectors: Tensor | None = None
    ) -> tuple[Tensor, NetworkState]:
        """`[time, batch]` ids to the `[time, batch, width]` features that the softmax reads.

        A caller that wants another gradient for the embedding looks up the ids' `vectors` itself.
        """
        if state is None:
            state = self.zero_state(ids.shape[1])
        x = functional.embedding(ids, self.embedding) if vectors is None else vectors
        if self.design.normalises_input:
            x = normalised(x)

        shortcuts = []  # what reaches the output without passing through the layers
        all_ids = torch.cat([state.recent_ids, ids])
        if self.lookup is not None:
            to_input, to_output = self._look_up(self.lookup, all_ids).unbind(-2)
            x = x + to_input
            shortcuts.append(to_output)
        if self.training:
            x = self._drop_inputs(x)
        if self.direct is not None:
            shortcuts.append(product(x, self.direct))

        h, cell_parts = self.stack(x, state.cell_parts)
        if self.gain is not None:
            h = self._to_features(h, self.gain)
        if shortcuts:
            shortcut = sum(shortcuts[1:], shortcuts[0])
            if self.training:
                shortcut = locked_dropout(shortcut, self.settings.dropout)
            h = h + shortcut
        return h, NetworkState(all_ids[len(ids) :], *cell_parts)

    def _to_features(self, h: Tensor, gain: Tensor) -> Tensor:
        if "projection.weight" not in self.described:
            return h * gain
        # Mixed precision ends with the product, so that the loss is summed in fp32.
        return product(h, (self.projection.get_parameter("weight") * gain).T).to(h.dtype)

    def _look_up(self, table: Tensor, all_ids: Tensor) -> Tensor:
        """`[time, batch, 2, width]`: the two halves of the sum of each input's rows."""
        summed = self._sum_rows(table, self._find_rows(all_ids))
        if self.spread is not None:
            summed = product(summed, self.spread).to(summed.dtype)
        return halves(summed)

    def _sum_rows(self, table: Tensor, found: Tensor) -> Tensor:
        if self.lookup_steps is None:
            return summed_rows(table, found)
        return (table[found] * self.lookup_steps[found]).sum(-2)

    def _find_rows(self, all_ids: Tensor) -> Tensor:
        """`[time, batch, order]` rows of the n-grams that end at each input."""
        if can_take(all_ids):
            rows = find_rows(all_ids, self.places, self.lookup_keys)
        else:
            newest_first = all_ids.unfold(0, len(self.places), 1).flip(-1)
            keys = keys_of(newest_first, self.places).contiguous()
            rows = rows_of(keys, self.lookup_keys, torch.searchsorted)
        if self.training and self.settings.lookup_dropout:
            dropped = torch.rand(rows.shape, device=rows.device) < self.settings.lookup_dropout
            rows = rows.masked_fill(dropped, 0)
        return rows

    def _drop_inputs(self, x: Tensor) -> Tensor:
        """Some features at every step, and then all features of some tokens."""
        x = locked_dropout(x, self.settings.input_dropout)
        if self.settings.embedding_dropout:
            ones = x.new_ones(*x.shape[:2], 1)
            x = x * functional.dropout(ones, self.settings.embedding_dropout)
        return x
