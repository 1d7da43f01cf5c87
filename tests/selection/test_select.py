import csv
import gzip
import json
import math
import os
import random
import threading
import tracemalloc
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet
import pytest

from rnnlm_cli.selection import select
from tests.tools import CHINESE, ENGLISH, write

SEA = "boat tide harbour sail wind rope anchor gull wave shore net ferry storm mast deck pier"
TOWN = "bank price market share profit trade loan stock office budget tax fund rate debt cost sale"


def sentences(topic, count, seed):
    words, chance = [*topic.split(), "the", "and", "of", "a"], random.Random(seed)
    return [" ".join(chance.choices(words, k=chance.randint(6, 12))) for _ in range(count)]


WANTED = sentences(SEA, 20, 1)
POOL = random.Random(0).sample(WANTED + sentences(TOWN, 180, 2), 200)
KEPT = [line for line in POOL if line in WANTED]


@pytest.fixture
def run(cli):
    write("mine.txt", "\n".join(sentences(SEA, 100, 3)))
    return lambda *arguments, **options: cli("select", *arguments, "--like", "mine.txt", **options)


def lines(name):
    return Path(name).read_text("utf-8").splitlines()


@pytest.mark.parametrize("keep", [["--keep", "10%"], ["--keep", 20], []])
def test_the_hidden_lines_are_found_and_stay_in_order(run, keep):
    result = run(write("pool.txt", "\n\n".join(POOL)), *keep, "--out", "kept.txt", "--json")
    assert result.json == {"read": 200, "kept": 20}
    assert lines("kept.txt") == KEPT


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_lines_come_out_unchanged(run, encoding):
    def saved(texts):
        return "".join(f" {text.upper()}\u00a0é \r\n" for text in texts).encode(encoding)

    write("mine.txt", saved(lines("mine.txt")))
    run(write("pool.txt", saved(POOL)), "--out", "kept.txt", "--encoding", encoding)
    assert Path("kept.txt").read_bytes() == saved(KEPT)


def test_records_come_out_whole_and_the_field_applies_only_to_them(run):
    def saved(texts):
        return "".join(f'{{"n": 1.50,  "post": {{"body": {json.dumps(t)}}}}}\n' for t in texts)

    write("a.jsonl", saved(POOL[:90]))
    write("b.jsonl.gz", gzip.compress(saved(POOL[90:]).encode()))
    result = run("a.jsonl", "b.jsonl.gz", "--field", "post.body", "--out", "kept.jsonl.gz")
    assert gzip.decompress(Path("kept.jsonl.gz").read_bytes()).decode() == saved(KEPT)
    assert "Warning" not in result.err


def test_the_wanted_text_may_be_the_records(cli, run):
    write("mine.jsonl", "\n".join(json.dumps({"body": text}) for text in lines("mine.txt")))
    flags = ["--like", "mine.jsonl", "--field", "body", "--out", "kept.txt"]
    assert "Warning" not in cli("select", "-", *flags, stdin="\n".join(POOL)).err
    assert lines("kept.txt") == KEPT


def test_a_record_with_several_texts_is_one_item(run):
    records = [{"turns": [{"text": text}, {"text": "and the"}]} for text in POOL]
    write("pool.json", json.dumps(records, indent=1))
    assert (
        run("pool.json", "--field", "turns[].text", "--out", "k.json", "--json").json["read"] == 200
    )
    assert [record["turns"][0]["text"] for record in json.loads(Path("k.json").read_text())] == KEPT


def test_the_records_of_a_json_list_are_not_rewritten(run):
    def saved(text):
        return f'{{"text": "{text}",\n "n": [1e400, 0.12345678901234567890], "cut": "\\ud83d"}}'

    write("pool.json", "\ufeff[" + " ,".join(map(saved, POOL[:99])) + "]" + saved(POOL[99]))
    write("strings.json", json.dumps(POOL[100:]))
    expected = [saved(text) if text in POOL[:100] else f'"{text}"' for text in KEPT]
    run("pool.json", "strings.json", "--out", "kept.json")
    assert Path("kept.json").read_text() == "[\n" + ",\n".join(expected) + "\n]\n"
    run("pool.json", "strings.json", "--out", "kept.jsonl")
    assert [json.loads(line)["text"] for line in lines("kept.jsonl")] == KEPT


@pytest.mark.parametrize("heading, row", [("", '{{"text": "{}"}}\n'), ("text,n\n", '{},"a\nb"\n')])
def test_records_from_a_pipe_are_not_taken_for_lines(run, heading, row):
    run("-", "--out", "kept.txt", stdin=heading + "".join(map(row.format, POOL)))
    assert Path("kept.txt").read_text() == heading + "".join(map(row.format, KEPT))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="it needs named pipes")
