"""`score` as a filter: records in, the same records out."""

import csv
import gzip
import io
import json
import math
import random
import re
import subprocess
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet
import pytest

import rnnlm_cli
from rnnlm_cli.text.normalise import NUMBERS
from tests.tools import CHINESE, ENGLISH, TINY, finish, start, write

GOOD, JUNK = "The sea is calm.", "x9$ qzj #4410 ||| kkvv"
NAMES = ["log10_prob", "perplexity", "tokens", "oov"]


@pytest.fixture
def score(cli, bpe_run):
    return lambda *arguments, **options: cli("score", *arguments, "-m", bpe_run, **options)


@pytest.fixture
def limit(bpe_run):
    model = rnnlm_cli.load(bpe_run)
    return f"{math.sqrt(model.perplexity(GOOD) * model.perplexity(JUNK)):.1f}"


def saved(name):
    return Path(name).read_bytes().decode()


def test_json_records_keep_every_character(score, bpe_run):
    sources = [
        '{"id": 123456789012345678901234567890,  "n":1e400, "text":"The sea is calm." }\r\n',
        '{"text": "caf\\u00e9 \\ud83d", "inner": {"tokens": 1.50}}\n',
        "{}\n",
    ]
    score(write("in.jsonl", "\n".join(sources)), "--annotate", "--out", "out.jsonl")
    lines = saved("out.jsonl").splitlines(keepends=True)
    for source, line in zip(sources, lines, strict=True):
        opening = source.rpartition("}")[0].rstrip()
        assert line.startswith(opening) and line.endswith(source[len(opening) :])
        assert list(json.loads(line))[-4:] == NAMES
    assert json.loads(lines[0])["log10_prob"] == pytest.approx(rnnlm_cli.load(bpe_run).score(GOOD))
    assert json.loads(lines[2]) == dict.fromkeys(NAMES)
    assert score("in.jsonl", "--annotate").rows == [json.loads(line) for line in lines]


def test_a_json_list_stays_a_list(score, limit):
    write("in.json", json.dumps([{"text": GOOD}, JUNK], indent=1))
    found = json.loads(score("in.json", "--annotate").out)
    assert [(each["text"], list(each)[1:]) for each in found] == [(GOOD, NAMES), (JUNK, NAMES)]
    assert json.loads(score("in.json", "--above", limit).out) == [JUNK]
    assert json.loads(score("in.json", "--below", 1).out) == []


@pytest.mark.parametrize(
    "table, separator, texts",
    [
        (
            'id;Text;note\r\n007;"a;\nb";x\r\n2;short\r\n3;long;;;\r\n',
            ";",
            ["a;\nb", "short", "long"],
        ),
        (
            'text\nplain\nwith, a comma\n"said ""no"""\n',
            ",",
            ["plain", "with, a comma", 'said "no"'],
        ),
    ],
)
def test_new_cells_stand_under_their_headings(score, bpe_run, table, separator, texts):
    score(write("in.csv", table), "--annotate", "--out", "out.csv")
    rows = list(csv.DictReader(io.StringIO(saved("out.csv"), newline=""), delimiter=separator))
    assert [row.get("text") or row["Text"] for row in rows] == texts
    scores = [float(row["log10_prob"]) for row in rows]
    assert scores == pytest.approx(rnnlm_cli.load(bpe_run).score_batch(texts), 1e-5)
    assert all(None not in row and row["oov"] == "0" for row in rows)


def test_parquet_comes_out_as_parquet(score, limit):
    table = pa.table({"text": [GOOD, JUNK] * 700, "audio": [b"\xff%d" % n for n in range(1400)]})
    pyarrow.parquet.write_table(table, "in.parquet", row_group_size=300)
    score("in.parquet", "in.parquet", "--annotate", "--below", limit, "--out", "out.parquet")
    found = pyarrow.parquet.read_table("out.parquet")
    assert found.column_names == ["text", "audio", *NAMES]
    assert found.select([0, 1]).to_pylist() == 2 * table.to_pylist()[::2]
    assert "--out must end in .parquet" in score("in.parquet", "--annotate", status=2).err
    assert "--prefix" in score("out.parquet", "--annotate", "--out", "b.parquet", status=2).err


