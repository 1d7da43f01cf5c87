"""--help and --version."""

import re
import shlex
import tomllib

import pytest
import typer.main

from rnnlm_cli.commands.app import VERSION, app
from tests.reference import leaves
from tests.tools import ROOT

COMMANDS = dict(leaves(typer.main.get_command(app), "rnnlm"))


def help_of(cli, name):
    return cli(*name.split()[1:], "--help").out


@pytest.mark.parametrize("name", COMMANDS)
def test_help_lists_every_flag_and_only_a_switch_has_no_value(cli, name):
    text = help_of(cli, name)
    for option in COMMANDS[name].params:
        if option.param_type_name == "option":
            value = "" if option.is_flag else f" {option.metavar}"
            assert option.is_flag or option.metavar
            assert re.search(rf"^  (-\w, )?{re.escape(option.opts[0] + value)}  ", text, re.M)
    assert "<bool>" not in text


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_examples_that_it_accepts(cli, name):
    examples = help_of(cli, name).split("Examples:\n")[1].split("\n\n")[0].splitlines()
    assert examples
    for example in examples:
        assert example.startswith(f"  {name}")
        COMMANDS[name].make_context(name, shlex.split(example.removeprefix(f"  {name}")))


@pytest.mark.parametrize("name", ["rnnlm", "rnnlm series", "rnnlm images", *COMMANDS])
def test_help_fits_the_terminal_and_keeps_its_words_whole(cli, monkeypatch, name):
    words = []
    for columns in (60, 80, 120):
        monkeypatch.setenv("COLUMNS", str(columns))
        text = help_of(cli, name)
        assert max(map(len, text.splitlines())) <= columns
        words.append(text.replace("\\\n", "").split())
    assert words[0] == words[1] == words[2]


def test_the_help_of_train_is_short_and_its_first_screen_has_the_common_flags(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    lines = cli("train", "-h").out.splitlines()
    assert len(lines) <= 100
    for flag in ("--time", "--epochs", "--cell", "--out", "--resume", "--json"):
        assert any(line.startswith(f"  {flag} ") for line in lines[:24])


def test_a_group_without_a_command_shows_its_help(cli):
    assert cli(status=2).out == cli("--help").out
    assert "forecast" in cli("series", status=2).out


def test_the_version_is_the_one_that_the_package_is_built_with(cli):
    assert cli("--version").out == f"rnnlm {VERSION}\n"
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    source = project["tool"]["setuptools"]["dynamic"]["version"]
    assert source == {"attr": "rnnlm_cli.commands.app.VERSION"}
