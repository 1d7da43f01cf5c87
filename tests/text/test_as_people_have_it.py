"""Paths, Parquet, --extract, --exclude and documents."""

import json
import re
from pathlib import Path

import pytest

import rnnlm_cli
from rnnlm_cli.errors import InputError, RnnlmWarning
from rnnlm_cli.settings.modes import Mode
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.text.records import formats
from rnnlm_cli.text.sequences import read_texts
from tests.tools import CASES, ENGLISH, QUICK, same_weights, write

ARPA = CASES / "ok.arpa"
PLAIN = (CASES / "plain.txt").read_text("utf-8").splitlines()


def texts(path, mode="line", **reading):
    blocks = read_texts([Path(path)], Reading(**reading), Mode(mode), note=print)
    return [text for block in blocks for text in block]


def jsonl(name, records):
    return write(name, "".join(json.dumps(record) + "\n" for record in records))


def held_out(run):
    lines = [
        Path(run, f"{part}.jsonl").read_text("utf-8").splitlines() for part in ("valid", "test")
    ]
    return [json.loads(line)["text"] for line in lines[0] + lines[1]]


@pytest.mark.parametrize(
    "record, field, expected",
    [
        ({"meta": {"body": "a"}}, "meta.body", ["a"]),
        ({"Meta": {"Body": "a"}}, "meta.body", ["a"]),
        ({"meta": {"body": "a"}, "meta.body": "b"}, "meta.body", ["b"]),
        ({"m": [{"t": "a"}], "m[].t": "b"}, "m[].t", ["b"]),
        ({"m": [{"t": "a"}, {"t": "b"}]}, "m[].t", ["a", "b"]),
        ({"m": [{"n": ["a", "b"]}, {"n": ["c"]}]}, "m[].n[]", ["a", "b", "c"]),
        ({"t": ["a ", {"type": "bold", "text": "b"}, {"type": "image"}]}, "t", ["a b"]),
        ([{"t": "a"}, {"t": "b"}], "t", ["a", "b"]),
        (["a", "b"], "text", ["a", "b"]),
        ([{"t": "a"}, {"t": "b"}], "[].t", ["a", "b"]),
        (["a", "b"], "[]", ["a", "b"]),
    ],
)
@pytest.mark.parametrize("indent", [None, 1])
def test_a_field_is_a_path(record, field, expected, indent):
    assert texts(write("a.json", json.dumps(record, indent=indent)), field=field) == expected


def test_a_chat_export_gives_each_message_and_a_wrong_path_lists_the_right_ones():
    messages = json.loads((CASES / "telegram.json").read_text("utf-8"))["messages"]
    parts = [[m["text"]] if isinstance(m["text"], str) else m["text"] for m in messages]
    joined = ["".join(p if isinstance(p, str) else p["text"] for p in some) for some in parts]
    assert texts(CASES / "telegram.json", field="messages[].text") == joined
    for field in ("", "text", "messages", "messages[].body", "messages[].id"):
        with pytest.raises(InputError, match=r"--field: name, .*messages\[\].text\.$"):
            texts(CASES / "telegram.json", field=field)


def test_records_without_the_field_are_counted_and_keep_their_number(cli):
    path = jsonl("a.jsonl", [{"id": 1}] * 300 + [{"t": "a"}, {"id": 2}, {"t": "b"}])
    result = cli("score", path, "-m", ARPA, "--field", "t", "--json")
    assert [(row["record"], row["text"]) for row in result.rows] == [(301, "a"), (303, "b")]
    assert "301 of the 303 records have no 't'" in result.err


def test_words_in_a_list_are_not_run_together_in_silence():
    with pytest.warns(RnnlmWarning, match="no space between"):
        texts(jsonl("a.jsonl", [{"text": ["a", "b"]}]))


def test_json_that_must_be_loaded_whole_has_a_limit(monkeypatch):
    monkeypatch.setattr(formats, "MAX_JSON_CHARACTERS", 1000)
    with pytest.raises(InputError, match="limit of 1,000"):
        texts(CASES / "telegram.json", field="messages[].text")


def test_parquet_gives_the_model_that_json_lines_gives(cli):
    pyarrow = pytest.importorskip("pyarrow")
    parquet = pytest.importorskip("pyarrow.parquet")
    for part, lines in [("train", PLAIN * 3), ("validation", PLAIN[:9])]:
        records = [{"id": n, "meta": {"body": line}} for n, line in enumerate(lines)]
        jsonl(f"j/{part}.jsonl", records)
        Path("p").mkdir(exist_ok=True)
        table = pyarrow.Table.from_pylist([r | {"audio": {"bytes": b"\0"}} for r in records])
        parquet.write_table(table, f"p/{part}-00000-of-00001.parquet", row_group_size=250)
    for folder in "jp":
        cli("ngram", folder, "--field", "meta.body", "--out", f"{folder}.run")
    assert same_weights("j.run", "p.run")
    cut = write("cut.parquet", Path("p/train-00000-of-00001.parquet").read_bytes()[:-30])
    assert "damaged" in cli("ngram", cut, status=2).err


