"""Prompts that end inside a token."""

import math
from collections import Counter

import pytest

import rnnlm_cli
from rnnlm_cli.inference.generation.prompt import Prompt
from rnnlm_cli.inference.generation.sample import beam_search
from rnnlm_cli.models.loading import load_model
from rnnlm_cli.settings.inference import Sampling, Using
from tests.inference.generation import brute_force as brute
from tests.inference.generation.brute_force import samples, tiny
from tests.tools import random_model


def with_end(sample):
    return sample.text + "$" if sample.finished else sample.text


def next_texts(model, prompt, start=()):
    """Each path that just passes the prompt's end, and its probability given the prompt."""
    paths = brute.beginning_with(model, prompt, start=start)
    total = paths.total()
    # <unk> may follow a prompt that is spelt in full. It is never drawn, but has its share.
    exact = {path[:-1] for path in paths if brute.spelt(model, path[:-1]) == prompt}
    total += sum(brute.probabilities(model, [(*path, 0) for path in exact]).values())
    return {path: probability / total for path, probability in paths.items()}


@pytest.mark.parametrize("form", ["recurrent", "ngram", "mixed"])
@pytest.mark.parametrize(
    "prompt, start", [("a", ()), ("ab", ()), ("abab", ()), ("a b", (4,)), ("ab ", (5,))]
)
def test_the_first_new_token_has_its_probability_given_the_typed_text(form, prompt, start):
    model = tiny("piece", form)
    expected, best = Counter(), {}
    for path, probability in next_texts(model, prompt, start).items():
        text = brute.spelt(model, path)
        expected[text] += probability
        best[text] = max(best.get(text, 0), probability)

    found = beam_search(model, Prompt(model, prompt), 200, Sampling(max_tokens=1))
    listed = {with_end(s): 10**s.log10_prob for s in found}
    assert listed == pytest.approx(best, rel=1e-3)

    drawn = samples(model, prompt, count=3000, max_tokens=1)
    counts = Counter(with_end(s) for s in drawn)
    shares = {text: counts[text] / 3000 for text in expected}
    assert counts.keys() <= expected.keys()
    assert shares == pytest.approx({t: p / expected.total() for t, p in expected.items()}, abs=0.03)


def test_log10_prob_is_that_of_the_tokens_given_that_the_text_begins_with_the_prompt():
    model = tiny("piece")
    first = next_texts(model, "ab")
    ratio = {path: p / brute.probabilities(model, [path])[path] for path, p in first.items()}
    for sample in samples(model, "ab", count=20, max_tokens=5, temperature=1.5):
        paths = [path + sample.ids[1:] for path in first if path[-1] == sample.ids[0]]
        expected = [p * max(ratio.values()) for p in brute.probabilities(model, paths).values()]
        assert min(abs(math.log10(p) - sample.log10_prob) for p in expected) < 1e-3
        assert with_end(sample) in {brute.spelt(model, p) for p in paths}
        assert sample.tokens == len(sample.ids) and sample.finished == (sample.ids[-1] == 2)


def test_a_word_model_finishes_an_unknown_word_and_leaves_a_known_one(recwarn):
    model = random_model(["the", "there", "harbour", "harsh"])
    assert {s.text for s in samples(model, "the har", count=99, max_tokens=1)} == {
        "the harbour",
        "the harsh",
    }
    assert not any(s.text.startswith("there") for s in samples(model, "the", count=99))
    assert all(s.text[:7] in ("the zeb", "the zeb ") for s in samples(model, "the zeb", count=9))
    Prompt(model, "the har").warn_of_what_is_lost()
    assert not recwarn


@pytest.mark.parametrize(
    "prompt",
    ["The harb", "the ", "the  ", "a\tb", " ", "naïve 港", "x" * 300, "e\u0301", "a▁", "a \n"],
)
def test_any_prompt_is_echoed_as_typed_and_goes_on_with_whole_characters(bpe_run, prompt):
    model = load_model(bpe_run, Using())
    for sample in samples(model, prompt, count=8, max_tokens=3):
        assert sample.text.startswith(prompt) and 1 <= sample.tokens <= 3
        assert -60 < sample.log10_prob <= 0 and "\ufffd" not in sample.text


def test_a_word_that_is_one_token_is_finished_from_any_of_its_letters(bpe_run):
    model = rnnlm_cli.load(bpe_run)
    assert model.sample("in th", temperature=0, max_tokens=1)[0].text == "in the"
