import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.tools import ENGLISH, write

HOSTILE = "<script>document.title='ran'</script> <img/src=x/onerror=alert(1)> [/x] \x1b[2J <eos>"


def test_runs_of_any_kind_share_one_self_contained_page(cli, own_run, bpe_run, chinese_run):
    (own_run / "metrics.jsonl").unlink()
    cli("ngram", ENGLISH, "--out", "trigram")
    cli("report", own_run, bpe_run, chinese_run, "trigram", "--out", "r.html")
    page = Path("r.html").read_text(encoding="utf-8")
    for part in ("Bits per character", "Gradient flow", "Nearest neighbours", "3-gram", "茶"):
        assert part in page
    assert "own has no training curves" in page
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)', page))


@pytest.fixture
def hostile_run(cli):
    corpus = write("c.txt", f"{HOSTILE}\n" * 60)
    return cli(
        "train", corpus, "--tokenizer", "word", "--hidden", 8, "--epochs", 5, "--out", "runs/[b]<i>"
    )


def test_markup_and_escapes_stay_text_in_the_terminal(cli, hostile_run):
    shown = [hostile_run, cli("sample", "--prompt", HOSTILE), cli("score"), cli("runs")]
    assert not any("\x1b" in result.out + result.err for result in shown)
    assert "[/x] \\x1b[2J <eos>" in shown[1].out and "[b]<i>" in shown[3].out


def test_a_script_in_the_corpus_stays_text_in_a_browser(cli, hostile_run, tmp_path):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if not browser:
        pytest.skip("Chromium is not installed")
    cli("report")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update", "--dump-dom"]
    flags += [f"--user-data-dir={tmp_path / 'profile'}"] + ["--no-sandbox"] * (os.geteuid() == 0)
    command = [browser, *flags, (tmp_path / "report.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert "&lt;script&gt;document.title" in dom and "<title>rnnlm report" in dom
    assert "<script" not in dom and "<i>" not in dom and '<img src="x' not in dom