def test_extract_gives_the_results_of_the_clean_text_in_every_command(cli):
    path = write("raw", "".join(f"[00:{n:02}.50]{line}\n" for n, line in enumerate(PLAIN)))
    clean, flags = write("clean", "\n".join(PLAIN)), ["--extract", r"\](.*)"]
    assert f"keeps {len(PLAIN)} lines" in cli("ngram", path, *flags, "--out", "a").err
    cli("ngram", clean, "--out", "b")
    assert same_weights("a", "b")
    assert cli("eval", path, *flags, "-m", "a").out == cli("eval", clean, "-m", "a").out
    assert [r["text"] for r in cli("score", path, *flags, "-m", "a", "--json").rows] == PLAIN


def test_extract_keeps_the_first_group_or_else_the_match(cli):
    path = write("a.txt", "x1 y2\nnone\nz3\n")
    assert texts(path, extract=r"\w(\d) (\w)") == ["1"]
    assert texts(path, extract=r"\w\d") == ["x1", "z3"]
    result = cli("score", path, "-m", ARPA, "--extract", r"\w\d", "--json")
    assert [row["record"] for row in result.rows] == [1, 3] and "drops 1" in result.err
    assert "keeps nothing" in cli("ngram", path, "--extract", "q", status=2).err
    assert "regular expression" in cli("ngram", path, "--extract", "(", status=2).err


def test_exclude_leaves_files_out_in_every_command(cli):
    for name in ("a.txt", "README.md", "old/b.txt", "new/c.png"):
        write(f"d/{name}", ENGLISH.read_bytes() if name == "a.txt" else b"\x89PNG\r\n")
    flags = ["--exclude", "*.md", "--exclude", "old/", "--exclude", "new/*.png"]
    assert "leaves out 3" in cli("train", "d", *flags, *QUICK, "--out", "a").err
    cli("train", ENGLISH, *QUICK, "--out", "b")
    assert same_weights("a", "b")
    assert "finished" in cli("train", "d", *flags, "--out", "a", "--resume").err
    for command in ("eval", "score"):
        assert cli(command, "d", *flags, "-m", "a").out == cli(command, ENGLISH, "-m", "a").out
    assert "no effect" in cli("eval", "d", *flags, "--exclude", "*.pdf", "-m", "a").err
    assert "no file of d" in cli("eval", "d", "--exclude", "*", "-m", "a", status=2).err


@pytest.mark.parametrize("as_records", [False, True])
def test_documents_stay_whole_with_their_blank_lines(cli, as_records):
    documents = [f"T:{n}\n\n\n" + "\n".join(PLAIN[n : n + 1 + n % 5]) for n in range(60)]
    for n, text in enumerate(documents):
        write(f"tunes/{n:02}.abc", f"\r\n{text}\n\n".replace("\n", "\r\n"))
    corpus = jsonl("tunes.jsonl", [{"text": text} for text in documents]) if as_records else "tunes"
    summary = cli("train", corpus, "--tokenizer", "char", *QUICK, "--out", "r", "--json").json
    assert summary["sequence"] == "document"
    assert len(held_out("r")) == 6 and set(held_out("r")) < set(documents)
    assert summary["tokens_trained"] == sum(len(d) + 1 for d in documents if d not in held_out("r"))
    valid = cli("eval", "r/valid.jsonl", "-m", "r", "--json").json
    assert valid["perplexity"] == pytest.approx(summary["valid_perplexity"], rel=1e-4)

    whole, rows = (cli(command, corpus, "-m", "r", "--json") for command in ("eval", "score"))
    assert [row["text"] for row in rows.rows] == documents and whole.json["sequences"] == 60
    model = rnnlm_cli.load("r")
    assert sum(model.score_batch(documents)) == pytest.approx(whole.json["log10_prob"], rel=1e-5)
    (sample,) = model.sample("T:1\n\n\nthe", seed=0, pattern=r"T:1\n\n\nthe.{300}\n\nx")
    assert sample.finished
    assert not model.sample(documents[7], new=True, pattern=re.escape(documents[7]), top_k=1)


def test_auto_knows_documents_in_records_and_strings_of_symbols(cli):
    assert cli("ngram", CASES / "wiki", "--field", "text", "--json").json["sequence"] == "document"
    assert cli("ngram", CASES / "mols.smi", "--json").json["tokenizer"] == "char"
    assert "only one sequence" in cli("ngram", ENGLISH, "--sequence", "document").err