@pytest.mark.parametrize(
    "name, content",
    [("a.jsonl", '{"text": "a"}\n{"text": "b", "oov": 3}'), ("a.csv", "text,oov\na,3")],
)
def test_no_field_is_overwritten(score, name, content):
    out = "out" + Path(name).suffix
    assert "'oov'" in score(write(name, content), "--annotate", "--out", out, status=2).err
    assert not Path(out).exists()
    assert "lm_oov" in score(name, "--annotate", "--prefix", "lm_").out


def test_below_and_above_divide_the_lines_between_them(score, limit):
    good, junk = f"{GOOD}\u00a0 \r\n", f"\x1b[2J{JUNK}\n"
    write("in.txt.gz", gzip.compress((good + junk + good).encode()))
    score("in.txt.gz", "--below", limit, "--out", "kept.txt")
    assert saved("kept.txt") == 2 * good
    above = score("in.txt.gz", "--above", limit)
    assert above.out == junk and "Kept 1 of 3" in above.err
    assert [row["record"] for row in score("in.txt.gz", "--below", limit, "--json").rows] == [1, 3]
    assert len(score("in.txt.gz", "--above", limit, "--annotate").out.splitlines()) == 2


def test_a_percentile_keeps_that_share_of_the_text(score, bpe_run):
    lines = list(filter(None, ENGLISH.read_text("utf-8").splitlines()))
    kept = score(ENGLISH, "--below", "50%", "--fit-on", ENGLISH).out.split("\n")
    assert abs(len(list(filter(None, kept))) - len(lines) / 2) <= 2
    assert "valid.txt has a perplexity" in score(ENGLISH, "--above", "95%").err


def test_a_line_that_extract_does_not_match_is_odd(cli, score, limit):
    log = f"12:00 {GOOD}\n{GOOD}\n12:01 {GOOD}\n"
    flags = "-", "--extract", r"^\d+:\d+ (.*)"
    assert score(*flags, "--above", limit, stdin=log).out == f"{GOOD}\n"
    assert "does not match 1 of 3" in score(*flags, "--below", limit, stdin=log).err
    rows = score(*flags, "--annotate", "--json", stdin=log).rows
    assert [(row["text"], row["tokens"] is None) for row in rows] == [
        (line, line == GOOD) for line in log.splitlines()
    ]
    cli(
        "ngram",
        write("log.txt", f"12:00 {GOOD}\n" * 9),
        "--valid",
        "log.txt",
        *flags[1:],
        "--out",
        "m",
    )
    assert cli("score", "-", "-m", "m", "--above", 1000, stdin=log).out == f"{GOOD}\n"


@pytest.mark.parametrize(
    "name, content, line",
    [
        (
            "a.jsonl",
            b'{"text": "cut\n{"text": "a"}\n{"text": 3}\n{"text": "\xff"}\n{"text": "b"}\n',
            1,
        ),
        ("a.csv", b'n,text\n1,a\n2,too,many\n3,\xff\n4,"open\n5,b\n', 3),
        ("a.txt", b"a\n\xff\n\0\n\xfe\nb\n", 2),
    ],
)
def test_broken_records_are_counted_and_skipped(score, name, content, line):
    score(write(name, content), status=2)
    result = score(name, "--skip-bad", "--json")
    assert [row["text"] for row in result.rows] == ["a", "b"] and result.rows[1]["record"] == 5
    assert f"{name}, line {line}:" in result.err and "skipped: 3." in result.err
    assert "Kept 2 of 2" in score(name, "--skip-bad", "--above", 0).err


