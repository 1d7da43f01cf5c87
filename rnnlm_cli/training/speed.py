"""How fast this machine is, beside a reference machine of `plan/facts.py`."""

import dataclasses
import time
from collections.abc import Callable

import torch

from rnnlm_cli.network.modules import RecurrentStack
from rnnlm_cli.network.runtime import choose_device, computing, mixed_precision
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.system import torchrun_placement
from rnnlm_cli.training.plan.facts import Machine, busy_cores, reference_machine
from rnnlm_cli.training.team.processes import count_processes

_WIDTH, _STEPS, _ROWS = 128, 16, 32
_FEWEST_TIMINGS = 12
_PROBE_SHARE, _LONGEST_PROBE = 0.003, 3.0  # of --time, and in seconds
_PRODUCT_SIZE = 4096
_PRODUCT_SHARE = 0.3  # of the rate of one large product, which the products of a step reach


def measure_speed(settings: Settings, run_seconds: float, free_cores: int) -> tuple[Machine, float]:
    """A machine to plan for, and the speed of a core here over that of one there."""
    device = choose_device(settings.device)
    machine = reference_machine(device.type)
    with computing(1), torch.random.fork_rng([]):
        # A long run looks for longer: a bad moment would make it plan for too few epochs.
        probing = min(_LONGEST_PROBE, _PROBE_SHARE * run_seconds)
        speed = machine.probe_seconds / _lstm_seconds(device, probing)
        if machine.is_gpu:  # a small LSTM shows only its waits, and GPUs differ most in products
            flops = _PRODUCT_SHARE * _product_flops(device, settings.precision)
            machine = dataclasses.replace(machine, flops=flops / speed)
    processes = count_processes(settings)
    cores = processes if machine.is_gpu else busy_cores(processes, free_cores)
    return dataclasses.replace(machine, cores=cores * torchrun_placement().machines), speed


def _lstm_seconds(device: torch.device, probing_seconds: float) -> float:
    """In fp32: bf16 changes the speed of this test far more than that of a whole step."""
    layer = RecurrentStack("lstm", _WIDTH, _WIDTH).to(device)
    x = torch.ones(_STEPS, _ROWS, _WIDTH, device=device, requires_grad=True)

    def step() -> float:
        layer(x)[0].sum().backward()
        assert x.grad is not None
        return x.grad.sum().item()  # waits for the device

    return _usual_seconds(step, probing_seconds)


def _product_flops(device: torch.device, precision: str) -> float:
    matrix = torch.ones(_PRODUCT_SIZE, _PRODUCT_SIZE, device=device)
    with mixed_precision(device, precision):
        matrix = matrix @ matrix / _PRODUCT_SIZE  # now it is in that precision
    return 2 * _PRODUCT_SIZE**3 / _usual_seconds(lambda: (matrix @ matrix)[0, 0].item(), 0)


def _usual_seconds(work: Callable[[], float], probing_seconds: float) -> float:
    timings: list[float] = []
    while len(timings) < _FEWEST_TIMINGS or sum(timings) < probing_seconds:
        began = time.perf_counter()
        work()
        timings.append(time.perf_counter() - began)
    return sorted(timings)[len(timings) // 4]
