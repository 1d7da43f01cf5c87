"""Fits the weights of the word confidences: `python -m benchmarks.confidence_weights CORPORA RUNS`

It learns from every second clip, and measures on the others. RUNS is a folder for the two language
models, as for `--keep`.
"""

import sys
from pathlib import Path
from unittest import mock

import numpy as np

import rnnlm_cli
from benchmarks.bench import DOCS, Bench
from benchmarks.recognition import SETS, area_under_curve, judged, language_model, references
from rnnlm_cli.arrays import Floats, Mask
from rnnlm_cli.recognition import transcript

_NEWTON_STEPS = 15


def examples(bench: Bench, name: str, half: int) -> tuple[Floats, Mask]:
    """Each word's clues with a 1 for the bias, and whether the word is right."""
    model = rnnlm_cli.load(language_model(bench, name))
    said = references(bench, name)
    words = {}
    clues_as_confidence = mock.patch.object(transcript, "confidence", transcript.clues)
    with clues_as_confidence, np.load(bench.corpus(f"ctc/{name}.npz")) as clips:
        for id_ in sorted(said)[half::2]:
            stream = model.decoder(bench.corpus("ctc/vocab.json"))
            stream.feed(clips[id_])
            words[id_] = [(word.word, word.confidence) for word in stream.finish().words]
    clues, is_right = judged(words, said)
    return np.column_stack([clues, np.ones(len(clues))]), is_right


def logistic_regression(inputs: Floats, is_right: Mask) -> Floats:
    weights = np.zeros(inputs.shape[1])
    for _ in range(_NEWTON_STEPS):
        p = 1 / (1 + np.exp(-inputs @ weights))
        weights += np.linalg.solve(inputs.T * p * (1 - p) @ inputs, inputs.T @ (is_right - p))
    return weights


def main() -> None:
    corpora, runs = map(Path, sys.argv[1:])
    bench = Bench(ptb=Path(), corpora=corpora, repeats=1, folder=runs, docs=DOCS, quick=True)
    inputs, marks = zip(*(examples(bench, name, 0) for name in SETS), strict=True)
    weights = logistic_regression(np.concatenate(inputs), np.concatenate(marks))
    for name, weight in zip([*transcript.Clues._fields, "bias"], weights, strict=True):
        print(f"{name}: {weight:.2f}")
    for name in SETS:
        held_out, is_right = examples(bench, name, 1)
        print(f"{name}, the other clips: area {area_under_curve(held_out @ weights, is_right):.3f}")


if __name__ == "__main__":
    main()
