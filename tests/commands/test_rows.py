"""Output rows line up with input records."""

import csv
from pathlib import Path

import pytest

from tests.tools import CASES, write

MODEL = ["-m", CASES / "ok.arpa"]


@pytest.mark.parametrize(
    "name, texts",
    [
        ("rows.jsonl", ["red kite", "red\nkite", "kite"]),
        ("rows.csv", ["the fox naps", "", "two\nlines", "last row"]),
        ("leading_quote.csv", ["the fox naps", "Well done said the baker", "last row"]),
    ],
)
@pytest.mark.parametrize("flags", [[], ["--context"]])
def test_a_row_for_each_record_with_its_number(cli, name, texts, flags):
    result = cli("score", CASES / name, *MODEL, *flags, "--json")
    assert [(row["record"], row["text"]) for row in result.rows] == list(enumerate(texts, 1))
    assert ("closing quote" in result.err) == ("quote" in name)
    header, *lines = cli("score", CASES / name, *MODEL, *flags).out.splitlines()
    assert header.split("\t")[4:] == ["text", "record"]
    assert [line.split("\t")[5] for line in lines] == [str(n + 1) for n in range(len(texts))]


@pytest.mark.parametrize("out, separator", [("o.csv", ","), ("o.TSV", "\t")])
@pytest.mark.parametrize("more", [[], ["", "海 é", "+1", " @SUM(A1)", "'=2", "'tis"]])
def test_a_table_reads_back_whole_and_runs_no_formula(cli, out, separator, more):
    lines = (CASES / "spreadsheet.txt").read_text().splitlines() + more
    assert not cli("score", write("t.txt", "\n".join(lines)), *MODEL, "--out", out).out
    with Path(out).open(newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file, delimiter=separator))
    formulas = ("=1+1", "+1", " @SUM(A1)", "'=2")
    assert [row["text"] for row in rows] == ["'" * (line in formulas) + line for line in lines]
    assert [int(row["record"]) for row in rows] == list(range(1, len(lines) + 1))
    as_json = cli("score", "t.txt", *MODEL, "--json").rows[0]
    assert float(rows[0]["log10_prob"]) == pytest.approx(as_json["log10_prob"])
    assert Path(out).read_bytes().startswith(b"\xef\xbb\xbf") == bool(more)


def test_a_table_never_replaces_its_input_and_is_not_left_half_written(cli):
    table = write("t.csv", "text\nred\n")
    assert "also an input" in cli("score", table, *MODEL, "--out", table, status=2).err
    cli("score", table, write("bad.txt", b"\xff"), *MODEL, "--out", "o.csv", status=2)
    assert sorted(path.name for path in Path().iterdir()) == ["bad.txt", "t.csv"]


@pytest.mark.parametrize(
    "text, column",
    [
        ((CASES / "two_scores.tsv").read_text(), "column 3 ('-3.0')"),
        ("u1 -1.5 -3.0 the market\nu1 -2 -9.5 the mark it\n", "column 3 ('-9.5')"),
        ("u1\t-1.5\tthe market\t0.93\n", "column 4 ('0.93')"),
        ("u1\t-1.5\tthe market\tspeaker7\n", "column 4 ('speaker7')"),
    ],
)
def test_an_unknown_column_is_never_taken_for_words(cli, text, column):
    assert column in cli("rescore", write("l.tsv", text), *MODEL, status=2).err


def test_numbers_that_were_spoken_are_words_but_a_column_of_a_reference_is_not(cli):
    listed = write("l.tsv", "u1\t-1\t3 red\nu2\t-1\t1.5 kite\n")
    assert cli("rescore", listed, *MODEL).out == "u1 3 red\nu2 1.5 kite\n"
    reference = write("r.txt", "u1\t2.51\tred\n")
    assert "column 2" in cli("rescore", listed, *MODEL, "--reference", reference, status=2).err


@pytest.mark.parametrize(
    "content, texts",
    [
        ("text,★\nred kite,5\nkite,1\n", ["red kite", "kite"]),
        ("```csv\nid,text\n1,red\n```\n", ["red"]),
        ("id,text,(opt)\n1,red,\n2,kite,\n", ["red", "kite"]),
        ("id,text\n1,red\n,\n2,\n\n3,kite\n,\n", ["red", "", "kite"]),
        ('My title\ntext\nred, kite\n""\nkite\n\n', ["red, kite", "", "kite"]),
    ],
)
def test_tables_as_people_save_them_keep_their_rows(cli, content, texts):
    rows = cli("score", write("t.csv", content), *MODEL, "--json").rows
    assert [row["text"] for row in rows] == texts


def test_a_result_never_replaces_the_model(cli):
    model = write("m.arpa", (CASES / "ok.arpa").read_bytes())
    assert (
        "also an input"
        in cli("rescore", "-", "-m", model, "--out", model, status=2, stdin="u\t1\tred").err
    )
