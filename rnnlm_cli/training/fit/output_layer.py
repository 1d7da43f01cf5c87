"""The output layer's loss for each batch, with the exact softmax or with sampled candidates."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.network.fast.sparse_rows import summed_rows
from rnnlm_cli.network.language import LanguageNetwork
from rnnlm_cli.network.loss.candidates import (
    FINISH_CANDIDATES,
    FINISH_FROM,
    draw_candidates,
    inclusion_probabilities,
)
from rnnlm_cli.network.loss.punctuation import PunctuationLoss, punctuation_tokens
from rnnlm_cli.network.loss.softmax import exact_loss, sampled_loss
from rnnlm_cli.text.tokenizers.tokenizer import Tokenizer


class BatchLoss(NamedTuple):
    loss: Callable[[Tensor, slice], Tensor]  # of some of the batch's `[tokens, width]` features
    input_vectors: Tensor | None = None  # for the network, if they were looked up with the others


class OutputLayer:
    def __init__(self, network: LanguageNetwork, tokenizer: Tokenizer, counts: Ids) -> None:
        """`counts` are those of each token in the training text."""
        self._network, self._settings = network, network.settings
        size, unused = self._settings.candidates, tokenizer.never_predicted
        self._usual_inclusion = inclusion_probabilities(counts, size, unused)
        self._finishing_inclusion = inclusion_probabilities(
            counts, FINISH_CANDIDATES * size, unused
        )
        self._marks = punctuation_tokens(tokenizer, counts) if self._settings.mark_weight else []

    def for_batch(
        self, inputs: Ids, targets: Ids, progress: float, random: np.random.Generator
    ) -> BatchLoss:
        """`inputs` are `[time, batch]`, and `targets` are in one row, without padding."""
        if self._settings.softmax == "exact":
            return self._exact(self._tensor(targets))
        inclusion = self._usual_inclusion if progress < FINISH_FROM else self._finishing_inclusion
        return self._sampled(inputs, targets, draw_candidates(inclusion, random), inclusion)

    def _exact(self, targets: Tensor) -> BatchLoss:
        weight, bias = self._network.output_weight, self._network.output_bias
        marks = self._punctuation_loss(np.array(self._marks))
        return BatchLoss(lambda h, part: exact_loss(h[part], weight, bias, targets[part], marks))

    def _sampled(self, inputs: Ids, targets: Ids, candidates: Ids, inclusion: Floats) -> BatchLoss:
        """Only some rows of the embedding are used, so its gradient can be sparse."""
        network = self._network
        if network.untied is None:  # one gradient for all its uses costs less than their sum
            rows = self._rows(network.embedding, inputs.ravel(), targets, candidates)
        else:
            rows = self._rows(network.embedding, inputs.ravel())
            rows += self._rows(network.untied, targets, candidates)
        input_rows, target_rows, candidate_rows = rows
        outputs = self._tensor(np.concatenate([targets, candidates]))
        sizes = [len(targets), len(candidates)]
        target_bias, candidate_bias = network.bias.index_select(0, outputs).split(sizes)

        columns = np.full(len(inclusion), -1, np.int64)  # of each token among the candidates
        columns[candidates] = np.arange(len(candidates))
        always_drawn = [token for token in self._marks if inclusion[token] == 1]

        def loss(h: Tensor, part: slice) -> Tensor:
            return sampled_loss(
                h[part],
                target_weight=target_rows[part],
                target_bias=target_bias[part],
                candidate_weight=candidate_rows,
                candidate_bias=candidate_bias,
                log_inclusion=self._tensor(np.log(inclusion[candidates])),
                target_log_inclusion=self._tensor(np.log(inclusion[targets[part]])),
                target_columns=self._tensor(columns[targets[part]]),
                punctuation=self._punctuation_loss(columns[always_drawn]),
            )

        return BatchLoss(loss, input_rows.unflatten(0, inputs.shape))

    def _rows(self, table: Tensor, *lists: Ids) -> tuple[Tensor, ...]:
        """For each list of tokens, their rows."""
        tokens = self._tensor(np.concatenate(lists))
        return summed_rows(table, tokens[:, None]).split([len(ids) for ids in lists])

    def _punctuation_loss(self, columns: Ids) -> PunctuationLoss | None:
        if not len(columns):
            return None
        return PunctuationLoss(self._tensor(columns), self._settings.mark_weight)

    def _tensor(self, array: Ids | Floats) -> Tensor:
        return torch.as_tensor(array, device=self._network.bias.device)
