"""A .rnnlm file alone does all that a model can do, and a bad one is refused by name."""

import json
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import rnnlm_cli
from rnnlm_cli.storage.model_file import _checksum
from rnnlm_cli.storage.record import FORMAT_VERSION
from tests.tools import ENGLISH, FIXTURES, write

TABLES = {"hidden": 8, "epochs": 3, "lookup_rows": 300, "lookup_width": 4, "threads": 1}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """It has all that a file can hold, but for labels."""
    out = tmp_path_factory.mktemp("private-folder") / "run"
    rnnlm_cli.train(ENGLISH, out=out, tokenizer="bpe", with_ngram=True, **TABLES)
    return out


@pytest.fixture
def alone(run):
    return Path(shutil.copy(run / "model.rnnlm", "alone.rnnlm"))


def parts_of(path):
    return {name: data.tobytes() for name, data in safetensors.numpy.load_file(path).items()}


def rewrite(path, parts, format_version=FORMAT_VERSION):
    """With a checksum that is right."""
    facts = {"file": "rnnlm model", "format_version": format_version, "checksum": _checksum(parts)}
    arrays = {name: np.frombuffer(data, np.uint8) for name, data in parts.items()}
    safetensors.numpy.save_file(arrays, path, {"rnnlm": json.dumps(facts)})


def with_description(path, change):
    parts = parts_of(path)
    description = json.loads(zlib.decompress(parts["description"]))
    change(description)
    rewrite(path, parts | {"description": zlib.compress(json.dumps(description).encode())})


def test_a_finished_run_has_the_one_file_and_train_names_it(cli):
    result = cli("train", ENGLISH, "--hidden", 8, "--epochs", 1, "--with-ngram", "--out", "r")
    assert not list(Path("r").rglob("*.safetensors"))
    assert f"send only {Path('r/model.rnnlm')}" in result.err
    assert cli("runs", ".", "--json").json["saved_bytes"] == Path("r/model.rnnlm").stat().st_size


@pytest.mark.parametrize(
    "command",
    [
        ["eval", "text.txt"],
        ["eval", "text.txt", "--part", "ngram"],
        ["eval", "text.txt", "--dynamic", "--fit-on", "other.txt", "--part", "recurrent"],
        ["score", "text.txt", "--per-token"],
        ["sample", "--seed", 1, "--count", 3, "--unique"],
        ["complete", "--prompt", "The fe"],
        ["rescore", "nbest.tsv"],
    ],
    ids=str,
)
def test_the_file_gives_what_its_run_gives(cli, run, alone, command):
    write("text.txt", "The sea is calm, and the zebra waits.\n")
    write("other.txt", "The cat sleeps on a boat.\n")
    write("nbest.tsv", "u\t-1\tThe sea is calm\nu\t-1\tThe see is calm\n")
    expected, found = (cli(*command, "-m", model, "--json").rows for model in (run, alone))
    for row in expected + found:
        for key in ("trained_share", "fitted_on", "seconds", "tokens_per_second"):
            row.pop(key, None)
    assert found == expected


def test_it_mixes_lends_its_tokens_and_is_fine_tuned(cli, run, alone):
    cli("ngram", ENGLISH, "--tokenizer", alone, "--out", "n")
    mixed = ["eval", ENGLISH, "-m", "n", "--mix-weight", 0.4, "--json", "--mix"]
    assert cli(*mixed, alone).json["perplexity"] == cli(*mixed, run).json["perplexity"]
    text = write("new.txt", "".join(f"the sea is {n} feet deep\n" for n in range(200)))
    tuned = cli("train", text, "--init-from", alone, "--epochs", 3, "--json").json
    assert tuned["valid_perplexity"] < tuned["start_perplexity"]


def test_checks_use_its_own_samples(cli, alone):
    exported = cli("export", "-m", alone, "--part", "recurrent", "--json").json
    assert Path(exported["graph"]).name == "alone.onnx" and exported["largest_difference"] < 1e-4
    assert "model-written" in cli("gradients", "-m", alone, "--length", 5).err


def test_what_needs_more_than_the_model_asks_for_it(cli, alone):
    assert "Name a text" in cli("eval", "-m", alone, status=2).err
    assert "--fit-on" in cli("eval", ENGLISH, "-m", alone, "--mix", alone, status=2).err
    assert "needs a run folder" in cli("sample", "-m", alone, "--new", status=2).err
    assert "folder of its run" in cli("report", alone, status=2).err


