"""Each section measures, prints a table, and writes it between its markers in docs/."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import (
    adapting,
    corpora,
    inference,
    learning,
    recognition,
    rivals,
    scale,
    speed,
    steering,
)
from benchmarks.bench import Bench, has_bf16

SECTIONS = {
    "baseline": speed.baseline,
    "speed": speed.time_to_perplexity,
    "bf16": speed.with_bf16,
    "long": speed.long_run,
    "novels": corpora.novels,
    "short": corpora.short_runs,
    "small": corpora.small_texts,
    "rivals-novels": rivals.on_novels,
    "rivals-shakespeare": rivals.on_shakespeare,
    "rates": corpora.rates,
    "keyboard": steering.keyboard,
    "acrostic": steering.acrostic,
    "decoding": recognition.decoding,
    "stepping": recognition.stepping,
    "labels": adapting.labels,
    "longer": adapting.longer,
    "inference": inference.rates,
    "scale": scale.growth,
    "techniques": learning.techniques,
    "regularisers": learning.regularisers,
    "cells": learning.cells,
    "backprop": learning.backprop,
}

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; all by default")
parser.add_argument("--quick", action="store_true", help="only the shortest runs; write nothing")
parser.add_argument("--ptb", type=Path, default=Path("data/downloads/ptb"))
parser.add_argument("--corpora", type=Path, help="a folder of texts; see docs/performance.md")
parser.add_argument("--release", type=Path, help="a checkout of the release to compare with")
parser.add_argument("--repeats", type=int, default=3, help="of each short run")
parser.add_argument("--keep", type=Path, help="a new folder in which to keep the runs")
options = parser.parse_args()
if unknown := set(options.sections) - SECTIONS.keys():
    parser.error(f"no such section: {', '.join(unknown)}")

with tempfile.TemporaryDirectory() as scratch:
    paths = options.ptb, options.corpora, options.release, options.keep or Path(scratch)
    ptb, texts, release, folder = (path and path.resolve() for path in paths)
    bench = Bench(ptb, texts, release, options.repeats, folder, options.quick)
    bench.folder.mkdir(exist_ok=True)
    lacking = ["novels", "short", "small", "rates"] * (not (texts and release))
    lacking += ["rivals-novels", "rivals-shakespeare", "keyboard", "acrostic"] * (not texts)
    lacking += ["decoding", "stepping", "labels"] * (not texts)
    lacking += ["bf16"] * (not has_bf16())
    possible = [name for name in SECTIONS if name not in lacking]
    for name in options.sections or (["speed"] if options.quick else possible):
        bench.publish(name, SECTIONS[name](bench))
