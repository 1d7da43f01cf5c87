"""An unknown word pays for its spelling."""

import io
import itertools
import math
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sentencepiece import SentencePieceTrainer

import rnnlm_cli
from rnnlm_cli.text.tokenizers.subword import from_sentencepiece
from tests.tools import CHINESE, ENGLISH, random_model, write

STORY = ENGLISH.read_text("utf-8")
WORDS = random_model(sorted(set(STORY.split()))).tokenizer
REAL = "the boats stay in the harbour."
GIBBERISH = ["zxq vvk qqp wwx", "q z x j k v", "жщф ъыь ююя", "龘" * 30]


def without_bytes(corpus, **options):
    """A SentencePiece model as a recogniser has one: it reads what it lacks as <unk>."""
    model = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter(corpus.read_text("utf-8").splitlines()),
        model_writer=model,
        model_type="bpe",
        vocab_size=600,
        hard_vocab_limit=False,
        num_threads=1,
        minloglevel=2,
        **options,
    )
    return model.getvalue()


def all_characters():
    """Characters with weights. Above U+00FF, one stands for all that have as many bytes."""
    yield from ((chr(code), 1) for code in range(0x100))
    for first, stop in itertools.pairwise([0x100, 0x800, 0x10000, sys.maxunicode + 1]):
        yield chr(first), stop - first


@pytest.mark.parametrize("words", [[], ["a"], ["the", "then", "sea", "thé"]])
@pytest.mark.parametrize("begun", ["", "t", "th", "the", "q龘"])
def test_a_word_goes_on_or_ends_with_a_total_probability_of_one(words, begun):
    cost = random_model(words).tokenizer._letter_model
    goes_on = sum(n * math.exp(cost.next_letter(begun, c)) for c, n in all_characters())
    ends = math.exp(cost.word_end) if begun else 0
    assert goes_on + ends == pytest.approx(1)


@pytest.mark.parametrize("kind", ["char", "piece"])
def test_unknown_characters_have_a_total_probability_of_one(kind):
    log_prob = random_model(kind=kind).tokenizer.spelling_log_prob
    assert sum(n * math.exp(log_prob(c)) for c, n in all_characters()) == pytest.approx(1)


@given(st.text(min_size=1), st.characters())
def test_the_letters_add_up_to_the_word_and_each_one_costs(word, letter):
    letters = [WORDS._letter_model.next_letter(word[:n], word[n]) for n in range(len(word))]
    assert sum(letters) + WORDS._letter_model.word_end == pytest.approx(
        WORDS.spelling_log_prob(word)
    )
    assert WORDS.spelling_log_prob(word + letter) < WORDS.spelling_log_prob(word)


def test_a_word_that_looks_like_the_vocabulary_costs_less():
    assert (
        WORDS.spelling_log_prob("boating")
        > WORDS.spelling_log_prob("gntbaoi")
        > WORDS.spelling_log_prob("лодками")
    )


@pytest.mark.parametrize("tokenizer", ["word", "char", "bpe", "pieces.txt", "outside.model"])
def test_a_real_sentence_beats_gibberish(cli, tokenizer):
    write("pieces.txt", "\n".join(["▁", "▁the", *sorted(set("".join(STORY.split())))]))
    Path("outside.model").write_bytes(without_bytes(ENGLISH))
    # <unk> is learnt as a common token, because the corpus has characters that the lists lack.
    corpus = write("c.txt", STORY + "".join(f"{chr(0x5000 + n)}\n" for n in range(60)))
    flags = ["--min-count", 2] if tokenizer == "char" else []
    cli("ngram", corpus, "--valid", ENGLISH, "--tokenizer", tokenizer, *flags, "--out", "n")
    real, *others = cli("score", "-", "-m", "n", "--json", stdin="\n".join([REAL, *GIBBERISH])).rows
    model = rnnlm_cli.load("n")
    for row in others:
        text = row["text"]
        assert row["perplexity"] > real["perplexity"]
        assert row["log10_prob"] / len(text.split()) < real["log10_prob"] / len(REAL.split())
        assert model.score(text) == pytest.approx(row["log10_prob"])
        assert sum(model.word_scores(text)) == pytest.approx(row["log10_prob"])


@pytest.mark.parametrize("add_dummy_prefix", [False, True])
def test_a_run_of_unknown_characters_costs_the_same_however_it_arrives(add_dummy_prefix):
    tokenizer = from_sentencepiece(without_bytes(CHINESE, add_dummy_prefix=add_dummy_prefix), False)
    model = rnnlm_cli.Model(random_model(tokenizer=tokenizer))
    for text in ["龘", "老周龘龘喝茶", "老周" + "龘靐" * 30 + "喝茶" * 20 + "龘"]:
        assert sum(model.word_scores(text)) == pytest.approx(model.score(text), abs=1e-3)
    assert model.score("老周龘龘") < model.score("老周龘") - 5
    lines = model.score("龘") + model.score("靐")
    assert model.score("龘\n靐") == pytest.approx(lines, abs=1e-3)


def test_only_a_literal_unk_and_kenlms_methods_on_an_arpa_file_pay_nothing(cli):
    cli("ngram", ENGLISH, "--tokenizer", "word", "--out", "n", "--arpa", "n.arpa")
    run, arpa = rnnlm_cli.load("n"), rnnlm_cli.load("n.arpa")
    literal = pytest.approx(run.score("the <unk>"), abs=1e-4)
    assert arpa.score("the zxq") == literal and sum(arpa.word_scores("the zxq")) == literal
    paid = run.score("the zxq")
    assert paid < run.score("the <unk>") - 5
    mixed = rnnlm_cli.load("n.arpa", mix="n", mix_weight=0.5)
    assert mixed.score("the zxq") == pytest.approx(paid, abs=1e-4)
    for model in ("n", "n.arpa"):
        scored = cli("score", "-", "-m", model, "--json", stdin="the zxq\n").json
        assert scored["log10_prob"] == pytest.approx(paid, abs=1e-4)
        result = cli("eval", "-", "-m", model, "--json", stdin="the zxq\n").json
        assert result["log10_prob"] == literal
        assert result["bits_per_character"] == pytest.approx(-paid * math.log2(10) / 8, abs=1e-4)


def test_a_tiny_vocabulary_needs_more_bits_per_character_than_subwords(cli):
    def bits(run, *flags):
        cli("ngram", ENGLISH, "--out", run, "--tokenizer", *flags)
        return cli("eval", "-m", run, "--json").json["bits_per_character"]

    assert bits("few", "word", "--vocab-size", 50) > bits("subwords", "bpe")


def test_on_penn_treebank_where_unk_is_a_common_word(cli, shared):
    cli("ngram", shared / "ptb" / "valid.txt", "--out", "n")
    model = rnnlm_cli.load("n")
    real, gibberish = "the company said it expects higher sales", "zxq vvk qqp wwx"
    assert model.score(real) / 7 > model.score(gibberish) / 4
    assert model.perplexity(real) < model.perplexity(gibberish)
