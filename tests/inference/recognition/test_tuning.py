"""The one tuner, against a plain count of the winners' errors."""

import numpy as np
import pytest

from rnnlm_cli.inference.recognition.tuning import (
    Candidate,
    Ranking,
    SearchResult,
    Weights,
    best_weights,
    best_weights_for_search,
    held_out_weights_for_search,
)

START = Weights(0.6, 0.5)


def score(candidate, weights):
    weighted = weights.lm_weight * candidate.log_prob + weights.word_bonus * candidate.words
    return candidate.own_score + weighted


def count_errors(lists, weights):
    return sum(max(found, key=lambda each: score(each, weights)).errors for found in lists)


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
    found = best_weights(lambda weights: count_errors(lists, weights), START, fixed=[])
    assert count_errors(lists, found) == 0
    assert (found == START) == (truth == START)


@pytest.mark.parametrize("name", Weights._fields)
def test_a_fixed_weight_stays(name):
    lists = lists_won_by(Weights(4, -8))
    found = best_weights(lambda weights: count_errors(lists, weights), START, fixed=[name])
    assert getattr(found, name) == getattr(START, name)
    assert count_errors(lists, found) < count_errors(lists, START)


def test_a_search_that_misses_nothing_is_tuned_as_well_as_a_list():
    lists = lists_won_by(Weights(4, -8))

    def search(all_weights, pass_number):
        for utterance, found in enumerate(lists):
            for weights in all_weights:
                ranked = sorted(found, key=lambda each: -score(each, weights))
                yield SearchResult(str(utterance), weights, {str(each): each for each in ranked})

    assert count_errors(lists, best_weights_for_search(search, START, fixed=[])) == 0


def test_tuning_keeps_the_defaults_if_what_it_expected_to_be_better_is_worse():
    passes = []

    def search(all_weights, pass_number):
        passes.append(pass_number)
        for weights in all_weights:  # only the defaults find the right text
            found = {"a": Candidate(-1, -9, 1, errors=1), "b": Candidate(-9, -1, 9, errors=2)}
            if weights == START:
                found = {"right": Candidate(-99, -99, 1, errors=0)} | found
            yield SearchResult("clip", weights, found)

    assert best_weights_for_search(search, START, fixed=[]) == START
    assert len(passes) > 1


def test_each_utterance_gets_the_searched_weights_that_are_best_on_the_others():
    other = Weights(1.0, 0.5)
    errors = {START: [9] + [0] * 9, other: [0] + [1] * 8 + [0]}
    results = [
        SearchResult(f"u{number}", weights, {"text": Candidate(0.0, -1.0, 1, count)})
        for weights, counts in errors.items()
        for number, count in enumerate(counts)
    ]
    chosen = held_out_weights_for_search(results, START, ())
    assert chosen == {"u0": START} | {f"u{number}": other for number in range(1, 10)}
