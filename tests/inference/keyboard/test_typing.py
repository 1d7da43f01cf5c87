"""Slips, recall, blocked words, and taking a suggestion."""

import itertools
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from rapidfuzz.distance import OSA

import rnnlm_cli
from rnnlm_cli.inference.keyboard.slips import Typed, weights_of
from tests.tools import CASES, ENGLISH, write

WORDS = ("--tokenizer", "word")
LOWERCASE = (*WORDS, "--lowercase")


def words_of(model, prompt, count=3, **options):
    return [word for word, _ in model.complete(prompt, count, **options)]


@pytest.fixture
def story(cli):
    def model(tokenizer):
        flags = {"char": ("--order", 6), "word": ("--min-count", 1), "bpe": ()}[tokenizer]
        cli("ngram", ENGLISH, "--valid", ENGLISH, "--tokenizer", tokenizer, *flags, "--out", "m")
        return rnnlm_cli.load("m")

    return model


def test_a_word_fits_if_one_slip_turns_a_beginning_of_it_into_what_was_typed():
    texts = ["".join(each) for n in range(1, 6) for each in itertools.product("abc", repeat=n)]
    keys = sorted(texts)
    for text in random.Random(0).sample([text for text in texts if len(text) >= 3], 40):
        typed = Typed(text, exact=False)
        weights, covers = weights_of(keys, typed)
        for word, bound, is_covered in zip(keys, weights, covers, strict=True):
            slips = min(OSA.distance(text, word[:stop]) for stop in range(len(word) + 1))
            weight = typed.weight(word)
            assert (weight == 1, weight > 0) == (slips == 0, slips <= 1), (text, word)
            assert weight == bound if is_covered else weight <= bound, (text, word)


@pytest.mark.parametrize(
    ("case", "flags", "prompt", "accepted"),
    [
        ("turkish_lower", LOWERCASE, "İçe", "İçeride "),
        ("turkish_lower", LOWERCASE, "Işı", "Işıklı "),
        ("turkish_lower", LOWERCASE, "İÇE", "İÇERİDE "),
        ("turkish_lower", (), "Komşumuz dün aksam isik", "Komşumuz dün aksam ışıklı "),
        ("greek_sigma", LOWERCASE, "ΠΡΟΣ", "ΠΡΟΣΦΟΡΆ "),
        ("caps_lock", LOWERCASE, "THE BAKER FOUND THE WHEEL", "THE BAKER FOUND THE WHEELBARROW "),
        ("caps_lock", WORDS, "Yester", "Yesterday "),
        ("caps_lock", WORDS, 'The baker found the "lant', 'The baker found the "lantern '),
        ("caps_lock", WORDS, "The baker found the (umb", "The baker found the (umbrella "),
        ("caps_lock", (), "The baker often painted  ", "The baker often painted  the "),
        ("french_elision", WORDS, "Le marin cherche l'éch", "Le marin cherche l'échelle "),
        ("french_elision", (), "Le marin cherche une ech", "Le marin cherche une échelle "),
        ("french_elision", (), "une e\u0301ch", "une échelle "),
        ("korean_typing", (), "어제 도ㅅ", "어제 도서관에서 "),
        ("korean_typing", (), "어제 돗", "어제 도서관에서 "),
        ("korean_typing", (), "어제 도서과", "어제 도서관에서 "),
        ("persian_letters", (), "در كتا", "در کتابخانه "),
        ("persian_letters", (), "در خيا", "در خیابان "),
        ("thai_words", (), "แม่ เดิน ไป โรง", "แม่ เดิน ไป โรงเรียน "),
    ],
)
def test_one_rule_serves_every_script(cli, case, flags, prompt, accepted):
    cli("ngram", CASES / case / "text.txt", "--out", "m", *flags)
    best = cli("complete", "-m", "m", "--prompt", prompt, "--json").rows[0]
    assert rnnlm_cli.load("m").accept(prompt, best["word"]) == accepted
    assert prompt[: len(prompt) - best["replaces"]] + best["word"] + " " == accepted


@pytest.mark.parametrize("tokenizer", ["word", "bpe", "char"])
def test_a_slip_finds_the_word_unless_the_search_is_exact(story, tokenizer):
    model = story(tokenizer)
    for typed in ("harb", "hsrbo", "hrabo", "habou", "haarb", "Harb", "hárb"):
        assert words_of(model, f"in the {typed}")[0].lower() == "harbour", typed
        assert ("harbour" in words_of(model, f"in the {typed}", exact=True)) == (typed == "harb")


