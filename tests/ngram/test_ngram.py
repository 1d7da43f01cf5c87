import gzip
import math
import random
from collections import Counter
from pathlib import Path

import pytest

import rnnlm_cli
from rnnlm_cli.storage.files import read_facts
from tests.tools import CHINESE, ENGLISH, write

SENTENCES = ["the sea is calm", "", "Mara keeps the qzx and the ferry", "the the the"]
ARPA = """\\data\\
ngram 1=5
ngram 2=2
ngram 3=1

\\1-grams:
-99\t<s>\t-0.5
-1\t</s>
-2\t<unk>
-0.5\ta\t-0.25
-0.75\t7\t1e-1

\\2-grams:
-0.1\t<s> a\t-0.3
-0.2\t7 7

\\3-grams:
-0.05\t<s> a 7

\\end\\
"""


@pytest.fixture
def kenlm():
    return pytest.importorskip("kenlm", reason="the kenlm package is not installed")


def plain_kneser_ney(sentences, order, discounts):
    """Chen and Goodman's formulas, with dictionaries."""
    padded = [("<s>", *s.split(), "</s>") for s in sentences]
    seen = Counter(
        s[i : i + n] for s in padded for n in range(1, order + 1) for i in range(len(s) - n + 1)
    )
    continued = Counter(gram[1:] for gram in seen)
    counts = {g: c if len(g) == order or g[0] == "<s>" else continued[g] for g, c in seen.items()}
    del counts["<s>",]

    def p(word, context):
        lower = p(word, context[1:]) if context else 1 / (1 + sum(len(g) == 1 for g in counts))
        after = {g[-1]: c for g, c in counts.items() if g[:-1] == context}
        taken = {w: discounts[len(context)][min(c, 3) - 1] for w, c in after.items()}
        kept = after.get(word, 0) - taken.get(word, 0)
        return (kept + sum(taken.values()) * lower) / sum(after.values()) if after else lower

    return p


@pytest.mark.parametrize("order", range(1, 7))
def test_the_estimate_equals_the_formulas_and_sums_to_one(cli, order):
    dice = random.Random(order)
    lines = [" ".join(dice.choices("abcdef", range(1, 7), k=dice.randint(1, 8))) for _ in range(80)]
    corpus = write("c.txt", "\n".join(lines))
    cli("ngram", corpus, "--valid", corpus, "--tokenizer", "word", "--order", order, "--out", "n")
    p = plain_kneser_ney(lines, order, read_facts(Path("n/model.safetensors"))["discounts"])
    model = rnnlm_cli.load("n")
    for line in [*lines[:5], "a a a a z f"]:
        words = ("<s>", *line.split(), "</s>")
        expected = [p(words[i], words[max(0, i - order + 1) : i]) for i in range(1, len(words))]
        if "z" in words:
            expected[words.index("z") - 1] *= math.exp(
                model._model.tokenizer.spelling_log_prob("z")
            )
        found = [10**s for s, _, _ in model.full_scores(line)]
        assert found == pytest.approx(expected, rel=1e-5, abs=0)
        assert sum(p for _, p in model.next_tokens(line, top=None)) == pytest.approx(1)


def assert_scores_like_kenlm(ours, theirs, sentences):
    for sentence in sentences:
        for ends in ({}, {"bos": False}, {"eos": False}):
            assert ours.score(sentence, **ends) == pytest.approx(
                theirs.score(sentence, **ends), abs=1e-3
            )
        for own, other in zip(
            ours.full_scores(sentence), theirs.full_scores(sentence), strict=True
        ):
            assert own[0] == pytest.approx(other[0], abs=1e-4) and own[2] == other[2]
        assert ours.perplexity(sentence) == pytest.approx(theirs.perplexity(sentence), 1e-3)


@pytest.mark.parametrize("order", [2, 3, 5])
def test_kenlm_loads_our_arpa_and_scores_identically(cli, kenlm, order):
    cli("ngram", ENGLISH, "--tokenizer", "word", "--order", order, "--out", "n", "--arpa", "n.arpa")
    theirs = kenlm.Model("n.arpa")
    assert_scores_like_kenlm(rnnlm_cli.load("n.arpa"), theirs, SENTENCES)
    # The run differs only in that an unknown word also pays for its spelling.
    run = rnnlm_cli.load("n")
    for sentence in SENTENCES:
        spellings = run._model.tokenizer.spelling_log_probs([sentence]).sum() / math.log(10)
        for ends in ({}, {"bos": False}, {"eos": False}):
            expected = theirs.score(sentence, **ends) + spellings
            assert run.score(sentence, **ends) == pytest.approx(expected, abs=1e-3)
        for own, other in zip(run.full_scores(sentence), theirs.full_scores(sentence), strict=True):
            assert own[2] == other[2]
            assert own[2] or own[0] == pytest.approx(other[0], abs=1e-4)


