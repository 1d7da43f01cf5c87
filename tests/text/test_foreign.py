"""Other tools' files are read right, or named."""

import bz2
import gzip
import lzma
from pathlib import Path

import pytest

import rnnlm_cli
from tests.tools import CASES, write

PLAIN, ARPA = CASES / "plain.txt", CASES / "ok.arpa"


@pytest.mark.parametrize(
    "content, said",
    [
        (b"iARPA\n\n" + ARPA.read_bytes(), "compile-lm --text=yes"),
        (b"\nqARPA\n" + ARPA.read_bytes(), "compile-lm --text=yes"),
        (b"mmap lm http://kheafield.com/code format version 5\n\0\xff", "KenLM binary"),
        (b"SRILM_BINARY_NGRAM_002\n\xff", "-write-lm"),
        (b"\xd6\xfd\xb2\x7e\x06\0\0\0vector", "OpenFst"),
        (b"Trie Language Model\x03\0\0", "binary"),
        (gzip.compress(ARPA.read_bytes(), mtime=0), ".gz"),
    ],
)
def test_a_model_that_cannot_be_used_is_called_what_it_is(cli, content, said):
    assert said in cli("eval", PLAIN, "-m", write("lm.bin", content), status=2).err


@pytest.mark.parametrize(
    "name, content, said",
    [
        ("m.vocab", "<unk>\t0\n<s>\t0\n▁t\t-0\nhe\t-1\n", "--tokenizer m.model"),
        ("tokenizer.json", '{"version": "1.0", "model": {"type": "BPE"}}', "Hugging Face"),
        ("counts.txt", "the 50\nsea 20\n", "keep only the first column"),
    ],
)
def test_so_is_a_tokenizer(cli, name, content, said):
    assert said in cli("ngram", PLAIN, "--tokenizer", write(name, content), status=2).err


@pytest.mark.parametrize("suffix, module", [(".gz", gzip), (".bz2", bz2), (".XZ", lzma)])
def test_an_arpa_file_is_compressed_as_its_name_says(cli, suffix, module):
    cli("ngram", PLAIN, "--tokenizer", "word", "--arpa", "x" + suffix)
    assert module.decompress(Path("x" + suffix).read_bytes()).startswith(b"\\data\\")


@pytest.mark.parametrize(
    "flags, said",
    [
        (["--order", 1], "KenLM refuses"),
        (["--lowercase"], "lower-case"),
        (["--sequence", "paragraph"], "paragraphs"),
    ],
)
def test_an_arpa_file_that_other_tools_would_misread_gets_a_warning(cli, flags, said):
    assert said in cli("ngram", PLAIN, "--tokenizer", "word", "--arpa", "x.arpa", *flags).err


def test_a_log_probability_just_above_zero_is_zero():
    model = rnnlm_cli.load(
        write("p.arpa", ARPA.read_text().replace("-0.1\tred kite", "2e-7\tred kite"))
    )
    assert model.score("red kite") == pytest.approx(-0.5, abs=1e-7)


def test_kaldis_own_file_names_are_read(cli):
    for job, utterance in [(1, "a-x"), (10, "c"), (2, "b")]:
        files = {
            "words_text": ("red kite", ""),
            "acwt": (9, 5),
            "lmwt.withlm": (1, 3),
            "lmwt.nolm": (9, 0),
        }
        for name, (first, second) in files.items():
            write(f"d/archives.{job}/{name}", f"{utterance}-1 {first}\n{utterance}-2 {second}\n")
    command = ["rescore", "-m", ARPA]
    assert cli(*command, "d").out == "a-x red kite\nb red kite\nc red kite\n"
    assert cli(*command, "d/archives.2", "--acoustic-scale", 9).out == "b\n"
    words = Path("d/archives.2/words_text")
    costs = "b-1 1.3816\nb-2 2.3026\n"
    assert cli(*command, "-", "--costs", stdin=words.read_text()).out == costs
    assert "add --costs" in cli(*command, words, status=2).err
    assert cli(*command, words, "--costs").out == costs


def test_an_export_states_its_limits(cli):
    tokens = ["--tokenizer", CASES / "words.txt"]
    cli("train", CASES / "plain.txt", *tokens, "--hidden", 8, "--epochs", 0.1, "--out", "r")
    err = cli("export", "--format", "sherpa-online", "--int8", "--out", "m.onnx", "-m", "r").err
    for text in (err, Path("m.onnx.txt").read_text("utf-8")):
        assert "lm_shallow_fusion=True" in text and "ONNX Runtime" in text
