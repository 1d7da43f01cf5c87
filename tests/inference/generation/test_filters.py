import itertools
import re
import shutil
from pathlib import Path

import pytest

import rnnlm_cli
from rnnlm_cli.text.corpus.seen import hashes_of
from tests.tools import ENGLISH, FIXTURES, QUICK, random_model, write

EVERY = {"".join(letters) for letters in itertools.product("abc", repeat=3)}
KNOWN = sorted(EVERY)[::2]
DRAW = ["--pattern", "[abc]{3}", "--temperature", 9, "--seed", 0, "--json"]


def texts(result):
    return [row["text"] for row in result.rows]


@pytest.mark.parametrize("command", [["train", *QUICK], ["ngram"]])
@pytest.mark.parametrize("sequence", ["line", "paragraph", "stream"])
def test_a_moved_run_gives_every_new_text_once_and_then_stops(cli, command, sequence):
    corpus = write("abc.txt", ("\n\n" if sequence == "paragraph" else "\r\n").join(KNOWN).upper())
    cli(
        *command, corpus, "--tokenizer", "char", "--lowercase", "--sequence", sequence, "--out", "r"
    )
    corpus.unlink()
    shutil.move("r", "moved")
    assert Path("moved/sequences.hashes").stat().st_size == 4 * len(KNOWN)
    result = cli("sample", "-m", "moved", "--new", "--unique", "--count", 20, *DRAW, status=2)
    assert sorted(texts(result)) == sorted(EVERY - set(KNOWN))
    assert "no more to give after 13 of 20" in result.err and "in the training text" in result.err


def test_filters_keep_the_order_of_plain_sampling_and_count_what_they_drop(cli):
    cli("ngram", write("abc.txt", "\n".join(KNOWN)), "--tokenizer", "char", "--out", "r")
    plain = texts(cli("sample", "-m", "r", "--count", 200, *DRAW))
    result = cli("sample", "-m", "r", "--unique", "--count", 20, *DRAW)
    assert texts(result) == list(dict.fromkeys(plain))[:20]
    assert f"{plain.index(texts(result)[-1]) + 1 - 20} repeated" in result.err
    beam = cli("sample", "-m", "r", "--new", "--beam", 30, *DRAW[:2], "--json")
    assert set(texts(beam)) == EVERY - set(KNOWN)
    greedy = cli("sample", "-m", "r", "--unique", "--count", 2, "--temperature", 0, status=2)
    assert "always give the same text" in greedy.err


def test_fine_tuning_remembers_the_parents_text(cli):
    flags = ["--epochs", 1, "--sequence", "line"]
    cli("train", write("a.txt", "\n".join(KNOWN)), *flags, "--hidden", 8, "--out", "a")
    more = sorted(EVERY - set(KNOWN))
    cli("train", write("b.txt", "\n".join(more[1:])), *flags, "--init-from", "a", "--out", "b")
    assert set(texts(cli("sample", "-m", "b", "--new", "--count", 5, *DRAW))) == {more[0]}


def test_without_hashes_the_corpus_serves_only_while_it_is_unchanged(cli):
    corpus = write("abc.txt", "\n".join(KNOWN))
    cli("ngram", corpus, "--tokenizer", "char", "--out", "r", "--arpa", "r.arpa")
    Path("r/sequences.hashes").unlink()
    command = ["sample", "-m", "r", "--new", "--count", 40, *DRAW]
    assert not set(texts(cli(*command))) & set(KNOWN)
    write(corpus, "\n".join(KNOWN[1:]))
    assert "has changed" in cli(*command, status=2).err
    corpus.unlink()
    assert "no longer there" in cli(*command, status=2).err
    assert "needs a run folder" in cli("sample", "-m", "r.arpa", "--new", status=2).err


def test_the_hash_of_a_sequence_never_changes():
    found = hashes_of(random_model().tokenizer.encode(["a b", "b a", "", "a b"])).tolist()
    assert found[:2] == [2547998499, 1241326650] and found[3] == found[0] != found[2]


def test_accept_is_the_users_own_test(word_run):
    model = rnnlm_cli.load(word_run)
    found = model.sample("the", count=7, seed=0, max_tokens=9, accept=lambda text: " a" in text)
    assert len(found) == 7 and all(" a" in sample.text for sample in found)
    with pytest.warns(rnnlm_cli.RnnlmWarning, match="2,000 not accepted"):
        assert model.sample(max_tokens=2, accept=lambda text: False) == []


def test_finished_tells_an_end_from_a_cut(cli, word_run):
    rows = cli(
        "sample", "-m", word_run, "--count", 60, "--max-tokens", 6, "--seed", 0, "--json"
    ).rows
    assert {row["finished"] for row in rows} == {True, False}
    assert all(len(row["text"].split()) + row["finished"] == row["tokens"] for row in rows)


def test_a_format_1_run_knows_its_text_only_from_the_corpus(cli):
    run, line = FIXTURES / "v1/recurrent", ENGLISH.read_text().splitlines()[2]
    command = ["sample", "-m", run, "--new", "--prompt", line, "--pattern", re.escape(line)]
    assert "harbour.en.txt, is no longer there" in cli(*command, status=2).err
    shutil.copy(ENGLISH, ".")
    assert "in the training text" in cli(*command, status=2).err
    assert cli("sample", "-m", run, "--new").out
    assert "Train again" in cli("sample", "-m", FIXTURES / "v1/ngram", "--new", status=2).err


def test_new_knows_the_corpus_of_a_format_1_parent_or_says_that_it_cannot(cli):
    shutil.copy(ENGLISH, ".")
    line, text = ENGLISH.read_text().splitlines()[2], write("new.txt", "the sea\nthe boat\n" * 30)
    cli("train", text, "--init-from", FIXTURES / "v1/recurrent", "--epochs", 0.1, "--out", "b")
    cli("train", text, "--init-from", "b", "--epochs", 0.1, "--out", "c")
    command = ["sample", "-m", "c", "--new", "--prompt", line, "--pattern", re.escape(line)]
    assert "in the training text" in cli(*command, status=2).err
    Path(ENGLISH.name).unlink()
    assert "cannot rule out copies" in cli(*command).err


def test_new_drops_empty_samples_and_counts_those_that_were_cut_off(cli, word_run):
    assert "2,000 empty" in cli("sample", "-m", word_run, "--new", "--pattern", "()", status=2).err
    done = cli("sample", "-m", word_run, "--new", "--count", 5, "--max-tokens", 1, "--seed", 0)
    assert "5 were cut off" in done.err
