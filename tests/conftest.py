import functools
import gc
import json
import os
import shutil
from dataclasses import dataclass

import pytest
import typer.testing
from hypothesis import settings
from typer.testing import CliRunner

import rnnlm_cli
from rnnlm_cli.commands.app import app
from tests.tools import CHINESE, ENGLISH, SHARED, TINY

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")
# The runner would build all commands anew for each call.
typer.testing._get_command = functools.cache(typer.testing._get_command)


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="let the tests see CUDA devices")


def pytest_configure(config):
    """Most tests expect a CPU's exact results, and `--device auto` would take a GPU."""
    if not config.getoption("--gpu"):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk through all of torch


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    """No test sees another's ./runs. One thread each lets the tests run side by side."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("psutil.cpu_count", lambda logical=True: 1)


@dataclass
class Result:
    out: str
    err: str

    @property
    def rows(self):
        return [json.loads(line) for line in self.out.split("\n") if line]

    @property
    def json(self):
        (only,) = self.rows
        return only


@pytest.fixture
def cli():
    """Runs a command in this process, and insists on its exit status."""

    def run(*arguments, status=0, stdin=None):
        result = CliRunner().invoke(app, list(map(str, arguments)), stdin, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return Result(result.stdout, result.stderr)

    return run


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the real corpora in ../shared/data are absent")
    return SHARED


def _trained(name, corpus, **settings):
    @pytest.fixture(scope="session", name=name)
    def fixture(tmp_path_factory):
        out = tmp_path_factory.mktemp("runs") / name
        rnnlm_cli.train(corpus, out=out, threads=1, **TINY | {"epochs": 12} | settings)
        return out

    return fixture


_word = _trained("word_run", ENGLISH, tokenizer="word", sequence="line", lowercase=True)
_bpe = _trained("bpe_run", ENGLISH, tokenizer="bpe", layers=2)
_stream = _trained("stream_run", ENGLISH, tokenizer="word", sequence="stream", cell="gru")
_chinese = _trained("chinese_run", CHINESE, hidden=48, epochs=30)


@pytest.fixture
def own_run(word_run, tmp_path):
    """A copy that a test may damage."""
    return shutil.copytree(word_run, tmp_path / "runs" / "own")
