import sys
from pathlib import Path

import pytest

from tests.tools import ENGLISH, finish, start, write


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (["train"], "rnnlm train corpus.txt"),
        (["train", "absent.txt"], "no file absent.txt"),
        (["train", "empty.txt"], "is empty"),
        (["train", "blank.txt"], "only blank lines"),
        (["train", ENGLISH, "--valid", "empty.txt"], "empty.txt"),
        (["train", ENGLISH, "--config", "typo.toml"], "Did you mean 'hidden'"),
        (["train", ENGLISH, "--config", "type.toml"], "whole number"),
        (["train", ENGLISH, "--config", "blank.txt/x"], "Cannot read"),
        (["train", ENGLISH, "--dropout", 1.5], "--dropout"),
        (["train", ENGLISH, "--lr", "nan"], "--lr"),
        (["train", ENGLISH, "--time", "soon"], "90s"),
        (["train", ENGLISH, "--cell", "tcn"], "lstm, gru, elman"),
        (["train", ENGLISH, "--tokenizer", "wrod"], "word, char, bpe"),
        (["train", ENGLISH, "--encoding", "klingon"], "--encoding"),
        (["train", ENGLISH, "--hidden", 16_000, "--layers", 32], "GB"),
        (["train", "--resume"], "no run to resume"),
        (["eval"], "rnnlm train"),
        (["eval", "--model", "nowhere"], "no run at nowhere"),
        (["sample", "--temperature", -1], "--temperature"),
        (["sample", "--model", ENGLISH], "neither a run folder nor an ARPA file"),
    ],
)
def test_bad_input_exits_2_with_the_cause_and_leaves_nothing(cli, arguments, cause):
    files = {
        "empty.txt": "",
        "blank.txt": " \n\n",
        "typo.toml": "hiden = 3",
        "type.toml": "hidden = 'x'",
    }
    for name, content in files.items():
        write(name, content)
    result = cli(*arguments, status=2)
    assert cause in result.err and not result.out and not list(Path().glob("runs/*"))


def test_a_missing_extra_says_what_to_install(cli, own_run, monkeypatch):
    monkeypatch.setitem(sys.modules, "jinja2", None)
    monkeypatch.delitem(sys.modules, "rnnlm_cli.insight.report", raising=False)
    assert ".[report]" in cli("report", status=2).err


@pytest.mark.parametrize(
    "arguments, barred",
    [(["--help"], "numpy"), (["ngram", ENGLISH], "torch"), (["sample"], "torch")],
)
def test_light_commands_do_without_heavy_imports(own_run, arguments, barred):
    script = f"import sys; sys.modules['{barred}'] = None; import rnnlm_cli.__main__"
    out, _ = finish(start(*arguments, launcher=[sys.executable, "-c", script]))
    assert out