def test_two_pipes_with_one_name_are_both_read(run):
    for folder, texts in [("a", POOL[:90]), ("b", POOL[90:])]:
        pipe = Path(folder, "pipe")
        pipe.parent.mkdir()
        os.mkfifo(pipe)
        threading.Thread(target=pipe.write_text, args=["\n".join(texts)], daemon=True).start()
    run("a/pipe", "b/pipe", "--out", "kept.txt")
    assert lines("kept.txt") == KEPT


def test_no_byte_order_mark_ends_up_inside(run):
    write("a.txt", "\ufeff" + POOL[0])
    run("a.txt", write("b.txt", "\ufeff" + POOL[1]), "--keep", "100%", "--out", "kept.txt")
    assert Path("kept.txt").read_text("utf-8-sig").splitlines() == POOL[:2]


def test_the_wanted_text_is_never_part_of_the_pool(cli, run):
    Path("all").mkdir()
    write("all/pool.txt", "\n".join(POOL))
    Path("mine.txt").rename("all/mine.txt")
    cli("select", "all", "--like", Path("all/mine.txt").resolve(), "--out", "kept.txt")
    assert lines("kept.txt") == KEPT


def test_a_table_keeps_its_header_and_its_cells_of_several_lines(run):
    with Path("pool.csv").open("w", newline="") as file:
        file.write("An export\r\n\r\n")
        rows = [[text, f'row\n"{number}"'] for number, text in enumerate(POOL)]
        csv.writer(file, delimiter=";").writerows([["Text", "note"], *rows])
    run("pool.csv", "--out", "kept.csv")
    with Path("kept.csv").open(newline="") as file:
        found = list(csv.reader(file, delimiter=";"))
    assert found == [["Text", "note"], *(row for row in rows if row[0] in WANTED)]


def test_parquet_keeps_every_column(run):
    table = pa.table({"text": POOL, "audio": [bytes([255, n]) for n in range(200)]})
    pyarrow.parquet.write_table(table, "pool.parquet", row_group_size=30)
    run("pool.parquet", "--out", "kept.parquet")
    expected = [row for row in table.to_pylist() if row["text"] in WANTED]
    assert pyarrow.parquet.read_table("kept.parquet").to_pylist() == expected


def test_extract_chooses_the_text_and_the_line_stays_whole(run):
    write("pool.txt", "\n".join(f"{TOWN}: {text}" for text in POOL))
    assert (
        "mine.txt is read as it is" in run("pool.txt", "--extract", ": (.*)", "--out", "k.txt").err
    )
    assert lines("k.txt") == [f"{TOWN}: {text}" for text in KEPT]


def test_each_input_is_read_in_its_own_encoding(run):
    write("pool.txt", "".join(f"{text} café\n" for text in POOL).encode("latin-1"))
    write("mine.txt", "".join(f"{text} café\n" for text in lines("mine.txt")))
    flags = ["pool.txt", "--encoding", "latin-1", "--out", "k.txt"]
    assert "--like-encoding utf-8" in run(*flags, status=2).err
    run(*flags, "--like-encoding", "utf-8")
    assert Path("k.txt").read_text("latin-1").splitlines() == [f"{text} café" for text in KEPT]

    write("mine.txt", Path("mine.txt").read_text("utf-8").encode("utf-16"))
    flags = [write("pool.txt", "\n".join(POOL)), "--out", "k.txt"]
    assert "--like-encoding" in run(*flags, status=2).err
    run(*flags, "--like-encoding", "utf-16")
    assert lines("k.txt") == KEPT


@pytest.mark.parametrize(
    "header, row, flags",
    [
        ("id,text", "1,{}", []),
        ("id,said", "1,{}", []),
        ("body,said", TOWN + ",{}", ["--like-field", "said"]),
        ("body", TOWN + ": {}", ["--like-extract", ": (.*)"]),
    ],
)
def test_each_input_has_its_own_field_and_pattern(cli, header, row, flags):
    write("mine.csv", "\n".join([header, *map(row.format, sentences(SEA, 100, 3))]))
    write("pool.jsonl", "".join(json.dumps({"body": text, "text": "a"}) + "\n" for text in POOL))
    cli("select", "pool.jsonl", "--field", "body", "--like", "mine.csv", *flags, "--out", "k.jsonl")
    assert [json.loads(line)["body"] for line in lines("k.jsonl")] == KEPT


