import itertools

import numpy as np
import pytest
import torch
from torch.nn import functional

from rnnlm_cli.network import loss
from rnnlm_cli.network.loss import Candidates, candidate_chances
from rnnlm_cli.network.runtime import numpy_multiplies, training_on

EVERYONE = torch.arange(30), torch.ones(30).double()


@pytest.fixture
def layer():
    torch.manual_seed(0)
    h, weight, bias = (torch.randn(s).double().requires_grad_() for s in [(9, 4), (30, 4), (30,)])
    return h, weight, bias, torch.randint(30, (9,))


def by_definition(h, weight, bias, targets):
    p = (h @ weight.T + bias).exp()
    return -(p[range(len(h)), targets] / p.sum(1)).log().sum()


def with_gradients(value, layer):
    return value, *torch.autograd.grad(3 * value, layer[:3])


def words(layer, ids, chances):
    return loss.Words(ids, layer[1][ids], layer[2][ids], chances[ids].log())


def sampled(layer, candidates, chances):
    sides = words(layer, layer[3], chances), words(layer, candidates, chances)
    return loss.sampled_loss(layer[0], *sides)


@pytest.mark.parametrize("function", [loss.plain_loss, loss.fast_loss])
def test_the_gradient_for_the_logits_is_p_minus_onehot(function):
    logits, targets = torch.randn(5, 7, requires_grad=True), torch.tensor([0, 3, 3, 6, 1])
    function(logits, torch.eye(7), torch.zeros(7), targets).backward()
    torch.testing.assert_close(logits.grad, logits.softmax(1) - functional.one_hot(targets, 7))


@pytest.mark.parametrize("kept", [0, 1000])
@pytest.mark.parametrize("processor", ["AVX2", "AVX512"])
def test_the_fast_loss_equals_the_plain_one_in_tiles_too(layer, monkeypatch, kept, processor):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: processor)
    monkeypatch.setattr(loss, "_TILE_TOKENS", 4)
    monkeypatch.setattr(loss, "_TILE_WORDS", 7)
    monkeypatch.setattr(loss, "_MOST_KEPT_LOGITS", kept)
    expected = with_gradients(by_definition(*layer), layer)
    for function in (loss.plain_loss, loss.fast_loss):
        torch.testing.assert_close(with_gradients(function(*layer), layer), expected)


def test_sampled_softmax_with_every_word_a_candidate_is_exact(layer):
    expected = with_gradients(by_definition(*layer), layer)
    torch.testing.assert_close(with_gradients(sampled(layer, *EVERYONE), layer), expected)


def test_no_tokens_or_no_candidates_give_no_gradient(layer):
    """A worker can have no column of a batch, and a draw can be empty."""
    h, weight, bias, targets = layer
    nothing = h[:0], weight, bias, targets[:0]
    values = [loss.plain_loss(*nothing), loss.fast_loss(*nothing), sampled(nothing, *EVERYONE)]
    for value in [*values, sampled(layer, targets[:0], EVERYONE[1])]:
        assert not any(found.any() for found in with_gradients(value, layer))


def test_marks_add_the_gradient_of_a_log_loss_over_them_and_all_the_rest(layer):
    h, weight, bias, targets = layer
    marks = targets[:3].unique()
    p = (h @ weight.T + bias).softmax(1)
    outcome = torch.where(torch.isin(targets, marks), p[range(9), targets], 1 - p[:, marks].sum(1))
    _, *gradients = with_gradients(by_definition(*layer) - 4 * outcome.log().sum(), layer)
    sides = words(layer, targets, EVERYONE[1]), words(layer, *EVERYONE)
    found = with_gradients(loss.marked_loss(h, *sides, marks, 4.0), layer)
    torch.testing.assert_close(found, (by_definition(*layer), *gradients))


def test_the_sampled_denominator_is_unbiased(layer):
    one = (layer[0][:1].detach() / 3, layer[1].detach(), layer[2].detach() / 3, layer[3][:1])
    inclusion = candidate_chances(np.arange(30), 12, [])
    draws = map(Candidates(inclusion, seed=0).draw, range(1500))
    losses = [sampled(one, torch.tensor(d), torch.tensor(inclusion).double()) for d in draws]
    assert abs(torch.stack(losses).exp().mean() / by_definition(*one).exp() - 1) < 0.03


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
    inclusion = candidate_chances(10**6 // np.arange(1, 1001), 100, [1])
    assert inclusion.sum() == pytest.approx(100, rel=1e-4)
    assert (inclusion[0], inclusion[1], inclusion.max()) == (1, 0, 1)


def test_tiled_scoring_equals_one_softmax(layer, monkeypatch):
    monkeypatch.setattr(loss, "_TILE_TOKENS", 4)
    monkeypatch.setattr(loss, "_TILE_WORDS", 7)
    h, weight, bias, targets = layer
    expected = (300 * h @ weight.T + bias).log_softmax(1)[range(9), targets]
    torch.testing.assert_close(loss.target_log_probs(300 * h, weight, bias, targets), expected)


@pytest.mark.parametrize("function", [loss.plain_loss, loss.fast_loss])
def test_sixteen_bit_gradients_are_close_to_full_ones(layer, function):
    layer = [x.detach().float().requires_grad_() for x in layer[:3]] + [layer[3]]
    with torch.autocast("cpu", torch.bfloat16):
        value = function(*layer)
    expected = with_gradients(by_definition(*layer), layer)
    torch.testing.assert_close(with_gradients(value, layer), expected, atol=0.15, rtol=0.02)


def test_scores_over_a_large_vocabulary_equal_those_in_64_bits():
    torch.manual_seed(0)
    h, weight, bias = torch.randn(40, 8), torch.randn(50_001, 8), torch.randn(50_001)
    targets = torch.randint(50_001, (40,))
    expected = (h.double() @ weight.double().T + bias).log_softmax(1)[range(40), targets]
    found = loss.target_log_probs(h, weight, bias, targets)
    torch.testing.assert_close(found.double(), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("first", [0, 2**32 - 100])
def test_each_word_is_drawn_as_often_as_its_chance_says_in_any_run_of_draws(first):
    chances = candidate_chances(10**6 // np.arange(1, 1001), 100, [1])
    words = Candidates(chances, seed=3)
    drawn = np.concatenate([words.draw(number) for number in range(first, first + 200)])
    counts = np.bincount(drawn, minlength=1000)
    assert np.abs(counts - 200 * chances).max() < 1 and (counts[0], counts[1]) == (200, 0)


def test_numpys_products_give_the_same_loss_and_gradients(layer):
    layer = [x.detach().float().requires_grad_() for x in layer[:3]] + [layer[3]]
    with training_on(1):
        assert numpy_multiplies(layer[0])
        found = with_gradients(loss.fast_loss(*layer), layer)
    torch.testing.assert_close(found, with_gradients(by_definition(*layer), layer))
