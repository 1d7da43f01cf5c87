import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import sentencepiece
from onnxruntime import InferenceSession

import rnnlm_cli
from rnnlm_cli.export import bundle
from rnnlm_cli.export.graph import build
from rnnlm_cli.export.quantise import quantise
from rnnlm_cli.models.scoring import score_rows
from tests.tools import ENGLISH, FIXTURES, QUICK, ROOT, random_model, write


def test_offline_takes_padded_and_empty_sentences():
    model = random_model()
    session = InferenceSession(build(model, "sherpa-offline").SerializeToString())
    rows = [np.array(row) for row in ([3, 4, 5, 2], [6, 2], [2])]
    expected = [-scores.sum() for scores in score_rows(model.score, rows, 1)]
    feed = {"x": np.array([[3, 4, 5], [6, 0, 0], [0, 0, 0]]), "x_lens": np.array([3, 1, 0])}
    assert session.run(None, feed)[0] == pytest.approx(expected, 1e-5)
    feed = {"x": np.zeros((1, 0), np.int64), "x_lens": np.array([0])}
    assert session.run(None, feed)[0] == pytest.approx(expected[2:], 1e-5)


def test_int8_keeps_one_copy_of_a_tied_table():
    graph = build(random_model(words=map(str, range(3000)), hidden=200, embedding=200), "onnx")
    assert graph.ByteSize() < 4.05 * (3003 * 201 + 8 * 200 * 201)
    assert quantise(graph, tied=True).ByteSize() < 0.3 * graph.ByteSize()


def test_a_graph_that_disagrees_is_not_written(cli, word_run, monkeypatch):
    def wrong(model, form):
        model.named_weights.gain = model.batched.network.gain.detach().numpy() * 1.1
        return build(model, form)

    monkeypatch.setattr(bundle, "build", wrong)
    assert "nothing was written" in cli("export", "-m", word_run, "--out", "o/m.onnx", status=1).err
    assert not list(Path("o").iterdir())


def test_the_example_in_the_docs_runs_without_rnnlm_or_torch(cli):
    cli("train", ENGLISH, "--tokenizer", "word", "--hidden", 32, "--out", "r")
    files = cli("export", "-m", "r", "--out", "model.onnx", "--json").json["files"]
    assert len(files) == 3 and "next_h0" in Path("model.onnx.txt").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.S)
    barred = "import sys; sys.modules['torch'] = sys.modules['rnnlm_cli'] = None\n"
    out = subprocess.check_output([sys.executable, "-c", barred + example], text=True)
    likeliest = [word for word, _ in rnnlm_cli.load("r").next_tokens("The sea is", top=9)]
    assert out.split() == [word for word in likeliest if word not in ("<unk>", "<eos>")][:3]


@pytest.mark.parametrize("suffix", [".onnx", ".onnx.txt", ".tokenizer.json", ".spm.model"])
def test_a_name_that_we_chose_replaces_only_our_own_file(cli, bpe_run, suffix):
    theirs = write(f"export/bpe_run.int8{suffix}", '{"mine": 1}')
    assert theirs.name in cli("export", "-m", bpe_run, "--int8", status=2).err
    assert list(Path("export").iterdir()) == [theirs] and theirs.read_text() == '{"mine": 1}'
    named = ["export", "-m", bpe_run, "--int8", "--out", "export/bpe_run.int8.onnx"]
    if suffix == ".onnx":
        cli(*named)
        cli("export", "-m", bpe_run, "--int8")
    else:
        cli(*named, status=2)


def test_a_file_beside_the_graph_never_replaces_the_corpus(cli):
    corpus = write("m.onnx.txt", ENGLISH.read_text())
    cli("train", corpus, *QUICK)
    assert "was made from" in cli("export", "--out", "m.onnx", status=2).err


def test_what_cannot_work_is_refused(cli, word_run):
    assert "--part recurrent" in cli("export", "-m", FIXTURES / "v2/tables-mixed", status=2).err
    for form in ("sherpa-online", "sherpa-offline"):
        assert "--tokenizer" in cli("export", "-m", word_run, "--format", form, status=2).err
    assert not Path("export").exists()


def test_a_run_without_its_held_out_text_exports_and_no_file_holds_a_path(cli, tmp_path):
    corpus = shutil.copy(ENGLISH, tmp_path / "secret.txt")
    sentencepiece.SentencePieceTrainer.train(
        input=corpus, model_prefix=tmp_path / "secret", vocab_size=100, minloglevel=2
    )
    cli("train", corpus, "--tokenizer", "secret.model", *QUICK, "--out", "r")
    for pattern in ("*.txt", "*.hashes"):
        for file in Path("r").glob(pattern):
            file.unlink()
    for flags in ([], ["--int8"]):
        found = cli("export", "-m", "r", "--out", tmp_path / "m.onnx", *flags, "--json").json
        assert found["perplexity_ratio"] == pytest.approx(1, abs=0.01)
        for file in found["files"]:
            assert not re.search(rb"secret|/tmp", Path(file).read_bytes())
    original, exported = map(sentencepiece.SentencePieceProcessor, ("secret.model", "m.spm.model"))
    assert exported.encode(ENGLISH.read_text()) == original.encode(ENGLISH.read_text())
