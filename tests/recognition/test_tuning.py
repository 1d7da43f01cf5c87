"""The one tuner, against a plain count of the winners' errors."""

from collections import namedtuple

import numpy as np
import pytest

from rnnlm_cli.recognition.error_rates import Ranking, Weights, coarse_grid, fine_grid, tune

Candidate = namedtuple("Candidate", "own_score log_prob words errors")
START = Weights(0.6, 0.5)


def score(candidate, weights):
    weighted = weights.lm_weight * candidate.log_prob + weights.word_bonus * candidate.words
    return candidate.own_score + weighted


def errors_of(lists, weights):
    return np.array([max(found, key=lambda each: score(each, weights)).errors for found in lists])


def best(lists, grid):
    return tune(lambda weights: errors_of(lists, weights), grid, np.ones(len(lists), bool))[0]


def lists_won_by(weights):
    """Random hypotheses. In each list, the one that wins with those weights has no errors."""
    random = np.random.default_rng(0)
    lists = []
    for _ in range(30):
        found = [Candidate(*random.normal(size=2), random.integers(3), 1) for _ in range(4)]
        found.sort(key=lambda each: score(each, weights))
        lists.append([*found[:-1], found[-1]._replace(errors=0)])
    return lists


def test_each_utterance_has_one_winner_wherever_its_hypotheses_stand():
    winners = Ranking("babcab").winners(np.array([1.0, 5, 2, -9, 5, 2]))
    assert winners.tolist() == [2, 1, 3]


@pytest.mark.parametrize("truth", [Weights(0, 0), Weights(4, -8), Weights(0.02, 0.2), START])
def test_weights_without_errors_are_found_and_good_ones_are_kept(truth):
    lists = lists_won_by(truth)
    found = best(lists, fine_grid(START, fixed=[]))
    assert not errors_of(lists, found).any()
    assert (found == START) == (truth == START)


@pytest.mark.parametrize("grid", [fine_grid, coarse_grid])
@pytest.mark.parametrize("name", Weights._fields)
def test_a_fixed_weight_stays(name, grid):
    lists = lists_won_by(Weights(4, -8))
    found = best(lists, grid(START, fixed=[name]))
    assert getattr(found, name) == getattr(START, name)
    assert errors_of(lists, found).sum() < errors_of(lists, START).sum()


def test_each_utterance_is_judged_with_the_weights_that_are_best_on_the_others():
    other = Weights(1.0, 0.5)
    errors = {START: np.array([9, 0] + [0] * 9), other: np.array([0, 0] + [1] * 8 + [0])}
    has_reference = np.arange(11) != 1
    weights, held_out = tune(errors.get, list(errors), has_reference)
    assert weights == other and held_out.tolist() == [9, 0] + [1] * 8 + [0]
