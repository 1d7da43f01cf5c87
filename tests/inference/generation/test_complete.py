import functools
import itertools
import re

import numpy as np
import pytest

import rnnlm_cli
from rnnlm_cli import Model
from rnnlm_cli.inference.generation import completion
from rnnlm_cli.inference.generation.completion import Keyboard, WordSearch
from rnnlm_cli.inference.generation.prompt import Prompt
from rnnlm_cli.models.loading import load_model
from rnnlm_cli.settings.inference import Using
from rnnlm_cli.text.tokenizers.subword import learn_subwords
from tests.inference.generation import brute_force as brute
from tests.tools import CHINESE, ENGLISH, random_model, write

pytestmark = pytest.mark.filterwarnings("ignore::rnnlm_cli.RnnlmWarning")


@pytest.mark.parametrize("form", ["recurrent", "ngram", "mixed"])
@pytest.mark.parametrize("kind", ["char", "word", "piece"])
@pytest.mark.parametrize("prompt", ["", "a", "ab ", "ab b"])
def test_probabilities_are_sums_over_every_spelling(kind, form, prompt):
    model = brute.tiny(kind, form)
    before, begun = re.fullmatch(r"(.*?)(\S*)", prompt).groups()
    start = tuple(model.tokenizer.encode([before.rstrip()]).ids[:-1].tolist())

    def mass(text, then=""):
        """With <unk>, which ends a word only where it is a word itself."""
        paths = brute.beginning_with(model, text, then, start, typed=bool(prompt))
        spelt = text.removesuffix(" ") if kind == "word" else text
        whole = {path[:-1] for path in paths if brute.spelt(model, path[:-1]) == spelt}
        if not whole or (then and kind != "word"):
            return paths.total()
        unknown = brute.probabilities(model, [(*path, 0) for path in whole])
        return paths.total() + sum(unknown.values())

    endings = ("".join(e) for n in range(4) for e in itertools.product("ab", repeat=n))
    words = [begun + ending for ending in endings if begun + ending]
    expected = {word: mass(before + word, " $") / (mass(prompt) if prompt else 1) for word in words}
    found = dict(Model(model).complete(prompt, 12))
    assert list(found.values()) == sorted(found.values(), reverse=True)
    likeliest = sorted(filter(expected.get, words), key=expected.get)[-4:]
    assert [found[w] for w in likeliest] == pytest.approx([expected[w] for w in likeliest], 5e-3)


def test_no_marker_or_half_word_is_offered(cli, word_run):
    model = rnnlm_cli.load(word_run)
    assert model.complete("the zebr") == model.complete("the <") == []
    words = [word for word, _ in model.complete("the ", 1000)]
    assert len(words) == len(set(words)) > 50 and set(words) <= set(
        ENGLISH.read_text().lower().split()
    )
    assert model.complete("Th")[0][0] == "The"
    assert "no word" in cli("complete", "-m", word_run, "-p", "zebr").err
    write("marked.txt", "a <unk> b\n" * 50)
    cli("ngram", "marked.txt", "--tokenizer", "char", "--out", "chars")
    assert all("<unk>" not in word for word, _ in rnnlm_cli.load("chars").complete("a "))


@pytest.mark.parametrize("begun", ["\x1b[32m", "a\ufffd", "<s>"])
def test_a_word_that_can_never_be_offered_starts_no_search(bpe_run, monkeypatch, begun):
    model = load_model(bpe_run, Using())
    search, prompt = WordSearch(model), Prompt(model, f"the {begun}", open_word="any")
    monkeypatch.setattr(model, "select", lambda *_: pytest.fail("the search went on"))
    assert search.likeliest(prompt, 3) == []


def test_chinese_gets_the_next_characters(cli, chinese_run):
    rows = cli("complete", "-m", chinese_run, "--prompt", "老", "--count", 3, "--json").rows
    expected = [(t, p) for t, p in rnnlm_cli.load(chinese_run).next_tokens("老") if len(t) == 1]
    assert {r["word"]: r["probability"] for r in rows} == pytest.approx(dict(expected[:3]), 1e-4)


def test_chinese_subwords_are_summed_by_their_next_character():
    model = Model(random_model(["▁港", "港", "口", "港口", "口口", "口港"], "piece"))
    drawn = [
        sample.text[1:2]
        for sample in model.sample("港", count=4000, max_tokens=1, allow_unk=True, seed=0)
    ]
    shares = {character: drawn.count(character) / 4000 for character in "港口"}
    assert dict(model.complete("港", 2)) == pytest.approx(shares, abs=0.03)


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
def test_typing_key_by_key_gives_what_a_fresh_model_gives(request, run, sequence):
    tokenizer = (
        load_model(request.getfixturevalue(run), Using()).tokenizer if run else unspaced_subwords()
    )
    model = random_model(tokenizer=tokenizer, sequence=sequence, lookup_rows=50, lookup_order=3)
    text = "The sea  was e\u0301 \nthe <s> boat\r\n\nand a </s> harbour "
    if run in ("chinese_run", None):
        text += "".join(CHINESE.read_text().split())[:130] + "\n老周"
    keyboard = Keyboard(model)
    keyboard._search.likeliest = lambda prompt, count: prompt
    for length in [*range(len(text) + 1), 40, 12, 3]:
        typed = keyboard.suggest(text[:length], 3)
        fresh = Prompt(model, text[:length], open_word="any")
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
    assert sum(read) < 10 and len("".join(encoded)) < 60


@pytest.mark.parametrize("run", ["word_run", "stream_run"])
def test_the_simulation_counts_the_keys_of_a_plain_typist(cli, request, run):
    run = request.getfixturevalue(run)
    model = rnnlm_cli.load(run)
    lines = ["the sea was zebra", "she had the boat"]
    keys = 0
    earlier = ""
    for line in lines:
        typed = earlier
        for word in line.split():
            lengths = range(len(word))
            offered = (n for n in lengths if word in dict(model.complete(typed + word[:n], 3)))
            keys += next(offered, len(word)) + 1
            typed += word + " "
        if run.name == "stream_run":
            earlier += line + "\n"
    text = write("typed.txt", "\r\n".join(lines))
    result = cli("complete", "-m", run, "--simulate", text, "--count", 3, "--json").json
    assert result["keystrokes"] == keys < 35 == result["keystrokes_without_suggestions"]
    assert result["keystroke_savings"] == pytest.approx(100 * (1 - keys / 35))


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
    rounds, step = [], completion._likeliest_steps
    monkeypatch.setattr(completion, "_likeliest_steps", lambda *all: rounds.append(1) or step(*all))
    counts = []
    for count in (60, 600):
        assert len(cli("complete", "-m", "r", "--count", count, "--json").rows) == count
        counts.append(len(rounds))
        rounds.clear()
    assert counts[1] < 2 * counts[0]
