"""Running whole commands under a clock, and putting tables into the docs."""

import json
import os
import platform
import re
import subprocess
import sys
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rnnlm_cli.system.machine import usable_cores

ROOT = Path(__file__).parents[1]
DOCS, CONFIGS = ROOT / "docs", ROOT / "configs"
FP32 = ("--precision", "fp32")
Table = list[tuple[str, ...]]  # the header first
# A small process in between: a child's peak memory starts from its parent's size.
_TIMER = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print([time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss])
"""


@dataclass(frozen=True)
class Timed:
    rows: list[dict[str, Any]]  # what it printed, as JSON
    seconds: float  # from process start to exit
    megabytes: float  # peak resident memory

    def __getitem__(self, key: str) -> Any:
        return self.rows[-1][key]


def run_module(
    *arguments: object, folder: Path | None = None, env: dict[str, str] | None = None
) -> Timed:
    """Python looks for the module in `folder` first."""
    command = [sys.executable, "-m", *map(str, arguments)]
    print("$", *command[2:], file=sys.stderr, flush=True)
    done = subprocess.run(
        [sys.executable, "-S", "-c", _TIMER, *command],
        stdout=subprocess.PIPE,
        cwd=folder,
        env=os.environ | (env or {}),
    )
    if done.returncode:
        raise SystemExit("That command failed.")
    print(done.stdout.decode(), file=sys.stderr, flush=True)
    *rows, (seconds, peak) = map(json.loads, done.stdout.splitlines())
    return Timed(rows, seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e6)


def rnnlm(*arguments: object, release: Path | None = None) -> Timed:
    device = () if arguments[0] == "ngram" else ("--device", "cpu")
    return run_module("rnnlm_cli", *arguments, *device, "--json", folder=release)


@dataclass(frozen=True)
class Bench:
    ptb: Path
    corpora: Path | None
    release: Path | None  # a checkout of an earlier rnnlm
    repeats: int  # of the short runs
    folder: Path
    quick: bool

    def train(self, name: str, *arguments: object, release: Path | None = None) -> Timed:
        return rnnlm("train", *arguments, "--out", self.folder / name, release=release)

    def tenth(self) -> Path:
        lines = (self.ptb / "train.txt").read_text().splitlines(keepends=True)
        (path := self.folder / "tenth.txt").write_text("".join(lines[:4200]))
        return path

    def shakespeare(self) -> tuple[Path, Path]:
        """The training and validation texts of nanoGPT's split."""
        text = self.corpus("books/tinyshakespeare.txt").read_text()
        training, valid = self.folder / "a.txt", self.folder / "b.txt"
        training.write_text(text[: int(0.9 * len(text))])
        valid.write_text(text[int(0.9 * len(text)) :])
        return training, valid

    def corpus(self, name: str) -> Path:
        if not self.corpora:
            raise SystemExit("This section needs --corpora.")
        return self.corpora / name

    def publish(self, name: str, table: Table) -> None:
        rows = [table[0], ("---",) * len(table[0]), *table[1:]]
        text = "".join(f"| {' | '.join(row)} |\n" for row in rows)
        text += f"\n`make bench ARGS={name}` on {_hardware()}.\n"
        print(text, flush=True)
        marked = re.compile(f"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.S)
        for page in [] if self.quick else DOCS.glob("*.md"):
            if marked.search(before := page.read_text("utf-8")):
                page.write_text(marked.sub(lambda _: text, before, count=1), "utf-8")


def _processor_facts() -> str:
    return Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""


def has_bf16() -> bool:
    return "avx512_bf16" in _processor_facts()


def _hardware() -> str:
    found = re.search(r"model name\s*: (.*)", _processor_facts())
    name = (found[1] if found else platform.processor()) + " with bf16" * has_bf16()
    return f"{usable_cores()} cores of an {name}, torch {version('torch').split('+')[0]}"
