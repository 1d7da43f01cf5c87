"""Bits a character with and without recall, beside two compressors."""

import bz2
import lzma
import sysconfig
from pathlib import Path

from benchmarks.bench import FP32, Bench, Table, rnnlm

_BOOKS = {
    "Tiny Shakespeare": "books/tinyshakespeare.txt",
    "Three Kingdoms": "zh/three_kingdoms.utf8.txt",
}
_HELD_OUT_FILES, LARGEST_FILE = 12, 60_000


def parts_of_book(text: str) -> list[str]:
    """To train on, to validate and to test: 90% of the lines, 5% and 5%."""
    lines = text.splitlines(keepends=True)
    first, second = len(lines) * 90 // 100, len(lines) * 95 // 100
    return ["".join(part) for part in (lines[:first], lines[first:second], lines[second:])]


def parts_of_code() -> list[str]:
    """Python's own source files. Those that are held out are spread evenly among them."""
    library = Path(sysconfig.get_paths()["stdlib"])
    left_out = {"test", "tests", "idle_test", "site-packages"}
    files = [
        file.read_text("utf-8", "replace")
        for file in sorted(library.rglob("*.py"))
        if not left_out & set(file.relative_to(library).parts)
        and 0 < file.stat().st_size < LARGEST_FILE
    ]
    gap = len(files) // _HELD_OUT_FILES
    valid, test = (files[first::gap][:_HELD_OUT_FILES] for first in (gap // 3, 2 * gap // 3))
    training = [file for file in files if file not in valid + test]
    return ["".join(part) for part in (training, valid, test)]


def beside_compressors(bench: Bench) -> Table:
    texts = {
        name: parts_of_book(bench.corpus(path).read_text("utf-8")) for name, path in _BOOKS.items()
    }
    columns = []
    for number, parts in enumerate([*texts.values(), parts_of_code()]):
        training, valid, test = (
            bench.write(f"recall{number}-{n}.txt", x) for n, x in enumerate(parts)
        )
        flags = ("--valid", valid, "--sequence", "stream", "--time", "100s", "--threads", 1, *FP32)
        run = bench.folder / f"recall{number}"
        if not run.exists():
            bench.train(run.name, training, *flags)
        plain, recalling = (
            rnnlm("eval", test, "--model", run, *more) for more in ([], ["--cache"])
        )
        bits = [plain["bits_per_character"], recalling["bits_per_character"]]
        for compress in (bz2.compress, lzma.compress):
            before, after = (
                len(compress(text.encode())) for text in (parts[0], parts[0] + parts[2])
            )
            bits.append(8 * (after - before) / len(parts[2]))
        columns.append([f"{value:.3f}" for value in bits])
    names = ("The model", "The model with `--cache`", "bzip2", "xz")
    return [("Bits a character", *texts, "Python code"), *zip(names, *columns, strict=True)]
