"""Every benchmark runs, on tiny texts and in this process, and gives the table in the docs."""

import contextlib
import gzip
import importlib
import io
import itertools
import json
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import typer.main

from benchmarks import against, bench, sweep
from benchmarks.__main__ import SECTIONS, main
from rnnlm_cli.commands.app import app
from rnnlm_cli.settings.training import Settings
from tests.tools import CHINESE, ENGLISH, ROOT, write

COMMAND = typer.main.get_command(app)
MARKED_TABLE = re.compile(r"<!-- (\S+) -->\n(.*?)<!-- end -->", re.S)
# The amounts of work that no flag carries.
SMALL_AMOUNTS = {
    "baseline.WIDTH": 8,
    "generating.SAMPLES": 2,
    "generating.TYPED_CHARACTERS": 200,
    "inference.PAUSE_SECONDS": 0,
    "inference.TOKENS": 1,
    "learning.WINDOWS": (4,),
    "recognition.TIMINGS": 1,
    "recall.LARGEST_FILE": 300,
    "scale.VOCABULARIES": (20, 40),
    "scale.VOCABULARY_MEGABYTES": 0.02,
    "scale.CORPUS_MEGABYTES": (0.002, 0.004),
    "scale.CORPUS_VOCABULARY": 50,
    "sizes.TRAINING": ("--time", "1s"),
    "step.STEPS": 3,
    "transformer.CANDIDATES": 50,  # so that it trains with the sampled softmax
}


def tables_in(docs):
    pages = [page.read_text("utf-8") for page in docs.glob("*.md")]
    return dict(found for page in pages for found in MARKED_TABLE.findall(page))


def without(words, flag):
    """The words without a flag and its value, which must be one that `train` takes."""
    if flag not in words:
        return words
    place = words.index(flag)
    value = words[place + 1]
    Settings.checked({flag[2:]: value if flag == "--time" else json.loads(value)})
    return words[:place] + words[place + 2 :]


def shortened(words):
    """The same training, but with a narrow network, few steps and one process."""
    for flag in ("--time", "--epochs", "--hidden", "--workers"):
        words = without(words, flag)
    if "--init-from" not in words:
        words += ["--hidden", "8"]
    if "--batch-size" not in words:
        words += ["--batch-size", "64"]
    return [*words, "--epochs", "0.2"]


def run_here(words, env):
    """Stands in for `bench.run_process`."""
    module, *arguments = words
    with (
        contextlib.redirect_stdout(io.StringIO()) as printed,
        pytest.MonkeyPatch.context() as patch,
    ):
        if module == "rnnlm_cli":
            if arguments[0] == "train":
                arguments = shortened(arguments)
            if arguments[0] == "compare":
                arguments += ["--hidden", "16", "--epochs", "0.2"]
            assert not COMMAND.main(arguments, "rnnlm", standalone_mode=False)
        else:
            if module == "benchmarks.transformer":
                # Its clock moves on by 20 seconds at each look, so that it makes one step.
                clock = itertools.count(time.time(), 20)
                patch.setattr("benchmarks.transformer.time", SimpleNamespace(time=clock.__next__))
                patch.setattr("psutil.Process.create_time", lambda _: next(clock))
                patch.setattr("benchmarks.transformer.tune_process", lambda: None)
                arguments += ["--seconds", "30", "--width", "32", "--tokens", "128"]
            patch.setattr(sys, "argv", [module, *arguments])
            importlib.import_module(module).main()
    rows = [json.loads(line) for line in printed.getvalue().splitlines()]
    return bench.Timed(rows, seconds=1.0, megabytes=1.0)


def write_corpora():
    """Under the names that the benchmarks look for."""
    text = ENGLISH.read_text("utf-8")
    lines = text.splitlines(keepends=True)
    held_out = "".join(lines[:8])
    for folder in ("ptb", "corpora/novels"):
        write(f"{folder}/valid.txt", held_out)
        write(f"{folder}/test.txt", held_out)
    write("ptb/train.txt", "".join(f"<unk> {line}" for line in lines))
    write("corpora/novels/train.txt.gz", gzip.compress(text.encode()))
    write("corpora/books/tinyshakespeare.txt", text)

    characters = itertools.cycle("春江花月" + re.sub(r"\W", "", CHINESE.read_text("utf-8"))[:30])
    poems = ""
    for length, pairs in [(5, 2), (7, 2), (5, 4), (7, 4)] * 6:
        for mark in "，。" * pairs:
            poems += "".join(itertools.islice(characters, length)) + mark
        poems += "\n"
    write("corpora/zh/tang_poems.txt", poems)
    write("corpora/books/alice.pg11.txt", "Alice was beginning " + text)
    write("corpora/zh/three_kingdoms.utf8.txt", CHINESE.read_text("utf-8"))

    labels = ["<pad>", "|", *"THESA"]
    write("corpora/ctc/vocab.json", json.dumps({label: n for n, label in enumerate(labels)}))
    write("corpora/ctc/lm_train.novels.txt.gz", gzip.compress(text.upper().encode()))
    write("corpora/ctc/lm_train.earnings.txt", text.upper())
    write("corpora/asr/lm_train.libritts.txt", "".join(f"{n} {lines[n % 9]}" for n in range(200)))
    frames = 20 * np.eye(len(labels))[[0, *map(labels.index, "THE|SEA"), 0, 0]]
    for name in ("librispeech", "earnings"):
        np.savez(f"corpora/ctc/{name}.npz", **dict.fromkeys("abcdefghij", frames))
        said = "".join(f"{id_} THE SEA\n" for id_ in "abcdefghi") + "j THE TEA\n"
        write(f"corpora/ctc/{name}.ref.txt", said)


