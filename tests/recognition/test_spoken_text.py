"""When every frame is sure, the transcript is what was said, or else the input is refused."""

import re
import string
from pathlib import Path

import numpy as np
import pytest

import rnnlm_cli
from rnnlm_cli.errors import InputError
from tests.tools import CHINESE, ENGLISH, TINY, write

LETTERS = ["|", *string.ascii_lowercase]
LABELS = ["<pad>", *LETTERS]
# All of this text is model-written.
SAID = [
    "the ferry meets doctor okafor near the harbour",
    "zbigniew kwiatkowski",
    "okafor",
    "a quizzical llama sees the sea",
    "call x j q now",
    "i",
    "xkcd",
]


def sure(text, labels=LABELS, blank=0):
    """Each character and then a blank, in frames that are 99% sure."""
    path = [blank]
    for character in text:
        path += [labels.index(character if character in labels else "|"), blank]
    probs = np.full((len(path), len(labels)), 0.01 / (len(labels) - 1))
    probs[np.arange(len(path)), path] = 0.99
    return probs


@pytest.fixture
def corpus():
    return write("plain.txt", re.sub(r"[^a-z\s]", "", ENGLISH.read_text("utf-8").lower()))


@pytest.fixture
def ngram(cli, corpus):
    def train(tokenizer, text=corpus):
        cli("ngram", text, "--tokenizer", tokenizer, "--out", "n", "--arpa", "n.arpa")
        return rnnlm_cli.load("n")

    return train


@pytest.mark.parametrize("tokenizer", ["word", "char", "bpe", "pieces.txt"])
def test_sure_frames_give_the_spoken_text_with_every_kind_of_model(ngram, corpus, tokenizer):
    write("pieces.txt", "\n".join(["▁", "▁the", "▁s", "er", *string.ascii_lowercase]))
    models = {"ngram": ngram(tokenizer)}
    rnnlm_cli.train(corpus, tokenizer="n", sequence="line", out="r", threads=1, **TINY)
    models["recurrent"] = rnnlm_cli.load("r")
    models["mixed"] = rnnlm_cli.load("r", mix="n", mix_weight=0.5)
    if tokenizer in ("word", "char"):
        models["arpa"] = rnnlm_cli.load("n.arpa")
    for name, model in models.items():
        for said in SAID:
            alone = rnnlm_cli.Model(model._model)  # no earlier clip speaks for this one
            assert alone.decode(sure(said), LABELS) == said, name


def test_sure_frames_are_kept_however_the_rest_is_spread(ngram):
    model = ngram("bpe")
    for seed in range(10):
        is_said = sure(SAID[0]) > 0.5
        rest = np.random.default_rng(seed).lognormal(0, 3, is_said.shape) * ~is_said
        probs = 0.99 * is_said + 0.01 * rest / rest.sum(1, keepdims=True)
        assert model.decode(probs, LABELS) == SAID[0]


@pytest.mark.parametrize("said", ["the sea", "the ferry leaves the harbour"])
@pytest.mark.parametrize("tokenizer", ["word", "bpe"])
def test_a_wrong_blank_or_wrong_labels_are_refused_at_any_length(cli, ngram, tokenizer, said):
    model = ngram(tokenizer)
    np.save("clip.npy", sure(said))
    shifted = ["<pad>", *LETTERS[1:], LETTERS[0]]
    for labels, blank, remedy in [
        (LETTERS, None, "Give --blank 0."),
        ([*LETTERS, "<pad>"], None, "Take '<pad>' out of the labels, and give --blank 0."),
        (["*", *LETTERS], 27, "Give --blank 0."),
        (shifted, None, "in its own order"),
    ]:
        write("labels.txt", "\n".join(labels))
        flags = ["--blank", blank] if blank else []
        assert remedy in cli("decode", "clip.npy", "-m", "n", *flags, status=2).err
        with pytest.raises(InputError, match=re.escape(remedy)):
            model.decode(sure(said), labels, blank=blank)
    assert model.decode(sure(said), LETTERS, blank=0) == said


def test_a_silent_label_in_the_blanks_place_is_judged_on_one_word(ngram):
    model = ngram("word")
    scores = sure("sea", ["<pad>", "<s>", *LETTERS])
    with pytest.raises(InputError, match="Take '<pad>' out of the labels"):
        model.decode(scores, ["<s>", *LETTERS, "<pad>"])
    assert model.decode(scores, ["<s>", "<pad>", *LETTERS]) == "sea"  # as fairseq has them


