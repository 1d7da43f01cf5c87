"""How often a model prefers the grammatical sentence of a pair, in BLiMP's JSON Lines files.

python -m benchmarks.minimal_pairs RUN FILE...
"""

import json
import sys
from pathlib import Path

import rnnlm_cli


def main() -> None:
    model = rnnlm_cli.load(sys.argv[1])
    for path in map(Path, sys.argv[2:]):
        pairs = [json.loads(line) for line in path.read_text("utf-8").splitlines()]
        good = model.score_batch(pair["sentence_good"] for pair in pairs)
        bad = model.score_batch(pair["sentence_bad"] for pair in pairs)
        right = sum(first > second for first, second in zip(good, bad, strict=True))
        print(path.stem, f"{right / len(pairs):.1%}")


if __name__ == "__main__":
    main()
