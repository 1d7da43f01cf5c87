import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rnnlm_cli.arrays import PAD
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.text.corpus import store
from rnnlm_cli.text.corpus.store import TokenStore
from rnnlm_cli.text.tokenizers.tokenizer import Encoded
from rnnlm_cli.training.fit.batches import TextBatches
from tests.tools import ENGLISH, QUICK, same_weights, write

MODES = st.sampled_from(["line", "stream"])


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


@pytest.mark.parametrize("text", ["a\n\nb\n", "the cat\nthe dog\na bird sang\n", "just one line"])
@pytest.mark.parametrize("tokenizer", ["auto", "word", "bpe"])
@pytest.mark.parametrize("mode", ["auto", "stream"])
def test_a_tiny_corpus_trains_with_a_warning(cli, text, tokenizer, mode):
    flags = ["--tokenizer", tokenizer, "--sequence", mode]
    assert "mean little" in cli("train", write("tiny.txt", text), *flags).err
    named = ["tiny.txt"] if text == "just one line" else []  # of which nothing is held out
    assert cli("eval", *named, "--json").json["perplexity"] > 1
    cli("sample")


def test_one_line_of_300_000_tokens_is_counted_whole(cli):
    corpus = write("long.txt", "a b c " * 100_000)
    flags = ["--tokenizer", "word", "--valid", write("v.txt", "a b c\n"), "--batch-size", 256]
    assert cli("train", corpus, *flags, *QUICK, "--json").json["tokens_trained"] == 300_001
    assert cli("eval", corpus, "--json").json["tokens"] == 300_001
    assert cli("score", corpus, "--json").json["tokens"] == 300_001
