from pathlib import Path

import numpy as np
import pytest

from rnnlm_cli.storage.run import Run
from tests.tools import ENGLISH, write


def test_only_a_remedy_that_can_help_is_named(cli):
    command = ["train", ENGLISH, "--epochs", 0.1, "--max-size"]
    message = cli(*command, "3.5kB", "--hidden", 8, status=2).err
    assert "leave out" not in message and "--tokenizer char" in message
    cli(*command, "3.5kB", "--hidden", 8, "--tokenizer", "char")
    assert cli(*command, "1kB", "--tokenizer", "char", status=2).err.endswith("Raise it.\n")


def test_a_limit_that_the_narrowest_embedding_meets_is_met(cli):
    command = ["train", ENGLISH, "--epochs", 0.1, "--hidden", 64, "--json", "--max-size"]
    for kilobytes in (13, 16):
        assert cli(*command, f"{kilobytes}kB").json["saved_bytes"] <= 1000 * kilobytes


@pytest.mark.parametrize(
    ("flags", "limit"),
    [
        ([], "10MB"),
        (["--time", "5m"], "10MB"),
        (["--time", "1h"], "44MB"),
        (["--hidden", 8], ""),
        (["--lookup-rows", 50], ""),
    ],
)
def test_the_usual_limit_grows_with_the_time_and_a_given_size_lifts_it(cli, flags, limit):
    cli("train", ENGLISH, "--epochs", 0.05, "--out", "r", *flags)
    assert Run.open(Path("r")).settings().max_size == limit


def test_a_word_model_keeps_fewer_words_to_fit(cli):
    random = np.random.default_rng(0)
    words = ["".join(random.choice(list("abcdefghijklmnop"), 7)) for _ in range(12_000)]
    text = write("t.txt", "".join(" ".join(row) + "\n" for row in random.choice(words, (6000, 10))))
    flags = ["--tokenizer", "word", "--max-size", "50kB", "--epochs", 0.1, "--json"]
    summary = cli("train", text, *flags).json
    assert summary["saved_bytes"] <= 50_000 and 1000 < summary["vocab_size"] < 5000