@pytest.mark.parametrize("tokenizer", ["word", "bpe", "char"])
def test_new_words_are_learnt_from_the_prompt_and_from_remembered_text(cli, story, tokenizer):
    model, mine = story(tokenizer), "I met Priyanka Zorblax.\n\nShe was there.\n"
    for typed in ("Priy", "priy", "Pryi"):
        assert words_of(model, f"{mine}Then {typed}")[0] == "Priyanka"
    assert words_of(model, mine * 3 + "Priyanka ")[0] == "Zorblax"
    assert "Priyanka" not in words_of(model, mine + "Priy", cache=False) + words_of(model, "Priy")
    model.remember(mine)
    assert words_of(pickle.loads(pickle.dumps(model)), "Priy")[0] == "Priyanka"
    flags = "complete", "-m", "m", "-p", "Priy", "--remember", write("mine.txt", mine)
    assert cli(*flags, "--json").rows[0]["word"] == "Priyanka"
    assert "--no-cache" in cli(*flags, "--no-cache", status=2).err
    model.forget()
    assert "Priyanka" not in words_of(model, "Priy")


def test_earlier_prompts_and_other_threads_change_no_result(bpe_run):
    text, chance = ENGLISH.read_text()[:600] + " Zor's Zorblax", random.Random(0)
    prompts = [
        text[: chance.randrange(len(text))] + chance.choice(["", "'", "'s Z"]) for _ in range(20)
    ]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(rnnlm_cli.load(bpe_run).complete, prompts))
    for prompt, found in zip(prompts, together, strict=True):
        assert dict(found) == pytest.approx(dict(rnnlm_cli.load(bpe_run).complete(prompt)), 1e-4)


@pytest.mark.parametrize("tokenizer", ["word", "bpe", "char"])
def test_a_blocked_word_is_never_offered(cli, story, tokenizer):
    model, earlier = story(tokenizer), "The fool's HARBOUR, a bad egg. "
    block = write("block.txt", "\ufeffHarbour\r\n\r\n FOOL \r\nbad egg\r\nsea, boat\r\n")
    for typed, word in [
        ("harb", "harbour"),
        ("HARB", "HARBOUR"),
        ("foo", "fool's"),
        ("bad eg", "egg"),
        ("the se", "sea"),
    ]:
        assert word in words_of(model, earlier + typed)
        rows = cli("complete", "-m", "m", "-p", earlier + typed, "--block", block, "--json").rows
        listed = words_of(model, earlier + typed, 5, block=block)
        assert listed == [row["word"] for row in rows]
        assert word.lower() not in map(str.lower, listed)
    assert "egg" in words_of(model, earlier + "an eg", block=["bad egg"])
    assert len(words_of(model, "", block=words_of(model, ""))) == 3


def test_a_blocked_chinese_word_is_not_finished(chinese_run):
    model = rnnlm_cli.load(chinese_run)
    first, *others = words_of(model, "老", 4)
    assert words_of(model, "老", block=["老" + first]) == others


@pytest.mark.parametrize(
    ("prompt", "word", "after", "accepted"),
    [
        ("", "The", "", "The "),
        ("my lird", "lord", "", "my lord "),
        ("I love the goo", "good", "king", "I love the good "),
        ("and t", "the", "he came", "and the "),
        ("the kin", "king", "'s men", "the king"),
        ("a we", "well", "-known", "a well"),
        ("I love 😀", "you", "", "I love 😀 you "),
        ("I wi", "will", ", sir", "I will"),
        ("I wi", "will", " go", "I will"),
        ('"I wi', "will", '"', '"I will'),
        ("I dont", "don't", "\nmore", "I don't "),
        ("I don’", "don’t", "", "I don’t "),
        ("Yes,", "sir", "", "Yes, sir "),
        ('"Yes,"', "she", "", '"Yes," she '),
        ('He said "', "Yes", "", 'He said "Yes '),
        ("well-", "known", "", "well-known "),
    ],
)
def test_accept_replaces_the_begun_word_and_spaces_it(bpe_run, prompt, word, after, accepted):
    assert rnnlm_cli.load(bpe_run).accept(prompt, word, after) == accepted


@pytest.mark.parametrize("name", ["list.txt", "list.csv"])
def test_a_block_list_as_people_write_it(cli, story, name):
    model, earlier = story("word"), "fool idiot English a dolt. "
    block = write(name, "fool\n# Rude, English\na$$\n1. idiot # rude\ndolt 12\n")
    assert "words: 3. Blocked phrases: 0" in cli("complete", "-m", "m", "--block", block).err
    for word in ("fool", "idiot", "dolt", "English", "a"):
        is_offered = word in words_of(model, earlier + word, 9, block=block)
        assert is_offered == (word in ("English", "a"))


def test_an_ending_after_an_apostrophe_is_not_a_new_word(story):
    model = story("word")
    assert all(word.startswith("Z") for word in words_of(model, "I saw Zeb's"))
    assert words_of(model, "iPhone. Iph")[0] == "iPhone"
    assert words_of(model, "well we'll well. we'll")[0] == "we'll"
    assert words_of(model, "half \ud83d ")
