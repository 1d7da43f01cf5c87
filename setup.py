"""Compiles the optional C code. Without a compiler, installing still works."""

import platform
import sys
from pathlib import Path

from setuptools import Extension, setup

FOLDER = Path("rnnlm_cli/network/fast/c")
BUILDS: dict[str, list[str]] = {"plain": []}
if platform.machine() == "x86_64":  # compiled.py loads the best one that the processor can run
    BUILDS = {"avx2": ["-mavx2", "-mfma"], "avx512": ["-mavx512f", "-mfma"]}
# On Linux, torch brings the same OpenMP library. Apple's compiler has none, so one thread is used.
THREADS = ["-fopenmp"] if sys.platform == "linux" else []

setup(
    ext_modules=[
        Extension(
            f"rnnlm_cli.network.fast._{name}",
            sources=sorted(map(str, FOLDER.glob("*.c"))),
            depends=[str(FOLDER / "vectors.h")],
            extra_compile_args=["-O3", "-ffp-contract=fast", *THREADS, *flags],
            extra_link_args=THREADS,
            optional=True,
            py_limited_api=True,  # it does not use Python at all
        )
        for name, flags in BUILDS.items()
    ]
)
