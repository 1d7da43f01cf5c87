"""pyctcdecode with a KenLM model: `python -m benchmarks.peer_decoder SCORES LABELS ARPA WEIGHTS`

WEIGHTS are alpha, beta and the offset for unknown words. It prints a line of JSON for each clip.
"""

import json
import sys
from pathlib import Path

import numpy as np
from pyctcdecode import build_ctcdecoder


def main() -> None:
    scores, vocabulary, arpa, *weights = sys.argv[1:]
    alpha, beta, offset = map(float, weights)
    ids = json.loads(Path(vocabulary).read_text("utf-8"))
    decoder = build_ctcdecoder(
        sorted(ids, key=ids.get), arpa, alpha=alpha, beta=beta, unk_score_offset=offset
    )
    with np.load(scores) as clips:
        for name, logits in clips.items():
            text = decoder.decode(logits.astype(np.float32), beam_width=50)
            print(json.dumps({"id": name, "text": text}))


if __name__ == "__main__":
    main()
