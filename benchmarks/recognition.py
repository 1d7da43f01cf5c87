"""Decoding wav2vec2's real outputs beside pyctcdecode with KenLM, and the word confidences."""

import functools
import importlib.util
import itertools
import json
import math
import re
import statistics
from pathlib import Path

import jiwer
import numpy as np

from benchmarks.bench import FP32, Bench, Table, rnnlm, run_module
from rnnlm_cli.arrays import Floats, Mask, log_softmax

_FRAMES_PER_SECOND = 50
TIMINGS = 7
_BANDS = (0, 0.3, 0.6, 0.9, 1)  # of confidence
# The text to learn from, the time for it, and the peer's best of seven settings on these clips.
SETS = {
    "librispeech": ("lm_train.novels.txt.gz", "5m", (0.3, 1, -10)),
    "earnings": ("lm_train.earnings.txt", "2m", (0.7, 1.5, -3)),
}


@functools.cache
def language_model(bench: Bench, clips: str) -> str:
    """With --resume, a run that an earlier --keep has kept is used again."""
    text, time, _ = SETS[clips]
    return bench.train(clips, bench.corpus(f"ctc/{text}"), *FP32, "--time", time, "--resume")["run"]


def _decode(bench: Bench, clips: str) -> tuple[object, ...]:
    scores = bench.corpus(f"ctc/{clips}.npz")
    labels = bench.corpus("ctc/vocab.json")
    return (
        "rnnlm_cli",
        "decode",
        scores,
        "--labels",
        labels,
        "-m",
        language_model(bench, clips),
        "--json",
    )


def references(bench: Bench, clips: str) -> dict[str, str]:
    lines = bench.corpus(f"ctc/{clips}.ref.txt").read_text("utf-8").splitlines()
    return dict(line.split(" ", 1) for line in lines)


def _trigram(bench: Bench, clips: str) -> Path:
    """With --valid, it learns from the whole text. It is the one that lmplz makes."""
    arpa = bench.folder / f"{clips}.arpa"
    if not arpa.exists():
        text = bench.corpus(f"ctc/{SETS[clips][0]}")
        valid = Path(language_model(bench, clips), "valid.txt")
        flags = ("--tokenizer", "word", "--min-count", 1, "--valid", valid, "--arpa", arpa)
        rnnlm("ngram", text, *flags, "--out", bench.folder / f"{clips}-trigram")
    return arpa


def decoding(bench: Bench) -> Table:
    if not all(map(importlib.util.find_spec, ("pyctcdecode", "kenlm"))):
        raise SystemExit("This section needs: pip install --no-deps kenlm pyctcdecode pygtrie")
    speeds = ("Times real time, one core", "Two cores")
    table: Table = [("Clips", "Decoder", "Word errors", "Change, 95% interval", *speeds)]
    for name, (_, time, weights) in SETS.items():
        command = _decode(bench, name)
        tuned = run_module(*command, "--reference", bench.corpus(f"ctc/{name}.ref.txt"), "--tune")
        flags = ("--lm-weight", tuned["lm_weight"], "--word-bonus", tuned["word_bonus"])
        files = (bench.corpus(f"ctc/{name}.npz"), bench.corpus("ctc/vocab.json"))
        peer_command = ("benchmarks.peer_decoder", *files, _trigram(bench, name))
        our_speeds, peer_speeds = [], []
        for cores in (1, 2):
            limit = {"OPENBLAS_NUM_THREADS": str(cores)}
            ours, peers = [], []
            for _ in range(TIMINGS):
                ours.append(run_module(*command, *flags, "--threads", cores, env=limit))
                peers.append(run_module(*peer_command, cores, *weights, env=limit))
            seconds = tuned["frames"] / _FRAMES_PER_SECOND
            for runs, found in ((ours, our_speeds), (peers, peer_speeds)):
                found.append(f"{seconds / statistics.median(run.seconds for run in runs):.0f}")

        said, rows = references(bench, name), peers[0].rows
        wer = jiwer.wer([said[row["id"]] for row in rows], [row["text"] for row in rows])
        interval = f"{tuned['wer_change_low']:+.2f} to {tuned['wer_change_high']:+.2f}"
        errors = f"{tuned['wer_after']:.2f}%"
        table += [
            (name, "Greedy", f"{tuned['wer_before']:.2f}%", "", "", ""),
            ("", "pyctcdecode, KenLM trigram", f"{wer:.2%}", "", *peer_speeds),
            ("", f"`rnnlm decode`, `--time {time}`", errors, interval, *our_speeds),
        ]
    return table


def confidences(bench: Bench) -> Table:
    bands = [f"{low} to {high}" for low, high in itertools.pairwise(_BANDS)]
    table: Table = [("Clips", "Area, greedy", "Area", "Calibration error", *bands)]
    ids = json.loads(bench.corpus("ctc/vocab.json").read_text("utf-8"))
    for name in SETS:
        said = references(bench, name)
        with np.load(bench.corpus(f"ctc/{name}.npz")) as clips:
            greedy = {
                id_: _greedy_words(clip, sorted(ids, key=ids.get)) for id_, clip in clips.items()
            }
        decoded = {
            row["id"]: [(word["word"], word["confidence"]) for word in row["words"]]
            for row in run_module(*_decode(bench, name))["transcripts"]
        }
        values, is_right = judged(decoded, said)
        tenths = np.minimum(9, (10 * values).astype(int))
        error = np.abs(np.bincount(tenths, values - is_right)).sum() / len(values)
        in_bands = (np.digitize(values, _BANDS[1:-1]) == band for band in range(len(bands)))
        shares = [f"{is_right[w].mean():.0%} of {w.sum():,}" if w.any() else "" for w in in_bands]
        areas = area_under_curve(*judged(greedy, said)), area_under_curve(values, is_right)
        table.append((name, *(f"{value:.3f}" for value in (*areas, error)), *shares))
    return table


def _greedy_words(logits: Floats, labels: list[str]) -> list[tuple[str, float]]:
    """Each with the product of its frames' probabilities, up to where the next word begins."""
    log_probs = log_softmax(logits.astype(np.float64))
    path = "".join(
        labels[label] if len(labels[label]) == 1 else "_" for label in log_probs.argmax(1)
    )
    words = []
    for found in re.finditer(r"[^|]+\|*", path):
        word = re.sub(r"(.)\1+", r"\1", found[0]).replace("_", "").rstrip("|")
        if word:
            words.append((word, math.exp(log_probs[found.start() : found.end()].max(1).sum())))
    return words


def judged(words: dict[str, list[tuple[str, float]]], said: dict[str, str]) -> tuple[Floats, Mask]:
    """Each word's confidence, and whether it is right."""
    is_right = []
    for id_, pairs in words.items():
        marks = np.zeros(len(pairs), bool)
        for chunk in jiwer.process_words(said[id_], " ".join(w for w, _ in pairs)).alignments[0]:
            marks[chunk.hyp_start_idx : chunk.hyp_end_idx] = chunk.type == "equal"
        is_right.append(marks)
    values = [value for pairs in words.values() for _, value in pairs]
    return np.array(values), np.concatenate(is_right)


def area_under_curve(values: Floats, is_right: Mask) -> float:
    """How often a right word has a higher value than a wrong one."""
    return float(np.sign(values[is_right, None] - values[~is_right]).mean() + 1) / 2
