"""Held-out means not trained on, and a figure says when it is not."""

import json
import random
import shutil
import tempfile
import textwrap
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rnnlm_cli
from rnnlm_cli.events import Watcher
from rnnlm_cli.settings.modes import Mode
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.text.corpus import seen
from rnnlm_cli.text.corpus.copy import Copy, Parts
from rnnlm_cli.text.corpus.seen import Seen, keys_of, letters_of
from rnnlm_cli.text.corpus.split import Split, fair_split, held_out_spans
from tests.tools import ENGLISH, FIXTURES, write

WORDS = sorted(set(ENGLISH.read_text("utf-8").lower().replace(".", "").split()))[:150]
TINY = ["--hidden", 4, "--epochs", 0.05]


def sentences(count, seed=0):
    choose = random.Random(seed).choices
    weights = [1 / rank for rank in range(1, len(WORDS) + 1)]
    return [" ".join(choose(WORDS, weights, k=11)) for _ in range(count)]


def lines_file(name, lines):
    return write(name, "".join(line + "\n" for line in lines))


def held_out_lines(run):
    files = [Path(run, f"{part}.txt") for part in ("valid", "test")]
    return [line for f in files if f.exists() for line in f.read_text("utf-8").split("\n") if line]


@given(
    st.lists(st.integers(0, 25), min_size=12, max_size=150),
    st.sampled_from(["line", "paragraph"]),
    st.integers(0, 9),
)
def test_equal_sequences_go_to_one_part_and_none_is_lost(numbers, mode, seed):
    lines = [f"n{number:02}" for number in numbers] + [f"u{n:02}" for n in range(20)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        source = write(folder / "in", "".join(line + "\n\n" for line in lines))
        copy = Copy([source], Settings(), folder / "all", Watcher())
        split = Split(seed=seed, sequence=mode, parts=["valid", "test"], keeps_copies_together=True)
        spans = held_out_spans(copy, fair_split(copy, split))
        paths = Parts({"train": copy}, spans, folder, split.mode, Watcher()).texts.values()
        parts = [path.read_text().split() for path in paths if path.exists()]
    assert Counter(line for part in parts for line in part) == Counter(lines)
    assert sum(len(set(part)) for part in parts) == len(set(lines)) and len(parts) > 1


LAYOUTS = {
    "line": ("line", "\n"),
    "paragraph": ("paragraph", "\n\n"),
    "stream": ("stream", "\n"),
    "one paragraph": ("paragraph", "\n"),
    "one line": ("line", " "),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("times", [2, 7])
def test_a_text_given_again_gets_the_figure_of_new_text(cli, layout, times):
    mode, glue = LAYOUTS[layout]
    corpus = write("c.txt", (glue.join(sentences(800)) + glue) * times)
    cli("ngram", corpus, "--tokenizer", "word", "--sequence", mode, "--out", "runs/r")
    new = cli("eval", write("new.txt", glue.join(sentences(200, seed=1))), "--json").json
    for part in ("valid", "test"):
        own = cli("eval", f"runs/r/{part}.txt", "--json").json
        assert own["perplexity"] == pytest.approx(new["perplexity"], rel=0.3)
        assert own["trained_share"] == 0
        different = set(Path(f"runs/r/{part}.txt").read_text().splitlines())
        assert 0.03 < sum(map(len, different)) * times / len(corpus.read_text()) < 0.07
    assert cli("eval", corpus, "--json").json["trained_share"] > 0.85


def paragraphs(count, seed=0):
    lines = [f"“{line.capitalize()},” she said." for line in sentences(4 * count, seed)]
    return [" ".join(lines[start : start + 4]) for start in range(0, len(lines), 4)]


def wrapped(texts, width):
    return "".join(textwrap.fill(text, width) + "\n\n" for text in texts)


COPIES = {
    "other line breaks": lambda texts: wrapped(texts, 41),
    "a paragraph on each line": lambda texts: "\n".join(texts),
    "one line": lambda texts: " ".join(texts),
    "straight quotes": lambda texts: wrapped(texts, 70).replace("“", '"').replace("”", '"'),
    "capitals and full stops": lambda texts: wrapped(texts, 70).upper().replace("\n", ".\n"),
    "another order": lambda texts: wrapped(texts[::-1], 70),
    "half of it": lambda texts: wrapped(texts[100:], 55),
}


@pytest.mark.parametrize("mode", ["line", "paragraph", "stream"])
@pytest.mark.parametrize("copy", COPIES)
def test_no_held_out_passage_is_trained_on_whatever_a_copy_looks_like(copy, mode):
    texts = paragraphs(200)
    files = [write("a.txt", wrapped(texts, 70)), write("b.txt", COPIES[copy](texts))]
    corpus = Copy(files, Settings(), Path("all"), Watcher())
    split = Split(seed=0, sequence=mode, parts=["valid", "test"], keeps_copies_together=True)
    spans = held_out_spans(corpus, fair_split(corpus, split))
    parts = Parts({"train": corpus}, spans, Path(), split.mode, Watcher()).texts

    def letters(text):
        return "".join(filter(str.isalnum, text.lower()))

    trained = letters(parts["train"].read_text("utf-8"))
    for part in ("valid", "test"):
        lines = [letters(line) for line in parts[part].read_text("utf-8").split("\n")]
        pieces = [line[at : at + 30] for line in lines for at in range(0, len(line) - 29, 30)]
        assert len(pieces) > 20 and sum(piece in trained for piece in pieces) <= 0.03 * len(pieces)
    assert len(trained) > 0.85 * len(letters("".join(texts)))


@pytest.mark.parametrize("copy", COPIES)
def test_training_text_is_known_whatever_its_copy_looks_like(cli, copy):
    cli("ngram", write("a.txt", wrapped(paragraphs(200), 70)), "--valid", ENGLISH)
    for seed, expected in [(0, 1), (1, 0)]:
        found = cli("eval", write("b.txt", COPIES[copy](paragraphs(200, seed))), "--json").json
        assert found["trained_share"] == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize(
    "alike, other",
    [
        (["İyi günler, Işık!", "iyi GÜNLER ışık"], "iyi gunler isik"),
        (["天下大势，分久必合。", "天下大势, 分久必合."], "天下大势，分久必分。"),
        (["कमला।", "“कमला”"], "कमल"),
        (["+[->+<]", " +[ ->+< ]"], "+[-<+>]"),
    ],
)
def test_only_letters_and_digits_tell_texts_apart_unless_there_are_none(alike, other):
    texts = [text.encode() for text in [*alike, other]]
    first, second, third = keys_of(texts, letters_of(texts), Mode.LINE)
    assert first == second != third


def test_equal_documents_go_to_one_part_and_one_document_has_no_held_out_figure(cli):
    texts = ["\n".join(sentences(3, seed)) for seed in range(60)]
    records = lines_file("d.jsonl", [json.dumps({"text": text}) for text in texts * 2])
    assert cli("ngram", records, "--json").json["trained_share"] == 0
    copies = [write(name, texts[0]) for name in ("a.txt", "b.txt")]
    for command in (["ngram", copies[0]], ["ngram", *copies], ["train", copies[0], *TINY]):
        result = cli(*command, "--sequence", "document", "--json")
        assert result.json["valid_perplexity"] is None and "--valid" in result.err
        assert "no held-out text" in cli("eval", status=2).err
        assert cli("sample").out


def test_a_very_common_line_stays_in_training_and_short_lines_stay_in_a_stream(cli):
    corpus = lines_file("c.txt", [line for text in sentences(400) for line in (text, "Yes.")])
    cli("ngram", corpus, "--out", "lines")
    assert "Yes." not in held_out_lines("lines") and len(held_out_lines("lines")) > 20
    summary = cli("ngram", corpus, "--sequence", "stream", "--out", "stream", "--json").json
    assert held_out_lines("stream").count("Yes.") > 30 and summary["trained_share"] == 0


def test_two_lines_over_and_over_give_a_training_figure(cli):
    result = cli("ngram", lines_file("c.txt", ["one two", "two one"] * 100))
    assert "training perplexity" in result.out and "training" in cli("runs").out
    assert cli("eval", "--json").json["trained_share"] == 1


@pytest.mark.parametrize("mode", ["line", "stream"])
@pytest.mark.parametrize("keeps_hashes", [True, False])
def test_a_run_from_a_parent_holds_out_only_what_no_ancestor_saw(cli, mode, keeps_hashes):
    old, new = sentences(600), sentences(100, seed=1)
    cli("train", lines_file("a.txt", old), "--sequence", mode, *TINY, "--out", "a")
    if keeps_hashes:
        cli("train", ENGLISH, "--init-from", "a", *TINY[2:], "--out", "b")
    else:
        shutil.copytree("a", "b", ignore=shutil.ignore_patterns("*.hashes"))
    cli("train", lines_file("c.txt", new + old), "--init-from", "b", *TINY[2:], "--out", "c")
    trained = set(old) - set(held_out_lines("a"))
    assert held_out_lines("c") and not trained.intersection(held_out_lines("c"))
    assert len(set(new).intersection(held_out_lines("c"))) < 40


def test_if_the_parent_saw_everything_nothing_is_held_out(cli):
    cli("train", lines_file("a.txt", sentences(200)), "--valid", ENGLISH, *TINY, "--out", "a")
    part = lines_file("b.txt", sentences(100))
    summary = cli("train", part, "--init-from", "a", *TINY[2:], "--out", "b", "--json").json
    assert summary["valid_perplexity"] is None and not held_out_lines("b")


def test_a_named_validation_text_is_kept_and_called_what_it_is(cli):
    corpus = lines_file("a.txt", sentences(200))
    valid = lines_file("v.txt", sentences(50) + sentences(50, seed=1))
    result = cli("ngram", corpus, "--valid", valid)
    assert Path("runs/a-ngram/valid.txt").read_bytes() == valid.read_bytes()
    assert "training perplexity" in result.out and "50%" in result.out
    assert "training figure" in cli("eval").out
    assert cli("eval", "--json").json["trained_share"] == 0.5
    assert rnnlm_cli.load("runs/a-ngram").evaluate(corpus).trained_share == 1
    assert "training figure" not in cli("eval", ENGLISH).out


def test_a_mixed_model_counts_and_a_run_without_hashes_cannot_tell(cli):
    corpus = lines_file("a.txt", sentences(200))
    cli("ngram", corpus, "--tokenizer", "word", "--out", "a", "--arpa", "a.arpa")
    cli("ngram", corpus, "--tokenizer", "a", "--valid", ENGLISH, "--out", "all")

    def share(*flags):
        return cli("eval", "a/test.txt", "-m", *flags, "--json").json["trained_share"]

    assert (share("a"), share("a", "--mix", "all"), share("a.arpa")) == (0, 1, None)
    Path("a/trained.hashes").unlink()
    assert (share("a"), share("a", "--mix", "all")) == (None, 1)


def test_training_text_is_known_with_other_line_breaks(cli):
    cli("ngram", lines_file("a.txt", sentences(300)), "--valid", ENGLISH)
    for seed, expected in [(0, 1), (1, 0)]:
        text = " ".join(sentences(300, seed))
        for width in (30, 200, len(text)):
            wrapped = lines_file("w.txt", textwrap.wrap(text, width))
            found = cli("eval", wrapped, "--json").json["trained_share"]
            assert found == pytest.approx(expected, abs=0.03)


def test_runs_of_old_formats_tell_what_they_can(cli):
    def share(run):
        return cli("eval", ENGLISH, "-m", FIXTURES / run, "--json").json["trained_share"]

    assert share("v1/recurrent") is None and 0.8 < share("v2/checksums") < 0.95
    cli("train", write("n.txt", "the sea\nis old\n"), "--init-from", FIXTURES / "v2/checksums")
    assert cli("eval", ENGLISH, "--json").json["trained_share"] == share("v2/checksums")


def test_a_run_of_format_3_knows_its_text_with_other_line_breaks_and_so_does_its_child(cli):
    parent = FIXTURES / "v3/released-packed"
    text = lines_file("w.txt", textwrap.wrap(ENGLISH.read_text("utf-8"), 200))
    share = cli("eval", text, "-m", parent, "--json").json["trained_share"]
    cli("train", write("n.txt", "the sea\nis old\n"), "--init-from", parent)
    assert cli("eval", text, "--json").json["trained_share"] == share > 0.4


@pytest.mark.parametrize("other", ["all.arpa", "all.rnnlm", "all"])
def test_nothing_is_fitted_or_called_held_out_where_a_model_may_know_the_text(cli, other):
    corpus = lines_file("a.txt", sentences(300))
    cli("train", corpus, "--tokenizer", "word", *TINY, "--out", "a")
    whole = [corpus, "--tokenizer", "a", "--valid", ENGLISH]
    cli("ngram", *whole, "--arpa", "all.arpa", "--out", "all")
    Path("all/trained.hashes").unlink()
    cli("train", *whole, *TINY, "--out", "network")
    shutil.copy("network/model.rnnlm", "all.rnnlm")

    found = cli("eval", "-m", "a", "--mix", other, "--json").json
    assert (found["mix_weight"], found["fitted_on"], found["trained_share"]) == (0.5, None, None)
    result = cli("eval", "-m", "a", "--mix", other)
    assert "held-out" not in result.err + result.out and "may be a training figure" in result.out
    new = lines_file("new.txt", sentences(50, seed=1))
    assert cli("eval", "-m", "a", "--mix", other, "--fit-on", new, "--json").json["fitted_on"]


def test_a_run_from_a_file_alone_has_no_held_out_figure(cli, word_run):
    alone = shutil.copy(word_run / "model.rnnlm", "alone.rnnlm")
    result = cli("train", ENGLISH, "--init-from", alone, *TINY[2:], "--out", "runs/r")
    assert "valid perplexity" not in result.out and "may have been trained on" in result.out
    assert cli("eval", "--json").json["trained_share"] is None
    assert "held-out" not in cli("eval").err


def test_a_folders_split_is_kept_beside_other_files(cli):
    for seed, name in enumerate(["d/train", "d/valid", "d/test", "more"]):
        lines_file(f"{name}.txt", sentences(10, seed))
    command = ["ngram", "--tokenizer", "word", "--json", "d"]
    summary = cli(*command, "more.txt", "--out", "r").json
    assert (summary["tokens_trained"], summary["valid_tokens"]) == (240, 120)
    assert Path("r/test.txt").read_bytes() == Path("d/test.txt").read_bytes()

    shutil.move("more.txt", "d/more_books.txt")
    assert "--exclude more_books.txt" in cli(*command, status=2).err
    assert cli(*command, "--exclude", "more_books.txt").json["tokens_trained"] == 120
    assert cli(*command, "d/more_books.txt").json["tokens_trained"] == 240


def test_hashes_are_sorted_a_range_at_a_time(monkeypatch):
    monkeypatch.setattr(seen, "_AT_ONCE", 64)
    values = np.random.default_rng(0).integers(2**32, size=500).astype("<u4")
    file = seen.HashFile(Path("h"))
    for some in (values[:300], values[200:], np.array([0, 2**32 - 1], "<u4")):
        file.add(some)
    file.finish()
    assert np.fromfile("h", "<u4").tolist() == sorted({0, 2**32 - 1, *values.tolist()})


@pytest.mark.parametrize("sequence", ["line", "paragraph"])
def test_a_repeated_split_is_the_same_where_hashes_match_by_chance(cli, monkeypatch, sequence):
    cli("ngram", ENGLISH, "--sequence", sequence, "--out", "first")
    monkeypatch.setattr(Seen, "judge", lambda _, texts, *more: np.ones(len(texts)))
    cli("ngram", ENGLISH, "--tokenizer", "first", "--out", "second")
    for name in ("valid.txt", "test.txt"):
        assert Path("second", name).read_bytes() == Path("first", name).read_bytes()
