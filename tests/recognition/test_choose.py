"""The search against trying every path."""

import itertools
import math
import random

import pytest

import rnnlm_cli
from rnnlm_cli import InputError, Model
from rnnlm_cli.text.tokenizers.subword import learn_subwords
from tests.inference.generation.brute_force import tiny
from tests.tools import CASES, CHINESE, ENGLISH, random_model, write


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
    model = tiny(kind, form, lookup_rows=20)
    model.scores_spellings = True  # as `choose` does with an ARPA file too
    check(Model(model), ["a", "b", "ab", "b a", "zb", ""], " ", "b a")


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


@pytest.mark.parametrize("text", ["c see 2 sea", "c see 4\nth the", "c see 0 sea"])
def test_a_number_that_may_be_a_candidate_is_refused_with_remedies_that_work(choose, text):
    number = text.split()[2]
    write("map", text)
    assert f"`c see 1 {number}`" in choose(stdin="c", status=2).err
    for remedy, is_candidate in [(f"1 {number}", True), (f"{number}.0", False)]:
        write("map", text.replace(number, remedy))
        assert (f"\t{number}\n" in choose("--nbest", 9, stdin="c").out) == is_candidate


@pytest.mark.parametrize(
    "text",
    [
        "c see 25% sea 0.5",
        "## c sees\n##\nc see 0.25 sea .5\n<s> <s>",
        "c sew 0\nc see 0.25\nc sea 5e-1",
    ],
)
def test_the_same_map_in_other_spellings(choose, text):
    write("map", "c see 0.25 sea 0.5")
    expected = choose("--nbest", 9, stdin="the c").out
    write("map", text)
    assert choose("--nbest", 9, stdin="the c").out == expected


def test_counts_are_weights_where_every_candidate_has_one(choose):
    write("map", "c see 90000000 sea 1\nth the 3 thee 0")
    assert choose(stdin="th c").out == "the see\n"


def test_sentence_markers_among_the_keys_are_not_text(choose):
    assert choose("--json", stdin="<s> th c").json == choose("--json", stdin="th c").json
    marked = choose("--json", "--reference", write("r", "<s> the sea </s>"), stdin="<s> th c </s>")
    assert marked.json == choose("--json", "--eos", stdin="th c").json and "100.00%" in marked.err


def test_a_key_is_found_whatever_its_letter_case_and_punctuation(cli):
    case = CASES / "truecase_punctuation"
    cli("ngram", case / "text.txt")
    for change in (str, str.upper):
        keys = change((case / "keys.txt").read_text("utf-8"))
        found = cli("choose", "--map", case / "keys.map", stdin=keys).out
        assert found == (case / "right.txt").read_text("utf-8")
    write("map", "İzmir".lower() + " İzmir\nοδος Οδός")
    assert cli("choose", "--map", "map", stdin="izmir οδοσ!").out == "İzmir Οδός!\n"


def test_foreign_words_and_numbers_in_chinese_keep_their_spaces(cli, chinese_run):
    write("map", "cha 茶\nlong 龙\nlao 老")
    keys = "lao Long Island cha 2 3 , cha。"
    assert (
        cli("choose", "--map", "map", "-m", chinese_run, stdin=keys).out
        == "老Long Island茶2 3,茶。\n"
    )


def test_letters_of_a_text_without_spaces_are_joined():
    assert Model(random_model("acgt", "char")).choose([["a"], ["c"], ["g"]]) == "acg"


def test_asking_for_a_list_does_not_change_the_search():
    model = Model(random_model("abcd ", "char"))
    for seed in range(10):
        positions = drawn(["a", "b", "cd", "dab", "ccc"], seed, length=12, width=4)
        listed = model.choose(positions, beam=4, nbest=4)
        assert listed[0][0] == model.choose(positions, beam=4)
        assert listed[:1] == model.choose(positions, beam=4, nbest=1)


def test_a_map_that_the_model_cannot_read_is_refused(cli, choose):
    write("map", "cha 茶 查")
    assert "another script" in choose(stdin="cha", status=2).err
    cli("ngram", write("loud.txt", ENGLISH.read_text("utf-8").upper()))
    write("map", "c see sea")
    assert "letter case" in choose(stdin="c", status=2).err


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
