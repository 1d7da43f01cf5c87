"""The language model: token vectors, the recurrent stack, and a softmax over the same vectors."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rnnlm_cli.network.lookup import keys_of, place_values, rows_of
from rnnlm_cli.network.sparse_rows import summed_rows
from rnnlm_cli.network.stack import RecurrentStack, locked_dropout
from rnnlm_cli.network.weights import (
    IMPOSSIBLE,
    LOOKUP,
    LOOKUP_KEYS,
    NORM_EPSILON,
    history_length,
    weight_shapes,
)
from rnnlm_cli.settings.training import Settings


class LanguageNetwork(nn.Module):
    impossible: Tensor
    lookup_keys: Tensor
    places: Tensor

    def __init__(self, settings: Settings, vocab_size: int, never_predicted: Sequence[int]) -> None:
        super().__init__()
        self.settings = settings
        shapes, textbook = weight_shapes(settings, vocab_size), settings.textbook
        self.stack = RecurrentStack(
            settings.cell, settings.embedding, settings.hidden, settings.layers,
            residual=not textbook, dropout=settings.dropout, weight_dropout=settings.weight_dropout,
        )  # fmt: skip
        self.embedding = nn.Parameter(torch.empty(shapes["embedding"]).normal_(std=0.05))
        self.bias = nn.Parameter(torch.zeros(shapes["bias"]))
        self.untied = nn.Parameter(torch.empty(shapes["untied"])) if "untied" in shapes else None
        self.gain = nn.Parameter(torch.full(shapes["gain"], 2.0)) if "gain" in shapes else None
        size = shapes.get("projection.weight")
        self.projection = nn.Linear(size[1], size[0], bias=False) if size else None
        self.direct = nn.Parameter(torch.zeros(shapes["direct"])) if "direct" in shapes else None
        self.lookup = None
        if LOOKUP in shapes:
            # numpy's zeros take no time or memory until they are used.
            self.lookup = nn.Parameter(torch.from_numpy(np.zeros(shapes[LOOKUP], np.float32)))
            self.register_buffer(LOOKUP_KEYS, torch.zeros(shapes[LOOKUP_KEYS], dtype=torch.int64))
            places = torch.from_numpy(place_values(vocab_size, settings.lookup_order))
            self.register_buffer("places", places, persistent=False)
        if textbook:
            for parameter in self.parameters():
                nn.init.uniform_(parameter, -0.1, 0.1)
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

    def for_probing(self) -> Self:
        """No dropout, but able to run backward, which cuDNN refuses to do in eval mode."""
        self.eval().stack.layers.train()
        return self

    def forward(self, ids: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """`[time, batch]` ids to the `[time, batch, width]` features that the softmax reads."""
        return self.features(ids, functional.embedding(ids, self.embedding), state)

    def features(self, ids: Tensor, vectors: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        """The same, given the `[time, batch, width]` rows of the embedding too."""
        settings, x, shortcuts = self.settings, vectors, []
        state = self.zero_state(ids.shape[1]) if state is None else state
        state, history = (
            state[..., : settings.hidden].contiguous(),
            state[0, 0, :, settings.hidden :],
        )
        if not settings.textbook:
            # Output rows need lengths that vary with the word; the stack prefers one scale.
            x = functional.rms_norm(x, x.shape[-1:], eps=NORM_EPSILON)
        if self.lookup is not None:
            rows, history = self._find_rows(ids, history)
            to_input, to_output = summed_rows(self.lookup, rows).chunk(2, dim=-1)
            x, shortcuts = x + to_input, [to_output]
        if self.training:
            x = locked_dropout(x, settings.input_dropout)
            if blanked := settings.embedding_dropout:
                x = x * functional.dropout(x.new_ones(*x.shape[:2], 1), blanked)
        if self.direct is not None:
            shortcuts.append(x @ self.direct)
        h, state = self.stack(x, state)
        h = self.read_out(h)
        if shortcuts:
            h = h + locked_dropout(
                sum(shortcuts[1:], shortcuts[0]), settings.dropout * self.training
            )
        return h, torch.cat([state, history.expand(*state.shape[:3], -1).to(state.dtype)], dim=-1)

    def zero_state(self, batch: int) -> Tensor:
        """`[parts, layers, batch, hidden + history]`"""
        return functional.pad(self.stack.zero_state(batch), (0, history_length(self.settings)))

    def _find_rows(self, ids: Tensor, history: Tensor) -> tuple[Tensor, Tensor]:
        """`[time, batch, order]` rows of the n-grams that end at each input; the next history."""
        digits = (
            torch.cat([history.T.flip(0).long(), ids + 1]).unfold(0, len(self.places), 1).flip(-1)
        )
        keys, listed = keys_of(digits, self.places).contiguous(), self.lookup_keys
        rows = rows_of(keys, listed, torch.searchsorted(listed[:-1], keys))
        if self.training and (dropped := self.settings.lookup_dropout):
            rows = rows * (torch.rand(rows.shape, device=rows.device) >= dropped)
        return rows, digits[-1, :, :-1]

    def read_out(self, h: Tensor) -> Tensor:
        """The stack's output, in the space of the output vectors."""
        if self.gain is not None:
            h = h * self.gain
        # Mixed precision ends with the product, so that the loss is summed in fp32.
        return h if self.projection is None else self.projection(h).to(h.dtype)
