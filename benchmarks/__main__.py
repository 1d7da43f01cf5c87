"""Each section measures, prints a table, and writes it between its markers in docs/."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import inference, learning, scale, speed
from benchmarks.bench import Bench

SECTIONS = {
    "speed": speed.time_to_perplexity,
    "inference": inference.rates,
    "scale": scale.growth,
    "techniques": learning.techniques,
    "regularisers": learning.regularisers,
    "cells": learning.cells,
    "backprop": learning.backprop,
}

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; all by default")
parser.add_argument("--quick", action="store_true", help="extrapolate the baseline; write nothing")
parser.add_argument("--ptb", type=Path, default=Path("data/downloads/ptb"))
parser.add_argument("--shakespeare", type=Path, help="char-rnn's tinyshakespeare/input.txt")
parser.add_argument("--keep", type=Path, help="a new folder in which to keep the runs")
options = parser.parse_args()
if unknown := set(options.sections) - SECTIONS.keys():
    parser.error(f"no such section: {', '.join(unknown)}")

with tempfile.TemporaryDirectory() as scratch:
    bench = Bench(options.ptb, options.shakespeare, options.keep or Path(scratch), options.quick)
    bench.folder.mkdir(exist_ok=True)
    for name in options.sections or (["speed"] if options.quick else SECTIONS):
        bench.publish(name, SECTIONS[name](bench))
