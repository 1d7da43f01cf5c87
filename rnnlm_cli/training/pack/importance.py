"""How much each weight matters: its mean squared gradient for one token of training text.

If that is F, an error of e in the weight adds about F e² / 2 nats to the loss of a token.
"""

import itertools

import numpy as np
import torch
from torch import Tensor

from rnnlm_cli.network.weights import TOKEN_TABLE
from rnnlm_cli.training.fit.checkpoint import Position
from rnnlm_cli.training.fit.language_task import LanguageTask
from rnnlm_cli.training.fit.optimizer import coalesced
from rnnlm_cli.training.pack.rounding import Importance
from rnnlm_cli.training.pack.uses import Uses

MEASURED_BATCHES = 12
# A row points where its gradients have pointed, so losing it costs more than a random error does.
_LOOKUP_FACTOR = 2


def measure_importance(task: LanguageTask, uses: Uses) -> Importance:
    """A few batches meet only a few rows of a table. So its rows share their sum by `uses`."""
    network = task.network.for_probing()
    squares: dict[str, Tensor] = {}
    loss = 0.0
    tokens = 0
    state = None
    random = np.random.default_rng(0)
    epochs = (task.batches(Position(epoch=epoch)) for epoch in itertools.count())
    batches = itertools.chain.from_iterable(epochs)
    for batch in itertools.islice(batches, MEASURED_BATCHES):
        terms, state = task.losses(batch, state if batch.continues else None, 1.0, random)
        total = torch.stack(terms).sum()
        total.backward()
        loss += total.item()
        tokens += batch.tokens
        state = state.map(Tensor.detach) if state else None
        for name, weight in network.named_parameters():
            assert weight.grad is not None
            squares[name] = squares.get(name, 0) + _squares_by_row(weight.grad)
            weight.grad = None
    network.eval()

    by_row = {}
    for name, summed in squares.items():
        by_row[name] = summed.cpu().double().numpy() / tokens
        update = network.described[name].update
        assert update
        if update.is_lookup:
            by_row[name] = _LOOKUP_FACTOR * by_row[name].sum() * uses.lookup_rows
        elif update.rule == TOKEN_TABLE.rule:
            by_row[name] = by_row[name].sum() * uses.tokens
    return Importance(by_row, loss / tokens)


def _squares_by_row(gradient: Tensor) -> Tensor:
    """The mean square in each row. Of a sparse gradient, only their sum is needed."""
    if gradient.is_sparse:
        return coalesced(gradient).values().square().mean(1).sum()
    return torch.atleast_2d(gradient).square().mean(1)
