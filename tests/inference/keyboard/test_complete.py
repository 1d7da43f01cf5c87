import functools
import itertools
import re

import numpy as np
import pytest

import rnnlm_cli
from rnnlm_cli import Model
from rnnlm_cli.inference.keyboard import search
from rnnlm_cli.inference.keyboard.keyboard import Keyboard
from rnnlm_cli.inference.tree import Tree
from rnnlm_cli.models.loading import load_model
from rnnlm_cli.settings.inference import Using
from rnnlm_cli.text.tokenizers.subword import learn_subwords
from tests.inference.generation import brute_force as brute
from tests.tools import CHINESE, ENGLISH, random_model, write

pytestmark = pytest.mark.filterwarnings("ignore::rnnlm_cli.RnnlmWarning")


@pytest.mark.parametrize("form", ["recurrent", "ngram", "mixed"])
@pytest.mark.parametrize("kind", ["char", "word", "piece"])
@pytest.mark.parametrize("prompt", ["", "a", "ab ", "ab b"])
def test_probabilities_are_sums_over_every_spelling(kind, form, prompt, monkeypatch):
    monkeypatch.setattr(search, "_DOUBTFUL", 1e-30)  # a random model doubts every word
    model = brute.tiny(kind, form)
    before, begun = re.fullmatch(r"(.*?)(\S*)", prompt).groups()
    start = tuple(model.tokenizer.encode([before.rstrip()]).ids[:-1].tolist())

    def mass(text, then=""):
        """With <unk> after the text, which ends a word."""
        if kind == "word" and text.endswith(" "):
            return mass(text[:-1], " $")
        paths = brute.beginning_with(model, text, then, start)
        whole = {path[:-1] for path in paths if brute.spelt(model, path[:-1]) == text}
        unknown = brute.probabilities(model, [(*path, 0) for path in whole]) if whole else {}
        return paths.total() + sum(unknown.values())

    endings = ("".join(e) for n in range(4) for e in itertools.product("ab", repeat=n))
    words = [begun + ending for ending in endings if begun + ending]
    masses = {word: mass(before + word, " $") for word in words}
    found = dict(Model(model).complete(prompt, 300, exact=True, cache=False))
    assert list(found.values()) == sorted(found.values(), reverse=True)
    assert sum(found.values()) <= 1 + 1e-6
    likeliest = sorted(filter(masses.get, words), key=masses.get)[-4:]
    expected = [masses[word] / (mass(prompt) if prompt else 1) for word in likeliest]
    assert [found[word] for word in likeliest] == pytest.approx(expected, 0.02)


def test_a_word_is_summed_over_its_punctuation_and_its_letter_case():
    model = Model(
        random_model(["lord", "lord,", '"Lord', "LORD!", "love", "...", "lord's"], "word")
    )
    tokens = dict(model.next_tokens("love", None))
    lord = sum(tokens[form] for form in ("lord", "lord,", '"Lord', "LORD!"))
    found = {word.lower(): p for word, p in model.complete("love ", cache=False)}
    assert found == pytest.approx(
        {"lord": lord, "love": tokens["love"], "lord's": tokens["lord's"]}
    )


def test_no_marker_or_half_word_is_offered(cli, word_run):
    model = rnnlm_cli.load(word_run)
    assert model.complete("the zebr") == model.complete("the " + "s" * 300) == []
    words = [word for word, _ in model.complete("the ", 1000)]
    assert len(words) == len(set(words)) > 50
    assert set(words) <= set(re.findall(r"[\w']+", ENGLISH.read_text().lower()))
    assert model.complete("Th")[0][0] == "The"
    assert "no word" in cli("complete", "-m", word_run, "-p", "zebr").err


@pytest.mark.parametrize("prompt", ["老", "老周说：“", "老……", "老——", "老·", "老3", "老。"])
def test_chinese_gets_the_next_characters(cli, chinese_run, prompt):
    model = rnnlm_cli.load(chinese_run)
    rows = cli("complete", "-m", chinese_run, "-p", prompt, "--no-cache", "--json").rows
    expected = [(t, p) for t, p in model.next_tokens(prompt, 30) if t.isalnum()][:5]
    assert {r["word"]: r["probability"] for r in rows} == pytest.approx(dict(expected), 1e-4)
    assert model.accept(prompt, rows[0]["word"]) == prompt + rows[0]["word"]
    assert rows[0]["replaces"] == 0


def test_chinese_subwords_are_summed_by_their_next_character():
    model = Model(random_model(["▁港", "港", "口", "港口", "口口", "口港"], "piece"))
    drawn = [
        sample.text[1:2]
        for sample in model.sample("港", count=4000, max_tokens=1, allow_unk=True, seed=0)
    ]
    shares = {character: drawn.count(character) / 4000 for character in "港口"}
    assert dict(model.complete("港", 2, cache=False)) == pytest.approx(shares, abs=0.03)