def test_workers_change_neither_the_order_nor_the_scores(score, bpe_run):
    lines = ENGLISH.read_text("utf-8").splitlines()
    records = [json.dumps({"n": n, "text": lines[n % len(lines)]}) for n in range(6000)]
    write("in.jsonl", "\n".join([*records, "broken"]))
    process = start("score", "in.jsonl", "-m", bpe_run, "--annotate", "--workers", 2)
    found = [json.loads(line) for line in process.stdout]
    assert process.wait(60) == 2 and "line 6001" in process.stderr.read()
    alone = score("in.jsonl", "--annotate", "--workers", 1, "--skip-bad").rows
    assert len(found) > 4000 and [row["n"] for row in found] == list(range(len(found)))
    scores = [[row["log10_prob"] for row in rows[: len(found)]] for rows in (found, alone)]
    assert scores[0] == pytest.approx(scores[1], 1e-4)


@pytest.mark.parametrize("workers", [[], ["--workers", 2]])
def test_each_record_of_a_live_pipe_comes_out_at_once(bpe_run, workers):
    flags = "--annotate", "--skip-bad", *workers
    process = start("score", "-", "-m", bpe_run, *flags, stdin=subprocess.PIPE)
    print(file=process.stdin, flush=True)
    for number, after in enumerate(["", "\n", "\nbroken"]):
        print(json.dumps({"n": number, "text": GOOD}) + after, file=process.stdin, flush=True)
        assert json.loads(process.stdout.readline())["n"] == number
    finish(process)


def test_a_label_is_told_by_bayes_rule(cli):
    chance = random.Random(0)
    words = {"sea": ["wave", "salt", "boat", "the"], "farm": ["cow", "hay", "barn", "the"]}
    labels = ["sea", "farm", "farm"] * 100
    rows = [f"{label},{' '.join(chance.choices(words[label], k=6))}" for label in labels]
    table = write("rows.csv", "\n".join(["topic,text", *rows]))
    rnnlm_cli.train(table, label="topic", out="run", **TINY | {"epochs": 10, "tokenizer": "word"})
    model, texts = rnnlm_cli.load("run"), ["salt wave boat", "hay cow", "the"]
    counts = model._model.labels.counts
    for text, found in zip(texts, model.classify(texts), strict=True):
        joint = {n: counts[n] * 10 ** rnnlm_cli.load("run", label=n).score(text) for n in words}
        assert found == pytest.approx({n: p / sum(joint.values()) for n, p in joint.items()}, 1e-3)
    told = cli("score", "-", "-m", "run", "--classify", "--json", stdin="\n".join(texts[:2])).rows
    assert [row["best_label"] for row in told] == ["sea", "farm"]
    assert told[0]["label_probability"] == pytest.approx(model.classify(texts)[0]["sea"])
    annotated = csv.DictReader(
        cli("score", table, "-m", "run", "--classify", "--annotate").out.split("\n")
    )
    assert sum(row["topic"] == row["best_label"] for row in annotated) > 290


@pytest.mark.parametrize("run", ["bpe_run", "word_run", "chinese_run"])
def test_a_table_of_words_is_scored_in_context(cli, request, run, monkeypatch):
    monkeypatch.setattr("rnnlm_cli.text.items._BLOCK_CHARACTERS", 400)
    stories = [["The", "sea", "is", "", "very calm."], ["Zebra", "boats", "stay."]]
    if run == "chinese_run":
        stories = [["老周", "喜欢", "喝", "茶。"], list(CHINESE.read_text("utf-8")[:3])]
    run, space = request.getfixturevalue(run), "" if run == "chinese_run" else " "
    rows = [f"{word}\t{number % 2}" for number, story in enumerate(stories * 2) for word in story]
    write("words.tsv", "\n".join(["word\titem", *rows]))
    result = cli("score", "words.tsv", "-m", run, "--annotate", "--group", "item")
    found = iter(csv.DictReader(result.out.splitlines(), delimiter="\t"))
    model = rnnlm_cli.load(run)
    for story in stories * 2:
        before = 0.0
        for stop, row in enumerate(found, 1):
            now = model.score(space.join(filter(None, story[:stop])), eos=False)
            assert float(row["surprisal"] or 0) == pytest.approx(
                (before - now) * math.log2(10), 1e-3
            )
            before = now
            if stop == len(story):
                break
    text = space.join(stories[1])
    first = cli("score", "-", "-m", run, "--per-word", "--json", stdin=text).json["per_word"][0]
    entropy = -sum(p * math.log2(p) for _, p in model.next_tokens("", None))
    assert float(result.out.splitlines()[1].split("\t")[3]) == pytest.approx(entropy, 1e-3)
    assert first["entropy"] == pytest.approx(entropy, 1e-3)


