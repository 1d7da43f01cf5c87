"""Nothing becomes <unk> unannounced, and each remedy works."""

import re

import pytest

import rnnlm_cli
from tests.tools import CASES, QUICK, write

PLAIN, LOST = CASES / "plain.txt", "training tokens"


def test_fine_tuning_adds_and_names_what_it_could_not_read(cli):
    cli("train", CASES / "mols.smi", "--tokenizer", "char", *QUICK, "--out", "a")
    result = cli("train", CASES / "new.smi", "--epochs", 1, "--init-from", "a")
    assert all(f"'{symbol}'" in result.out for symbol in "P2I") and LOST not in result.err


@pytest.mark.parametrize(
    "text, flags, lost, remedy, mended",
    [
        ("the sea\n" * 99 + "{}\n", ["word"], "w", "--min-count 1", ["word", "--min-count", 1]),
        ("a a b b c\n" * 99, ["word", "--vocab-size", 5], "c", "leave out --vocab-size", ["word"]),
        (
            "THE FOX\n" * 99,
            [CASES / "words.txt"],
            "FOX",
            "--lowercase",
            [CASES / "words.txt", "--lowercase"],
        ),
        ("the vixen\n" * 99, [CASES / "bar_tokens.txt"], "v", "--tokenizer bpe", ["bpe"]),
    ],
)
def test_the_share_the_tokens_and_a_remedy_are_given(cli, text, flags, lost, remedy, mended):
    corpus = write("c.txt", text.format("w"))
    command = ["ngram", corpus, "--valid", corpus, "--tokenizer"]
    err = cli(*command, *flags).err
    assert re.search(rf"\d of the {LOST} \([\d.]+%\).*'{lost}'.*{remedy}", err)
    assert LOST not in cli(*command, *mended).err


@pytest.mark.parametrize("separator", ["|", "<space>", "[SPACE]"])
def test_a_token_lists_separator_is_the_space(cli, separator):
    tokens = write("t.txt", (CASES / "bar_tokens.txt").read_text().replace("|", separator))
    assert LOST not in cli("ngram", PLAIN, "--tokenizer", tokens, "--order", 5, "--out", "r").err
    assert cli("eval", "-m", "r", "--json").json["oov"] == 0
    text = cli("sample", "-m", "r", "--seed", 0, "--count", 5).out
    assert " " in text and separator not in text


@pytest.mark.parametrize("command", [["ngram"], ["train", *QUICK]])
def test_kaldis_own_symbols_are_never_predicted(cli, command):
    cli(*command, PLAIN, "--tokenizer", CASES / "words.txt", "--out", "r")
    probabilities = dict(rnnlm_cli.load("r").next_tokens(top=None))
    assert not probabilities.keys() & {"#0", "<eps>", "<s>"}
    assert sum(probabilities.values()) == pytest.approx(1)
    assert "#0" not in cli("sample", "-m", "r", "--temperature", 50, "--count", 20).out
