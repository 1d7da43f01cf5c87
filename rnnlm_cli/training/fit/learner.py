"""One step of learning: forward, backward and update."""

import contextlib
import math
from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor

from rnnlm_cli.arrays import Ids
from rnnlm_cli.network.forward import NetworkState
from rnnlm_cli.network.modules import Network
from rnnlm_cli.network.runtime import mixed_precision, seed_torch, training_on
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.training.fit.batches import Batch
from rnnlm_cli.training.fit.optimizer import Gradients, Optimizer


class Objective(Protocol):
    """A network, and the loss that it learns from."""

    network: Network
    groups: Ids | None = None  # of the embedding's rows, which then share their updates

    def losses(
        self, batch: Batch, state: NetworkState | None, number: int
    ) -> tuple[list[Tensor], NetworkState | None]:
        """Terms that add up to the batch's summed loss, and the state to carry on from.

        Each term gets a backward pass of its own. What is random follows from the call's `number`.
        """


class Lesson(NamedTuple):
    """All that a step depends on, apart from the weights and the optimizer's memory."""

    batch: Batch
    state: NetworkState | None  # that the batch starts from
    tokens: int  # the summed loss is divided by so many
    step: int
    updates: int  # with this one
    lr: float


class Outcome(NamedTuple):
    loss: float  # summed
    gradient_norm: float  # of the mean loss
    state: NetworkState | None

    @property
    def is_finite(self) -> bool:
        """Otherwise nothing is learnt."""
        return math.isfinite(self.loss + self.gradient_norm)


class Learner:
    """It works alone. training/team has a learner that shares each step with other processes."""

    def __init__(self, objective: Objective, settings: Settings) -> None:
        self.objective, self.settings = objective, settings
        self.optimizer = Optimizer(objective.network, settings, objective.groups)

    def working(self) -> contextlib.AbstractContextManager[None]:
        """Around all lessons, once the first weights are in place."""
        return training_on(self.settings.threads)

    def learn(self, lesson: Lesson) -> Outcome:
        loss, state = self.backpropagate(lesson, lesson.step)
        gradients = self.optimizer.take_gradients()
        squared_norm = self.optimizer.divide(gradients, lesson.tokens)
        outcome = Outcome(loss, math.sqrt(squared_norm), state)
        if outcome.is_finite:
            self.update(gradients, lesson, outcome.gradient_norm)
        return outcome

    def backpropagate(self, lesson: Lesson, number: int) -> tuple[float, NetworkState | None]:
        """Give each weight its gradient. Returns the summed loss, and the state after the batch."""
        device, batch = self.objective.network.device, lesson.batch
        (seed,) = np.random.SeedSequence([self.settings.seed, number]).generate_state(1)
        seed_torch(device, int(seed))
        with mixed_precision(device, self.settings.precision):
            terms, state = self.objective.losses(batch, lesson.state, number)
        for term in terms:  # of the sum: the mean's gradients would be too small for fp16
            term.backward(retain_graph=len(terms) > 1)
        return sum(term.item() for term in terms), state.map(Tensor.detach) if state else None

    def update(self, gradients: Gradients, lesson: Lesson, norm: float) -> None:
        with mixed_precision(self.objective.network.device, self.settings.precision):
            self.optimizer.step(gradients, lesson.updates, lesson.lr, norm, lesson.batch.growth)

    def forget(self, share: float) -> None:
        self.optimizer.forget(share)
