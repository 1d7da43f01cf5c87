import bz2
import gzip
import json
import lzma
from pathlib import Path

import pytest

from rnnlm_cli.errors import InputError
from rnnlm_cli.settings.modes import Mode
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.text import readers
from rnnlm_cli.text.sequences import read_sequences
from tests.tools import CHINESE, ENGLISH, QUICK, same_weights, write

CLEAN = ["café au lait, please", 'she said "no"', "好，谢谢"]
TEXT = "\n".join(CLEAN) + "\n"
QUOTED = ['"' + line.replace('"', '""') + '"' for line in CLEAN]


def lines_of(name, content, **reading):
    blocks = read_sequences([write(name, content)], Reading(**reading), Mode("stream"), print, None)
    return [line for block in blocks for line in block]


def table(header, row):
    return header + "".join(row.format(n, line) for n, line in enumerate(QUOTED))


@pytest.mark.parametrize("block_bytes", [3, 1 << 20])
@pytest.mark.parametrize(
    "name, content",
    [
        ("a.txt", "\ufeff" + TEXT),
        ("a.txt", TEXT.replace("\n", "\r\n")),
        ("a.txt", TEXT.replace("\n", "\r")),
        ("a.txt", TEXT[:-1]),
        ("a.txt", TEXT.replace("\n", " \t\n").replace(" au", "\u00a0au").replace("é", "e\u0301")),
        ("a.txt.gz", gzip.compress(TEXT.encode(), mtime=0)),
        ("a.BZ2", bz2.compress(TEXT.encode())),
        ("a.xz", lzma.compress(TEXT.encode())),
        ("a.jsonl", "\n\n".join(json.dumps({"id": 1, "body": line}) for line in CLEAN)),
        ("a.csv", table("id,Text\n", "{},{}\n")),
        ("a.csv", table("\ufeffReviews;\r\n;\r\nid;review\r\n", "{};{}\r\n;\r\n")),
        ("a.csv", table(",review\n", "{},{}\n")),
        ("a.tsv", "id\ttext\n" + "".join(f"1\t{line}\n" for line in CLEAN)),
    ],
    ids=lambda value: value if len(value) < 9 else "",
)
def test_a_file_as_people_save_it_equals_the_clean_one(name, content, block_bytes, monkeypatch):
    monkeypatch.setattr(readers, "_BLOCK_BYTES", block_bytes)
    assert lines_of(name, content) == CLEAN


@pytest.mark.parametrize(
    "name, content, cause",
    [
        ("a.txt", b"one\r\ntwo\r\nit\x92s\n", r"a.txt, line 3.*--encoding"),
        ("a.txt", TEXT.encode("utf-16"), r"line 1.*utf-16"),
        ("a.txt", "abc\n".encode("utf-16-le"), r"line 1.*utf-16"),
        ("a.txt", b"%PDF-1.7\n", "PDF"),
        ("a.txt", b"\x89PNG\r\n\x1a\n", "image"),
        ("a.gz", gzip.compress(TEXT.encode(), mtime=0)[:-12], "cut off"),
        ("a.jsonl", '{"q": "why so", "a": "just so"}\n', "--field: q, a"),
        ("a.jsonl", '{"text": "a"}\n{"text": \n', "line 2"),
        ("a.jsonl", '{"text": "a"}\n{"text": 3}\n', "line 2"),
        ("a.jsonl", '{"id": "a1", "messages": [{"role": "user"}]}\n', "--field: id, messages"),
        ("a.jsonl", "[" * 100_000, "line 1"),
        ("a.csv", 'id,text\n1,"open\n', "line 2"),
    ],
    ids=lambda value: value if len(value) < 9 else "",
)
def test_a_faulty_file_is_refused_with_its_cause(name, content, cause):
    with pytest.raises(InputError, match=cause):
        lines_of(name, content)


def test_quotes_in_a_tsv_file_may_be_quoting_or_text():
    rows = ['"two\nlines"', '"opens', 'closes"', '"never closed', "last"]
    content = "id\ttext\n" + "".join(f"1\t{row}\n" for row in rows)
    assert list(filter(None, lines_of("a.tsv", content))) == ["two", "lines", *rows[1:]]


def test_field_chooses_among_texts():
    assert lines_of("a.jsonl", '{"q": "why so", "a": "just so"}\n', field="a") == ["just so"]


def test_records_of_several_lines_stay_apart_and_half_an_emoji_is_replaced():
    records = '{"text": "a"}\n{"text": "b\\nc"}\n{"text": "\\ud83d"}\n'
    assert lines_of("a.jsonl", records) == ["a", "", "b", "c", "", "?", ""]


def test_one_bad_byte_far_in_is_found_before_training_or_replaced(cli):
    path = write("big.txt", b"a good line\n" * 200_000 + b"it\x92s\n")
    assert "line 200001" in cli("train", path, status=2).err
    assert not list(Path("runs").iterdir())
    assert lines_of("b.txt", b"it\x92s", encoding_errors="replace") == ["it\ufffds"]


def test_too_long_a_line_is_refused(monkeypatch):
    monkeypatch.setattr(readers, "MAX_LINE_CHARACTERS", 100)
    with pytest.raises(InputError, match=r"line 1.*limit"):
        lines_of("a.txt", "x" * 101)


@pytest.mark.parametrize("encoding", ["gb18030", "utf-16"])
def test_another_encoding_gives_the_same_model(cli, encoding):
    path = write("other.txt", CHINESE.read_text(encoding="utf-8").encode(encoding))
    assert "--encoding" in cli("train", path, status=2).err
    cli("train", path, "--encoding", encoding, "--out", "a", *QUICK)
    cli("train", CHINESE, "--out", "b", *QUICK)
    assert same_weights("a", "b")


def test_files_folders_and_standard_input_give_the_same_model(cli):
    lines = ENGLISH.read_bytes().splitlines(keepends=True)
    parts = [write("in/1.txt", b"".join(lines[:50])), write("in/sub/2.txt", b"".join(lines[50:]))]
    write("in/.DS_Store", b"\0\0")
    for out, corpus in [("a", [ENGLISH]), ("b", parts), ("c", ["in"]), ("d", ["-"])]:
        cli("ngram", *corpus, "--sequence", "line", "--out", out, stdin=b"".join(lines))
    assert all(same_weights("a", other) for other in "bcd")


@pytest.mark.parametrize(
    "name, encoding",
    [
        ("zh/three_kingdoms.gb18030.txt", "gb18030"),
        ("books/botchan.ja.sjis.txt", "shift_jis"),
        ("books/verwandlung.pg22367.latin1.txt", "latin-1"),
    ],
)
def test_real_books_in_older_encodings(cli, shared, name, encoding):
    assert ", line " in cli("train", shared / name, status=2).err
    cli("ngram", shared / name, "--encoding", encoding, "--order", 1)
