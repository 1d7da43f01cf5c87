"""The hidden states, the vectors and the torch module."""

import copy
import io
import math

import numpy as np
import pytest
import torch
from torch.nn import functional

import rnnlm_cli
from rnnlm_cli import InputError, Model
from rnnlm_cli.inference.probing import read_through
from tests.inference.generation.brute_force import tiny
from tests.tools import CELLS, random_model

TEXT = "a b c zz a e"
SHAPES = [{"layers": 2, "lookup_rows": 30, "direct_path": "on"}, {"textbook": True}]


def ids_of(model, module, text):
    ids = [module.start_id, *map(model.tokens.index, [*model.tokenize(text), "<eos>"])]
    return torch.tensor(ids)[:, None]


def loss_of(module, ids):
    logits, _ = module(ids[:-1], None)
    return functional.cross_entropy(logits[:, 0], ids[1:, 0], reduction="sum")


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("cell", CELLS)
def test_the_module_gives_the_models_probabilities_and_its_hidden_states(cell, shape):
    model = Model(random_model(cell=cell, **shape))
    module = model.torch_module()
    text = TEXT.replace("zz", "d")
    ids = ids_of(model, module, text)
    assert -loss_of(module, ids).item() / math.log(10) == pytest.approx(model.score(text), abs=1e-4)

    states = []
    state = None
    for token in ids_of(model, module, TEXT)[:-1]:
        _, state = module(token[None], state)
        state = [part.detach() for part in state]
        states.append(state[1][:, 0].numpy())
    np.testing.assert_allclose(model.hidden_states(TEXT), states[1:], atol=1e-5)


@pytest.mark.parametrize("optimiser", [torch.optim.Adam, torch.optim.SGD])
def test_the_module_is_a_copy_that_trains(bpe_run, optimiser):
    model = rnnlm_cli.load(bpe_run)
    text = "The moon sells tickets."
    before, vectors, random_state = model.score(text), model.vectors(), torch.get_rng_state()
    module = model.torch_module()
    assert torch.equal(random_state, torch.get_rng_state())
    ids = ids_of(model, module, text)
    assert -loss_of(module, ids).item() / math.log(10) == pytest.approx(before, abs=1e-3)
    steps = optimiser(module.train().parameters(), lr=0.01)
    for _ in range(10):
        steps.zero_grad()
        loss_of(module, ids).backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), 5)
        steps.step()
    assert all(weight.grad is not None for weight in module.parameters())
    loss = loss_of(module.eval(), ids).item()
    assert -loss / math.log(10) > before + 1

    model.vectors()[:] = 0
    assert model.score(text) == before and (model.vectors() == vectors).all()
    saved = io.BytesIO()
    torch.save(module.state_dict(), saved)
    again = model.torch_module()
    again.load_state_dict(torch.load(io.BytesIO(saved.getvalue())))
    assert loss_of(copy.deepcopy(again).double(), ids).item() == pytest.approx(loss, abs=1e-3)


def test_vectors_are_in_the_order_of_the_tokens():
    inner = random_model()
    model = Model(inner)
    assert model.tokens == ["<unk>", "<bos>", "<eos>", *"abcde"]
    np.testing.assert_array_equal(model.vectors(), inner.weights["embedding"])


@pytest.mark.parametrize("sequence", ["line", "stream"])
def test_a_line_end_resets_the_state_except_in_a_stream(sequence):
    model = Model(random_model(sequence=sequence))
    states = model.hidden_states("a b\nc d")
    assert model.tokenize("a b\nc d") == ["a", "b", "<eos>", "c", "d"] and len(states) == 5
    assert np.allclose(states[3:], model.hidden_states("c d")) == (sequence == "line")
    assert model.hidden_states("").shape == (0, 1, 6)


def test_the_forget_gate_is_the_share_of_the_state_that_stays():
    model = random_model(cell="gru")
    for name, weight in model.weights.items():
        if name.startswith("stack"):
            weight[12:] = 0  # the proposal is then 0, so h = keep * h
    stepper = type(model.stepper)(model.settings, model.weights, [])
    state = stepper.zero_state(1)._replace(h=np.ones((1, 1, 6), "f4"))
    stepper.zero_state = lambda batch: state
    model.stepper = stepper
    trace = read_through(model, model.tokenizer.encode(["a b c"]))
    np.testing.assert_allclose(trace.h[1:], trace.keep[1:] * trace.h[:-1], atol=1e-6)


def test_what_a_model_lacks_is_named():
    counted, mixed = Model(tiny("word", "ngram")), Model(tiny("word", "mixed"))
    assert set(counted.tokenize("a b")) <= set(counted.tokens)
    for method in (counted.vectors, counted.torch_module, lambda: counted.hidden_states("a")):
        with pytest.raises(InputError, match="An n-gram model has no"):
            method()
    assert len(mixed.vectors()) == len(mixed.tokens)
    with pytest.raises(InputError, match='part="recurrent"'):
        mixed.torch_module()
