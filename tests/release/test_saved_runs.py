"""Promise 2: a run that a release saved opens, whole, in every later release.

The fixtures and their figures were made by the code of their time. Never make them again.
Those named released-* are from the very commit of their release.
"""

import hashlib
import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest

import rnnlm_cli
from rnnlm_cli.events import Watcher
from rnnlm_cli.export.onnx_files import CHECKED_TOKENS, compare
from rnnlm_cli.export.onnx_graph import build
from rnnlm_cli.inference.generation.prompt import Prompt
from rnnlm_cli.inference.probing import validation_or_written
from rnnlm_cli.models.interface import score_rows
from rnnlm_cli.models.loading import SavedModel, load_recurrent
from rnnlm_cli.settings.inference import Using
from rnnlm_cli.storage.record import FORMAT_VERSION
from rnnlm_cli.storage.run import Run
from tests.tools import FIXTURES, write

EXPECTED = json.loads((FIXTURES / "expected.json").read_text(encoding="utf-8"))
FROZEN = {
    "v1": "84dbd0abaa669aaa",
    "v2": "bc39b24d2f39fe21",
    "v3": "d367d64009b41c5f",
    "v4": "9221d83ec2a3881c",
}
LANGUAGE_MODELS = [name for name, case in EXPECTED.items() if "perplexity" in case["key"]]
NETWORKS = [name for name in LANGUAGE_MODELS if "ngram" not in name]


@pytest.fixture
def case(name):
    shutil.copytree(FIXTURES / name, "run")
    return EXPECTED[name]


def test_there_is_a_fixture_of_every_format_version_and_each_is_checked():
    assert {name.split("/")[0] for name in EXPECTED} == {f"v{n + 1}" for n in range(FORMAT_VERSION)}
    assert {f"{run.parent.name}/{run.name}" for run in FIXTURES.glob("v*/*")} == EXPECTED.keys()


@pytest.mark.parametrize("version", FROZEN)
def test_the_fixtures_of_a_released_format_never_change(version):
    digest = hashlib.sha256()
    for file in sorted((FIXTURES / version).rglob("*"), key=Path.as_posix):
        if file.is_file() and file.name != ".lock":
            digest.update(file.relative_to(FIXTURES).as_posix().encode() + file.read_bytes())
    assert digest.hexdigest()[:16] == FROZEN[version]


@pytest.mark.parametrize("name", EXPECTED)
def test_it_gives_what_it_gave_then(cli, case):
    found = cli(*case["command"], "--json").json[case["key"]]
    if "--resume" in case["command"]:  # it ends with today's recipe, which may do a little better
        assert 0.9 < found / case["value"] < 1.01
    else:
        assert found == pytest.approx(case["value"], rel=1e-4)
    assert cli("runs", ".", "--json").json["parameters"]


@pytest.mark.parametrize("name", [name for name in EXPECTED if "packed" in name])
def test_its_model_file_alone_gives_the_same(cli, case):
    shutil.move("run/model.rnnlm", "m.rnnlm")
    (text,) = Path("run").glob("test.*")
    found = cli("eval", text, "-m", "m.rnnlm", "--json").json[case["key"]]
    assert found == pytest.approx(case["value"], rel=1e-4)


@pytest.mark.parametrize("name", LANGUAGE_MODELS)
def test_it_samples_with_the_probability_that_its_scorer_gives(case):
    model = rnnlm_cli.load("run", label=case.get("label"))
    # Its text might be cut into other tokens when it is read again, so the ids are scored.
    inner = model._model
    for sample in model.sample(seed=1, max_tokens=8, count=3):
        (log_probs,) = score_rows(inner.score, [np.array(sample.ids)], Prompt(inner, "").inputs[0])
        assert sample.log10_prob == pytest.approx(log_probs.sum() / math.log(10), rel=1e-4)


@pytest.mark.parametrize("name", NETWORKS)
def test_it_exports(cli, case):
    label = ["--label", case["label"]] if "label" in case else []
    found = cli("export", "-m", "run", "--part", "recurrent", *label, "--json").json
    assert found["largest_difference"] < 1e-4
    # The command refuses these forms where the tokens are our own, but the graphs must be right.
    given = Using.of(label=case.get("label"))
    model = load_recurrent(SavedModel(Path("run")), given, Watcher())
    text = validation_or_written(model, Run.open(Path("run")), CHECKED_TOKENS, 80).ids
    for form in ("sherpa-online", "sherpa-offline"):
        graph = build(model, form).SerializeToString()
        assert compare(graph, form, model, text).largest_difference < 1e-4


@pytest.mark.parametrize("name", ["v1/sentencepiece-elman-line", "v1/token-list-lstm-line"])
def test_it_exports_for_sherpa_onnx_if_it_has_a_recognisers_tokens(cli, case):
    cli("export", "-m", "run", "--format", "sherpa-offline")


@pytest.mark.parametrize("name", NETWORKS)
def test_it_is_packed_into_a_file_that_is_as_good(cli, case):
    label = ["--label", case["label"]] if "label" in case else []
    before = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    found = cli("shrink", "-m", "run", "--max-size", "1MB", "--out", "m.rnnlm", "--json").json
    assert found["perplexity_after"] == pytest.approx(found["perplexity_before"], rel=0.01)
    assert before == {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}

    text = Run.open(Path("run")).held_out("test")
    old, new = (cli("eval", text, "-m", m, *label, "--json").json for m in ("run", "m.rnnlm"))
    assert new["perplexity"] == pytest.approx(old["perplexity"], rel=0.01)


@pytest.mark.parametrize("name", NETWORKS)
def test_fine_tuning_starts_from_it_and_learns(cli, case):
    text = write("new.txt", "the sea is the sea\n\n" * 100)
    label = []
    if "label" in case:
        text = write("new.csv", "by,text\n" + f"{case['label']},the sea is the sea\n" * 100)
        label = ["--label", "by"]

    def perplexity(run, *flags):
        if flags:
            cli("train", text, "--init-from", "run", "--out", run, *label, *flags)
        return cli("eval", text, "-m", run, "--part", "recurrent", "--json").json["perplexity"]

    before = perplexity("run")
    assert perplexity("still", "--lr", 1e-9, "--epochs", 0.1) == pytest.approx(before, rel=5e-3)
    assert perplexity("tuned", "--lr", 0.02, "--epochs", 3) < 0.8 * before


def test_a_saved_rule_for_numbers_still_holds():
    model = rnnlm_cli.load(FIXTURES / "v4" / "packed-masked-numbers" / "model.rnnlm")
    assert model.score("12:07 job 3fa9 failed") == model.score("0 job 0 failed")
