"""The reference machines. A plan without `--time` uses these alone, so it is the same anywhere."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Machine:
    is_gpu: bool
    flops: float  # a second, in matrix products
    step_seconds: float  # whatever the size of the batch
    token_seconds: float  # whatever the size of the network
    probe_seconds: float  # of the speed test that `--time` begins with
    seconds_per_weight: float = 0  # an update of the layers' matrices
    seconds_per_feature: float = 0  # of a token, for all that is not a matrix product
    unfused_slowness: float = 1  # of the other cells' products, beside an LSTM's
    scoring_seconds: float = 0  # of a token, whatever the size of the network


# Two cores, on which only the LSTM has a fused kernel.
CPU = Machine(
    is_gpu=False,
    flops=125e9,
    step_seconds=0.005,
    token_seconds=1.2e-6,
    probe_seconds=0.00395,
    seconds_per_weight=2e-9,
    seconds_per_feature=1.5e-8,
    unfused_slowness=3,
)
# A GPU mostly waits for Python to send it work, so a wide network costs little more than a narrow
# one. The waits were measured on an H100. The products are those of a small card.
GPU = Machine(
    is_gpu=True,
    flops=5e12,
    step_seconds=0.015,
    token_seconds=0.6e-6,
    probe_seconds=0.0017,
    scoring_seconds=1e-5,
)
