"""Decoding wav2vec2's real outputs beside pyctcdecode with KenLM, and stepping a word at a time."""

import functools
import importlib.util
import itertools
import tempfile
from pathlib import Path

import jiwer

import rnnlm_cli
from benchmarks.bench import FP32, Bench, Table, rnnlm, run_module
from benchmarks.inference import median_rates

_FRAMES_PER_SECOND = 50
STEPS = 100  # words that each of 64 states advances by
# The text to learn from, the time for it, and the peer's best of seven settings on these clips.
_SETS = {
    "librispeech": ("lm_train.novels.txt.gz", "5m", (0.3, 1, -10)),
    "earnings": ("lm_train.earnings.txt", "2m", (0.7, 1.5, -3)),
}


@functools.cache
def _model(bench: Bench, clips: str) -> str:
    """With --resume, a run that an earlier --keep has kept is used again."""
    text, time, _ = _SETS[clips]
    return bench.train(clips, bench.corpus(f"ctc/{text}"), *FP32, "--time", time, "--resume")["run"]


def decoding(bench: Bench) -> Table:
    if not all(map(importlib.util.find_spec, ("pyctcdecode", "kenlm"))):
        raise SystemExit("This section needs: pip install --no-deps kenlm pyctcdecode pygtrie")
    table: Table = [("Clips", "Decoder", "Word errors", "Change, 95% interval", "Times real time")]
    for name, (text, time, weights) in _SETS.items():
        clips = bench.corpus(f"ctc/{name}.npz")
        labels = bench.corpus("ctc/vocab.json")
        truth = bench.corpus(f"ctc/{name}.ref.txt")
        command = ("rnnlm_cli", "decode", clips, "--model", _model(bench, name), "--json")
        tuned = run_module(*command, "--reference", truth, "--tune")
        flags = ("--lm-weight", tuned["lm_weight"], "--word-bonus", tuned["word_bonus"])
        ours = run_module(*command, *flags)  # for the time; the errors are cross-validated

        # With --valid, the trigram learns from the whole text. It is the one that lmplz makes.
        arpa = bench.folder / f"{name}.arpa"
        words = ("--tokenizer", "word", "--min-count", 1)
        held_out = (
            "--valid",
            Path(_model(bench, name), "valid.txt"),
            "--out",
            Path(tempfile.mkdtemp(dir=bench.folder), "trigram"),
        )
        rnnlm("ngram", bench.corpus(f"ctc/{text}"), *words, "--order", 3, "--arpa", arpa, *held_out)
        peer = run_module("benchmarks.peer_decoder", clips, labels, arpa, *weights)
        said = dict(line.split(" ", 1) for line in truth.read_text("utf-8").splitlines())
        wer = jiwer.wer([said[row["id"]] for row in peer.rows], [row["text"] for row in peer.rows])

        seconds = ours["frames"] / _FRAMES_PER_SECOND
        interval = f"{tuned['wer_change_low']:+.2f} to {tuned['wer_change_high']:+.2f}"
        table += [
            (name, "Greedy", f"{tuned['wer_before']:.2f}%", "", ""),
            ("", "pyctcdecode, KenLM trigram", f"{wer:.2%}", "", f"{seconds / peer.seconds:.0f}"),
            (
                "",
                f"`rnnlm decode`, `--time {time}`",
                f"{tuned['wer_after']:.2f}%",
                interval,
                f"{seconds / ours.seconds:.0f}",
            ),
        ]
    return table


def stepping(bench: Bench) -> Table:
    run = _model(bench, "librispeech")
    model = rnnlm_cli.load(run)
    text = Path(run, "valid.txt").read_text("utf-8")
    words = list(itertools.islice(itertools.cycle(text.split()), 64 * STEPS))

    def singly() -> float:
        state = model.start()
        for word in words[: 10 * STEPS]:
            _, state = model.advance(state, word)
        return 10 * STEPS

    def together() -> float:
        states = [model.start()] * 64
        for step in range(STEPS):
            states = [state for _, state in model.advance_batch(states, words[step::STEPS])]
        return len(words)

    one, many = median_rates(singly, together)
    return [
        ("The `librispeech` model", "Words a second"),
        ("`advance`", f"{one:,.0f}"),
        ("`advance_batch`, 64 at once", f"{many:,.0f}"),
    ]
