"""The language model: token vectors, the recurrent stack, and a softmax over the same vectors."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from rnnlm_cli.config import Settings
from rnnlm_cli.network.stack import RecurrentStack, locked_dropout
from rnnlm_cli.network.weights import IMPOSSIBLE, NORM_EPSILON, weight_shapes


class LanguageNetwork(nn.Module):
    impossible: Tensor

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
        return self.features(functional.embedding(ids, self.embedding), state)

    def features(self, vectors: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        """The same, from `[time, batch, width]` rows of the embedding."""
        x = vectors
        if not self.settings.textbook:
            # Output rows need lengths that vary with the word; the stack prefers one scale.
            x = functional.rms_norm(x, x.shape[-1:], eps=NORM_EPSILON)
        if self.training:
            x = locked_dropout(x, self.settings.input_dropout)
            if blanked := self.settings.embedding_dropout:
                x = x * functional.dropout(x.new_ones(*x.shape[:2], 1), blanked)
        h, state = self.stack(x, state)
        return self.read_out(h), state

    def read_out(self, h: Tensor) -> Tensor:
        """The stack's output, in the space of the output vectors."""
        if self.gain is not None:
            h = h * self.gain
        # Mixed precision ends with the product, so that the loss is summed in fp32.
        return h if self.projection is None else self.projection(h).to(h.dtype)
