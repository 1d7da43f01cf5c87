"""An ending, a flag or the run says how a file is read."""

import json
import re
import shlex

import pytest

from rnnlm_cli.errors import InputError
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.text import readers
from rnnlm_cli.text.records.formats import open_file
from rnnlm_cli.text.sequences import choose_tokenizer
from tests.tools import CASES, CHINESE, ROOT, same_weights, write

ARPA = CASES / "ok.arpa"
PLAIN = (CASES / "plain.txt").read_text("utf-8").splitlines()
CHINESE_LINES = [line for line in CHINESE.read_text("utf-8").splitlines() if line]
FOG, LATE = "the fog is back", "so: 2 boats - both late"
# For each row of the manual's table: more input to put after its example, and the text of both.
MORE_AND_TEXTS = {
    "A chat from WhatsApp": (
        f"1/1/24, 9:01 AM - Tom left\n[01.01.24, 09:02:03] Bo Li: {LATE}",
        [FOG, LATE],
    ),
    "A chat from Telegram": ("", [FOG]),
    "A chat from IRC": (f"[09:01] * tom left\n[09:02] <@bo> {LATE}", [FOG, LATE]),
    "Subtitles, `.srt` or `.vtt`": (
        f"{FOG}\n\n2\n00:00:04,000 --> 00:00:05,000\n{LATE}\n\nWEBVTT\n\n0:06.0 --> 0:07.0\n3 more",
        [FOG, LATE, "3 more"],
    ),
    "A log with a date and a time": (f"  a trace\n2024/01/01 09:00:01 {LATE}", [FOG, LATE]),
    "A system log": (f"Jan 12 09:00:01 pier kernel: {LATE}", [FOG, LATE]),
    "An id before the text, as in Kaldi": (f"116-288045-0000\t{LATE}", [FOG, LATE]),
    "Columns with a header": (f'1,{FOG}\n2,"{LATE}"', [FOG, LATE]),
    "The first of some columns, with tabs and no header": ("C=O\tx\t3", ["CCO", "C=O"]),
    "The last of them": (f"b.wav\t{LATE}", [FOG, LATE]),
}


def scored(cli, *arguments, stdin=None, model=ARPA):
    rows = cli("score", *arguments, "-m", model, "--json", stdin=stdin).rows
    return [row["text"] for row in rows]


def test_each_flag_of_the_manuals_table_keeps_exactly_the_text(cli):
    page = (ROOT / "docs" / "input.md").read_text("utf-8")
    rows = re.findall(r"^\| (.+) \| `(.+)` \| `(--.+)` \|$", page, re.MULTILINE)
    assert [kind for kind, _, _ in rows] == list(MORE_AND_TEXTS)
    for kind, example, flag in rows:
        more, expected = MORE_AND_TEXTS[kind]
        path = write("a.txt", example.replace("⇥", "\t") + "\n" + more)
        assert scored(cli, path, *shlex.split(flag)) == expected, kind


@pytest.mark.parametrize("form", ["{} cups of {}", "{} Harbour Road, {}", "1:{} {}"])
def test_a_text_is_not_judged(cli, form):
    path = write("a.txt", "\n".join(form.format(*row) for row in enumerate(PLAIN)))
    assert "--extract" not in cli("ngram", path).err


@pytest.mark.parametrize("start", ["", "\ufeff", "\n"])
def test_json_lines_from_a_pipe_are_read_as_from_a_file(cli, start):
    records = start + "".join(json.dumps({"id": 1, "body": line}) + "\r\n" for line in PLAIN)
    assert scored(cli, "-", stdin=records) == scored(cli, write("bare", records)) == PLAIN
    cli("ngram", "-", "--out", "a", stdin=records)
    cli("ngram", write("r.jsonl", records), "--out", "b")
    assert same_weights("a", "b")


@pytest.mark.parametrize("first", ['{"Hello"} he said', "{name} is here", '["a"]', "12"])
def test_a_pipe_that_begins_with_anything_else_is_plain_text(cli, first):
    lines = [first, '{"text": "a"}']
    assert scored(cli, "-", stdin="\n".join(lines)) == lines


