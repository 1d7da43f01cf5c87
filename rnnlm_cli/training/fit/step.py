"""One step of training: forward, backward, and an update of the weights."""

import math

import numpy as np
from torch import Tensor

from rnnlm_cli.network.runtime import mixed_precision, seed_torch
from rnnlm_cli.network.state import NetworkState
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.training.distributed.team import Team
from rnnlm_cli.training.fit.checkpoint import Position
from rnnlm_cli.training.fit.schedule import learning_rate
from rnnlm_cli.training.fit.task import Batch, Task
from rnnlm_cli.training.fit.updates.optimizer import Optimizer

_MOST_SKIPPED_IN_A_ROW = 20


class Learner:
    def __init__(self, task: Task, settings: Settings, team: Team) -> None:
        self._task, self._settings, self._team = task, settings, team
        self._device = task.network.device
        self.optimizer = Optimizer(task.network, settings, task.spelling_groups)
        self.carried: NetworkState | None = None  # the state in which the last batch ended
        self.skipped_in_a_row = 0

    @property
    def diverged(self) -> bool:
        return self.skipped_in_a_row >= _MOST_SKIPPED_IN_A_ROW

    def step(self, batch: Batch, at: Position) -> float:
        """Returns the summed loss. If it or its gradient is not finite, nothing is learnt."""
        task, settings = self._task, self._settings
        at.step += 1
        at.tokens += batch.tokens
        random = np.random.default_rng([settings.seed, at.step, 1])
        seed_torch(self._device, int(random.integers(2**62)) + self._team.rank)

        state = self.carried if batch.continues else None
        with mixed_precision(self._device, settings.precision):
            terms, state = task.losses(self._team.share(batch), state, at.progress, random)
        for term in terms:  # of the sum: the mean's gradients would be too small for fp16
            term.backward(retain_graph=len(terms) > 1)
        loss = self._team.sum_gradients(task.network.parameters(), sum(t.item() for t in terms))
        # Not the batch's own count: a token in a batch that fell short counts no more than others.
        norm = self.optimizer.mean_gradient_norm(batch.growth * task.usual_batch_tokens)
        if math.isfinite(norm + loss):
            self.carried = state.map(Tensor.detach) if state else None
            self.skipped_in_a_row = 0
            at.updates += 1
            with mixed_precision(self._device, settings.precision):
                self.optimizer.step(at.updates, learning_rate(settings, at), norm, batch.growth)
            at.tally.add(loss, batch.tokens, norm, clipped=norm > settings.clip)
        else:
            self.carried = None
            self.skipped_in_a_row += 1
        self.optimizer.zero_grad()
        return loss
