"""How often a model prefers the grammatical sentence of a pair, in BLiMP's JSON Lines files.

python -m benchmarks.minimal_pairs RUN FILE...
"""

import json
import sys
from pathlib import Path

import rnnlm_cli

model = rnnlm_cli.load(sys.argv[1])
for path in map(Path, sys.argv[2:]):
    pairs = [json.loads(line) for line in path.read_text("utf-8").splitlines()]
    good, bad = (model.score_batch(p[f"sentence_{key}"] for p in pairs) for key in ("good", "bad"))
    print(path.stem, f"{sum(g > b for g, b in zip(good, bad, strict=True)) / len(pairs):.1%}")