@pytest.fixture
def docs(tmp_path, monkeypatch):
    """A copy of the docs, which the benchmarks write to. They run on tiny corpora."""
    write_corpora()
    copy = shutil.copytree(ROOT / "docs", tmp_path / "docs")
    monkeypatch.setattr("benchmarks.__main__.DOCS", copy)
    monkeypatch.setattr(bench, "run_process", run_here)
    for name, amount in SMALL_AMOUNTS.items():
        monkeypatch.setattr(f"benchmarks.{name}", amount)
    threads = torch.get_num_threads()
    yield copy
    torch.set_num_threads(threads)
    torch.set_flush_denormal(False)


@pytest.mark.parametrize("name", SECTIONS)
def test_a_section_rewrites_its_own_table_in_the_same_shape(docs, capsys, name):
    if name == "web":
        pytest.skip("it downloads its peer, onnxruntime-web")
    if name == "decoding":
        pytest.importorskip("pyctcdecode")
        pytest.importorskip("kenlm")
    before = tables_in(docs)
    main([name, "--ptb", "ptb", "--corpora", "corpora", "--repeats", "1"])
    after = tables_in(docs)
    old, new = before.pop(name), after.pop(name)
    assert before == after and new != old and new in capsys.readouterr().out
    header, _, *rows = [line for line in new.splitlines() if line.startswith("|")]
    assert header == old.splitlines()[0]
    assert rows and all(row.count("|") == header.count("|") for row in rows)
    assert not re.search(r"\b(nan|inf|None)\b|Target|[≤≥]", new)


def test_every_marked_table_has_a_section():
    assert tables_in(ROOT / "docs").keys() == SECTIONS.keys()


def test_a_quick_run_prints_its_table_and_leaves_the_docs_alone(docs, capsys):
    def contents():
        return {path: path.read_bytes() for path in docs.rglob("*.*")}

    before = contents()
    main(["--quick", "--ptb", "ptb", "--repeats", "1"])
    assert "| PTB `stream` | 0.06 |" in capsys.readouterr().out and contents() == before


@pytest.mark.skipif(sys.platform == "win32", reason="the timer needs the resource module")
def test_a_real_process_gives_its_rows_and_what_it_took():
    timed = bench.run_module("json.tool", write("row.json", '{"a": 1}'), "--compact")
    assert timed["a"] == 1 and timed.seconds > 0 and timed.megabytes > 1
    with pytest.raises(SystemExit, match="failed"):
        bench.run_module("json.tool", "absent.json")


def test_a_sweep_compares_each_trial_with_the_plan_and_remembers_its_runs():
    write_corpora()
    command = [sys.executable, "-m", "benchmarks.sweep", "--corpora", Path("corpora").resolve()]
    command += ["--cases", "shakespeare:0.1", "--memory", Path("losses.json").resolve()]
    done = subprocess.run([*command, "lr=1e-9", "seed=0"], cwd=ROOT, capture_output=True, text=True)
    changes = dict(row.split(" | ")[:2] for row in done.stdout.splitlines())
    assert float(changes["lr=1e-09"].removesuffix("%")) > 1 and changes["seed=0"] == "+0.00%"
    assert len(json.loads(Path("losses.json").read_text())) == 2
    assert not set(sweep.LEFT_OUT.split()) & set(sweep.FITTED_ON.split())


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="it needs the repository's history")
def test_a_comparison_gives_each_commit_its_code_and_its_time(docs, monkeypatch, capsys):
    runs = []

    def recorded(words, env):
        if "--time" in words:
            has_code = Path(env["PYTHONPATH"], "rnnlm_cli").is_dir()
            runs.append(
                (has_code, env["PYTHONPATH"] == str(ROOT), words[words.index("--time") + 1])
            )
        return run_here(words, env)

    monkeypatch.setattr(bench, "run_process", recorded)
    against.main(["HEAD", "--corpora", "corpora", "--cases", "shakespeare:30", "--share", "0.5"])
    assert runs == [(True, False, "30.0s"), (True, True, "15.0s")]
    assert capsys.readouterr().out.splitlines()[1].startswith("shakespeare | ")
