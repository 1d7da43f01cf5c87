"""On a network whose units are set by hand."""

import math
import random

import numpy as np
import pytest

from rnnlm_cli.insight.units import _properties, examine_units
from rnnlm_cli.models.recurrent_model import RecurrentModel
from rnnlm_cli.settings.training import Running
from tests.tools import random_model

LAYER = "stack.layers.0.{}_l0"
LETTERS = "()ab"


def text_of(model):
    chance = random.Random(0)
    words = ["".join(chance.choices("ab", k=chance.randint(2, 9))) for _ in range(400)]
    words = [f"({word})" if chance.random() < 0.4 else word for word in words]
    return model.tokenizer.encode(["".join(words[n : n + 8]) for n in range(0, 400, 8)])


def built(change):
    model = random_model(LETTERS, "char", cell="gru", hidden=3, embedding=7, textbook=True)
    weights = {name: np.zeros_like(array) for name, array in model.weights.items()}
    weights["embedding"] = np.eye(7, dtype="f4")
    change(weights[LAYER.format("weight_ih")], weights[LAYER.format("bias_ih")])
    return RecurrentModel(model.settings, model.tokenizer, weights, Running())


def test_a_unit_that_holds_an_open_bracket_is_found():
    def change(w, b):
        keep, proposal, opening, closing = 3 + 1, 6 + 1, 3, 4
        b[keep] = 20
        w[keep, [opening, closing]] = -40
        w[proposal, opening] = -10

    model = built(change)
    units = examine_units(model, text_of(model), model.tokenizer.encode(["a(b)a"]))
    best = units.best[0]
    assert (best.follows, best.layer, best.number) == ("being inside brackets", 0, 1)
    assert best.correlation == pytest.approx(-1, abs=1e-3)
    assert best.values == pytest.approx([0, -1, -1, 0, 0, 0], abs=1e-3)
    assert [unit.is_close for unit in units.best] == [True, False]


def test_an_apostrophe_does_not_end_a_quotation():
    text = "a ‘b’c,’ d ‘e’ f"
    tokenizer = random_model(sorted(set(text)), "char").tokenizer
    found = [int(values[0]) for values in _properties(tokenizer, tokenizer.encode([text]))]
    assert "".join(map(str, found)) == "00111110000111000"


def test_half_lives_follow_the_gates_and_idle_units_follow_nothing():
    shares = np.array([0.9, 0.5, 0.99])

    def change(w, b):
        b[3:6] = np.log(shares / (1 - shares))

    model = built(change)
    units = examine_units(model, text_of(model), model.tokenizer.encode(["a"]))
    assert units.half_lives == pytest.approx(sorted(math.log(0.5) / np.log(shares)), rel=1e-3)
    assert not any(unit.is_close for unit in units.best)
