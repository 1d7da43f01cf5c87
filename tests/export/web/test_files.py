"""What `export` writes for the web, and what it refuses."""

import gzip
import io
import re
import subprocess
import sys
from pathlib import Path

import pytest
from sentencepiece import SentencePieceTrainer

from rnnlm_cli.export import web_files
from rnnlm_cli.text.tokenizers.subword import from_sentencepiece
from tests.tools import ENGLISH, FIXTURES, QUICK, ROOT, write

WEB = ["--format", "web", "--out", "site"]


def test_a_site_is_the_model_file_a_small_module_and_a_page(cli, bpe_run):
    result = cli("export", "-m", bpe_run, *WEB, "--json").json
    files = {path.name: path.read_bytes() for path in Path("site").iterdir()}
    assert files.keys() == {"index.html", "rnnlm.mjs", "model.rnnlm"}
    assert result["bytes"] == sum(map(len, files.values())) and len(result["files"]) == 3
    assert files["model.rnnlm"] == (bpe_run / "model.rnnlm").read_bytes()
    assert len(gzip.compress(files["rnnlm.mjs"])) <= 35_000
    assert re.findall(r"(?m)^(?:import|export) .*\(", web_files.library()) == [
        "export async function load("
    ]


def test_the_web_formats_need_neither_an_extra_nor_torch(word_run):
    script = (
        "import sys; sys.modules.update(onnx=None, onnxruntime=None, jinja2=None, torch=None)\n"
        "from rnnlm_cli.commands.app import main; main()"
    )
    arguments = ["export", "-m", word_run, "--format", "html"]
    subprocess.run([sys.executable, "-c", script, *arguments], check=True)
    assert Path("export/word_run.html").exists()


def test_the_wheel_has_every_file_of_the_javascript():
    patterns = re.findall(r'"(export/web/[^"]+)"', (ROOT / "pyproject.toml").read_text())
    package = ROOT / "rnnlm_cli"
    shipped = {path for pattern in patterns for path in package.glob(pattern)}
    files = (package / "export" / "web").rglob("*.*")
    assert shipped == {path for path in files if path.suffix not in (".py", ".pyc")}


@pytest.mark.parametrize("name", ["index.html", "rnnlm.mjs"])
def test_an_earlier_export_is_replaced_unless_it_was_edited(cli, word_run, bpe_run, name):
    cli("export", "-m", word_run, *WEB)
    path = Path("site", name)
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    cli("export", "-m", bpe_run, *WEB)
    edited = path.read_bytes() + b"mine"
    path.write_bytes(edited)
    assert "edited" in cli("export", "-m", word_run, *WEB, status=2).err
    assert path.read_bytes() == edited
    assert Path("site/model.rnnlm").read_bytes() == (bpe_run / "model.rnnlm").read_bytes()


def test_no_model_is_replaced(cli, word_run, own_run):
    write("site/model.rnnlm", "the only copy")
    assert "not from an export" in cli("export", "-m", word_run, *WEB, status=2).err
    into_run = cli("export", "-m", word_run, "--format", "web", "--out", own_run, status=2)
    assert "a file of the run" in into_run.err
    assert Path("site/model.rnnlm").read_text() == "the only copy"


@pytest.mark.parametrize(
    ("run", "flags", "remedy"),
    [
        ("v3/packed-bpe-narrow-mixed", WEB, "--part recurrent"),
        ("v1/sentencepiece-elman-line", WEB, "--tokenizer bpe"),
        ("v3/packed-words-labels", [*WEB, "--int8"], "rnnlm shrink"),
        ("v3/packed-words-labels", [*WEB, "--label", "none"], "no label"),
        ("v3/packed-words-labels", ["--format", "web", "--out", "a.html"], "--format html"),
        ("v3/packed-words-labels", ["--format", "html", "--out", "site"], ".html"),
        ("v3/packed-words-labels", ["--out", "a.html"], "--format html"),
    ],
)
def test_what_a_page_cannot_do_is_refused(cli, run, flags, remedy):
    assert remedy in cli("export", "-m", FIXTURES / run, *flags, status=2).err
    assert not list(Path().iterdir())


def test_a_list_of_subwords_is_refused(cli):
    cli("train", ENGLISH, *QUICK, "--tokenizer", write("tokens.txt", "\n".join("▁etaoinshr")))
    assert "--tokenizer bpe" in cli("export", *WEB, status=2).err


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"model_type": "unigram"},
        {"byte_fallback": False},
        {"normalization_rule_name": "nfkc"},
        {"remove_extra_whitespaces": True},
        {"treat_whitespace_as_suffix": True},
        {"user_defined_symbols": ["sea"]},
        {"split_by_whitespace": False},
    ],
)
def test_only_sentencepiece_with_our_settings_is_taken(change):
    ours = {"model_type": "bpe", "byte_fallback": True, "normalization_rule_name": "identity"}
    ours |= {"remove_extra_whitespaces": False, "vocab_size": 500, "minloglevel": 2}
    model = io.BytesIO()
    SentencePieceTrainer.train(input=str(ENGLISH), model_writer=model, **ours | change)
    assert bool(from_sentencepiece(model.getvalue(), False).foreign_rules) == bool(change)


def test_a_block_list_goes_into_the_page_alone(cli, word_run):
    block = write("block.txt", "fool\r\n</script>\r\n")
    cli("export", "-m", word_run, *WEB, "--block", block)
    assert '"block": ["fool", "\\u003c/script>"]' in Path("site/index.html").read_text("utf-8")
    assert "--format html" in cli("export", "-m", word_run, "--block", block, status=2).err
