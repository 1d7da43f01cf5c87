"""An hour of frames through a stream: `python -m benchmarks.streaming MODEL SCORES LABELS`"""

import json
import os
import sys

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import psutil

import rnnlm_cli

TEN_MINUTES, CHUNK = 30_000, 10  # frames


def main() -> None:
    model, scores, labels = sys.argv[1:]
    frames = np.load(scores)
    stream = rnnlm_cli.load(model).decoder(labels)
    for first in range(0, 6 * TEN_MINUTES, CHUNK):
        stream.feed(frames.take(range(first, first + CHUNK), axis=0, mode="wrap"))
        if first == TEN_MINUTES:
            megabytes = psutil.Process().memory_info().rss / 1e6
    print(json.dumps({"words": len(stream.finish().words), "first_megabytes": megabytes}))


if __name__ == "__main__":
    main()
