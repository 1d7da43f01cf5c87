"""No flag is ignored."""

import shutil

import pytest
import typer.main

from rnnlm_cli.commands.app import app
from tests.reference import leaves
from tests.tools import CASES, ENGLISH, QUICK, write

PLAIN, ARPA = CASES / "plain.txt", CASES / "ok.arpa"
COMMANDS = dict(leaves(typer.main.get_command(app), "rnnlm"))


@pytest.mark.parametrize("name", COMMANDS)
def test_every_flag_that_takes_one_value_refuses_two(capsys, name):
    command = COMMANDS[name]
    options = [p for p in command.params if p.param_type_name == "option" and not p.is_flag]
    repeatable = {f"{name} {p.opts[0]}" for p in options if p.multiple}
    assert repeatable <= {
        f"{name} --exclude",
        f"{name} --remember",
        f"{name} --mask",
        "rnnlm gradients --model",
        "rnnlm series train --column",
    }
    for option in (p for p in options if not p.multiple):
        with pytest.raises(SystemExit, match="2"):
            command.main([f"{option.opts[0]}=1", option.opts[-1], "2"], name)
        assert f"{option.opts[0]} takes one value" in capsys.readouterr().err


def test_a_flag_that_is_repeated_with_the_same_value_drops_nothing(cli):
    assert cli("eval", PLAIN, "-m", ARPA, "--model", ARPA, "--json", "--json").json["tokens"]


@pytest.mark.parametrize(
    "command, idle",
    [
        (["eval", PLAIN], ["--field", "text"]),
        (["eval"], ["--field", "text"]),
        (["eval"], ["--encoding", "latin-1"]),
        (["eval"], ["--fit-on", PLAIN]),
        (["eval", PLAIN, "-m", ARPA], ["--threads", 1]),
        (["score", PLAIN, "-m", ARPA], ["--context"]),
        (["sample", "--beam", 2, "--max-tokens", 3], ["--count", 3]),
        (["sample", "--beam", 2, "--max-tokens", 3], ["--temperature", 0.5]),
        (["sample", "--temperature", 0], ["--top-p", 0.5]),
        (["sample", "--seed", 1], ["--device", "cpu"]),
        (["rescore", "list.tsv"], ["--acoustic-scale", 2]),
        (["rescore", "list.tsv", "--costs"], ["--lm-weight", 2]),
    ],
)
def test_an_idle_flag_gets_a_warning_and_changes_nothing(cli, own_run, command, idle):
    write("list.tsv", "u\t-1\tthe sea\nu\t-2\tthe boat\n")
    without, given = cli(*command), cli(*command, *idle)
    assert "has no effect" not in without.err
    assert given.err.count(f"Warning: {idle[0]} has no effect") == 1
    assert without.out and given.out == without.out


@pytest.mark.parametrize(
    "command, idle",
    [
        (["ngram", "--tokenizer", "bpe"], ["--min-count", 5]),
        (["ngram", "--valid", ENGLISH], ["--seed", 5]),
        (["train", *QUICK, "--softmax", "exact"], ["--candidates", 5]),
    ],
)
def test_an_idle_flag_of_training_gets_a_warning(cli, command, idle):
    assert f"{idle[0]} has no effect" in cli(*command, PLAIN, *idle).err


def test_a_runs_own_config_has_no_idle_flags(cli, word_run):
    config = word_run / "config.toml"
    assert "no effect" not in cli("train", ENGLISH, "--config", config, "--epochs", 1).err


@pytest.mark.parametrize("name", ["wiki_00", "data.txt", "data.csv"])
def test_with_field_records_are_read_whatever_the_file_is_named(cli, name):
    write(f"d/{name}", (CASES / "wiki/AA/wiki_00").read_bytes())
    cli("ngram", "d", "--field", "text", "--out", "r")
    assert "{" not in "".join(row["text"] for row in cli("score", "-m", "r", "--json").rows)
    table = write("table", "id;text\n1;red kite\n")
    assert cli("score", table, "-m", ARPA, "--field", "text", "--json").json["text"] == "red kite"


def test_a_tokenizers_name_is_only_a_keyword(cli, stream_run):
    shutil.copytree(stream_run, "word")
    for name, sequence in [("word", "line"), ("./word", "stream")]:
        assert cli("ngram", PLAIN, "--tokenizer", name, "--json").json["sequence"] == sequence
