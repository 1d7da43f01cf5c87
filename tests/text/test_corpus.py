import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rnnlm_cli.arrays import PAD
from rnnlm_cli.config import Settings
from rnnlm_cli.text.corpus import store
from rnnlm_cli.text.corpus.split import deal, held_out_spans
from rnnlm_cli.text.corpus.store import TokenStore
from rnnlm_cli.text.tokenizers.tokenizer import Encoded
from rnnlm_cli.training.batches import TextBatches
from tests.tools import ENGLISH, QUICK, same_weights, write

MODES = st.sampled_from(["line", "stream"])


@given(st.integers(1, 900), st.integers(1, 50), MODES, st.integers(0, 9))
def test_every_sequence_lands_in_exactly_one_split(count, block, mode, seed):
    spans = held_out_spans(count, 10 * count, ["valid", "test"], mode, seed)
    blocks = [list(range(count))[first : first + block] for first in range(0, count, block)]
    dealt = [(part, item) for part, run in deal(blocks, spans) for item in run]
    assert [item for _, item in dealt] == list(range(count))
    sizes = Counter(part for part, _ in dealt)
    assert sizes["train"] and (count < 3 or sizes["valid"] == sizes["test"] > 0)


@given(st.lists(st.integers(1, 40), min_size=1), st.integers(1, 9), st.integers(1, 20), MODES)
def test_every_token_is_trained_once_an_epoch_after_its_predecessor(lengths, rows, bptt, mode):
    total, start = sum(lengths), 60_000
    text = Encoded(np.arange(total), np.array(lengths), np.zeros(total, bool))
    with tempfile.TemporaryDirectory() as folder:
        tokens = TokenStore.write(Path(folder) / "t", [text], 65_000)
    batches = TextBatches(tokens, Settings(sequence=mode, batch_size=rows, bptt=bptt), start)
    epoch = list(batches.epoch(1))
    pairs = [(x, y) for b in epoch for x, y in zip(b.inputs.flat, b.targets.flat, strict=True)]
    firsts = set(np.cumsum([0, *lengths])) if mode == "line" else ()
    expected = [(start if y in firsts else (y - 1) % total, y) for y in range(total)]
    assert sorted(pair for pair in pairs if pair[1] != PAD) == sorted(expected)
    assert sum(b.tokens for b in epoch) == total and max(len(b.inputs) for b in epoch) <= bptt
    resumed = [b.targets.tolist() for b in batches.epoch(1, skip=2)]
    assert resumed == [b.targets.tolist() for b in epoch[2:]]


@given(st.lists(st.integers(1, 9), min_size=1, max_size=300), st.integers(1, 3000), st.booleans())
def test_an_excerpt_repeats_nothing_and_is_whole_if_it_may_be(lengths, wanted, in_runs):
    total = sum(lengths)
    text = Encoded(np.arange(total), np.array(lengths), np.zeros(total, bool))
    with tempfile.TemporaryDirectory() as folder:
        ids = TokenStore.write(Path(folder) / "t", [text], 3000).excerpt(wanted, in_runs).ids
    assert 0 < len(ids) <= wanted and (np.diff(ids) > 0).all()
    assert len(ids) == total or wanted < total


def test_a_memory_mapped_store_trains_the_same_model(cli, monkeypatch):
    cli("train", ENGLISH, "--out", "a", *QUICK)
    monkeypatch.setattr(store, "_IN_MEMORY_BYTES", 0)
    cli("train", ENGLISH, "--out", "b", *QUICK)
    assert same_weights("a", "b")


@pytest.mark.parametrize("mode", ["line", "stream"])
def test_a_sorted_corpus_is_held_out_from_all_over(cli, mode):
    corpus = write("sorted.txt", "".join(f"{n:04}\n" for n in range(4000)))
    cli("ngram", corpus, "--sequence", mode, "--out", "r")
    for part in ("valid", "test"):
        assert {line[0] for line in Path(f"r/{part}.txt").read_text().split()} == set("0123")


def test_a_folder_of_parts_is_that_split_and_only_training_text_makes_the_vocabulary(cli):
    for part, word in [("train", "cat"), ("valid", "dog"), ("test", "emu")]:
        write(f"wiki/wiki.{part}.tokens", f"a {word}\n" * 9)
    summary = cli("ngram", "wiki", "--tokenizer", "word", "--out", "r", "--json").json
    assert (summary["tokens_trained"], summary["vocab_size"]) == (27, 5)
    assert cli("eval", "-m", "r", "--json").json["oov"] == 9


def test_a_folder_of_stories_is_no_split(cli):
    write("tales/novel.txt", ENGLISH.read_bytes())
    for name in ("the-night-train", "the-driving-test"):
        write(f"tales/{name}.txt", "A short tale.\n")
    assert cli("ngram", "tales", "--json").json["tokens_trained"] > 1000


def test_one_long_line_is_not_validated_on_itself(cli):
    corpus = write("long.txt", "a b c " * 4000)
    summary = cli("ngram", corpus, "--tokenizer", "word", "--json").json
    assert summary["tokens_trained"] + summary["valid_tokens"] == 12_002


def test_held_out_text_that_repeats_the_training_text_is_pointed_out(cli):
    assert "also appears in the training" in cli("ngram", ENGLISH, "--valid", ENGLISH).err
    assert "also appears" not in cli("ngram", ENGLISH).err


@pytest.mark.parametrize("text", ["a\n\nb\n", "the cat\nthe dog\na bird sang\n", "just one line"])
@pytest.mark.parametrize("tokenizer", ["auto", "word", "bpe"])
@pytest.mark.parametrize("mode", ["auto", "stream"])
def test_a_tiny_corpus_trains_with_a_warning(cli, text, tokenizer, mode):
    flags = ["--tokenizer", tokenizer, "--sequence", mode]
    assert "mean little" in cli("train", write("tiny.txt", text), *flags).err
    assert cli("eval", "--json").json["perplexity"] > 1
    cli("sample")


def test_one_line_of_300_000_tokens_is_counted_whole(cli):
    corpus = write("long.txt", "a b c " * 100_000)
    flags = ["--tokenizer", "word", "--valid", write("v.txt", "a b c\n"), "--batch-size", 256]
    assert cli("train", corpus, *flags, *QUICK, "--json").json["tokens_trained"] == 300_001
    assert cli("eval", corpus, "--json").json["tokens"] == 300_001
    assert cli("score", corpus, "--json").json["tokens"] == 300_001
