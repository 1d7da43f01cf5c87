"""No output destroys an input, and a run tells nobody where it was made."""

import os
import shutil
from pathlib import Path

import pytest

from tests.tools import CASES, QUICK, finish, start, write

PLAIN = (CASES / "plain.txt").read_bytes()


@pytest.fixture
def rescore(cli):
    """Writes the winners to a file, with a model of the folder `texts`."""
    write("texts/a.txt", PLAIN)
    cli("ngram", "texts", "--valid", write("v.txt", "the fox\n"), "--out", "a")
    write("list.tsv", "u\t-1\tthe fox\n")

    def run(out, *flags, model="a", status=2):
        before = Path(out).read_bytes() if Path(out).exists() else None
        err = cli("rescore", "list.tsv", "-m", model, "--out", out, *flags, status=status).err
        assert not status or before == (Path(out).read_bytes() if Path(out).exists() else None)
        return err

    return run


def test_a_models_text_is_safe_under_any_name(rescore):
    os.link("texts/a.txt", "hard.txt")
    Path("soft.txt").symlink_to("texts/a.txt")
    Path("there").symlink_to("texts")
    for out in ["texts/a.txt", "a/../texts/a.txt", "hard.txt", "soft.txt", "there/a.txt", "v.txt"]:
        assert "was made from" in rescore(out)
    write("texts/a.txt", PLAIN + b"a line that was added later\n")
    assert "was made from" in rescore("texts/a.txt")


def test_it_is_still_safe_when_it_or_the_run_has_moved(rescore):
    Path("deep").mkdir()
    shutil.move("a", "deep/a")
    write("texts/a.txt", PLAIN + b"a line that was added later\n")
    assert "was made from" in rescore(shutil.move("texts/a.txt", "b.txt"), model="deep/a")


def test_so_are_inputs_and_the_files_of_any_run(cli, rescore):
    cli("ngram", write("other.txt", "a map\n" * 9), "--tokenizer", "a", "--out", "b")
    fit = write("fit.txt", "the map\n")
    assert "also an input" in rescore("list.tsv")
    assert "also an input" in rescore(fit, "--mix", "b", "--fit-on", fit)
    assert "was made from" in rescore("other.txt", "--mix", "b")
    assert "was made from" in rescore("texts/a.txt", model="b")
    for out in ("a/model.rnnlm", "b/valid.txt", "a/test.txt"):
        assert "a file of the run" in rescore(out)
    for out in ("b/run.json", "other.txt", "texts/a.txt"):
        cli("ngram", "other.txt", "--tokenizer", "a", "--arpa", out, status=2)
    assert not Path("runs/other-ngram").exists()


def test_any_other_file_is_replaced(rescore):
    for out in ("old.txt", "texts/new.txt", "a/notes.txt"):
        rescore(write(out, "before"), status=0)
        assert Path(out).read_text() == "u the fox\n"


def test_a_parents_text_and_standard_input_are_safe(cli):
    table = write("t.csv", b"text\n" + PLAIN.replace(b",", b""))
    cli("train", table, *QUICK, "--out", "a")
    cli("train", write("new.txt", "a map\nthe fox\n"), "--init-from", "a", "--epochs", 1)
    shutil.rmtree("a")
    assert "was made from" in cli("score", "new.txt", "--out", table, status=2).err
    with write("in.csv", "the fox\n").open() as stdin:
        assert "also an input" in finish(start("score", "-", "--out", "in.csv", stdin=stdin), 2)[1]


def test_a_run_holds_no_absolute_path_and_moves_with_its_corpus(cli, tmp_path, monkeypatch):
    home = tmp_path / "home" / "mara"
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("USERPROFILE", str(home))
    corpus = write(home / "texts" / "a.txt", PLAIN).parent
    write(corpus / "skip.md", "no")
    flags = [corpus, "--exclude", corpus / "*.md"]
    cli("train", *flags, *QUICK, "--out", home / "a")
    cli("train", "--init-from", home / "a", "--epochs", 0.1, "--out", tmp_path / "b")
    cli("ngram", *flags, "--tokenizer", home / "a", "--out", tmp_path / "c")
    for file in [*home.glob("a/*"), *tmp_path.glob("[bc]/*")]:
        assert b"mara" not in file.read_bytes() and tmp_path.name.encode() not in file.read_bytes()
    cli("train", *flags, "--config", "b/config.toml", "--init-from", home / "a")
    assert cli("runs", ".", "--json").rows[0]["corpus"] == [str(corpus)]

    shutil.move(home, "moved")
    assert "same text" in cli("train", "--init-from", "moved/a", "--epochs", 0.1).err
