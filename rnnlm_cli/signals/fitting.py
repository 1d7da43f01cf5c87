"""What series and images share: the network, and its way through the training loop."""

from collections.abc import Callable
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor, nn

from rnnlm_cli.events import Watcher
from rnnlm_cli.models.loading import how_to_run
from rnnlm_cli.network.modules import Network, RecurrentStack
from rnnlm_cli.network.runtime import choose_device, computing
from rnnlm_cli.network.weights import FROM_TORCH, MATRIX, VECTOR, Weight, describe_layers
from rnnlm_cli.settings.training import SIGNAL_SETTINGS, Running, Settings
from rnnlm_cli.storage.files import read_arrays, write_atomically
from rnnlm_cli.storage.run import Run
from rnnlm_cli.system import cores_each
from rnnlm_cli.training.distributed.team import Team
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


def for_this_machine(settings: Settings) -> Settings:
    choose_device(settings.device)
    settings = settings.choose("one for each core that rnnlm may use", threads=cores_each(1))
    return settings.choose("a network this small gains nothing from 16 bits", precision="fp32")


def fit(
    run: Run, settings: Settings, make_task: Callable[[], Task], data: str, watcher: Watcher
) -> SignalNetwork:
    """Returns the best network, in eval mode. `data` describes what it is trained on."""
    require_memory(settings, 0, 64 * settings.batch_size)
    write_atomically(run.config_path, settings.as_toml(SIGNAL_SETTINGS))
    with computing(settings.threads), torch.random.fork_rng(devices=[]):
        torch.manual_seed(settings.seed)
        task = make_task()
        parameters = sum(parameter.numel() for parameter in task.network.parameters())
        run.begin(parameters=parameters)
        headline = f"{run.path}: {settings.cell.upper()} with {parameters:,} parameters on {data}"
        watcher.planned(headline, settings.choices)
        with run_keeper(run, settings) as keeper:
            Trainer(task, settings, keeper, watcher, Team()).fit()
    return cast(SignalNetwork, task.network)


def restore(run: Run, running: Running) -> tuple[SignalNetwork, int]:
    """A run's network, and the threads to run it on."""
    weights = read_arrays(run.require_model())[0]
    running = how_to_run(running)
    settings = replace(run.settings(), **running.values(Running))
    with torch.random.fork_rng(devices=[]):
        network = SignalNetwork(settings, *run.record.features_and_outputs)
    network.load_weights(weights)
    return network.eval(), running.threads
