"""Other corpora, beside an earlier release of rnnlm. Both get only `--time`, in fp32."""

import statistics
from pathlib import Path

from benchmarks.bench import FP32, ROOT, Bench, Table, Timed, rnnlm, run_module

_SHORT = {
    "Names": "names/names.txt",
    "Tang poems": "zh/tang_poems.txt",
    "Three Kingdoms": "zh/three_kingdoms.utf8.txt",
    "Molecules": "molecules/chembl_50k.smi.gz",
}


def _folders(bench: Bench) -> tuple[Path, Path]:
    if not (bench.corpora and bench.release):
        raise SystemExit("This section needs --corpora and --release.")
    return bench.corpora, bench.release


def _valid(run: Timed, key: str) -> float:
    return rnnlm("eval", Path(run["run"], "valid.txt"), "--model", run["run"])[key]


def novels(bench: Bench) -> Table:
    corpora, release = _folders(bench)
    table: Table = [("Novels, 27 MB", "Seconds", "Bits a character", "Size", "Target")]

    def add(name: str, run: Timed, target: str = "") -> None:
        size = sum(file.stat().st_size for file in Path(run["run"]).glob("*.safetensors"))
        bits = _valid(run, "bits_per_character")
        table.append((name, f"{run.seconds:.0f}", f"{bits:.3f}", f"{size / 1e6:.0f} MB", target))

    text = corpora / "novels"
    add("`ngram --order 5`", rnnlm("ngram", text, "--order", 5, "--out", bench.folder / "5-gram"))
    add("f60558f, `--time 5m`", bench.train("old", text, *FP32, "--time", "5m", release=release))
    add("`--time 2m`", bench.train("new", text, *FP32, "--time", "2m"), "≤ f60558f")
    both = bench.train("both", text, *FP32, "--time", "2m", "--with-ngram")
    add("`--time 2m --with-ngram`", both, "≤ 1.60")
    return table


def short_runs(bench: Bench) -> Table:
    corpora, release = _folders(bench)
    table: Table = [("Text", "f60558f in 1 min", "This version in 30 s")]
    for name, file in _SHORT.items():
        old = bench.train(f"{name}-old", corpora / file, *FP32, "--time", "1m", release=release)
        flags = (*FP32, "--time", "30s", "--tokenizer", old["run"])  # and so the same split
        runs = [bench.train(f"{name}-{n}", corpora / file, *flags) for n in range(bench.repeats)]
        median = statistics.median(_valid(run, "perplexity") for run in runs)
        table.append((name, f"{_valid(old, 'perplexity'):.4g}", f"{median:.4g}"))
    return table


def small_texts(bench: Bench) -> Table:
    """With no `--time`, the plan and the result do not depend on the machine's speed."""
    corpora, release = _folders(bench)
    table: Table = [("Text, with no flags", "f60558f", "This version", "Change", "Target")]
    for name, text in [
        ("A tenth of PTB", bench.tenth()),
        ("Alice", corpora / "books/alice.pg11.txt"),
    ]:
        old = bench.train(f"{name}-old", text, *FP32, release=release)
        new = bench.train(name, text, *FP32, "--tokenizer", old["run"])
        before, now = (_valid(run, "perplexity") for run in (old, new))
        table.append((name, f"{before:.1f}", f"{now:.1f}", f"{now / before - 1:+.1%}", "−5%"))
    return table


def rates(bench: Bench) -> Table:
    """The two releases take turns, so that both meet the same machine: the median of eleven."""
    _, release = _folders(bench)
    env = {"PYTHONPATH": str(ROOT / "benchmarks")}
    table: Table = [("Model", "Work", "f60558f", "This version", "Ratio", "Target")]
    for name, text, flags in [
        ("PTB words, width 160", bench.ptb, ("--hidden", 160, "--epochs", 0.3)),
        (
            "Shakespeare characters, width 128",
            bench.shakespeare()[0],
            ("--hidden", 128, "--epochs", 0.5, "--tokenizer", "char"),
        ),
    ]:
        flags += ("--sequence", "stream")
        runs = {
            code: bench.train(name + code.name, text, *flags, release=code)["run"]
            for code in (release, ROOT)
        }
        scored = bench.folder / "scored.txt"
        scored.write_text(Path(runs[ROOT], "valid.txt").read_text()[:80_000])
        turns = [
            [
                run_module("rate", run, scored, folder=code, env=env).rows[0]
                for code, run in runs.items()
            ]
            for _ in range(11)
        ]
        for work in turns[0][0]:
            old, new = (statistics.median(turn[i][work] for turn in turns) for i in (0, 1))
            table.append((name, work, f"{old:,.0f}", f"{new:,.0f}", f"{new / old:.0%}", "≥ 80%"))
    return table
