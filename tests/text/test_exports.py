"""Records as applications export them."""

import json
import re
import shlex
import shutil
import subprocess
import uuid
from pathlib import Path

import pytest

from rnnlm_cli.errors import InputError, RnnlmWarning
from rnnlm_cli.settings.modes import Mode
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.text import readers
from rnnlm_cli.text.records import formats
from rnnlm_cli.text.sequences import read_texts
from tests.tools import CASES, write

LINES = (CASES / "plain.txt").read_text("utf-8").splitlines()[:12]
IDS = [str(uuid.uuid5(uuid.NAMESPACE_OID, str(n))) for n in range(12)]


def texts(path, **reading):
    blocks = read_texts([Path(path)], Reading(**reading), Mode("line"), note=print)
    return [text for block in blocks for text in block]


def keyed(keys, item):
    return {key: item(line) for key, line in zip(keys, LINES, strict=True)}


@pytest.mark.parametrize(
    "content, field",
    [
        ([{"map": keyed(IDS, lambda line: {"m": {"parts": [line]}})}], "map[].m.parts[]"),
        (keyed(IDS, lambda line: {"body": line}), "[].body"),
        (keyed(IDS, str), "[]"),
        ({"body": keyed(range(12), str)}, "body[]"),
    ],
)
def test_brackets_run_over_an_object_and_the_error_suggests_them(content, field):
    path = write("a.json", json.dumps(content))
    with pytest.raises(InputError, match=re.escape(f"--field: {field}.") + "$"):
        texts(path, field="wrong")
    assert texts(path, field=field) == LINES


@pytest.mark.parametrize("field", ["m[].parts", "m[].parts[]"])
def test_a_picture_among_the_parts_of_a_message_adds_nothing(field):
    messages = keyed(IDS, lambda line: {"parts": [{"content_type": "image"}, line]})
    assert texts(write("a.json", json.dumps({"m": messages})), field=field) == LINES


def test_files_without_the_field_are_named_and_left_out(cli):
    write("export/channels.json", '[{"id": "C1", "name": "general"}]')
    write("export/general/1.json", json.dumps([{"text": line} for line in LINES]))
    write("export/users.csv", "id,name\n1,ana\n")
    with pytest.warns(RnnlmWarning, match=r"no field 'text'.*channels.json, .*users.csv") as caught:
        assert texts("export", field="text") == LINES
    assert len(caught) == 1
    assert "id, name, text." in cli("ngram", "export", "--field", "body", status=2).err


def test_the_field_of_a_run_leaves_the_same_files_out(cli):
    write("export/channels.json", '[{"id": "C1", "name": "general"}]')
    write("export/general/1.json", json.dumps([{"text": line} for line in LINES]))
    cli("ngram", "export", "--field", "text", "--out", "r")
    assert [row["text"] for row in cli("score", "export", "-m", "r", "--json").rows] == LINES


def test_files_of_the_system_are_left_out():
    write("d/a.txt", "\n".join(LINES))
    for name in ("desktop.ini", "sub/Thumbs.db", "Desktop.INI", "__MACOSX/a.txt", "~$a.docx"):
        write(f"d/{name}", b"\xff\xfe\0")
    assert texts("d") == LINES


def test_parquet_is_read_whatever_else_it_holds():
    pyarrow = pytest.importorskip("pyarrow")
    parquet = pytest.importorskip("pyarrow.parquet")
    times = pyarrow.array([2**62] * 12, pyarrow.timestamp("ms"))  # too late for Python's datetime
    members = [pyarrow.array(LINES), pyarrow.array([b"\xff"] * 12), times]
    as_map = pyarrow.map_(pyarrow.string(), pyarrow.string())
    table = {
        "when": times,
        "clip": pyarrow.StructArray.from_arrays(members, ["said", "audio", "at"]),
        "raw": [line.encode() for line in LINES],
        "tags": pyarrow.array([[("en", line)] for line in LINES], as_map),
        "body": LINES,
    }
    parquet.write_table(pyarrow.table(table), "a.parquet")
    for field in ("body", "clip.said", "raw", "tags.en"):
        assert texts("a.parquet", field=field) == LINES
    with pytest.raises(InputError, match=r"bytes.*--encoding"):
        texts("a.parquet", field="clip.audio")
    for column in ("body", "raw"):
        columns = {"when": times, "lang": ["en"] * len(LINES), column: table[column]}
        parquet.write_table(pyarrow.table(columns), "b.parquet")
        assert texts("b.parquet") == LINES


