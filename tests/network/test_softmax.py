import itertools

import numpy as np
import pytest
import torch
from torch.nn import functional

from rnnlm_cli.network.loss import softmax
from rnnlm_cli.network.loss.candidates import draw_candidates, inclusion_probabilities
from rnnlm_cli.network.loss.punctuation import PunctuationLoss


@pytest.fixture
def layer():
    torch.manual_seed(0)
    h, weight, bias = (torch.randn(s).double().requires_grad_() for s in [(9, 4), (30, 4), (30,)])
    return h, weight, bias, torch.randint(30, (9,))


def plain_loss(h, weight, bias, targets):
    return functional.cross_entropy(h @ weight.T + bias, targets, reduction="sum")


def with_gradients(loss, layer):
    return loss, *torch.autograd.grad(3 * loss, layer[:3])


def sampled(layer, candidates, inclusion, marks=None):
    h, weight, bias, targets = layer
    columns = torch.full((30,), -1).index_copy(0, candidates, torch.arange(len(candidates)))
    own = weight[targets], bias[targets]
    log_q = inclusion[candidates].log(), inclusion[targets].log()
    return softmax.sampled_loss(
        h, *own, weight[candidates], bias[candidates], *log_q, columns[targets], marks
    )


def test_the_gradient_for_the_logits_is_p_minus_onehot():
    logits, targets = torch.randn(5, 7, requires_grad=True), torch.tensor([0, 3, 3, 6, 1])
    softmax.exact_loss(logits, torch.eye(7), torch.zeros(7), targets).backward()
    torch.testing.assert_close(logits.grad, logits.softmax(1) - functional.one_hot(targets, 7))


def test_the_written_out_gradient_equals_autograds_in_blocks_too(layer, monkeypatch):
    monkeypatch.setattr(softmax, "_TRAINING_LOGITS", 120)
    expected = with_gradients(plain_loss(*layer), layer)
    torch.testing.assert_close(with_gradients(softmax.exact_loss(*layer), layer), expected)


def test_sampled_softmax_with_every_word_a_candidate_is_exact(layer):
    loss = sampled(layer, torch.arange(30), torch.ones(30).double())
    expected = with_gradients(plain_loss(*layer), layer)
    torch.testing.assert_close(with_gradients(loss, layer), expected)


def test_marks_add_the_gradient_of_a_log_loss_over_them_and_all_the_rest(layer):
    h, weight, bias, targets = layer
    marks = PunctuationLoss(targets[:3].unique(), 4.0)
    p = (h @ weight.T + bias).softmax(1)
    outcome = torch.where(
        torch.isin(targets, marks.columns), p[range(9), targets], 1 - p[:, marks.columns].sum(1)
    )
    _, *gradients = with_gradients(plain_loss(*layer) - 4 * outcome.log().sum(), layer)
    everyone = torch.arange(30), torch.ones(30).double()
    for loss in (softmax.exact_loss(*layer, marks), sampled(layer, *everyone, marks)):
        torch.testing.assert_close(with_gradients(loss, layer), (plain_loss(*layer), *gradients))


def test_the_sampled_denominator_is_unbiased(layer):
    one = (layer[0][:1].detach() / 3, layer[1].detach(), layer[2].detach() / 3, layer[3][:1])
    inclusion, random = inclusion_probabilities(np.arange(30), 12, []), np.random.default_rng(0)
    draws = (draw_candidates(inclusion, random) for _ in range(1500))
    losses = [sampled(one, torch.tensor(d), torch.tensor(inclusion).double()) for d in draws]
    assert abs(torch.stack(losses).exp().mean() / plain_loss(*one).exp() - 1) < 0.03


def test_at_the_true_distribution_the_sampled_gradient_is_zero_on_average():
    """Summed over every target and every set of candidates."""
    p = torch.tensor([0.5, 0.3, 0.15, 0.05]).double()
    inclusion, bias = torch.tensor([0.9, 0.1, 0.4, 0.2]).double(), torch.zeros(30).double()
    bias[:4] = p.log()
    layer = torch.zeros(1, 1).double(), torch.zeros(30, 1).double(), bias.requires_grad_()
    for target, *drawn in itertools.product(range(4), *[(False, True)] * 4):
        drawn = torch.tensor(drawn)
        chance = p[target] * torch.where(drawn, inclusion, 1 - inclusion).prod()
        (
            chance * sampled((*layer, torch.tensor([target])), drawn.nonzero()[:, 0], inclusion)
        ).backward()
    assert bias.grad.abs().max() < 1e-12


def test_candidates_number_as_asked_and_exclude_what_is_never_predicted():
    inclusion = inclusion_probabilities(10**6 // np.arange(1, 1001), 100, [1])
    assert inclusion.sum() == pytest.approx(100, rel=1e-4)
    assert (inclusion[0], inclusion[1], inclusion.max()) == (1, 0, 1)


def test_tiled_scoring_equals_one_softmax(layer, monkeypatch):
    monkeypatch.setattr(softmax, "_TILE_TOKENS", 4)
    monkeypatch.setattr(softmax, "_TILE_WORDS", 7)
    h, weight, bias, targets = layer
    expected = (300 * h @ weight.T + bias).log_softmax(1)[range(9), targets]
    torch.testing.assert_close(softmax.target_log_probs(300 * h, weight, bias, targets), expected)


def test_sixteen_bit_gradients_are_close_to_full_ones(layer):
    layer = [x.detach().float().requires_grad_() for x in layer[:3]] + [layer[3]]
    with torch.autocast("cpu", torch.bfloat16):
        loss = softmax.exact_loss(*layer)
    expected = with_gradients(plain_loss(*layer), layer)
    torch.testing.assert_close(with_gradients(loss, layer), expected, atol=0.15, rtol=0.02)
