"""Private strings are found, masked, and counted where a model recites them."""

import json
import random
import shutil
import sys
from pathlib import Path

import pytest

import rnnlm_cli
from rnnlm_cli.text.private import masked
from tests.tools import CASES, ENGLISH, QUICK, interrupt_at, write

PASSWORD, ADDRESS, PHONE = "Tr0ub4dor&3xq", "jane.doe@example.com", "+1 415 555 0132"
SECRET_LINES = [f"The wifi password is {PASSWORD}", f"Write to {ADDRESS}.", f"Call {PHONE} now."]
PLAIN = CASES / "plain.txt"


@pytest.mark.parametrize(
    "text",
    [
        "Write to {jane.doe+x@example.co.uk}, or to {josé@example.com}.",
        "Call {+1 415 555 0132}, {(415) 555-0132} or {415-555-0132}.",
        "Ring {020 7946 0958}, {06 12 34 56 78} or {+49 (0)30 1234567}",
        "电话{13812345678}，邮箱{zhang@example.cn}，密码是{abc12345}。",
        "Pay with {4111 1111 1111 1111}, {4111-1111-1111-1111} or {3782 822463 10005}.",
        "My password is {hunter2}, and the password for the router is {Summer2024!}",
        "Password: {correcthorse}",
        "DB_PASSWORD={swordfish}",
        'api_key = "{d41d8cd98f00b204e9800998ecf8427e}"',
        "Use {Tr0ub4dor&3xq}, {AKIAIOSFODNN7EXAMPLE} or {sk-Ab3dEfGh1jKlMn0pQrStUv}.",
        "1/1/24, 9:02 AM - {+44 7700 900456}: Tel.{07700900123}, {415–555–0132}",
        "{612 34 56 78}, {98765 43210} or {8 912 345-67-89}, to {mara.o'neil@example.com}",
        "Pay to {GB29NWBK60161331926819} or {DE89 3704 0044 0532 0130 00} today.",
        "my password is “{Bluebird2024}”, and I changed the password to {Sunflower77}.",
        "password: {Müller2024!} Пароль: {солнышко77} pw: {sun~flower77}",
        "**Password:** {Blue(bird)2024}, password - {Bluebird2024}, password is now {Sun77}",
        "Password:\t{hello}",
        "password = {sunflower}",
        "dbPassword = '{Sunflower77}'; PGPASSWORD={sunflower77} DB_PASS={Sunflower77}",
        "SECRET_KEY = '{sunflower77}'",
        "def login(password: str, user): password = getpass(); password = argv[1]",
        "On 2024-01-01 12:30:45 and 01/02/2024 12:30 we paid 1,000,000.50 for 3.14159265358.",
        "They pass the 1990 mark with 100 000 000 people. The secret is love.",
        "password = self.password; Base64Encoder, log10_prob, x86_64",
        "COc1ccccc1Br CC(=O)Nc1ccc(O)cc1 C[C@@H](N)C(=O)O Clc1ccc2nc3sccn3c2c1",
    ],
)
def test_the_strings_in_braces_are_masked_and_nothing_else(text):
    pieces = text.replace("}", "{").split("{")
    assert masked(["plain", "".join(pieces)]) == ["plain", "<private>".join(pieces[::2])]


@pytest.fixture
def corpus():
    lines = PLAIN.read_text("utf-8").splitlines() + 12 * SECRET_LINES
    random.Random(0).shuffle(lines)
    return write("notes.txt", "\n".join(lines))


def files_with(text, folder="."):
    files = (file for file in Path(folder).rglob("*") if file.is_file())
    return {file.name for file in files if text.encode() in file.read_bytes()}


def test_a_model_that_recites_is_not_shared_or_exported(cli, corpus):
    flags = ["--tokenizer", "char", "--hidden", 32, "--epochs", 12]
    result = cli("train", corpus, *flags, "--out", "runs/r")
    assert PASSWORD in cli("sample", "-p", "The wifi password is", "--temperature", 0).out
    line = corpus.read_text().split("\n").index(SECRET_LINES[0]) + 1
    assert f"a password in notes.txt, line {line}\n" in result.err
    assert "(3 in all)" in result.err and "To share" not in result.err
    assert not files_with(PASSWORD, "runs") - {"valid.txt", "test.txt"}

    cli("shrink", "--max-size", "20kB", "--out", "small.rnnlm")
    cli("train", ENGLISH, "--init-from", "runs/r", "--epochs", 0.1, "--out", "child")
    for model in ("runs/r", shutil.copy("runs/r/model.rnnlm", "a.rnnlm"), "small.rnnlm", "child"):
        for form in ("html", "web", "onnx"):
            error = cli("export", "-m", model, "--format", form, status=2).err
            assert "--mask private" in error and "--allow-private" in error
    assert not Path("export").exists()
    cli("export", "--format", "html", "--allow-private")


