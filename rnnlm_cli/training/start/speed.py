"""How fast this machine is, beside the reference machine of `plan/cost.py`."""

import time

import torch

from rnnlm_cli.network.runtime import choose_device, computing, mixed_precision
from rnnlm_cli.network.stack import RecurrentStack
from rnnlm_cli.settings.training import Settings

_WIDTH, _STEPS, _ROWS = 128, 16, 32
_PROBE_FLOPS = 48 * _WIDTH**2 * _STEPS * _ROWS
_REFERENCE_FLOPS_PER_SECOND = 102e9
_FEWEST_TIMINGS = 24
_PROBE_SHARE, _LONGEST_PROBE = 0.003, 3.0  # of --time, and in seconds


def measure_speed(settings: Settings, run_seconds: float) -> float:
    """This machine's speed over the reference's, from a moment of LSTM steps.

    New threads can run at half speed for half a second. A long run waits for that to pass: it
    would otherwise plan for half of its epochs, with too little dropout.
    """
    device = choose_device(settings.device)
    # On a CPU, bf16 doubles this probe's speed, but adds little to a whole step's.
    precision = "fp32" if device.type == "cpu" else settings.precision
    timings: list[float] = []
    with computing(settings.threads), torch.random.fork_rng([]):
        layer = RecurrentStack("lstm", _WIDTH, _WIDTH).to(device)
        x = torch.ones(_STEPS, _ROWS, _WIDTH, device=device, requires_grad=True)
        while len(timings) < _FEWEST_TIMINGS or sum(timings) < min(
            _LONGEST_PROBE, _PROBE_SHARE * run_seconds
        ):
            began = time.perf_counter()
            with mixed_precision(device, precision):
                total = layer(x)[0].sum()
            total.backward()
            assert x.grad is not None
            x.grad.sum().item()  # waits for the device
            timings.append(time.perf_counter() - began)
    usual_seconds = sorted(timings)[len(timings) // 4]
    return _PROBE_FLOPS / usual_seconds / _REFERENCE_FLOPS_PER_SECOND
