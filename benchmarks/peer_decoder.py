"""pyctcdecode with KenLM: `python -m benchmarks.peer_decoder SCORES LABELS ARPA CORES WEIGHTS`

WEIGHTS are alpha, beta and the offset for unknown words. It prints a line of JSON for each clip.
"""

import json
import multiprocessing
import sys
from pathlib import Path

import numpy as np
from pyctcdecode import build_ctcdecoder


def main() -> None:
    scores, vocabulary, arpa, cores, *weights = sys.argv[1:]
    alpha, beta, offset = map(float, weights)
    ids = json.loads(Path(vocabulary).read_text("utf-8"))
    decoder = build_ctcdecoder(
        sorted(ids, key=ids.get), arpa, alpha=alpha, beta=beta, unk_score_offset=offset
    )
    with np.load(scores) as clips:
        logits = {name: clip.astype(np.float32) for name, clip in clips.items()}
    if cores == "1":
        texts = [decoder.decode(clip, beam_width=50) for clip in logits.values()]
    else:
        with multiprocessing.get_context("fork").Pool(int(cores)) as pool:
            texts = decoder.decode_batch(pool, list(logits.values()), beam_width=50)
    for name, text in zip(logits, texts, strict=True):
        print(json.dumps({"id": name, "text": text}))


if __name__ == "__main__":
    main()
