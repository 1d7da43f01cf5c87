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

from rnnlm_cli.commands.app import VERSION
from rnnlm_cli.system import usable_cores

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
CONFIGS = ROOT / "configs"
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


def run_process(words: list[str], env: dict[str, str]) -> Timed:
    """Time `python -m` with these words."""
    done = subprocess.run(
        [sys.executable, "-S", "-c", _TIMER, sys.executable, "-m", *words],
        stdout=subprocess.PIPE,
        env=os.environ | env,
    )
    if done.returncode:
        raise SystemExit("That command failed.")
    print(done.stdout.decode(), file=sys.stderr, flush=True)
    *rows, (seconds, peak) = map(json.loads, done.stdout.splitlines())
    peak_bytes = peak if sys.platform == "darwin" else peak * 1024
    return Timed(rows, seconds, peak_bytes / 1e6)


def run_module(*arguments: object, env: dict[str, str] | None = None) -> Timed:
    print("$", *arguments, file=sys.stderr, flush=True)
    return run_process([str(argument) for argument in arguments], env or {})


def rnnlm(*arguments: object) -> Timed:
    device = () if arguments[0] in ("ngram", "gradients") else ("--device", "cpu")
    return run_module("rnnlm_cli", *arguments, *device, "--json")


def validation(run: Timed) -> Timed:
    """What `eval` says of a trained run's whole validation text."""
    return rnnlm("eval", Path(run["run"], "valid.txt"), "--model", run["run"])


def as_size(size_bytes: int) -> str:
    return f"{float(f'{size_bytes / 1e6:.2g}'):g} MB"


@dataclass(frozen=True, kw_only=True)
class Bench:
    ptb: Path
    corpora: Path | None
    repeats: int  # of the short runs
    folder: Path  # for runs and other working files
    docs: Path
    quick: bool  # make only the shortest runs, and leave the docs alone

    def train(self, name: str, *arguments: object) -> Timed:
        return rnnlm("train", *arguments, "--out", self.folder / name)

    def write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.write_text(text, "utf-8")
        return path

    def shakespeare(self) -> tuple[Path, Path]:
        """The training and validation texts of nanoGPT's split."""
        text = self.corpus("books/tinyshakespeare.txt").read_text()
        cut = int(0.9 * len(text))
        return self.write("a.txt", text[:cut]), self.write("b.txt", text[cut:])

    def corpus(self, name: str) -> Path:
        if not self.corpora:
            raise SystemExit("This section needs --corpora.")
        return self.corpora / name

    def publish(self, name: str, table: Table) -> None:
        rows = [table[0], ("---",) * len(table[0]), *table[1:]]
        text = "".join(f"| {' | '.join(row)} |\n" for row in rows)
        text += f"\n`make bench ARGS={name}` on {_hardware()}, rnnlm {VERSION}.\n"
        print(text, flush=True)
        if self.quick:
            return
        marked = re.compile(f"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.S)
        for page in self.docs.glob("*.md"):
            before = page.read_text("utf-8")
            found = marked.search(before)
            if found:
                page.write_text(before[: found.start()] + text + before[found.end() :], "utf-8")


def _hardware() -> str:
    facts = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    found = re.search(r"model name\s*: (.*)", facts)
    name = found[1] if found else platform.processor()
    if "avx512_bf16" in facts:
        name += " with bf16"
    return f"{usable_cores()} cores of an {name}, torch {version('torch').split('+')[0]}"
