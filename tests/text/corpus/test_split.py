"""Held-out text is held out, and is a fair share."""

import random
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rnnlm_cli.events import Watcher
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.text.corpus.copy import Copy, Parts
from rnnlm_cli.text.corpus.split import Split, fair_split, held_out_spans
from tests.tools import CASES, ENGLISH, FIXTURES, QUICK, write

MODES = ["line", "paragraph", "stream"]
NUMBERED = "".join(f"line {n} of the text\n" + "\n" * (n % 3 == 0) for n in range(1500))


def held_out(run):
    return [Path(run, f"{part}.txt").read_text("utf-8") for part in ("valid", "test")]


def words(size, seed=0, glue=" "):
    return glue.join(random.Random(seed).choices(["the", "sea", "old", "boat", "海"], k=size // 4))


@given(
    st.lists(st.sampled_from([0, 1, 3, 20, 900]), min_size=3, max_size=60).filter(
        lambda sizes: sum(map(bool, sizes)) > 2
    ),
    st.sampled_from(MODES),
    st.integers(0, 9),
)
def test_every_character_lands_in_exactly_one_part(sizes, mode, seed):
    text = "".join("aé海 " * size + "\n" for size in sizes)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        copy = Copy([write(folder / "in", text)], Settings(), folder / "all", Watcher())
        split = Split(seed=seed, sequence=mode, parts=["valid", "test"], keeps_copies_together=True)
        spans = held_out_spans(copy, fair_split(copy, split))
        made = Parts({"train": copy}, spans, folder, split.mode, Watcher())
        parts = [made.texts[part].read_text("utf-8") for part in ["train", *made.held_out]]
    assert Counter("".join("".join(parts).split())) == Counter("".join(text.split()))
    assert parts[0].strip()


UNEVEN = {
    "a book on each line": "".join(words(60_000, n) + "\n" for n in range(3)),
    "fasta": "".join(f">seq{n}\n{words(40_000, n, '')}\n" for n in range(3)),
    "one line": words(100_000),
    "one giant among short lines": "hello there\n" * 300 + words(150_000) + "\n",
    "no blank lines": "the sea is old\n" * 5000,
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", UNEVEN)
def test_each_held_out_part_is_a_twentieth_of_the_text(cli, name, mode):
    flags = ["--tokenizer", "char", "--sequence", mode, "--order", 1]
    cli("ngram", write("c.txt", UNEVEN[name]), *flags, "--out", "r")
    assert all(0.038 < len(part) / len(UNEVEN[name]) < 0.062 for part in held_out("r"))


@pytest.mark.parametrize("mode", ["line", "stream"])
def test_a_sorted_corpus_is_held_out_from_all_over(cli, mode):
    corpus = write("sorted.txt", "".join(f"{n:04}\n" for n in range(4000)))
    cli("ngram", corpus, "--sequence", mode, "--out", "r")
    assert all({line[0] for line in part.split()} == set("0123") for part in held_out("r"))


@pytest.mark.parametrize(
    "child",
    [
        ["train", "--init-from", "parent", "--epochs", 0.1],
        ["train", "--init-from", "parent", "--epochs", 0.1, "--seed", 3, "--sequence", "stream"],
        ["train", "--tokenizer", "parent/tokenizer.json", *QUICK],
        ["ngram", "--tokenizer", "parent", "--sequence", "paragraph"],
    ],
)
def test_a_run_on_the_same_text_takes_its_parents_split(cli, child):
    flags = ["--tokenizer", "char", "--sequence", "line", "--hidden", 4, "--epochs", 0.1]
    cli("train", write("c.txt", NUMBERED), "--seed", 7, *flags, "--out", "parent")
    cli(*child, write("saved again.txt", NUMBERED.replace("\n", "\r\n")), "--out", "child")
    assert [p.split() for p in held_out("child")] == [p.split() for p in held_out("parent")]


def test_a_parent_in_format_1_lends_its_split_too(cli):
    parent = shutil.copytree(FIXTURES / "v1/recurrent", "parent")
    cli("ngram", ENGLISH, "--tokenizer", parent, "--seed", 5, "--out", "child")
    assert held_out("child") == held_out("parent")


def test_a_mixed_model_that_read_the_same_files_in_another_order_gives_a_training_figure(cli):
    halves = write("1.txt", NUMBERED[:20_000]), write("2.txt", NUMBERED[20_000:])
    cli("ngram", *halves, "--out", "a")
    cli("ngram", *reversed(halves), "--tokenizer", "a", "--out", "b")
    assert "training figure" in cli("eval", "-m", "a", "--mix", "b").out


@pytest.mark.parametrize(
    "names",
    [
        ["train-00000-of-00001-abc12f", "validation-00000-of-00001-9fe3d"],
        ["train_data", "valid"],
        ["train-clean-100", "dev-clean", "test-other"],
        ["TinyStoriesTrain", "TinyStoriesValid"],
    ],
)
def test_other_clear_splits(cli, names):
    for name in names:
        write(f"d/{name}.txt", "one two\n" * 10)
    result = cli("ngram", "d", "--tokenizer", "word", "--json")
    assert result.json["tokens_trained"] == result.json["valid_tokens"] == 30
    assert "left out" not in result.err
    assert cli("ngram", "d", ENGLISH, "--tokenizer", "word", "--json").json["valid_tokens"] == 30


@pytest.mark.parametrize("names", ["train.txt valid.txt test.txt", "train/a valid/b.txt test/c"])
def test_a_split_is_the_same_as_a_folder_and_as_a_list(cli, names):
    for name, word in zip(
        ["README.md", *names.split()], ["about", "cat", "dog", "emu"], strict=True
    ):
        write(f"d/{name}", f"a {word}\n" * 9)
    for run, corpus in [("folder", ["d"]), ("list", sorted(Path("d").iterdir()))]:
        summary = cli("ngram", *corpus, "--tokenizer", "word", "--out", run, "--json").json
        assert summary["tokens_trained"] == 27
        assert held_out(run) == ["a dog\n" * 9, "a emu\n" * 9]


def test_a_named_validation_text_leaves_all_the_named_corpus_to_train_on(cli):
    corpus = [write(name, "one two\n" * 10) for name in ("train.txt", "valid.txt")]
    summary = cli("ngram", *corpus, "--valid", ENGLISH, "--tokenizer", "word", "--json").json
    assert summary["tokens_trained"] == 60


def test_a_folder_of_parts_is_that_split_and_only_training_text_makes_the_vocabulary(cli):
    for part, word in [("train", "cat"), ("valid", "dog"), ("test", "emu")]:
        write(f"wiki/wiki.{part}.tokens", f"a {word}\n" * 9)
    write("wiki/README.md", "about")
    result = cli("ngram", "wiki", "--tokenizer", "word", "--out", "r", "--json")
    assert (result.json["tokens_trained"], result.json["vocab_size"]) == (27, 5)
    assert "README.md" in result.err
    assert cli("eval", "-m", "r", "--json").json["oov"] == 9


@pytest.mark.parametrize(
    "names",
    [
        ["train-journey", "the-driving-test", "garden"],
        ["the-night-train", "test", "valid-reasons"],
        ["training_dogs", "dev_diary", "testing_soil"],
        ["training", "testing", "setup"],
        ["training.md", "testing.md", "setup.md"],
        ["train.py", "test.py", "model.py"],
        ["train/run.js", "test/run.js", "test/more.js"],
        ["data/train", "data/test", "a.py", "b.py", "c.py"],
    ],
)
def test_stories_notes_and_source_code_are_no_split(cli, names):
    files = [write(f"d/{name}" + ".txt" * ("." not in name), "one two\n" * 100) for name in names]
    for corpus in (["d"], files):
        summary = cli("ngram", *corpus, "--tokenizer", "word", "--json").json
        assert summary["tokens_trained"] == 270 * len(names)


def test_held_out_text_that_repeats_the_training_text_is_pointed_out(cli):
    assert "training figure" in cli("ngram", ENGLISH, "--valid", ENGLISH).err
    assert "training figure" not in cli("ngram", ENGLISH).err


def test_the_text_that_a_weight_is_fitted_on_is_named_and_can_be_chosen(cli):
    for name, text in [("general", "the fox finds a map\n"), ("special", "my aunt sells bread\n")]:
        corpus = write(f"{name}.txt", text * 99)
        cli(
            "ngram",
            corpus,
            "--tokenizer",
            CASES / "words.txt",
            "--out",
            name,
            "--arpa",
            name + ".arpa",
        )
    text, fit_on = write("t.txt", "my aunt sells a map\n"), ["--fit-on", "special.txt"]
    usual = cli("eval", text, "-m", "general", "--mix", "special", "--json")
    assert "validation text of general" in usual.err and "--fit-on" in usual.err
    found = [
        cli("eval", text, "-m", first, "--mix", second, *fit_on, "--json").json
        for first, second in [("general", "special"), ("special.arpa", "general.arpa")]
    ]
    assert found[0]["perplexity"] == pytest.approx(found[1]["perplexity"], rel=1e-2)
    assert (
        found[0]["fitted_on"] == "special.txt"
        and found[0]["mix_weight"] > 0.9 > usual.json["mix_weight"]
    )


def test_adaptive_settings_are_fitted_on_the_text_that_is_named(cli, word_run):
    usual = cli("eval", "-m", word_run, "--dynamic", "--json")
    chosen = cli(
        "eval", "-m", word_run, "--dynamic", "--fit-on", write("f.txt", "tom sea\n" * 99), "--json"
    )
    assert "valid.txt" in usual.err and "f.txt" in chosen.err
    assert usual.json["adaptive_settings"] != chosen.json["adaptive_settings"]
