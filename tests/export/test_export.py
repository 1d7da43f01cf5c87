import errno
import itertools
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
from rnnlm_cli.export import onnx_files
from rnnlm_cli.export.onnx_graph import build, quantise
from rnnlm_cli.inference.score import Scorer
from rnnlm_cli.models.interface import score_rows
from rnnlm_cli.storage.files import write_together
from rnnlm_cli.text.normalise import normalise
from rnnlm_cli.text.tokenizers.lists import LIST_KINDS
from rnnlm_cli.text.tokenizers.subword import from_sentencepiece, learn_subwords
from rnnlm_cli.text.tokenizers.tokenizer import with_specials
from tests.tools import ENGLISH, FIXTURES, QUICK, ROOT, advice, random_model, write

PAGE = (ROOT / "docs/export.md").read_text("utf-8")
SUGGESTING, ENCODING = re.findall(r"```python\n(.*?)```", PAGE, re.S)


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
        model.weights["gain"] = model.batched.network.gain.detach().numpy() * 1.1
        return build(model, form)

    monkeypatch.setattr(onnx_files, "build", wrong)
    assert "nothing was written" in cli("export", "-m", word_run, "--out", "o/m.onnx", status=1).err
    assert not list(Path("o").iterdir())


def test_the_example_in_the_docs_runs_without_rnnlm_or_torch(cli):
    cli("train", ENGLISH, "--tokenizer", "word", "--hidden", 32, "--out", "r")
    files = cli("export", "-m", "r", "--out", "model.onnx", "--json").json["files"]
    assert len(files) == 3 and "next_h0" in Path("model.onnx.txt").read_text()
    barred = "import sys; sys.modules['torch'] = sys.modules['rnnlm_cli'] = None\n"
    out = subprocess.check_output([sys.executable, "-c", barred + SUGGESTING], text=True)
    likeliest = [word for word, _ in rnnlm_cli.load("r").next_tokens("The sea is", top=9)]
    assert out.split() == [word for word in likeliest if word not in ("<unk>", "<eos>")][:3]


@pytest.mark.parametrize("suffix", [".onnx", ".onnx.txt", ".tokenizer.json", ".spm.model"])
def test_a_name_that_we_chose_replaces_only_our_own_file(cli, bpe_run, suffix):
    theirs = write(f"export/bpe_run.int8{suffix}", '{"mine": 1}')
    assert theirs.name in cli("export", "-m", bpe_run, "--int8", status=2).err
    assert list(Path("export").iterdir()) == [theirs] and theirs.read_text() == '{"mine": 1}'
    named = ["export", "-m", bpe_run, "--int8", "--out", "export/bpe_run.int8.onnx"]
    cli(*named, status=2)


def test_a_file_beside_the_graph_never_replaces_the_corpus(cli):
    corpus = write("m.onnx.txt", ENGLISH.read_text())
    cli("train", corpus, *QUICK)
    assert "was made from" in cli("export", "--out", "m.onnx", status=2).err


def test_what_cannot_work_is_refused(cli, word_run):
    message = cli("export", "-m", FIXTURES / "v2/tables-mixed", status=2).err
    assert advice(message)[-2:] == ["--part", "recurrent"]
    cli(*advice(message), ENGLISH)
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


def listed(kind, tokens, **more):
    return LIST_KINDS[kind](**with_specials(tokens), **more)


def outside_subwords():
    sentencepiece.SentencePieceTrainer.train(
        input=ENGLISH, model_prefix="theirs", vocab_size=100, minloglevel=2
    )
    return from_sentencepiece(Path("theirs.model").read_bytes(), lowercase=False)


TOKENIZERS = {
    "word": lambda: listed("word", ["the", "sea", "é", "<pad>"], lowercase=True),
    "turkish": lambda: listed("char", list("the saiı\né"), lowercase="ı"),
    "char": lambda: listed("char", list("the sa\né")),
    "separated": lambda: listed("char", list("|thesa"), separator=0),
    "spelt-space": lambda: listed("char", ["<space>", *"thesa"]),
    "piece": lambda: listed("piece", ["▁the", "▁", "▁s", "ea", "e", "a"]),
    "bpe": lambda: learn_subwords(ENGLISH.read_text().split("\n"), 400, False),
    "outside": outside_subwords,
}
TEXTS = [
    "",
    "the sea\nthe sea",
    "\n\nThe sea \r\n  the\tsea\r\n \r\n\r\nthe\rsea\n\n",
    "\ufeffe\u0301\u00a0the▁sea 茶 <eos> <pad> <UNK>",
    "<s> the sea </s>\n<s> the </s>",
]


@pytest.mark.parametrize("name", TOKENIZERS)
def test_the_manuals_encode_gives_our_ids(name):
    tokenizer = TOKENIZERS[name]()
    for file, content in onnx_files._tokenizer_files(tokenizer, Path("model.onnx")).items():
        write(file, content)
    for sequence in ("line", "paragraph", "stream", "document"):
        model = random_model(tokenizer=tokenizer, sequence=sequence)
        write("model.onnx", build(model, "onnx").SerializeToString())
        recipe = {}
        exec(ENCODING, recipe)
        for text, scored in zip(
            TEXTS, Scorer(model).alone(list(map(normalise, TEXTS))), strict=True
        ):
            assert recipe["encode"](text) == scored.ids[:-1].tolist(), (sequence, text)


def files_here():
    return {file.name: file.read_bytes() for file in Path().iterdir()}


def test_a_full_disk_leaves_the_earlier_export_whole(cli, bpe_run, word_run, monkeypatch):
    cli("export", "-m", bpe_run, "--out", "m.onnx")
    before = files_here()
    write_bytes = Path.write_bytes

    def fills(path, data):
        if len(data) > 10_000:  # the graph
            write_bytes(path, data[:10])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, data)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fills)
        err = cli("export", "-m", word_run, "--out", "m.onnx", status=2).err
    assert "Cannot write m.onnx:" in err and files_here() == before
    files = cli("export", "-m", word_run, "--out", "m.onnx", "--json").json["files"]
    assert files_here().keys() == set(files)  # the other model's subwords have gone


@pytest.mark.parametrize("failing", range(5))
@pytest.mark.parametrize("fault", [OSError(errno.EIO, "failed"), KeyboardInterrupt()])
def test_files_are_never_mixed_whichever_move_fails(monkeypatch, failing, fault):
    for name in ("a", "b", "gone"):
        write(name, "old")
    before = files_here()
    replace = Path.replace
    calls = itertools.count()

    def fails_once(source, target):
        assert len({data for name, data in files_here().items() if name[0] != "."}) <= 1
        if next(calls) == failing:
            raise fault
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", fails_once)
    with pytest.raises((rnnlm_cli.InputError, KeyboardInterrupt)):
        write_together({Path("new"): "1", Path("a"): "1", Path("b"): b"1", Path("gone"): None})
    assert files_here() == before


def test_int8_says_its_true_share_of_the_size(cli, stream_run):
    plain = cli("export", "-m", stream_run, "--json")
    small = cli("export", "-m", stream_run, "--json", "--int8")
    assert f" {small.json['bytes'] / plain.json['bytes']:.0%} of its size" in small.err
