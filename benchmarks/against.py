"""Compare this checkout with an earlier commit, perhaps with only a share of that one's time.

Each cell is the validation loss in bits a character. This checkout measures both models, so that
both are counted by the same rules.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.bench import FP32, ROOT, run_module
from benchmarks.corpora import READINGS, split_corpus

# A text, and the seconds that the earlier commit gets.
CASES = "novels:180 shakespeare:60 names:60 poems:60 kingdoms:60 molecules:60 words:60"


def _result(code: Path, text: list[object], valid: Path, seconds: float, run: Path) -> str:
    def rnnlm(code: Path, *arguments: object) -> dict[str, float]:
        # The safe path keeps Python from taking the package in the current folder.
        env = {"PYTHONPATH": str(code), "PYTHONSAFEPATH": "1"}
        return run_module("rnnlm_cli", *arguments, "--device", "cpu", "--json", env=env).rows[-1]

    flags = ("--valid", valid, "--time", f"{seconds:.1f}s", *FP32)
    size = rnnlm(code, "train", *text, *flags, "--out", run)["saved_bytes"]
    bits = rnnlm(ROOT, "eval", valid, "--model", run)["bits_per_character"]
    return f"{bits:.4f} in {seconds:.0f} s, {size / 1e6:.1f} MB"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.against", description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--corpora", type=Path, required=True, help="see corpora.py")
    parser.add_argument("--cases", default=CASES)
    parser.add_argument("--share", type=float, default=1.0, help="of the earlier commit's time")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        earlier, archive = folder / "earlier", folder / "earlier.zip"
        subprocess.run(["git", "archive", "-o", archive, options.commit], cwd=ROOT, check=True)
        shutil.unpack_archive(archive, earlier)
        if (earlier / "setup.py").exists():  # that release has C code
            build = [sys.executable, "setup.py", "build_ext", "--inplace"]
            subprocess.run(build, cwd=earlier, check=True, stdout=subprocess.DEVNULL)
        print("", options.commit, "this checkout", sep=" | ")
        for number, (name, time) in enumerate(case.split(":") for case in options.cases.split()):
            source, settings = READINGS.get(name, (name, {}))
            training, valid = split_corpus(source, options.corpora, folder)
            text = [training, *(f"--{setting}={value}" for setting, value in settings.items())]
            old = _result(earlier, text, valid, float(time), folder / f"old{number}")
            new = _result(ROOT, text, valid, options.share * float(time), folder / f"new{number}")
            print(name, old, new, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
