"""What is made from a text is no more open than the text, and no work or file is lost."""

import errno
import os
import re
import shutil
import stat
import sys
from pathlib import Path

import pytest

import rnnlm_cli
from rnnlm_cli.text.corpus.store import TokenStore
from rnnlm_cli.training import fitting, shrink
from rnnlm_cli.training.fit.loop import Trainer
from tests.tools import CASES, ENGLISH, QUICK, interrupt_at, write

PLAIN = CASES / "plain.txt"
has_modes = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes")


@pytest.fixture(autouse=True)
def _usual_umask():
    before = os.umask(0o022)
    yield
    assert os.umask(before) == 0o022


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


@has_modes
@pytest.mark.parametrize("closed", ["d", "d/a.txt"])
@pytest.mark.parametrize("rights", [0o700, 0o750, 0o755])
def test_runs_and_copies_are_as_open_as_their_text(cli, closed, rights):
    text = write("d/a.txt", ENGLISH.read_bytes())
    Path(closed).chmod(rights)
    Path("made/empty").mkdir(parents=True)
    rnnlm_cli.train("d", out="made/empty", hidden=8, epochs=0.1)
    cli("ngram", PLAIN, "--test", text, "--out", "made/ngram", "--arpa", "made/a.arpa")
    cli("train", PLAIN, "--init-from", "made/empty", "--epochs", 0.1, "--out", "made/child")
    cli("shrink", "-m", "made/empty", "--out", "made/small.rnnlm")
    cli("score", text, "-m", "made/ngram", "--out", write("made/old.csv", ""))
    cli("score", "-m", "made/ngram", "--out", "made/held-out.csv")
    cli("select", text, "--like", PLAIN, "--out", "made/kept.txt")
    found = {path: mode(path) & 0o044 for path in Path("made").rglob("[!.]*")}
    assert found == dict.fromkeys(found, rights & 0o044)


@has_modes
@pytest.mark.parametrize("rights", [0o600, 0o664, 0o444])
def test_a_replaced_file_keeps_its_mode(cli, own_run, rights):
    for command in (["score", "--out", "s.csv"], ["export", "--format", "html", "--out", "p.html"]):
        cli(*command)
        Path(command[-1]).chmod(rights)
        cli(*command)
        assert mode(command[-1]) == rights


def test_every_input_of_an_ngram_run_is_safe(cli):
    first, second = write("a.txt", PLAIN.read_bytes()), write("b.txt", "the sea\n")
    cli("ngram", first, second, "--out", "r")
    write(second, "it was edited\n")
    lists = write("n.tsv", "u\t-1\tthe sea\n")
    cli("rescore", lists, "-m", "r", "--out", second, status=2)
    assert second.read_text() == "it was edited\n"


@pytest.mark.parametrize(
    "flags", [["--format", "html", "--out", "index.html"], ["--out", "a.onnx"]]
)
def test_export_keeps_what_it_did_not_write(cli, word_run, flags):
    theirs = write(flags[-1], "<h1>Mine</h1>")
    cli("export", "-m", word_run, *flags, status=2)
    assert theirs.read_text() == "<h1>Mine</h1>"


@pytest.mark.parametrize("extra", [[], ["--with-ngram", "--max-size", "12kB"]])
def test_a_run_that_is_stopped_while_packing_only_packs_and_gives_the_same_bytes(
    cli, monkeypatch, extra
):
    command = ["train", ENGLISH, "--hidden", 16, "--epochs", 2, *extra, "--out"]
    cli(*command, "whole")
    with monkeypatch.context() as patch:
        interrupt_at(patch, 3)
        cli(*command, "parts", status=130)
    with monkeypatch.context() as patch:
        patch.setattr(fitting, "_pack", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        cli("train", "--resume", "--out", "parts", status=130)
    monkeypatch.setattr(Trainer, "step", None)
    cli("train", "--resume", "--out", "parts")
    assert Path("parts/model.rnnlm").read_bytes() == Path("whole/model.rnnlm").read_bytes()


def test_an_output_that_cannot_be_written_is_refused_before_the_work(cli, word_run, monkeypatch):
    monkeypatch.setattr(shrink, "find_texts", None)
    out = "n" * 248 + ".rnnlm"  # too long, even for root, with the ending of an unfinished file
    assert "Cannot write" in cli("shrink", "-m", word_run, "--out", out, status=2).err


def test_a_full_disk_is_named(cli, word_run, monkeypatch):
    def full(*_):
        raise OSError(errno.EFBIG, "File too large")

    monkeypatch.setattr(TokenStore, "write", full)
    assert re.search(r"Cannot write \S+: File too", cli("shrink", "-m", word_run, status=2).err)


def test_fine_tuning_keeps_the_limit_of_a_run_or_a_file(cli):
    cli("train", ENGLISH, "--tokenizer", "char", "--max-size", "8kB", "--epochs", 1, "--out", "a")
    cli("shrink", "-m", "a", "--max-size", "6kB", "--out", "small.rnnlm")
    alone = shutil.copy("a/model.rnnlm", "alone.rnnlm")
    for parent, limit in [("a", 8000), (alone, 8000), ("small.rnnlm", 6000)]:
        summary = cli("train", PLAIN, "--init-from", parent, "--epochs", 2, "--json").json
        assert summary["saved_bytes"] <= limit


@pytest.mark.parametrize("flags", [[], ["--tokenizer", "char"], ["--with-ngram"], QUICK[:2]])
def test_the_least_size_that_is_stated_works_and_so_do_larger_ones(cli, flags):
    command = ["train", PLAIN, "--epochs", 0.05, *flags, "--json", "--max-size"]
    least = float(re.search(r"at least ([\d.]+)kB", cli(*command, "1kB", status=2).err)[1])
    for size in (least, least + 0.1, least + 0.3, least + 1):
        assert cli(*command, f"{size:.1f}kB").json["saved_bytes"] <= 1000 * size
