"""Lookup tables, against plain dictionaries and loops."""

import tempfile
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rnnlm_cli.arrays import log_softmax
from rnnlm_cli.network.modules import summed_rows
from rnnlm_cli.network.weights import layer_names
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.text.corpus.store import TokenStore
from rnnlm_cli.text.tokenizers.tokenizer import Encoded
from rnnlm_cli.training import first_embedding
from rnnlm_cli.training.ngram_counts import frequent_ngrams, row_counts
from tests.tools import random_model

SENTENCES = st.lists(st.lists(st.integers(3, 6), max_size=9), min_size=1, max_size=30)


def stored(sentences, vocab_size=7):
    ids = np.concatenate([[*sentence, 2] for sentence in sentences]).astype(np.int64)
    text = Encoded(ids, np.array([len(s) + 1 for s in sentences]), np.zeros(len(ids), bool))
    with tempfile.TemporaryDirectory() as folder:
        return TokenStore.write(Path(folder) / "t", [text], vocab_size)


@given(SENTENCES, st.booleans(), st.integers(1, 5), st.integers(1, 4), st.integers(1, 60))
def test_the_commonest_ngrams_of_the_inputs_get_the_rows(sentences, stream, order, least, most):
    inputs = [[t for s in sentences for t in (*s, 2)]] if stream else [[1, *s] for s in sentences]
    counts = Counter(
        sum((token + 1) * 8**place for place, token in enumerate(reversed(row[end - n : end])))
        for row in inputs
        for n in range(1, order + 1)
        for end in range(n, len(row) + 1)
    )
    expected = sorted((k for k in counts if counts[k] >= least), key=lambda k: (-counts[k], k))
    corpus = SimpleNamespace(train=stored(sentences), tokenizer=random_model("abcd").tokenizer)
    sequence = "stream" if stream else "line"
    settings = Settings(sequence=sequence, lookup_order=order, lookup_rows=most)
    rows = min(most, len(expected) + 1)
    found, uses = frequent_ngrams(corpus, settings, least).for_rows(rows)
    assert found.tolist() == [0, *sorted(expected[: most - 1])]
    assert uses.tolist() == row_counts(corpus, settings, found, 10_000).tolist()
    assert uses[1:].tolist() == [counts[key] for key in found[1:]]


@pytest.mark.parametrize("width", [0, 4])
def test_the_equations_written_out(width):
    model = random_model(cell="elman", direct_path="on", lookup_rows=300, lookup_width=width)
    w, ids = model.weights, [1, 3, 4, 3, 7, 5, 2]
    row = {
        key: values.astype(float)
        for key, values in zip(w["lookup_keys"].tolist(), w["lookup"], strict=True)
    }
    W, U, b, b2 = (w[name] for name in layer_names(0))
    h, expected = np.zeros(6), []
    for t in range(len(ids) - 1):
        keys = [sum((ids[t - k] + 1) * 9**k for k in range(n)) for n in range(1, min(3, t + 1) + 1)]
        r = sum(row.get(key, row[0]) for key in keys + [0] * (3 - len(keys)))
        if width:
            r = r @ w["spread"]
        x = w["embedding"][ids[t]] / np.sqrt(np.mean(w["embedding"][ids[t]] ** 2)) + r[:6]
        h = np.tanh(U @ h + W @ x + b + b2)
        z = w["embedding"] @ (w["gain"] * h + x @ w["direct"] + r[6:]) + model.stepper.output_bias
        expected.append(log_softmax(z)[ids[t + 1]])
    column = np.array(ids)[:, None]
    np.testing.assert_allclose(
        model.score(column[:-1], column[1:], None)[0][:, 0], expected, atol=1e-4
    )


@given(st.lists(st.integers(2, 7), min_size=2, max_size=12), st.data())
def test_a_token_changes_no_earlier_prediction_and_windows_change_nothing(ids, data):
    model, place = (
        random_model(direct_path="on", lookup_rows=300),
        data.draw(st.integers(1, len(ids) - 1)),
    )
    inputs = np.array([ids, ids]).T
    inputs[place, 1] = 2 + (ids[place] - 1) % 6
    targets = np.full_like(inputs, 3)
    whole = model.score(inputs, targets, None)[0]
    assert (
        whole[:place, 0] == pytest.approx(whole[:place, 1], abs=1e-5)
        and whole[place, 0] != whole[place, 1]
    )
    state = model.score(inputs[:place], targets[:place], None)[1]
    np.testing.assert_allclose(
        model.score(inputs[place:], targets[place:], state)[0], whole[place:], atol=1e-5
    )


def test_summed_rows_have_the_gradient_of_plain_indexing():
    table, rows = torch.randn(9, 4, requires_grad=True), torch.randint(7, (5, 2, 3))
    found, expected = (
        torch.autograd.grad(made.sin().sum(), table)[0]
        for made in (summed_rows(table, rows), table[rows].sum(-2))
    )
    torch.testing.assert_close(found.to_dense(), expected)


def test_tokens_with_the_same_neighbours_start_with_the_same_vectors():
    random = np.random.default_rng(0)
    store = stored((random.integers(10, size=(3000, 3)) + np.array([3, 13, 23])).tolist(), 33)
    torch.manual_seed(0)
    vectors = first_embedding.vectors_from_neighbours(store, 3)[3:]
    nearest = (vectors @ vectors.T).argsort(1, descending=True)[:, :10]
    assert (nearest // 10 == torch.arange(30)[:, None] // 10).all()
