"""The search against trying every path."""

import itertools
import math
import random

import pytest

import rnnlm_cli
from rnnlm_cli import InputError, Model
from rnnlm_cli.text.tokenizers.subword import learn_subwords
from tests.inference.generation.brute_force import tiny
from tests.tools import CHINESE, ENGLISH, random_model, write


def every_path(model, positions, gap, prompt="", eos=False):
    scores = {}
    paths = list(itertools.product(*(position.items() for position in positions)))
    texts = [gap.join(filter(None, (text for text, _ in path))) for path in paths]
    before = prompt + gap if prompt else ""
    whole = model.score_batch([before + text for text in texts], eos=eos)
    for text, path, score in zip(texts, paths, whole, strict=True):
        score += sum(math.log10(p) for _, p in path) - model.score(prompt, eos=False)
        scores[text] = max(score, scores.get(text, -math.inf))
    return scores


def drawn(words, seed, length=4, width=3):
    chance = random.Random(seed)
    return [
        {word: chance.choice([1, 0.5, 0.01]) for word in chance.sample(words, width)}
        for _ in range(length)
    ]


def check(model, words, gap, prompt):
    for seed, (before, eos) in enumerate([("", False), ("", True), (prompt, False)]):
        positions = drawn(words, seed)
        expected = every_path(model, positions, gap, before, eos)
        found = model.choose(positions, before, eos, nbest=81)
        assert dict(found) == pytest.approx(expected, abs=1e-3)
        best = model.choose(positions, before, eos)
        assert expected[best] == pytest.approx(max(expected.values()), abs=1e-4)


@pytest.mark.parametrize("form", ["recurrent", "ngram", "mixed"])
@pytest.mark.parametrize("kind", ["word", "char", "piece"])
def test_every_kind_of_model(kind, form):
    check(Model(tiny(kind, form, lookup_rows=20)), ["a", "b", "ab", "b a", "zb", ""], " ", "b a")


@pytest.mark.parametrize("run", ["bpe_run", "stream_run", "word_run"])
def test_trained_models(run, request):
    words = ["The", "the", "sea", "harbour.", "Zürich", "boats"]
    check(rnnlm_cli.load(request.getfixturevalue(run)), words, " ", "Then the")


def chinese_model(kind):
    text = CHINESE.read_text("utf-8")
    tokenizer = learn_subwords(text.split("\n"), 900, False) if kind == "bpe" else None
    return Model(random_model(sorted(set(text) - {" "}), "char", tokenizer))


@pytest.mark.parametrize("kind", ["char", "bpe"])
def test_chinese_is_joined_without_spaces(kind):
    check(chinese_model(kind), [*"老周茶馆龘", "老周", "喜欢"], "", "老")


@pytest.mark.parametrize("kind", ["char", "bpe"])
def test_hundreds_of_candidates_give_the_best_pair_from_few_steps(kind):
    model, letters = chinese_model(kind), sorted(set(CHINESE.read_text("utf-8")) - set(" \n"))
    positions = [dict.fromkeys("老周茶", 1), dict.fromkeys(letters, 1)]
    expected = every_path(model, positions, "")
    assert len(letters) > 200 and model.choose(positions) == max(expected, key=expected.get)


def test_earlier_lines_of_a_prompt_count_in_a_stream(stream_run):
    model = rnnlm_cli.load(stream_run)
    ((_, score),) = model.choose([["sea"]], "The boats stay\nin the", nbest=1)
    assert score == pytest.approx(
        model.advance(model.start("The boats stay\nin the"), "sea")[0], 1e-4
    )


@pytest.mark.parametrize("bad", ["ab", [[]], [{"a": -1}], [{"a": 0}], [[1]], [{"a": math.nan}]])
def test_bad_positions(bad):
    with pytest.raises(InputError):
        Model(tiny("word")).choose(bad)


@pytest.fixture
def choose(cli):
    cli("ngram", ENGLISH, "--tokenizer", "word", "--min-count", 1, "--valid", ENGLISH)
    write("map", "c see sea\nth the thee 0.5\n\nstares stares 1e-1 stairs .9\n2 2 0.5 3 0\n")
    return lambda *arguments, **options: cli("choose", "--map", "map", *arguments, **options)


def test_the_command_gives_a_line_for_each_line(choose):
    result = choose(stdin="th c\n\nclimbs th stares\n2 climbs\n")
    assert result.out == "the sea\n\nclimbs the stairs\n2 climbs\n"
    assert "lacks 2 of the keys" in result.err and "'climbs'" in result.err


def test_json_nbest_and_eos(choose):
    model, keys = rnnlm_cli.load("runs/harbour-ngram"), write("keys", "th stares")
    positions = [{"the": 1, "thee": 0.5}, {"stares": 0.1, "stairs": 0.9}]
    for flags in ([], ["--eos"]):
        expected = every_path(model, positions, " ", eos=bool(flags))
        result = choose(keys, "--json", "--nbest", 9, *flags).json
        found = {each["text"]: each["log10_prob"] for each in result["nbest"]}
        assert found == pytest.approx(expected, abs=1e-3)
        assert list(result) == ["text", "log10_prob", "nbest"] and result["text"] == "the stairs"
    assert choose(keys, "--nbest", 2).out.split("\n")[0].split("\t")[::2] == ["1", "the stairs"]


def test_accuracy_counts_letter_case(choose):
    keys, right = write("keys", "th c\n\nth c\n\n"), write("right", "The sea\r\n\r\nthe sea")
    assert "75.00%, with 1 wrong of 4 words" in choose(keys, "--reference", right).err
    assert "has 1 lines" in choose(keys, "--reference", write("short", "the"), status=2).err


def test_no_keys_are_not_one_line(choose):
    assert "0 lines" in choose(write("keys", ""), "--reference", write("r", "a"), status=2).err


def test_a_digit_that_was_meant_as_a_candidate_gets_a_warning(choose):
    write("map", "ate ate 8 eight\nc see sea")
    assert "8 is read as a probability" in choose(stdin="ate").err
    write("map", "ate ate 8 eight 3\nc see 1 sea 9")
    assert "probability" not in choose(stdin="ate").err


def test_a_map_that_the_model_cannot_read_is_refused(cli, choose):
    write("map", "cha 茶 查")
    assert "another script" in choose(stdin="cha", status=2).err
    cli("ngram", write("loud.txt", ENGLISH.read_text("utf-8").upper()))
    write("map", "c see sea")
    assert "all in lower case" in choose(stdin="c", status=2).err


def test_a_map_as_people_save_it(choose):
    write("map", "\ufeffc\tsee \r\n\r\n th  the\r\nc sea\r\n".encode("utf-16-le"))
    keys = write("keys", "th c".encode("utf-16-le"))
    assert choose(keys, "--encoding", "utf-16-le").out == "the sea\n"


@pytest.mark.parametrize(
    "text, cause",
    [
        ("c,see,sea", "line 1: 'c,see,sea' has no candidate"),
        ("\nc see -2.3", "line 2: 'see' has the number -2.3"),
        ("c see 0,5 sea 0,5", "with a point"),
        ("c see 0", "probability 0"),
        ("\n", "is empty"),
    ],
)
def test_bad_maps(choose, text, cause):
    write("map", text)
    assert cause in choose(stdin="c", status=2).err
