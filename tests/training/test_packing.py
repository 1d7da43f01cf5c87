"""Rounding and packing, against the weights that went in."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rnnlm_cli
from rnnlm_cli.network.packing import read_weights
from rnnlm_cli.ngram.table import entries_of, estimate, read_table, write_table
from rnnlm_cli.settings.training import Running
from rnnlm_cli.text.tokenizers.saved import from_dict
from rnnlm_cli.text.tokenizers.subword import from_sentencepiece
from rnnlm_cli.training.fit.language_task import LanguageTask
from rnnlm_cli.training.packing import COARSEST, Importance, Rounder
from tests.tools import CELLS, ENGLISH, packer_of, random_model, rounder_of, write

SHAPES = st.fixed_dictionaries(
    {
        "cell": st.sampled_from(CELLS),
        "layers": st.integers(1, 2),
        "embedding": st.integers(1, 7),
        "lookup_rows": st.sampled_from([0, 1, 40, 3000]),
        "lookup_order": st.integers(1, 5),
        "lookup_width": st.sampled_from([0, 1, 5]),
    }
)
COARSENESS = st.sampled_from([1e-7, 1e-3, 0.1, COARSEST])


@pytest.fixture(scope="module")
def model():
    return random_model("abcdefghijklmnopqrst", lookup_rows=2000, lookup_width=16, hidden=32)


@given(SHAPES, COARSENESS)
def test_each_weight_comes_back_within_half_a_step(shape, coarseness):
    model = random_model(**shape)
    packed = packer_of(model).holding(rounder_of(model).rounded(coarseness))
    read = read_weights(packed.weight_bytes, packed.description.settings, len(model.tokenizer))
    assert read.keys.tolist() == packed.weights.keys.tolist()
    for name, rounded in read.rounded.items():
        trained = np.atleast_2d(model.weights[name])
        if name == "lookup":
            trained = trained[model.weights["lookup_keys"].searchsorted(read.keys)]
        assert (np.abs(rounded.values - trained) <= 0.501 * rounded.steps + 2e-5).all()


def test_a_row_that_matters_more_gets_a_finer_step_and_is_dropped_later():
    rows = np.ones((4, 8), np.float32)
    weights = {"lookup": rows, "lookup_keys": np.arange(4)}
    rounder = Rounder(weights, Importance({"lookup": np.array([1e-9, 1, 1 / 16, 1e-4])}, 1.0))
    packed = rounder.rounded(1 / 16)
    assert packed.keys.tolist() == [0, 1, 2]  # the first row is always kept
    assert packed.rounded["lookup"].steps.ravel().tolist() == [1, 1 / 16, 1 / 4]


def test_a_packed_weight_is_not_moved_by_a_finer_step(model):
    earlier = rounder_of(model).rounded(0.01)
    packed = packer_of(model).holding(earlier).network(Running())
    by_row = {name: np.ones(len(rounded.levels)) for name, rounded in earlier.rounded.items()}
    again = Rounder(packed.weights, Importance(by_row, 1.0), earlier).rounded(1e-7)
    for name in earlier.rounded.keys() - {"lookup"}:
        assert (again.rounded[name].values == earlier.rounded[name].values).all()


@pytest.mark.parametrize("share", [0.02, 0.1, 0.3, 0.6, 0.95])
def test_the_search_meets_the_size_and_leaves_little_unused(model, share):
    rounder = rounder_of(model)
    largest = len(packer_of(model).pack(rounder).as_bytes())
    smallest = len(packer_of(model, 1).pack(rounder).as_bytes())
    limit = smallest + share * (largest - smallest)
    assert 0.95 * limit < len(packer_of(model, limit).pack(rounder).as_bytes()) <= limit


@pytest.mark.parametrize(
    "flags",
    [
        {"tokenizer": "char", "lookup_rows": 500, "lookup_width": 8},
        {"tokenizer": "word", "cell": "gru", "sequence": "stream"},
        {"tokenizer": "bpe", "textbook": True, "cell": "elman"},
    ],
    ids=str,
)
def test_without_a_limit_it_costs_next_to_nothing_and_the_summary_is_of_the_file(
    monkeypatch, flags
):
    unrounded = []
    validate = LanguageTask.validate

    def watched(task):
        unrounded.append(validate(task))
        return unrounded[-1]

    monkeypatch.setattr(LanguageTask, "validate", watched)
    summary = rnnlm_cli.train(ENGLISH, valid=ENGLISH, out="r", hidden=24, epochs=8, **flags)
    packed = rnnlm_cli.load("r/model.rnnlm").evaluate(ENGLISH).perplexity
    assert summary.valid_perplexity == pytest.approx(packed, rel=1e-5)
    assert np.log(packed) == pytest.approx(min(unrounded), rel=0.002)
    assert np.log(packed) != pytest.approx(min(unrounded), rel=1e-7)


def test_the_steps_do_not_depend_on_the_held_out_text(monkeypatch):
    monkeypatch.setattr(LanguageTask, "validate", lambda task: 1.0)  # so both keep the same step
    files = []
    for name, held_out in [("a", "The sea is calm.\n"), ("b", "Tom keeps a ferry.\n" * 9)]:
        valid = write(f"{name}.txt", held_out)
        rnnlm_cli.train(ENGLISH, valid=valid, out=name, epochs=2, hidden=24, max_size="12kB")
        files.append(Path(name, "model.rnnlm").read_bytes())
    assert files[0] == files[1]


@given(st.lists(st.integers(2, 7), min_size=1, max_size=200), st.integers(1, 5), st.booleans())
def test_an_ngram_table_comes_back_to_four_decimals(ids, order, is_pruned):
    tokenizer = random_model().tokenizer
    table = estimate(np.array([*ids, 2]), tokenizer, order, 20 if is_pruned else np.inf).table
    read = read_table(write_table(table), entries_of(table))
    for before, after in zip(table.levels, read.levels, strict=True):
        assert after.keys.tolist() == before.keys.tolist()
        np.testing.assert_allclose(after.log10_probs, before.log10_probs, atol=5e-5)
        np.testing.assert_allclose(after.log10_backoffs, before.log10_backoffs, atol=5e-5)


def test_a_subword_model_is_saved_whole_but_for_its_paths_and_its_text(bpe_run):
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    model = rnnlm_cli.load(bpe_run)._model.tokenizer.model
    proto = ModelProto.FromString(model)
    proto.trainer_spec.input.append("/home/me/diary.txt")
    proto.trainer_spec.model_prefix = "/home/me/model"
    proto.normalizer_spec.normalization_rule_tsv = "/home/me/rules.tsv"
    self_test = b"\x22\x09\x0a\x07\x0a\x05diary"  # field 4, which newer versions do not know
    tokenizer = from_sentencepiece(proto.SerializeToString() + self_test, lowercase=False)
    for saved in (tokenizer.as_dict(), tokenizer.as_brief_dict()):
        assert from_dict(saved).model == model
