"""Every cell and shape option: numpy's equations, torch's modules and ONNX's operators agree."""

import numpy as np
import pytest

from rnnlm_cli.arrays import log_softmax
from rnnlm_cli.export import onnx_files, onnx_graph
from rnnlm_cli.export.onnx_graph import quantise
from rnnlm_cli.models.recurrent_model import RecurrentModel
from rnnlm_cli.network.lookup import with_plain_rows
from rnnlm_cli.network.weights import weight_shapes
from rnnlm_cli.settings.training import Running
from tests.tools import CELLS, packer_of, random_model, rounder_of

TEXT = np.random.default_rng(0).integers(2, 8, 100)


@pytest.fixture(autouse=True)
def _few_batches(monkeypatch):
    """An export repeats its last shape only to read more text."""
    monkeypatch.setattr(onnx_files, "_SHAPES", list(dict.fromkeys(onnx_files._SHAPES)))


OPTIONS = [
    {},
    {"textbook": True},
    {"direct_path": "on", "lookup_rows": 300},
    {"lookup_rows": 12, "lookup_order": 1, "lookup_width": 3},
]
FORMS = ("onnx", "sherpa-online", "sherpa-offline")


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("layers", [1, 2])
@pytest.mark.parametrize("embedding", [4, 6])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_all_back_ends_agree(cell, layers, embedding, options):
    model = random_model(cell=cell, layers=layers, embedding=embedding, **options)
    assert {n: w.shape for n, w in model.weights.items()} == weight_shapes(model.settings, 8)

    ids = TEXT[:21].reshape(7, 3)
    logits, numpy_state = model.predict(ids[:-1], None)
    scores, torch_state = model.score(ids[:-1], ids[1:], None)
    np.testing.assert_allclose(log_softmax(logits)[np.arange(3), ids[-1]], scores[-1], atol=1e-5)
    assert numpy_state.h.shape == (layers, 3, 6)
    for in_numpy, in_torch in zip(numpy_state.parts, torch_state.parts, strict=True):
        np.testing.assert_allclose(in_numpy, in_torch, atol=1e-5)

    for form in FORMS:
        made = onnx_graph.build(model, form).SerializeToString()
        assert onnx_files.compare(made, form, model, TEXT).largest_difference < 1e-4


@pytest.mark.parametrize("width", [0, 3])
def test_all_back_ends_read_rows_of_8_bits_as_their_plain_values(width):
    trained = random_model(direct_path="on", lookup_rows=300, lookup_width=width)
    model = packer_of(trained).pack(rounder_of(trained)).network(Running())
    plain = RecurrentModel(
        model.settings, model.tokenizer, with_plain_rows(model.weights), Running()
    )
    ids = TEXT[:21].reshape(7, 3)
    expected, _ = plain.score(ids[:-1], ids[1:], None)

    np.testing.assert_allclose(model.score(ids[:-1], ids[1:], None)[0], expected, atol=1e-5)
    in_numpy = model.stepper.score_with_features(ids[:-1], ids[1:], None)[0]
    np.testing.assert_allclose(in_numpy, expected, atol=1e-5)
    assert model.weights["lookup"].dtype == np.int8
    assert model.batched.network.lookup.element_size() == 1
    for form in FORMS:
        made = onnx_graph.build(model, form)
        assert (
            onnx_files.compare(made.SerializeToString(), form, plain, TEXT).largest_difference
            < 1e-4
        )
        # A number takes one byte in place of four, and each row has a step of four bytes.
        rows, columns = model.weights["lookup"].shape
        saved_bytes = onnx_graph.build(plain, form).ByteSize() - made.ByteSize()
        assert saved_bytes == pytest.approx(rows * (3 * columns - 4), abs=150)
        small = quantise(made, not model.settings.textbook).SerializeToString()
        assert onnx_files.compare(small, form, plain, TEXT).perplexity_ratio == pytest.approx(
            1, abs=0.05
        )


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_every_kind_of_weight_survives_8_bits(cell, options):
    """Each form has one of the shapes, in turn, so that every pair of choices is tried."""
    shapes = [(1, 4), (2, 6), (2, 4), (1, 6)]
    first = CELLS.index(cell) + OPTIONS.index(options)
    for turn, form in enumerate(FORMS, first):
        layers, embedding = shapes[turn % len(shapes)]
        model = random_model(cell=cell, layers=layers, embedding=embedding, **options)
        small = quantise(
            onnx_graph.build(model, form), not model.settings.textbook
        ).SerializeToString()
        found = onnx_files.compare(small, form, model, TEXT)
        assert found.perplexity_ratio == pytest.approx(1, abs=0.05)
