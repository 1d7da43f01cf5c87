"""Where torch computes, and the process settings that its speed on a CPU depends on."""

import contextlib
import contextvars
import re
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from rnnlm_cli.errors import InputError, RnnlmError
from rnnlm_cli.system import is_forked_copy, usable_threads

_is_training = contextvars.ContextVar("is_training", default=False)


def choose_device(name: str) -> torch.device:
    if name == "auto":  # MPS is unmeasured, and reported to be slow for this
        name = "cuda" if not is_forked_copy() and torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and is_forked_copy():
        raise InputError("A forked worker cannot use CUDA. Spawn the workers, or use the CPU.")
    present = {
        "cpu": True,
        "mps": torch.backends.mps.is_available(),
        "cuda": (device.index or 0) < torch.cuda.device_count(),
    }
    if not present[device.type]:
        raise InputError(f"torch finds no {name} device on this machine. Use --device cpu.")
    return device


def seed_torch(device: torch.device, seed: int) -> None:
    """`torch.manual_seed` also seeds GPUs that are not there, which takes a millisecond."""
    if device.type == "cpu":
        torch.default_generator.manual_seed(seed)
    else:
        torch.manual_seed(seed)


def has_bf16(device: torch.device) -> bool:
    """Whether the device multiplies in bfloat16 natively. Emulated, it is far slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def mixed_precision(device: torch.device, precision: str) -> contextlib.AbstractContextManager:
    """Within it, matrix products and the recurrence run in 16 bits. The weights stay fp32."""
    if precision == "auto" and has_bf16(device):
        return torch.autocast(device.type, torch.bfloat16)
    return contextlib.nullcontext()


@contextlib.contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """For scores. cuDNN rounds to TF32 if left alone, and a host program may ask for less."""
    backends: Any = torch.backends
    if device.type == "cuda":
        operations = [backends.cuda.matmul, backends.cudnn.rnn]
    else:
        operations = [backends.mkldnn.matmul, backends.mkldnn.rnn, backends.mkldnn.conv]
    before = [(o, o.fp32_precision) for o in operations if o.fp32_precision not in ("ieee", "none")]
    try:
        for operation, _ in before:
            operation.fp32_precision = "ieee"
        with torch.autocast(device.type, enabled=False):
            yield
    finally:
        for operation, precision in before:
            operation.fp32_precision = precision


@contextlib.contextmanager
def computing(threads: int) -> Iterator[None]:
    """Use that many threads, with denormals flushed: they can slow an LSTM twentyfold."""
    threads_before = torch.get_num_threads()
    flushed_before = sys.float_info.min / 2 == 0
    # The flag is per thread, and new threads inherit it: so it comes before any parallel work.
    torch.set_flush_denormal(True)
    torch.set_num_threads(usable_threads(threads))
    try:
        # They are off anyway, but torch 2.11 warns unless it is told so.
        with torch.sparse.check_sparse_tensor_invariants(False):
            yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        remedy = "Close other programs, or train with a lower --batch-size, --bptt or --hidden."
        if "CPU" not in str(error):
            remedy += " A GPU may have less than --device cpu."
        raise RnnlmError(f"Out of memory. {remedy}") from error
    finally:
        torch.set_flush_denormal(flushed_before)
        torch.set_num_threads(usable_threads(threads_before))


@contextlib.contextmanager
def training_on(threads: int) -> Iterator[None]:
    """As `computing`, and numpy keeps to one thread, so that `product` can use it."""
    with computing(threads), threadpool_limits(1, "blas"), np.errstate(all="ignore"):
        before = _is_training.set(True)
        try:
            yield
        finally:
            _is_training.reset(before)


def numpy_multiplies(matrix: Tensor) -> bool:
    is_plain = matrix.is_cpu and matrix.dtype == torch.float32
    is_alone = _is_training.get() and torch.get_num_threads() == 1
    return is_plain and is_alone and not torch.is_autocast_enabled("cpu")


def product(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`, outside autograd. On AMD's processors, numpy's is up to twice as fast as torch's."""
    if numpy_multiplies(a):
        return torch.from_numpy(a.detach().numpy() @ b.detach().numpy())
    return a @ b


def is_out_of_memory(error: RuntimeError) -> bool:
    """Only CUDA has an error of its own for it."""
    signs = (
        "out of memory|not enough memory|allocate memory|bad_alloc|could not create a primitive$"
    )
    return isinstance(error, torch.OutOfMemoryError) or bool(re.search(signs, str(error), re.I))