def test_it_keeps_its_labels_and_how_its_text_was_read(cli):
    rows = [
        {"by": "ab"[n % 2], "said": line} for n, line in enumerate(ENGLISH.read_text().split("\n"))
    ]
    text = write("t.jsonl", "\n".join(map(json.dumps, rows)))
    rnnlm_cli.train(text, out="r", field="said", label="by", **TABLES)
    assert sorted(rnnlm_cli.load("r/model.rnnlm").labels) == ["a", "b"]
    expected, found = (cli("eval", text, "-m", m, "--json").json for m in ("r", "r/model.rnnlm"))
    assert found["perplexity"] == expected["perplexity"]


def test_it_holds_no_path_and_no_held_out_text(cli, run):
    subwords = write("private-folder/s.model", rnnlm_cli.load(run)._model.tokenizer.model)
    text = Path(shutil.copy(ENGLISH, "private-folder/diary.txt")).resolve()
    valid = write("private-folder/valid.txt", "qzxqzx\n")
    rnnlm_cli.train(text, valid=valid, tokenizer=str(subwords.resolve()), out="r", **TABLES)
    data = Path("r/model.rnnlm").read_bytes()
    data += b"".join(zlib.decompress(part) for part in parts_of("r/model.rnnlm").values() if part)
    assert not any(word in data for word in (b"private", b"diary", b"qzxqzx", b"hashes"))


def test_it_loads_and_samples_without_torch(alone):
    script = f"""
import sys, rnnlm_cli
model = rnnlm_cli.load({str(alone)!r})
assert model.sample("The", seed=1) and model.complete("The fe") and "torch" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_it_is_known_under_any_name(cli, alone):
    assert cli("sample", "-m", alone.rename("model.bin"), "--seed", 1).out


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not a model file"),
        (b"<!DOCTYPE html><html>Not found</html>", "not a model file"),
        ((FIXTURES / "v2/checksums/model.safetensors").read_bytes(), "not a model file"),
        (b"PK\x03\x04" + bytes(50), "not a model file"),
    ],
    ids=["empty", "page", "safetensors", "zip"],
)
def test_a_foreign_file_is_refused_by_name(cli, content, cause):
    message = cli("sample", "-m", write("other.rnnlm", content), status=2).err
    assert "other.rnnlm" in message and cause in message


def test_a_newer_format_asks_for_an_upgrade(cli, alone):
    rewrite(alone, parts_of(alone), FORMAT_VERSION + 1)
    assert "Upgrade" in cli("sample", "-m", alone, status=2).err


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_a_cut_or_a_changed_byte_is_refused_by_name(run, share, is_cut):
    data = (run / "model.rnnlm").read_bytes()
    place = int(share * len(data))
    rest = b"" if is_cut else bytes([data[place] ^ 0x55]) + data[place + 1 :]
    with pytest.raises(rnnlm_cli.InputError, match=r"bad\.rnnlm"):
        rnnlm_cli.load(write("bad.rnnlm", data[:place] + rest))


@pytest.mark.parametrize(
    "change",
    [
        lambda d: d["settings"].update(lookup_rows=50_000_000, lookup_width=30_000),
        lambda d: d["settings"].update(hidden=16_000),
        lambda d: d.update(ngram_entries=[10**12] * 3),
    ],
)
def test_a_claim_of_a_huge_size_is_refused_before_unpacking(cli, alone, monkeypatch, change):
    with_description(alone, change)
    monkeypatch.setattr("rnnlm_cli.models.loading.read_table", None)
    message = cli("sample", "-m", alone, status=2).err
    assert "alone.rnnlm says that it unpacks to" in message


@pytest.mark.parametrize(
    "change",
    [
        lambda d: d.pop("tokenizer"),
        lambda d: d["settings"].update(cell="other"),
        lambda d: d["settings"].update(hidden=7),
        lambda d: d["settings"].update(lookup_order=12),
        lambda d: d["tokenizer"].update(eos=10**6),
        lambda d: d["tokenizer"].update(tokens=[]),
        lambda d: d["tokenizer"]["subwords"].update(settings="AAAA"),
        lambda d: d["tokenizer"]["subwords"].update(types=[1] * len(d["tokenizer"]["tokens"])),
        lambda d: d.update(ngram_entries=[5, -1]),
        lambda d: d.update(ngram_weight=7),
    ],
)
def test_parts_that_do_not_fit_together_are_refused_by_name(cli, alone, change):
    with_description(alone, change)
    assert "alone.rnnlm" in cli("sample", "-m", alone, "--prompt", "The", status=2).err


@pytest.mark.parametrize("part", ["description", "weights", "ngram"])
def test_a_part_that_swells_is_refused(cli, alone, part):
    rewrite(alone, parts_of(alone) | {part: zlib.compress(bytes(60_000_000), 1)})
    assert "alone.rnnlm" in cli("sample", "-m", alone, status=2).err
