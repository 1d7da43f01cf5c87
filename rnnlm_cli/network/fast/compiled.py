"""Finding and calling the C code, which `setup.py` compiles if the machine has a compiler."""

import contextlib
import ctypes
import functools
import importlib.util
import os

import torch
from torch import Tensor
from torch.nn import functional


def runnable_builds() -> list[str]:
    """Those that suit this processor, fastest first."""
    by_processor = {"AVX512": ["avx512", "avx2"], "AVX2": ["avx2"]}
    return by_processor.get(torch.backends.cpu.get_cpu_capability(), ["plain"])


@functools.cache
def library() -> ctypes.CDLL | None:
    """It is loaded after torch, so that the two share their OpenMP threads."""
    if os.environ.get("RNNLM_NO_COMPILED") == "1":
        return None
    for build in runnable_builds():
        found = importlib.util.find_spec(f"{__package__}._{build}")
        if found:
            with contextlib.suppress(OSError):  # it may have been compiled on another machine
                return ctypes.CDLL(found.origin)
    return None


@functools.cache
def panel_width() -> int:
    return call("panel_width")


def in_panels(matrix: Tensor) -> Tensor:
    """`[depth, columns]` to `[panels, depth, panel_width]`, the order in which a product reads it.

    Columns of zeros fill up the last panel.
    """
    spare = -matrix.shape[1] % panel_width()
    padded = functional.pad(matrix, (0, spare)) if spare else matrix
    return padded.unflatten(1, (-1, panel_width())).transpose(0, 1).contiguous()


def can_take(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype in (torch.float32, torch.int64) and library() is not None


def call(name: str, *arguments: int | float | Tensor | ctypes.c_void_p) -> int:
    """Every function takes the number of threads first. Tensors must be contiguous."""
    function = getattr(library(), name)
    return function(*map(_for_c, (torch.get_num_threads(), *arguments)))


def address(tensor: Tensor) -> ctypes.c_void_p:
    return ctypes.c_void_p(tensor.data_ptr())


def _for_c(value: int | float | Tensor | ctypes.c_void_p) -> object:
    if isinstance(value, ctypes.c_void_p):
        return value
    if isinstance(value, Tensor):
        assert value.is_contiguous()
        return address(value)
    return ctypes.c_int64(value) if isinstance(value, int) else ctypes.c_float(value)
