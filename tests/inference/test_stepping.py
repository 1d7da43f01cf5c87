import dataclasses
import functools
import itertools
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rnnlm_cli
from rnnlm_cli import InputError, Model
from rnnlm_cli.text.tokenizers.subword import learn_subwords
from tests.inference.generation.brute_force import tiny
from tests.tools import CASES, CHINESE, ENGLISH, random_model

FORMS = ["recurrent", "ngram", "mixed"]


@functools.cache
def subwords(corpus, **settings):
    tokenizer = learn_subwords(corpus.read_text("utf-8").split("\n"), 900, False)
    return Model(random_model(tokenizer=tokenizer, lookup_rows=30, **settings))


@functools.cache
def small(kind, form):
    return Model(tiny(kind, form))


def stepped(model, words, state=None):
    state, scores = state or model.start(), []
    for word in words:
        score, state = model.advance(state, word)
        scores.append(score)
    return [*scores, model.finish(state)]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", ["word", "char", "piece"])
@given(words=st.lists(st.text("abz", min_size=1, max_size=4), max_size=6))
def test_the_steps_add_up_to_the_score(kind, form, words):
    model, sentence = small(kind, form), " ".join(words)
    steps = stepped(model, words)
    assert sum(steps) == pytest.approx(model.score(sentence), abs=1e-4)
    assert model.word_scores(sentence) == pytest.approx(steps)


@pytest.mark.parametrize("sequence", ["line", "paragraph", "stream"])
@given(text=st.text("the sa.é茶▁\t", max_size=30))
def test_with_subwords_too_however_the_words_are_spaced(sequence, text):
    model = subwords(ENGLISH, sequence=sequence)
    expected = model.score(" ".join(text.split()))
    assert sum(stepped(model, text.split())) == pytest.approx(expected, abs=1e-3)
    assert sum(model.word_scores(text)) == pytest.approx(model.score(text), abs=1e-3)


@given(first=st.integers(0, 900), lengths=st.lists(st.integers(1, 9), max_size=20))
def test_unspaced_text_may_be_cut_anywhere_even_inside_a_subword(first, lengths):
    text = "".join(CHINESE.read_text("utf-8").split())[first:] + "龘ab哈" * 50
    pieces = [text[sum(lengths[:n]) :][:length] for n, length in enumerate(lengths)]
    for model in (subwords(CHINESE), Model(random_model("老周的茶。", "char"))):
        expected = model.score("".join(pieces))
        assert sum(stepped(model, pieces)) == pytest.approx(expected, abs=1e-3)


def test_each_word_scores_what_it_adds_to_the_sentence(bpe_run, chinese_run):
    model = rnnlm_cli.load(bpe_run)
    before = [model.score(text, eos=False) for text in ("", "The", "The qzx", "The qzx ferry.")]
    steps = [after - earlier for earlier, after in itertools.pairwise(before)]
    assert model.word_scores("The qzx ferry.")[:-1] == pytest.approx(steps, abs=1e-4)
    assert len(rnnlm_cli.load(chinese_run).word_scores("老周喜欢绿茶")) == 7


def test_an_arpa_model_steps_as_kenlm_does():
    kenlm = pytest.importorskip("kenlm")
    ours, theirs = (load(str(CASES / "ok.arpa")) for load in (rnnlm_cli.load, kenlm.Model))
    words = [word for word, _ in ours.next_tokens(top=None) if "<" not in word] + ["qzx"]
    expected = [score for score, *_ in theirs.full_scores(" ".join(words))]
    assert stepped(ours, words) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("form", FORMS)
def test_a_state_is_a_value(form):
    model = small("piece", form)
    state = model.start("ab a")
    first, after = model.advance(state, "bab")
    model.advance(state, "a")
    assert model.advance(pickle.loads(pickle.dumps(state)), "bab") == (first, after)
    assert {after: 1}[model.start("ab a bab")] == 1 and after != state
    assert (model.start("a bab bab") == after) == (form == "ngram")
    with pytest.raises(dataclasses.FrozenInstanceError):
        state._at_start = True
    words = ["a", "bab", "", "ba ab"] * 70
    states = [state, after, model.start()] * 100
    alone = [model.advance(s, word) for s, word in zip(states, words, strict=False)]
    together = model.advance_batch(states[: len(words)], words)
    assert [s for _, s in together] == [s for _, s in alone]
    assert [p for p, _ in together] == pytest.approx([p for p, _ in alone], abs=1e-5)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(model.advance, states, words)) == alone


@pytest.mark.parametrize("corpus, word", [(ENGLISH, "harbour"), (CHINESE, "茶馆"), (CHINESE, "哈")])
def test_neither_a_state_nor_a_step_grows_with_the_history(monkeypatch, corpus, word):
    model, steps, sizes = subwords(corpus), [], []
    step = model._model.score
    monkeypatch.setattr(model._model, "score", lambda *a: steps.append(len(sizes)) or step(*a))
    state = model.start()
    for _ in range(200):
        _, state = model.advance(state, word)
        sizes.append(len(pickle.dumps(state)))
    assert max(sizes[100:]) <= 1.05 * max(sizes[:50])
    assert max(map(steps.count, range(100, 200))) <= max(map(steps.count, range(50)))


def test_a_prompt_may_have_earlier_lines(stream_run):
    model = rnnlm_cli.load(stream_run)
    whole, prompt = model.score("the sea\nthe ferry"), model.score("the sea\nthe", eos=False)
    after = stepped(model, ["ferry"], model.start("the sea\nthe "))
    assert sum(after) == pytest.approx(whole - prompt, abs=1e-4)
    assert model.advance(model.start("<s>"), "</s>")[0] == model.finish(model.start())


def test_torch_is_not_imported_and_only_a_pattern_needs_pythons_private_parser(bpe_run):
    """`re` imports its own parser, so this looks for the modules of ours that name it."""
    script = f"""
import inspect, re, sys, rnnlm_cli
def uses_parser():
    ours = [module for name, module in sys.modules.items() if name.startswith("rnnlm_cli.")]
    return any(re.search(r"\\b_parser\\b", inspect.getsource(module)) for module in ours)
model = rnnlm_cli.load({str(bpe_run)!r})
model.finish(model.advance_batch([model.start("The")], ["sea"])[0][1]), model.word_scores("a b")
model.decode([[0, 9, 0, 0]], ["<pad>", "a", "|", "T"])
model.sample("The", max_tokens=3, unique=True), model.complete("The s")
assert not uses_parser()
model.sample(pattern="The sea")
assert uses_parser()
assert "torch" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_mistakes_are_named():
    model = small("word", "recurrent")
    for call, cause in [
        (lambda: model.advance(small("word", "ngram").start(), "a"), "another model"),
        (lambda: model.finish(model.advance(model.start(), "a")), "not tuple"),
        (lambda: model.advance(model.start(), 3), "not int"),
        (lambda: model.advance(model.start(), "a\nb"), "line break"),
        (lambda: model.advance_batch([model.start()], ["a", "b"]), "1 states, 2 words"),
        (lambda: model.advance_batch([model.start()], "a"), "two lists"),
    ]:
        with pytest.raises(InputError, match=cause):
            call()