@pytest.mark.parametrize("block_bytes", [5, 1 << 20])
def test_no_line_depends_on_which_line_came_first(cli, monkeypatch, block_bytes):
    log = [f"09:{n % 60:02} {line}" for n, line in enumerate(PLAIN)]
    cli("ngram", write("log.txt", "\n".join(log)), "--extract", r"^\S+ (.*)", "--out", "r")
    monkeypatch.setattr(readers, "_BLOCK_BYTES", block_bytes)
    lines = {"started": "started", log[0]: PLAIN[0], PLAIN[1]: PLAIN[1]}
    for order in (list(lines), list(lines)[::-1]):
        assert scored(cli, "-", stdin="\n".join(order), model="r") == [lines[key] for key in order]
    for order in (["started"] * 1200 + log * 2, log * 2 + ["started"] * 1200):
        result = cli("score", write("a.txt", "\n".join(order)), "-m", "r", "--json")
        assert [row["text"] for row in result.rows] == PLAIN * 2 and "drops 1,200" in result.err


def test_a_column_may_be_named_auto(cli):
    rows = [f"{line},{'ab'[n % 2]}" for n, line in enumerate(PLAIN)]
    cli("ngram", write("clean.csv", "\n".join(["text,x", *rows])), "--out", "clean")
    cli("ngram", write("a.csv", "\n".join(["auto,text", *rows])), "--field", "auto", "--out", "a")
    assert same_weights("a", "clean")
    table = write("b.csv", "\n".join(["text,auto", *rows]))
    cli("train", table, "--label", "auto", "--hidden", 8, "--epochs", 1, "--out", "b")
    assert [row["label"] for row in cli("score", table, "-m", "b", "--json").rows[:2]] == ["a", "b"]


@pytest.mark.parametrize("name", ["a.fasta", "a.FA", "a.faa", "a.fna"])
def test_fasta_has_a_sequence_for_each_record(cli, name):
    content = "\ufeff;made up\r\n>one 1\r\nACGT \r\nTT\r\n\r\n>none\r\n>two\r\n;x\r\nMKV LA*"
    assert scored(cli, write(name, content)) == ["ACGTTT", "", "MKVLA*"]


def test_persian_text_may_end_in_fa(cli):
    assert scored(cli, write("corpus.fa", "سلام\nدنیا\n")) == ["سلام", "دنیا"]


@pytest.mark.parametrize(
    "name, header, sources",
    [
        ("a.csv", "id, text\r\n", ['1, "two\r\nlines" \r\n', "2,e\u0301\r", "3,\n"]),
        ("a.tsv", "id\ttext\n", ['1\t"open\n', '2\tshut"\n']),
        ("a.jsonl", "", ['{"n": 1.50,  "text": "a"} \r\n', '{"text": "\\u00e9"}\n']),
        ("a.fa", "", [">a\r\nAC\r\nGT\r\n\r\n", ">b\nTT\n"]),
    ],
)
def test_a_record_carries_its_source(name, header, sources):
    opened = open_file(write(name, header + "".join(sources)), Reading())
    assert [record.source for record in opened.records] == sources
    assert (opened.header.source if opened.header else "") == header


def test_a_list_that_is_cut_off_is_refused():
    with pytest.raises(InputError, match="cut off after record 1"):
        list(open_file(write("a.json", '[{"text": "a"},'), Reading()).records)


def test_one_file_with_unk_does_not_make_all_files_words(cli):
    marked = (CASES / "upper_unk.txt").read_text("utf-8").splitlines()
    assert choose_tokenizer(marked)[0] == "word"
    assert choose_tokenizer(marked + PLAIN)[0] == "bpe"
    assert choose_tokenizer([*PLAIN, "it prints <unk> there"])[0] == "bpe"
    assert choose_tokenizer(marked[:20] + CHINESE_LINES)[0] == "char"
    summary = cli("ngram", CASES / "upper_unk.txt", CHINESE, "--json").json
    assert summary["tokenizer"] != "word"
