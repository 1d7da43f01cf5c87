"""Everything that a step depends on, in one file."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from rnnlm_cli.errors import InputError
from rnnlm_cli.network.runtime import load_weights, to_arrays
from rnnlm_cli.storage.files import read_arrays, write_arrays
from rnnlm_cli.training.fit.optimizer import Optimizer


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
        self.clipped += clipped


@dataclass
class Position:
    """How far a run has come. Random numbers need no saving: they follow from seed and step."""

    step: int = 0
    updates: int = 0  # steps, less those skipped for a gradient that was not finite
    epoch: int = 0
    batch: int = 0  # within the epoch
    tokens: int = 0
    progress: float = 0.0
    seconds: float = 0.0
    checks: int = 0
    check_seconds: float = 0.0  # what the last validation took
    save_seconds: float = 0.0  # and the last saving of the model
    tally: Tally = dataclasses.field(default_factory=Tally)


def save_checkpoint(
    path: Path, network: nn.Module, optimizer: Optimizer, carried: Tensor | None, at: Position
) -> None:
    tensors = {f"network:{name}": tensor for name, tensor in network.state_dict().items()}
    tensors |= {f"optimizer:{name}": tensor for name, tensor in optimizer.state().items()}
    if carried is not None:
        tensors["carried:state"] = carried
    write_arrays(path, to_arrays(tensors), dataclasses.asdict(at))


def load_checkpoint(
    path: Path, network: nn.Module, optimizer: Optimizer
) -> tuple[Tensor | None, Position]:
    """Restores the network and the optimizer in place."""
    arrays, facts = read_arrays(path)
    groups: dict[str, dict] = {"network": {}, "optimizer": {}, "carried": {}}
    try:
        for key, array in arrays.items():
            group, name = key.split(":")
            groups[group][name] = array
        position = Position(tally=Tally(**facts.pop("tally")), **facts)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a checkpoint. Delete it to start over.") from error
    load_weights(network, groups["network"])
    optimizer.load_state({name: torch.from_numpy(a) for name, a in groups["optimizer"].items()})
    carried = groups["carried"].get("state")
    device = next(network.parameters()).device
    return None if carried is None else torch.tensor(carried, device=device), position
