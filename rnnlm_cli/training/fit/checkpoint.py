"""Everything that the next step depends on, and who keeps it."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Self

from rnnlm_cli.arrays import Arrays
from rnnlm_cli.errors import RnnlmError
from rnnlm_cli.events import Check
from rnnlm_cli.network.forward import NetworkState


class DivergedError(RnnlmError):
    """The loss stays infinite or NaN. What was kept before that is still good."""


@dataclass
class Tally:
    """Sums since the last validation."""

    loss: float = 0.0
    tokens: int = 0
    updates: int = 0
    gradient_norm: float = 0.0
    clipped: int = 0

    def add(self, loss: float, tokens: int, gradient_norm: float, clipped: bool) -> None:
        self.loss += loss
        self.tokens += tokens
        self.updates += 1
        self.gradient_norm += gradient_norm
        if clipped:
            self.clipped += 1


@dataclass
class Position:
    """How far a run has come. Random numbers need no saving: they follow from seed and step."""

    step: int = 0
    updates: int = 0  # steps, less those skipped for a gradient that was not finite
    epoch: int = 0
    batch: int = 0  # within the epoch
    tokens: int = 0
    tokens_before_epoch: int = 0  # negative if a parent run began the epoch
    forgot_at: int = 0  # the tokens when the task last forgot; negative if a parent run did
    progress: float = 0.0
    progress_per_token: float = 0.0  # of late
    seconds: float = 0.0
    checks: int = 0
    check_seconds: float = 0.0  # what the last validation took
    save_seconds: float = 0.0  # and the last saving of the model
    tally: Tally = dataclasses.field(default_factory=Tally)

    def note_speed(self, before: Self, tokens_per_epoch: int) -> None:
        """After the step from `before`. It is averaged over the last quarter of an epoch."""
        tokens = self.tokens - before.tokens
        latest = (self.progress - before.progress) / tokens
        share = min(1, tokens / min(self.tokens, 0.25 * tokens_per_epoch))
        self.progress_per_token += share * (latest - self.progress_per_token)

    def begin_next_epoch(self) -> None:
        self.epoch, self.batch, self.tokens_before_epoch = self.epoch + 1, 0, self.tokens


@dataclass(frozen=True)
class Checkpoint:
    network: Arrays
    optimizer: Arrays
    carried: NetworkState | None  # the state in which the last batch ended
    position: Position

    def as_arrays(self) -> tuple[Arrays, dict[str, Any]]:
        """Named arrays and JSON, as a file holds them."""
        groups = {"network": self.network, "optimizer": self.optimizer}
        if self.carried:
            groups["carried"] = dict(zip(NetworkState._fields, self.carried.parts, strict=False))
        arrays = {
            f"{group}:{name}": array for group in groups for name, array in groups[group].items()
        }
        return arrays, dataclasses.asdict(self.position)

    @classmethod
    def from_arrays(cls, arrays: Arrays, facts: dict[str, Any]) -> Self:
        """Raises KeyError, TypeError or ValueError if they are not a checkpoint's."""
        groups: dict[str, Arrays] = {"network": {}, "optimizer": {}, "carried": {}}
        for key, array in arrays.items():
            group, name = key.split(":")
            groups[group][name] = array
        carried = NetworkState(**groups["carried"]) if groups["carried"] else None
        tally = Tally(**facts.pop("tally"))
        position = Position(tally=tally, **facts)
        return cls(groups["network"], groups["optimizer"], carried, position)


class Keeper:
    """Keeps what training makes. This one holds the best weights in memory, and drops the rest."""

    def __init__(self) -> None:
        self.best_loss = math.inf
        self._best_weights: Arrays = {}

    def keep_weights(self, weights: Arrays, valid_loss: float, step: int) -> None:
        self._best_weights = {name: array.copy() for name, array in weights.items()}
        self.best_loss = valid_loss

    def best_weights(self) -> Arrays:
        return self._best_weights

    def log(self, check: Check) -> None:
        """A validation is done."""

    def keep_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Its arrays change with the next step."""

    def resume(self) -> Checkpoint | None:
        """Go back to the last checkpoint, if there is one."""
        return None