@pytest.mark.parametrize("name", ["kenlm_test.arpa", "kenlm_test_nounk.arpa"])
def test_kenlms_own_test_files(shared, kenlm, name):
    path = str(shared / "arpa" / name)
    sentences = ["looking on a little more loin", "also would consider higher looking", "to zz ."]
    assert_scores_like_kenlm(rnnlm_cli.load(path), kenlm.Model(path), sentences)


@pytest.mark.parametrize("name", ["srilm_104.lm.gz", "cmuclmtk_100.lm.gz"])
def test_other_tools_files_open(cli, shared, name):
    assert cli("sample", "-m", shared / "arpa" / name, "--json", "--seed", 0).json["log10_prob"] < 0


@pytest.mark.parametrize("order, expected", [(3, 148.28), (5, 141.19)])
def test_penn_treebank_equals_kenlm(cli, shared, order, expected):
    cli("ngram", shared / "ptb", "--order", order, "--out", "n")
    result = cli("eval", "-m", "n", "--json").json
    assert result["tokens"] == 82_430 and result["perplexity"] == pytest.approx(expected, abs=0.05)
    bigrams = read_facts(Path("n/model.safetensors"))["discounts"][1]
    assert bigrams == pytest.approx([0.727802, 1.09876, 1.4713], abs=1e-3)


@pytest.mark.parametrize(
    "content",
    [
        ARPA.encode(),
        ("See \\data\\ below.\n\\data\\\nstill prose\n" + ARPA).replace("\n", "\r\n").encode(),
        ARPA.replace("\t", "  ").replace("\n\n", "\n").replace("=", "=  ").encode(),
        ARPA.replace("<unk>", "<UNK>").replace("3=1", "3=1\nngram 4=0").encode(),
    ],
    ids=["clean", "preamble", "spaces", "empty-order"],
)
def test_arpa_is_read_leniently(content):
    model = rnnlm_cli.load(write("m.lm.gz", gzip.compress(content)))
    assert [s for s, _, _ in model.full_scores("a 7 7 z")] == pytest.approx(
        [-0.1, -0.05, -0.2, -1.9, -1]
    )


@pytest.mark.parametrize(
    "old, new, line",
    [("-0.2\t7 7", "x\t7 7", 15), ("7 7", "7 b", 15), ("2=2", "2=3", 17), ("\\end\\", "", 20)],
)
def test_a_damaged_arpa_file_gets_its_line_number(cli, old, new, line):
    assert (
        f"line {line}:"
        in cli("sample", "-m", write("m.arpa", ARPA.replace(old, new)), status=2).err
    )


@pytest.mark.parametrize(
    "corpus, flags",
    [
        ("four.txt", []),
        (CHINESE, ["--order", 6]),
        (ENGLISH, ["--tokenizer", "word", "--vocab-size", 12]),
    ],
)
def test_too_few_counts_fall_back_with_a_note(cli, corpus, flags):
    write("four.txt", "a cat\na dog\nthe cat\nthe end\n")
    result = cli("ngram", corpus, *flags, "--arpa", "n.arpa", "--out", "n", "--json")
    assert "discounts" in result.err
    assert [0.5, 1, 1.5] in read_facts(Path("n/model.safetensors"))["discounts"]
    model = rnnlm_cli.load("n")
    for prompt in ("", "the", "老周"):
        assert sum(p for _, p in model.next_tokens(prompt, top=None)) == pytest.approx(1)
    assert model.evaluate(corpus).perplexity < result.json["vocab_size"] / 2  # a guess gives all


def test_too_large_a_corpus_is_pointed_to_kenlm(cli, monkeypatch):
    monkeypatch.setattr("rnnlm_cli.training.ngram_part.MAX_TOKENS", 100)
    assert "KenLM" in cli("ngram", ENGLISH, status=2).err