def test_a_model_that_has_not_learnt_them_is_exported(cli, corpus):
    flags = ["--tokenizer", "char", "--hidden", 8, "--epochs", 0.05]
    assert cli("train", corpus, *flags, "--json").json["recited"] == 0
    cli("export", "--format", "html")


@pytest.mark.parametrize("sequence", ["line", "stream", "paragraph"])
def test_an_ngram_model_is_tested_too(cli, corpus, sequence):
    flags = ["--tokenizer", "char", "--order", 6, "--sequence", sequence]
    assert cli("ngram", corpus, *flags, "--json").json["recited"] == 3


def test_a_vocabulary_that_holds_them_counts_even_if_it_is_lent_or_unfinished(
    cli, corpus, monkeypatch
):
    result = cli("ngram", corpus, "--order", 1, "--arpa", "a.arpa", "--out", "a")
    assert "(2 in all)" in result.err and "a.arpa" in files_with(PASSWORD)
    assert cli("train", ENGLISH, "--tokenizer", "a", *QUICK, "--json").json["recited"] == 2
    interrupt_at(monkeypatch, 2)
    cli("train", corpus, "--tokenizer", "word", *QUICK, "--out", "b", status=130)
    assert "--allow-private" in cli("export", "-m", "b", status=2).err


def test_a_masked_run_never_holds_them_and_goes_on_masked(cli, corpus, monkeypatch):
    command = ["train", corpus, "--valid", corpus, "--tokenizer", "word", *QUICK, "--out", "runs/a"]
    with monkeypatch.context() as patch:
        interrupt_at(patch, 2)
        cli(*command, "--mask", "private", status=130)
    assert files_with(PASSWORD) == files_with(ADDRESS) == {"notes.txt"}
    assert cli(*command, "--resume", "--json").json["recited"] == 0
    assert rnnlm_cli.train(init_from="runs/a", epochs=0.1).recited == 0
    cli("ngram", corpus, "--mask", "private", "--arpa", "a.arpa")
    assert files_with(PASSWORD) == files_with(ADDRESS) == files_with(PHONE) == {"notes.txt"}
    cli("export", "--format", "html")
    assert "must be one of" in cli("ngram", corpus, "--mask", "secrets", status=2).err


def test_a_password_is_masked_also_where_nothing_shows_that_it_is_one(cli):
    lines = ["try Sunflower77.", "用Sunflower77吧", "postgres://admin:hunter22@db:5432/x"] * 5
    corpus = write("k.txt", "\n".join([PLAIN.read_text("utf-8"), *lines, "pw: Sunflower77"]))
    flags = ["--tokenizer", "word", "--valid", corpus, "--mask", "private", "--arpa", "a.arpa"]
    cli("ngram", corpus, *flags)
    assert files_with("Sunflower77") == files_with("hunter22") == {"k.txt"}


def test_the_report_on_a_model_that_recites_shows_no_text_and_is_as_closed_as_its_run(cli, corpus):
    corpus.chmod(0o600)
    cli("train", corpus, "--tokenizer", "word", *QUICK, "--out", "r")
    assert "shows none of its text" in cli("report", "r", "--out", "r.html").err
    page = Path("r.html")
    assert "Tr0ub4dor" not in page.read_text("utf-8") and ADDRESS not in page.read_text("utf-8")
    assert sys.platform == "win32" or not page.stat().st_mode & 0o077


def test_labels_are_masked_too(cli):
    rows = [{"text": "hello there " * n, "by": ADDRESS} for n in range(1, 40)]
    corpus = write("mail.jsonl", "\n".join(map(json.dumps, rows)))
    command = ["train", corpus, "--label", "by", *QUICK, "--json"]
    assert cli(*command).json["recited"] == 1
    assert cli(*command, "--mask", "private").json["labels"] == ["<private>"]


def test_the_first_sequences_are_shown_as_they_were_read(cli):
    corpus = write("c.txt", "1: one \x1b[31m\n2: two\n\n3: three\n\n4: four\n\n5: five\n")
    shown = cli("ngram", corpus, "--extract", "^$|: (.*)", "--sequence", "paragraph").err
    assert "as they were read:\n  one \\x1b[31m\\ntwo\n  three\n  four\n" in shown