@pytest.mark.parametrize(
    "header, rows",
    [
        ("text", LINES),
        ("text", ["今天的茶馆里坐满了客人", "他们都在等"]),
        ("sep=,\nsaid", ["Thanks!", "The sea is calm today.", "She climbs the stairs."]),
        ("said", ["Why?", "The sea is calm today."]),
        ("said", ["Yes.", "The sea is calm today."]),
        ("file,said", ["a.wav,the sea is calm today", "b.wav,she climbs the stairs"]),
        ("file,said", ["utt_01,Good morning to you all", "utt_02,She climbs the many stairs"]),
        ("text", ["How are you doing today?", *map(str.capitalize, LINES)]),
        ("id,text", ["1,hello", "2,good day"]),
        ("text,mood", ["hello,good", "go away,bad", "thanks,good"]),
        ("day;text", ["2024-01-01;hello", "2024-01-02;good day"]),
    ],
)
def test_a_table_without_a_header_is_refused_until_it_has_one(header, rows):
    with pytest.raises(InputError, match="no header: line 1"):
        texts(write("a.csv", "\n".join(rows)))
    assert len(texts(write("a.csv", "\n".join([header, *rows])))) == len(rows)


@pytest.mark.parametrize(
    "header, row, field",
    [
        ("Customer review", "{1}", ""),
        ("Guest,What did you think of it?", "A,{1}", ""),
        ("Name,Please describe your stay with us", "Ana,{1}", ""),
        ("Q1,Q2", "{},{}", ""),
        ("comment,2022", "{1},{0}", ""),
        ("id,What the guest wrote down", "{},{}", ""),
        ("0,1", "{},{}", ""),
        ("Description of the problem,Priority", "{1},High", ""),
        ("Your name,Tell us about your visit", "Ana,{1}", ""),
        ("Dept.,请描述您这次遇到的问题", "A,{1}", ""),
        ("What the guest wrote down", "{1}", "What the guest wrote down"),
    ],
)
def test_an_unusual_header_is_still_a_header(header, row, field):
    rows = [row.format(n, line) for n, line in enumerate(LINES)]
    assert texts(write("a.csv", "\n".join([header, *rows])), field=field) == LINES


@pytest.mark.parametrize("header", ["first_name", "City", "Name", "last name", "城市"])
def test_a_column_of_names_may_have_any_heading(header):
    names = ["Olivia", "New York", "lima"]
    assert texts(write("a.csv", "\n".join([header, *names]))) == names


def test_the_advice_for_a_long_line_of_json_works(monkeypatch):
    monkeypatch.setattr(readers, "MAX_LINE_CHARACTERS", 100)
    content = json.dumps([{"text": line} for line in LINES])
    with pytest.raises(InputError, match=r"ends in \.json"):
        texts(write("a.txt", content), field="text")
    assert texts(write("a.json", content)) == texts(write("a.jsonl", content)) == LINES


@pytest.mark.skipif(not shutil.which("jq"), reason="the advice uses jq")
@pytest.mark.parametrize("indent", [None, 1])
def test_the_advice_for_too_much_json_works(monkeypatch, indent):
    monkeypatch.setattr(formats, "MAX_JSON_CHARACTERS", 100)
    records = [{"text": line} for line in LINES]
    for index, content in enumerate([records, {"messages": records}]):
        path = write("a.json", json.dumps(content, indent=indent))
        with pytest.raises(InputError, match="limit of 100") as refusal:
            texts(path)
        command = shlex.split(re.findall("`(.*?)`", str(refusal.value))[index])
        lines = subprocess.run([*command, path], capture_output=True, check=True).stdout
        assert texts(write("b.json", lines)) == LINES


def test_a_first_row_that_is_like_the_others_is_not_taken_for_a_header(cli):
    rows = (
        "Ann,Great food and nice staff\nBob,Too slow for me really\nCy,We will come back here soon"
    )
    assert "no header" in cli("ngram", write("a.csv", rows), status=2).err


def test_the_header_of_a_table_that_was_joined_on_is_no_text(cli, word_run):
    table = write("a.csv", "id,text\n1,the sea\nid,text\n2,the boat\n")
    rows = cli("score", table, "-m", word_run, "--json").rows
    assert [row["text"] for row in rows] == ["the sea", "the boat"]