@pytest.mark.parametrize(
    "flags, cause",
    [
        ("--group item", "needs --annotate"),
        ("--annotate --per-word", "cannot go with"),
        ("--below 101%", "such as 95%"),
        ("--classify", "no labels"),
        ("--annotate --json", "Leave out --json"),
        ("--annotate --out a.jsonl", "must end in .csv"),
        ("--annotate --group none", "'none'"),
    ],
)
def test_refusals(score, flags, cause):
    assert cause in score(write("a.csv", "item,text\n1,a\n"), *flags.split(), status=2).err


def test_pairs_are_counted(cli, bpe_run):
    pairs = [(GOOD, JUNK), (GOOD, JUNK), (JUNK, GOOD), (GOOD, GOOD), (GOOD, "")]
    stdin = "\n".join(json.dumps({"good": good, "bad": bad}) for good, bad in pairs)
    command = "eval", "-", "-m", bpe_run, "--json", "--pairs"
    assert cli(*command, "good,bad", stdin=stdin).json == {"pairs": 4, "accuracy": 0.5}
    assert "no field 'worse'" in cli(*command, "good,worse", stdin=stdin, status=2).err


def without_numbers(text):
    return re.sub(NUMBERS, "0", text)


def test_numbers_and_ids_become_one_placeholder():
    line = "a 2005-06-03-15.42.50 R02-M1 job_3fa9 0xFF 1,000.5 face "
    line += "123e4567-abcd-12d3-a456-426614174000"
    assert (
        without_numbers(line)
        == "a 0 R0-M0 job_0 0 0 face 0"
        == without_numbers(without_numbers(line))
    )


@pytest.mark.parametrize("tokenizer", ["word", "char", "bpe"])
def test_a_model_keeps_masking_numbers(cli, tokenizer):
    words = ENGLISH.read_text("utf-8").split()
    log = write(
        "log.txt", "".join(f"job {n * 7919:x}0 {w} at 10:{n}\n" for n, w in enumerate(words))
    )
    rnnlm_cli.train(log, mask="numbers", tokenizer=tokenizer, out="run", **TINY)
    cli("ngram", log, "--tokenizer", "run", "--out", "n")
    for run in ("run/model.rnnlm", "n"):
        model = rnnlm_cli.load(run)
        first, *others = model.score_batch(
            ["job 1f sea at 3:4", *["job 99aa77 sea at 23:59:01"] * 120]
        )
        assert others == pytest.approx([first] * 120)
    assert "training figure" in cli("eval", log, "-m", "run").out


def test_an_input_without_records_keeps_its_format(score):
    assert score(write("a.csv", "id,text\n"), "--annotate").out == f"id,text,{','.join(NAMES)}\n"
    pyarrow.parquet.write_table(pa.table({"text": pa.array([], pa.string())}), "a.parquet")
    score("a.parquet", "--annotate", "--out", "b.parquet")
    assert pyarrow.parquet.read_table("b.parquet").column_names == ["text", *NAMES]
    score(write("a.jsonl", ""), "--below", 100, "--out", "b.jsonl")
    assert saved("b.jsonl") == ""


def test_a_bad_beginning_or_a_log_of_only_odd_lines_loses_nothing(score):
    write("a.jsonl", '[1,2\n{"text":"cut\n{"text": null}\n{"text":"end"}\n')
    assert score("a.jsonl", "--skip-bad", "--below", "1e30").out == '{"text":"end"}\n'
    assert "--skip-bad" in score(write("b.jsonl", '{"text":"a"}\n{'), status=2).err
    score(write("a.log", "panic\n\n"), "--extract", "RAS (.*)", "--above", "1e30", "--out", "b.log")
    assert saved("b.log") == "panic\n"
