"""The language network, and the loss of a batch. It needs no text, only a few facts about it."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rnnlm_cli.arrays import PAD, Floats, Ids
from rnnlm_cli.network import loss
from rnnlm_cli.network.forward import NetworkState
from rnnlm_cli.network.modules import LanguageNetwork, summed_rows
from rnnlm_cli.network.runtime import choose_device
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.training.fit.batches import Batch
from rnnlm_cli.training.fit.learner import Objective

PartLoss = Callable[[Tensor, slice], Tensor]  # of some of a batch's `[tokens, width]` features

_SMALL_VOCABULARY = 500  # up to here, the plain loss is as quick as the fast one


class Vocabulary(NamedTuple):
    counts: Ids  # of each token in the training text
    never_predicted: Ids
    marks: Ids  # those that `--mark-weight` stresses, if any
    groups: Ids  # see `spelling_groups`. It is empty if they are not used


class LanguageLoss(Objective):
    network: LanguageNetwork

    def __init__(self, settings: Settings, vocabulary: Vocabulary) -> None:
        self.settings, self.vocabulary = settings, vocabulary
        counts, unused = vocabulary.counts, vocabulary.never_predicted.tolist()
        self.network = LanguageNetwork(settings, len(counts), unused, counts)
        self.network.to(choose_device(settings.device))
        self.groups = vocabulary.groups if len(vocabulary.groups) else None

        # An exact softmax that weighs the marks is a sampled one that draws every word.
        self._is_sampled = settings.softmax == "sampled" or len(vocabulary.marks) > 0
        self._size = settings.candidates if settings.softmax == "sampled" else len(counts)
        chances = loss.candidate_chances(counts, self._size, unused)
        self._candidates = loss.Candidates(chances, settings.seed)

    def most_rows(self, tokens: int) -> dict[str, int]:
        """For each weight with a sparse gradient, the most rows that so many tokens can use."""
        rows = {"lookup": tokens * self.settings.lookup_order}
        if self._is_sampled:  # the number of candidates varies a little
            candidates = 2 * self._size + 100
            rows |= dict.fromkeys(("embedding", "untied"), 2 * tokens + candidates)
        return rows

    def losses(
        self, batch: Batch, state: NetworkState | None, number: int
    ) -> tuple[list[Tensor], NetworkState | None]:
        is_real = batch.targets != PAD
        targets = batch.targets[is_real]
        if self._is_sampled:
            loss_of, vectors = self._sampled_loss(batch.inputs, targets, number)
        else:
            loss_of, vectors = self._exact_loss(self._tensor(targets)), None
        h, state = self.network(self._tensor(batch.inputs), state, vectors)
        h = h.flatten(0, 1)
        if not is_real.all():
            h = h.index_select(0, self._tensor(np.flatnonzero(is_real)))
        if self.settings.backprop == "whole":
            return [loss_of(h, slice(None))], state
        # Each step's loss apart: its backward pass runs through every step before it.
        edges = np.append(0, is_real.sum(1).cumsum()).tolist()
        return [loss_of(h, slice(*span)) for span in itertools.pairwise(edges)], state

    def _tensor(self, array: Ids | Floats) -> Tensor:
        return torch.as_tensor(array, device=self.network.bias.device)

    def _exact_loss(self, targets: Tensor) -> PartLoss:
        weight, bias = self.network.output_weight, self.network.output_bias
        is_plain = self.settings.textbook or len(bias) <= _SMALL_VOCABULARY
        function = loss.plain_loss if is_plain else loss.fast_loss
        return lambda h, part: function(h[part], weight, bias, targets[part])

    def _sampled_loss(self, inputs: Ids, targets: Ids, number: int) -> tuple[PartLoss, Tensor]:
        """Also the inputs' vectors: they are looked up here, so that the gradient is sparse."""
        network, tensor, chances = self.network, self._tensor, self._candidates.chances
        outputs = np.concatenate([self._candidates.draw(number), targets])
        if network.output_weight is network.embedding:  # one gradient costs less than a sum of two
            rows = summed_rows(network.embedding, tensor(np.append(inputs, outputs)[:, None]))
            vectors, rows = rows.split([inputs.size, len(outputs)])
        else:
            vectors = summed_rows(network.embedding, tensor(inputs.reshape(-1, 1)))
            rows = summed_rows(network.output_weight, tensor(outputs[:, None]))
        ids = tensor(outputs)
        fields = ids, rows, network.bias.index_select(0, ids), tensor(np.log(chances[outputs]))
        sizes = [len(outputs) - len(targets), len(targets)]
        drawn, wanted = zip(*(field.split(sizes) for field in fields), strict=True)
        candidates = loss.Words(*drawn)
        marks = self.vocabulary.marks[chances[self.vocabulary.marks] == 1]

        def loss_of(h: Tensor, part: slice) -> Tensor:
            arguments = h[part], loss.Words(*(field[part] for field in wanted)), candidates
            if len(marks):
                return loss.marked_loss(*arguments, tensor(marks), self.settings.mark_weight)
            return loss.sampled_loss(*arguments)

        return loss_of, vectors.unflatten(0, inputs.shape)
