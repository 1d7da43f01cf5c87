"""All that the loop knows of the work: batches, a loss and a validation."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from rnnlm_cli.arrays import Ids
from rnnlm_cli.network.module import Network
from rnnlm_cli.network.state import NetworkState
from rnnlm_cli.training.fit.checkpoint import Position


@dataclass(frozen=True)
class Batch:
    inputs: NDArray[Any]  # [time, batch, ...]
    targets: NDArray[Any]  # [time, batch, ...]
    tokens: int  # targets that are not padding
    continues: bool = False  # starts from the state in which the previous batch ended
    growth: int = 1  # it is so many times the usual size


class Task(Protocol):
    network: Network
    tokens_per_epoch: int  # targets, whatever they are
    usual_batch_tokens: int
    checks: int = 10  # validations along the way
    final_validation_ratio: float = 0.0  # the validation after training, in units of `validate`
    # Other work after training takes so many seconds, and as long again as so many steps.
    finishing_seconds: float = 0.0
    finishing_steps: int = 0
    sample_noise: float = 0.0  # in the gap between two losses, if `validate` reads only a sample
    spelling_groups: Ids | None = None  # of the embedding's rows; see spelling_groups.py

    def first_position(self) -> Position:
        return Position()

    def before_step(self) -> None:
        """A chance to adapt to the machine."""
        return

    def batches(self, at: Position) -> Iterator[Batch]:
        """The rest of the epoch. The same position always gives the same batches."""

    def losses(
        self, batch: Batch, state: NetworkState | None, progress: float, random: np.random.Generator
    ) -> tuple[list[Tensor], NetworkState | None]:
        """Terms that add up to the batch's summed loss, and the state to carry on from.

        Each term gets a backward pass of its own.
        """

    def validate(self) -> float:
        """The mean loss on held-out data."""

    def preview(self) -> str:
        """A glimpse of what the network can do so far."""
        return ""