def test_a_blank_that_is_left_out_shows_in_one_letter_and_jumbled_labels_in_a_sentence(ngram):
    model = ngram("word")
    with pytest.raises(InputError, match="--blank 0"):
        model.decode(sure("i"), LETTERS)
    for seed in range(5):
        jumbled = ["<pad>", *np.random.default_rng(seed).permutation(LETTERS).tolist()]
        with pytest.raises(InputError, match="labels"):
            model.decode(sure(f"{SAID[0]} in the morning when the sea is calm"), jumbled)


@pytest.mark.parametrize("text", [None, CHINESE], ids=["english", "chinese"])
def test_an_arpa_file_of_characters_scores_as_its_run_whether_the_text_is_cut_or_not(
    ngram, corpus, text
):
    run = ngram("char", text or corpus)
    arpa = rnnlm_cli.load("n.arpa")
    line = Path(text or corpus).read_text("utf-8").split("\n")[0].strip()
    cut = " ".join(character.replace(" ", "<U+0020>") for character in line)
    assert arpa.score(line) == arpa.score(cut) == pytest.approx(run.score(line), 1e-5)
    figures = [model.evaluate(write("t", line)).bits_per_character for model in (run, arpa)]
    assert figures[0] == pytest.approx(figures[1], 1e-5)


def test_an_arpa_file_of_subwords_takes_only_text_that_is_cut(cli, ngram):
    run = ngram("bpe")
    said = "the ferry"
    np.save("clip.npy", sure(said))
    write("labels.txt", "\n".join(LABELS))
    text = write("t", said)
    nbest = write("list.tsv", f"clip\t0\t{said}\n")
    for command in (["eval", text], ["score", text], ["rescore", nbest], ["decode", "clip.npy"]):
        assert "holds tokens, not words" in cli(*command, "-m", "n.arpa", status=2).err
        cli(*command, "-m", "n")
    arpa = rnnlm_cli.load("n.arpa")
    tokenizer = run._model.tokenizer
    cut = " ".join(tokenizer.tokens[token] for token in tokenizer.look_up([said])[0])
    assert arpa.score(cut) == pytest.approx(run.score(said), 1e-5)
    assert "▁the" in arpa and "zxq" not in arpa


@pytest.mark.parametrize("model", ["n", "n.arpa"])
def test_a_model_of_chinese_words_takes_only_text_that_is_cut(cli, ngram, model):
    uncut = re.findall(r"\w{6,}", CHINESE.read_text("utf-8"))
    cut = [" ".join(re.findall("..?", line)) for line in uncut]
    ngram("word", write("cut.txt", "\n".join(cut * 2)))
    for lines, status in [(cut, 0), (uncut, 2)]:
        nbest = write("list.tsv", "".join(f"clip\t0\t{line}\n" for line in lines[:5]))
        for command in (["eval", write("t", "\n".join(lines))], ["rescore", nbest]):
            message = cli(*command, "-m", model, status=status).err
            assert ("no spaces between its words" in message) == bool(status)


def test_subwords_of_chinese_have_no_marks_and_are_still_known(cli, ngram, monkeypatch):
    monkeypatch.setattr("rnnlm_cli.ngram.arpa._MARKED_SHARE", 1)  # as in a large vocabulary
    ngram("bpe", CHINESE)
    assert "holds tokens, not words" in cli("eval", CHINESE, "-m", "n.arpa", status=2).err


@pytest.mark.parametrize(
    "cut, uncut",
    [
        ("the fer@@ ry sa@@ ils", "the ferry sails"),
        ("the fer ##ry sa ##ils", "the ferry sails"),
        ("the</w> fer ry</w>", "the"),
        ("g a t t a c a", "gattaca"),
    ],
)
def test_other_arpa_files_of_parts_of_words(ngram, cut, uncut):
    run = ngram("word", write("cut.txt", f"{cut}\n" * 30))
    arpa = rnnlm_cli.load("n.arpa")
    assert arpa.score(cut) == pytest.approx(run.score(cut), abs=1e-4)
    with pytest.raises(InputError, match="holds tokens, not words"):
        arpa.score(uncut)