@functools.cache
def unspaced_subwords():
    return learn_subwords(CHINESE.read_text().splitlines(), 900, False)


def predictions_after(model, prompt):
    """Of the next token and of the one after it, which shows the rest of the state."""
    logits, state = prompt.read()
    later_logits, _ = model.predict(np.array([[3]]), state)
    return np.stack([logits, later_logits])


def close(first, second):
    return first.shape == second.shape and np.allclose(first, second, rtol=0, atol=1e-4)


@pytest.mark.parametrize("sequence", ["line", "paragraph", "stream"])
@pytest.mark.parametrize("run", ["word_run", "bpe_run", "chinese_run", None])
def test_typing_key_by_key_gives_what_a_fresh_model_gives(request, run, sequence, monkeypatch):
    tokenizer = (
        load_model(request.getfixturevalue(run), Using()).tokenizer if run else unspaced_subwords()
    )
    model = random_model(tokenizer=tokenizer, sequence=sequence, lookup_rows=50, lookup_order=3)
    text = "The sea  was e\u0301 \nthe <s> boat\r\n\nand a </s> harbour "
    if run in ("chinese_run", None):
        text += "".join(CHINESE.read_text().split())[:130] + "\n老周"
    keyboard = Keyboard(model)
    for length in [*range(len(text) + 1), 40, 12, 3]:
        typed = keyboard._read_prompt(text[:length])
        uncut = Keyboard(model)
        with monkeypatch.context() as patch:
            patch.setattr("rnnlm_cli.inference.keyboard.keyboard.last_cut", lambda *_, **__: None)
            fresh = uncut._read_prompt(text[:length])
        if len(fresh.open_end) > 20 and typed.open_end == fresh.open_end and length % 10:
            # A long open end is slow to spell, so mostly compare what its spelling starts from.
            assert close(predictions_after(model, typed), predictions_after(model, fresh)), length
        else:
            assert close(typed.openings.log_probs, fresh.openings.log_probs), length


def test_a_key_at_the_end_of_a_long_text_reads_only_the_last_word(stream_run, monkeypatch):
    model, text = rnnlm_cli.load(stream_run), ENGLISH.read_text()
    model.complete(text + "the")
    inner, read, encoded = model._model, [], []
    predict, look_up = inner.predict, type(inner.tokenizer).look_up
    monkeypatch.setattr(inner, "predict", lambda x, s: read.append(len(x)) or predict(x, s))
    monkeypatch.setattr(
        type(inner.tokenizer), "look_up", lambda t, x: encoded.extend(x) or look_up(t, x)
    )
    assert model.complete(text + "the s")
    assert sum(read) < 20 and len("".join(encoded)) < 60


@pytest.mark.parametrize("run", ["word_run", "stream_run"])
def test_the_simulation_counts_the_keys_of_a_plain_typist(cli, request, run):
    run = request.getfixturevalue(run)
    model = rnnlm_cli.load(run)
    lines = ["the sea, was zebra", "she had the zebra"]
    keys = 0
    typed = ""
    for line in lines:
        for word, between in re.findall(r"(\w+)(\W*)", line + "\n"):
            lengths = range(len(word))
            offered = [n for n in lengths if word in dict(model.complete(typed + word[:n], 3))]
            keys += len(between) + (offered[0] + (between != " ") if offered else len(word))
            typed += word + between
    text = write("typed.txt", "\r\n".join(lines))
    result = cli("complete", "-m", run, "--simulate", text, "--count", 3, "--json").json
    assert result["keystrokes"] == keys < 37 == result["keystrokes_without_suggestions"]
    assert result["keystroke_savings"] == pytest.approx(100 * (1 - keys / 37))


@pytest.mark.parametrize("tokenizer", ["word", "char", "bpe"])
@pytest.mark.parametrize("learnt, typed", ["'’", "’'"])
def test_an_apostrophe_that_the_model_lacks_is_read_as_its_own(cli, tokenizer, learnt, typed):
    corpus = write("c.txt", f"she won{learnt}t go\nthe wonder\nthey won\n" * 5)
    cli("ngram", corpus, "--valid", corpus, "--tokenizer", tokenizer)
    own, other = (
        cli("complete", "-p", f"she won{mark}", "--json").rows for mark in (learnt, typed)
    )
    assert other[0] == own[0] | {"word": f"won{typed}t"}


def test_a_longer_list_takes_larger_rounds_and_not_more(cli, monkeypatch):
    cli("ngram", ENGLISH, "--tokenizer", "char", "--out", "r")
    rounds, step = [], Tree.next_log_probs
    monkeypatch.setattr(Tree, "next_log_probs", lambda *all: rounds.append(1) or step(*all))
    counts = []
    for count in (60, 600):
        assert len(cli("complete", "-m", "r", "--count", count, "--json").rows) > count / 4
        counts.append(len(rounds))
        rounds.clear()
    assert counts[1] < 2 * counts[0]
