import numpy as np
import pytest
import torch

from rnnlm_cli.insight.gradient_flow import gradient_flow, state_gradient_norms
from tests.tools import ENGLISH, random_model


def test_norms_equal_the_explicit_product_of_jacobians():
    network = random_model(cell="elman", textbook=True).batched.network.double()
    inputs, target = np.array([[1], [3], [4], [7], [5], [3]]), 6
    with torch.no_grad():
        h = network(torch.tensor(inputs))[0][:, 0]
        p = (network.untied @ h[-1] + network.output_bias).softmax(0)
        gradient, expected = (p - torch.eye(8)[target]) @ network.untied, []
        for state in h.flip(0):
            expected.append(gradient.norm())
            gradient = gradient @ torch.diag(1 - state**2) @ network.stack.layers[0].weight_hh_l0
    found = state_gradient_norms(network, inputs, np.array([target]))[:, 0]
    torch.testing.assert_close(found, torch.stack(expected))


@pytest.mark.parametrize(
    "gain, verdict, distance",
    [(0.5, "vanishing", 7), (1.0, "stable", None), (1.5, "exploding", None)],
)
def test_elman_networks_built_to_vanish_and_to_explode(gain, verdict, distance):
    model = random_model(cell="elman")
    for name, weight in model.weights.items():  # the state stays 0, where tanh has slope 1
        if "stack" in name:
            weight[:] = gain * np.eye(6) if "weight_hh" in name else 0
    flow = gradient_flow(model, model.tokenizer.encode(["a b c " * 30]), 20)
    assert (flow.verdict, flow.one_percent_distance) == (verdict, distance)
    assert flow.decay_per_step == pytest.approx(gain)


def test_several_models_overlay(cli, word_run, stream_run):
    command = ["gradients", ENGLISH, "-m", word_run, "-m", stream_run, "--length", 8]
    assert [len(row["norm_by_distance"]) for row in cli(*command, "--json").rows] == [8, 8]
    out = cli(*command).out
    assert "log scale" in out and out.count(" steps  ") == 2 and "\x1b" not in out


def test_a_short_text_gets_what_can_be_shown_and_an_ngram_a_message(cli, word_run):
    result = cli("gradients", "-", "-m", word_run, "--json", stdin="the sea is\n")
    assert len(result.json["norm_by_distance"]) == 4 and "--length" in result.err
    cli("ngram", ENGLISH, "--out", "n")
    assert "recurrent" in cli("gradients", "-m", "n", status=2).err
