"""What series and images share: the network, and its way through the training loop."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from rnnlm_cli.arrays import Ids
from rnnlm_cli.events import Watcher
from rnnlm_cli.network.modules import Network, RecurrentStack
from rnnlm_cli.network.runtime import choose_device, computing
from rnnlm_cli.network.weights import FROM_TORCH, MATRIX, VECTOR, Weight, describe_layers
from rnnlm_cli.settings.training import SIGNAL_SETTINGS, Running, Settings
from rnnlm_cli.storage.files import read_arrays, write_atomically
from rnnlm_cli.storage.run import Run
from rnnlm_cli.training.fit.batches import Batch
from rnnlm_cli.training.fit.checkpoint import Position
from rnnlm_cli.training.fit.learner import Learner
from rnnlm_cli.training.fit.loop import Task, Trainer
from rnnlm_cli.training.plan.cost import require_memory
from rnnlm_cli.training.saving import run_keeper


class SignalNetwork(Network):
    """Numbers go into the stack as they are, with no embedding. Each step gives W h + b."""

    def __init__(self, settings: Settings, features: int, outputs: int) -> None:
        head = [
            Weight("head.weight", (outputs, settings.hidden), FROM_TORCH, MATRIX),
            Weight("head.bias", (outputs,), FROM_TORCH, VECTOR),
        ]
        super().__init__([*describe_layers(settings, features), *head])
        self.threads = settings.threads
        with computing(self.threads), torch.random.fork_rng(devices=[]):
            torch.manual_seed(settings.seed)
            self.stack = RecurrentStack(
                settings.cell, features, settings.hidden, settings.layers, dropout=settings.dropout
            )
            self.head = nn.Linear(settings.hidden, outputs)
            self.set_first_values()
        self.to(choose_device(settings.device))

    def tensor(self, array: object) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=self.device)

    def forward(self, x: Tensor) -> Tensor:
        """`[time, batch, features]` to `[time, batch, outputs]`, from a zero state."""
        return self.head(self.stack(x)[0])


class SignalTask(Task):
    """Training on examples, each of which has a number, in a new order for each epoch."""

    network: SignalNetwork

    def __init__(
        self, settings: Settings, features: int, outputs: int, examples: Ids, targets_each: int
    ) -> None:
        settings = settings.on_all_cores()
        settings = settings.choose(
            "a network this small gains nothing from 16 bits", precision="fp32"
        )
        require_memory(settings, 0, 64 * settings.batch_size)
        self.settings = settings
        self.sizes = [features, outputs]
        self.network = SignalNetwork(settings, features, outputs)
        self.tokens_per_epoch = len(examples) * targets_each
        self.usual_batch_tokens = settings.batch_size * targets_each
        self._examples = examples

    @abstractmethod
    def batch(self, examples: Ids) -> Batch: ...

    def batches(self, at: Position) -> Iterator[Batch]:
        order = np.random.default_rng([self.settings.seed, at.epoch]).permutation(self._examples)
        size = self.settings.batch_size
        for first in range(at.batch * size, len(order), size):
            yield self.batch(order[first : first + size])

    def fit(self, run: Run, data: str, watcher: Watcher) -> None:
        """Leaves the best weights in the network. `data` describes what it is trained on."""
        settings = self.settings
        write_atomically(run.config_path, settings.as_toml(SIGNAL_SETTINGS))
        parameters = sum(parameter.numel() for parameter in self.network.parameters())
        run.begin(parameters=parameters)
        headline = f"{run.path}: {settings.cell.upper()} with {parameters:,} parameters on {data}"
        watcher.planned(headline, settings.choices)
        with computing(settings.threads), run_keeper(run, settings) as keeper:
            Trainer(self, Learner(self, settings), keeper, watcher).fit()


def restore(path: Path, kind: str, running: Running) -> tuple[Run, SignalNetwork]:
    run = Run.open(path, kind)
    weights = read_arrays(run.require_model())[0]
    settings = replace(run.settings(), **running.on_all_cores().values(Running))
    network = SignalNetwork(settings, *run.record.features_and_outputs)
    network.load_weights(weights)
    return run, network.eval()
