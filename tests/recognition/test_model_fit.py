"""A model that would add errors is refused, and one that only lacks some words is not."""

import re
import string
from pathlib import Path

import numpy as np
import pytest

import rnnlm_cli
from rnnlm_cli.errors import InputError
from tests.recognition.test_search import spoken
from tests.tools import ENGLISH, write

LABELS = ["<pad>", "|", *string.ascii_lowercase]
# All of this text is model-written.
FINNISH = (
    "kylla huomenna aamulla kaikki lapset juoksevat kouluun ja opettaja kysyy kuka jaksaa lukea "
    "koko kirjan kun ulkona sataa lunta ja tuuli puhaltaa kovaa"
)
NAMES = (
    "the ferry leaves the harbour when doctor okafor and her brother come down to the market and "
    "she climbs the stairs with kwiatkowski"
)


@pytest.fixture
def ngram(cli):
    def train(tokenizer):
        text = write("plain.txt", re.sub(r"[^a-z\s]", "", ENGLISH.read_text("utf-8").lower()))
        cli("ngram", text, "--tokenizer", tokenizer, "--out", "m", "--arpa", "m.arpa")
        write("labels.txt", "\n".join(LABELS))
        return "m"

    return train


def commands(text):
    np.save("clip.npy", spoken(text, LABELS))
    return [["decode", "clip.npy"], ["rescore", write("list.tsv", f"clip\t0\t{text}\n")]]


@pytest.mark.parametrize("tokenizer", ["word", "bpe", "char"])
def test_another_language_is_refused_and_strange_names_are_not(cli, ngram, tokenizer):
    run = ngram(tokenizer)
    for command in commands(FINNISH):
        assert "another language" in cli(*command, "-m", run, status=2).err
    for command in commands(NAMES):
        assert cli(*command, "-m", run).out == f"clip {NAMES}\n"

    model = rnnlm_cli.load(run)
    with pytest.raises(InputError, match="another language"):
        model.decode(spoken(FINNISH, LABELS), LABELS)
    assert model.decode(spoken(NAMES, LABELS), LABELS) == NAMES


def test_a_rate_on_references_that_were_trained_on_is_a_training_figure(cli):
    seen = "the ferry leaves the harbour"
    cli("ngram", write("t", f"{seen}\n"), "--valid", write("v", "the sea\n"), "--out", "m")
    write("labels.txt", "\n".join(LABELS))
    for said, share in [(seen, 1), ("the harbour leaves", 0)]:
        for command in commands(said):
            flags = [*command, "-m", "m", "--reference", write("ref", f"clip {said}\n")]
            assert cli(*flags, "--json").json["trained_share"] == share
            assert ("training figure" in cli(*flags).err) == bool(share)


def test_another_script_is_refused(cli, chinese_run):
    write("labels.txt", "\n".join(LABELS))
    for command in commands("the ferry"):
        assert "another language" in cli(*command, "-m", chinese_run, status=2).err


@pytest.mark.parametrize(
    "said", ["4 8 15 16 23 42 108 2024 1999 365 90210", "x@y.z, +1 (555) 010-99"]
)
def test_signs_that_the_model_never_writes_are_not_another_language(cli, ngram, said):
    run, labels = ngram("word"), ["<pad>", "|", *sorted(set(said) - {" "})]
    assert rnnlm_cli.load(run).decode(spoken(said, labels), labels) == said
    assert (
        cli("rescore", write("list.tsv", f"clip\t0\t{said}\n"), "-m", run).out == f"clip {said}\n"
    )


def test_a_wrong_blank_is_refused_where_any_text_is_as_likely_as_another(cli):
    numbers = np.random.default_rng(0).integers(10**8, size=300)
    cli("ngram", write("meters.txt", "\n".join(map(str, numbers))), "--out", "m")
    scores = spoken("40715269", ["<pad>", *string.digits])
    with pytest.raises(InputError, match="--blank 0"):
        rnnlm_cli.load("m").decode(scores, list(string.digits))


def test_a_closed_vocabulary_is_not_taken_for_another_language(cli, ngram):
    ngram("word")
    arpa = Path("m.arpa").read_text("utf-8")
    write("closed.arpa", re.sub(r"(?m)^\S+(\t(.* )?<unk>(\t|$))", r"-99\1", arpa))
    for command in commands(NAMES):
        assert cli(*command, "-m", "closed.arpa").out == f"clip {NAMES}\n"


@pytest.mark.parametrize("model", ["m", "m.arpa"])
def test_unknown_words_are_not_joined_into_one(cli, ngram, model):
    ngram("word")
    said = "the ferry meets doctor okafor at the harbour"
    np.save("clip.npy", np.where(spoken(said, LABELS) == 0, 0.99, 0.01 / (len(LABELS) - 1)))
    assert cli("decode", "clip.npy", "-m", model).out == f"clip {said}\n"