@pytest.mark.parametrize(
    "encoding, errors, before, after",
    [
        ("utf-16", "replace", b"", b"x"),
        ("utf-8", "ignore", b"x\r\xff\n", b""),
        ("cp1252", "replace", b"x\x81\n", b""),
    ],
)
def test_bad_bytes_do_not_shift_the_lines(run, encoding, errors, before, after):
    write("pool.txt", before + "".join(f"{text}\n" for text in POOL).encode(encoding) + after)
    flags = ["--encoding", encoding, "--encoding-errors", errors, "--like-encoding", "utf-8"]
    run("pool.txt", *flags, "--keep", 20, "--out", "k.txt")
    assert Path("k.txt").read_text(encoding).splitlines() == KEPT
    run("pool.txt", *flags, "--keep", "100%", "--out", "k.txt")
    assert set(Path("k.txt").read_text(encoding).splitlines()) >= set(POOL)


def test_spam_does_not_win(run):
    spam = ["boat " * 40, "the harbour and the tide " * 8, "a" * 300, "sail " * 5]
    spam += [f"{'anchor rope ' * 9}{number}" for number in range(30)]
    copied = sentences(SEA, 1, 9)
    counted = [f"{copied[0]} {number}" for number in range(100)]
    write("pool.txt", "\n".join(spam + counted * 2 + POOL))
    assert "rank last" in run("pool.txt", "--keep", 20, "--out", "kept.txt").err
    assert lines("kept.txt") == KEPT
    run(write("pool.txt", "\n".join(spam + counted[:9] + POOL)), "--keep", 21, "--out", "kept.txt")
    assert lines("kept.txt") == counted[:1] + KEPT


def test_the_score_is_the_manuals_formula():
    scorer = select.Judge(["The sea, the sea", "a boat"], ["the bank", "a sea bank", "海港"])
    # The wanted text has five words, and the pool has seven. Each of these is once in both.
    expected = 2 * math.log(0.6 * 7 / 5 + 0.4) + 3 * math.log(0.4)
    assert scorer.score("the SEA bank bank 海港") == pytest.approx(expected) and expected < 0


def test_chinese(cli):
    story = [line for line in lines(CHINESE) if line]
    write("mine.txt", "\n".join(story[::2]))
    other = [
        "".join(random.Random(n).choices("天地玄黄宇宙洪荒日月盈昃，的了", k=20)) for n in range(99)
    ]
    write("pool.txt", "\n".join(other + story[1::2]))
    cli("select", "pool.txt", "--like", "mine.txt", "--keep", 15, "--out", "kept.txt")
    assert set(lines("kept.txt")) <= set(story)


def test_memory_for_the_text_stays_flat(run, monkeypatch):
    monkeypatch.setattr("rnnlm_cli.text.readers._BLOCK_BYTES", 20_000)
    peaks = []
    for count in (200, 200, 2000):
        write("pool.txt", "\n".join(" ".join(sentences(TOWN, 10, n)) for n in range(count)))
        tracemalloc.start()
        run("pool.txt", "--out", "kept.txt")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < Path("pool.txt").stat().st_size / 4


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ("pool.txt --out pool.txt", "also an input"),
        ("pool.txt --out mine.txt", "also an input"),
        ("pool.txt --out kept.jsonl", "must end in .txt"),
        ("pool.jsonl --out kept.csv", "must end in .jsonl"),
        ("pool.txt pool.jsonl --out kept.txt", "each on its own"),
        ("pool.jsonl --field body --out kept.jsonl", "no field 'body'"),
        ("a.csv b.csv --out kept.csv", "has ';' between its cells"),
        ("pool.jsonl --out kept.jsonl", "one record"),
        ("mine.txt --out kept.txt", "--like itself"),
        ("empty.txt --out kept.txt", "no text"),
        ("empty.csv --out kept.csv", "no text"),
        ("pool.txt --keep 0.1 --out kept.txt", "such as 10%"),
        ("pool.txt --keep 101% --out kept.txt", "such as 10%"),
    ],
)
def test_refusals_write_nothing(run, arguments, cause):
    write("pool.txt", ENGLISH.read_text("utf-8"))
    write("pool.jsonl", '{"text": "the sea"}\n')
    write("empty.txt", "\n")
    write("empty.csv", "")
    write("a.csv", "n,text\n1,the sea\n")
    write("b.csv", "n;text\n1;the sea\n")
    assert cause in run(*arguments.split(), status=2).err
    assert not list(Path().glob("*kept*"))


def test_asking_for_more_than_there_is_keeps_all(run):
    result = run(write("pool.txt", "one\ntwo"), "--keep", 5, "--out", "kept.txt")
    assert "all are kept" in result.err and lines("kept.txt") == ["one", "two"]
