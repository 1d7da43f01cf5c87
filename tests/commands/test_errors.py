import errno
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from rnnlm_cli.commands.app import app
from tests.tools import CHINESE, ENGLISH, QUICK, advice, finish, interrupt_at, start, write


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
        (["train", "--hiden", 3], "--hidden"),
        (["train", "--hidden", "wide"], "`rnnlm train --help`"),
        (["series", "trian"], "`rnnlm series --help`"),
        (["--verison"], "`rnnlm --help`"),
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
    [
        (["--help"], "numpy"),
        (["--version"], "numpy"),
        (["ngram", ENGLISH], "torch"),
        (["sample"], "torch"),
    ],
)
def test_light_commands_do_without_heavy_imports(own_run, arguments, barred):
    script = f"import sys; sys.modules['{barred}'] = None; import rnnlm_cli.__main__"
    out, _ = finish(start(*arguments, launcher=[sys.executable, "-c", script]))
    assert out


@pytest.mark.parametrize("flag", [["--epochs", "1e308"], ["--lr", "1e300"], ["--time", "9" * 400]])
def test_a_huge_number_is_a_message(cli, flag):
    assert flag[0] in cli("train", ENGLISH, *flag, status=2).err


@pytest.mark.parametrize("flag", ["--lr", "--clip", "--weight-decay", "--embedding-decay"])
def test_a_large_number_that_is_allowed_ends_without_a_traceback(flag):
    result = CliRunner().invoke(app, ["train", str(ENGLISH), *QUICK, flag, "1e30"])
    assert result.exception is None or isinstance(result.exception, SystemExit)
    assert "Traceback" not in result.output


def test_an_error_while_reading_is_not_blamed_on_a_full_disk(cli, monkeypatch):
    def refuse(path, *arguments, opened=Path.open, **options):
        if path.name in ("x.model", "train.txt"):
            raise OSError(errno.EIO, "Input/output error", str(path))
        return opened(path, *arguments, **options)

    tokenizer = write("x.model", "")
    monkeypatch.setattr(Path, "open", refuse)
    for flags, status, name in [(["--tokenizer", tokenizer], 2, "x.model"), ([], 1, "train.txt")]:
        err = cli("ngram", ENGLISH, *flags, status=status).err
        assert name in err and "Input/output error" in err and "space" not in err


def test_a_worker_that_cannot_start_gives_the_cause(cli, monkeypatch):
    write("broken/numpy.py", "raise ImportError('no numpy here')")
    monkeypatch.syspath_prepend(Path("broken").resolve())
    assert "no numpy here" in cli("train", ENGLISH, *QUICK, "--workers", 2, "--device", "cpu").err


def test_the_advice_after_an_interruption_or_a_changed_text_works(cli, monkeypatch):
    corpus = write("my text.txt", ENGLISH.read_bytes())
    interrupt_at(monkeypatch, 2)
    stopped = cli("train", corpus, *QUICK, status=130).err
    write(corpus, "another text\n")
    refused = cli("train", corpus, "--resume", status=2).err
    assert advice(stopped, "with: rnnlm ") == advice(refused)
    done = cli(*advice(refused)).err
    assert cli(*advice(done, "  rnnlm ")).out


def test_the_advice_for_models_that_do_not_match_works(cli, word_run, bpe_run):
    err = cli("eval", "-m", word_run, "--mix", bpe_run, status=2).err
    cli(*[ENGLISH if word == "CORPUS" else word for word in advice(err)], "--out", "n")
    assert cli("eval", "-m", word_run, "--mix", "n", "--json").json["mix_weight"] > 0


def test_the_advice_on_encodings_works(cli):
    corpus = write("c.txt", CHINESE.read_text("utf-8").encode("gb18030"))
    err = cli("ngram", corpus, status=2).err
    for remedy in ("--encoding gb18030", "--encoding-errors replace"):
        assert remedy in err and cli("ngram", corpus, *remedy.split()).out
