"""One model for several categories."""

import json
import math
from collections import Counter
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import rnnlm_cli
from rnnlm_cli.events import Watcher
from rnnlm_cli.export.onnx_graph import build
from rnnlm_cli.models.loading import SavedModel, load_recurrent
from rnnlm_cli.settings.inference import Using
from tests.tools import QUICK, interrupt_at, same_weights, write

LETTERS = {"early": "abc", "late": "xyz"}


def rows(count=400):
    random = np.random.default_rng(0)
    labels = random.choice(list(LETTERS), count, p=[0.75, 0.25]).tolist()
    return [(label, "".join(random.choice(list(LETTERS[label]), 6))) for label in labels]


def table(path, some):
    return write(path, "kind,word\n" + "".join(f"{label},{text}\n" for label, text in some))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labels")
    corpus = table(folder / "words.csv", rows())
    rnnlm_cli.train(corpus, label="kind", hidden=16, epochs=8, threads=1, out=folder / "run")
    return folder / "run"


def test_a_sample_has_the_label_asked_for_or_draws_one_by_its_share(cli, run):
    asked = cli("sample", "-m", run, "--label", "LATE", "--count", 20, "--seed", 1, "--json").rows
    assert all(row["label"] == "late" and row["text"][0] in "xyz" for row in asked)
    drawn = rnnlm_cli.load(run).sample(count=600, seed=0)
    expected = 1.5 * Counter(label for label, _ in rows())["late"]
    assert Counter(sample.label for sample in drawn)["late"] == pytest.approx(expected, abs=35)
    assert np.mean([sample.text[:1] in LETTERS[sample.label] for sample in drawn]) > 0.97
    assert "(label: " in cli("sample", "-m", run, "--count", 3, "--unique", "--new").err


def test_the_label_is_not_counted_and_each_record_is_scored_by_its_own(cli, run):
    some = rows(30)
    path = table("t.csv", some)
    found = cli("score", path, "-m", run, "--json").rows
    assert [(row["label"], row["tokens"]) for row in found] == [(label, 7) for label, _ in some]
    alone = [rnnlm_cli.load(run, label=label).score(text) for label, text in some]
    assert [row["log10_prob"] for row in found] == pytest.approx(alone, abs=1e-4)
    whole = cli("eval", path, "-m", run, "--json").json
    assert (whole["tokens"], whole["log10_prob"]) == (210, pytest.approx(sum(alone), abs=1e-3))
    assert cli("eval", path, "-m", run, "--label", "late", "--json").json["log10_prob"] < sum(alone)
    tokens = dict(rnnlm_cli.load(run, label="late").next_tokens(top=None))
    assert tokens.keys() == {"<unk>", "<eos>", *"abcxyz"}


def test_held_out_text_keeps_its_labels(cli, run):
    records = [json.loads(line) for line in (run / "valid.jsonl").read_text().splitlines()]
    assert {(record["kind"], record["text"]) for record in records} < set(rows())
    summary = json.loads((run / "run.json").read_text())["summary"]
    found = cli("eval", run / "valid.jsonl", "-m", run, "--json").json
    assert found["perplexity"] == pytest.approx(summary["valid_perplexity"], rel=1e-4)
    plain = cli("eval", "-m", run, "--json").json["perplexity"]
    for flag in ("--cache", "--dynamic"):
        assert cli("eval", "-m", run, flag, "--json").json["perplexity"] == pytest.approx(
            plain, rel=0.15
        )
    cli("gradients", "-m", run, "--length", 5)
    cli("report", run)


@pytest.mark.parametrize("flag", ["--cache", "--dynamic"])
def test_adapting_learns_records_that_repeat(cli, run, flag):
    fit_on = table("fit.csv", [("early", "cccccc"), ("late", "zzzzzz")] * 15)
    text = table("t.csv", [("early", "aaaaaa"), ("late", "yyyyyy")] * 30)
    plain = cli("eval", text, "-m", run, "--json").json["perplexity"]
    adapted = cli("eval", text, "-m", run, flag, "--fit-on", fit_on, "--json").json["perplexity"]
    assert adapted < 0.8 * plain


@pytest.mark.parametrize(
    "command",
    [
        ["eval", "plain"], ["score", "plain"], ["complete"], ["sample", "--beam", 2], ["export"],
        ["rescore", "list"], ["decode", "clip.npy"], ["gradients", "plain"],
    ],
    ids=lambda command: command[0],
)  # fmt: skip
def test_every_use_takes_a_label_or_says_that_it_needs_one(cli, run, word_run, command):
    write("plain", "abcabc\n"), write("list", "u\t0\tabc\n"), write("tokens.txt", "<blk>\na\n|\n")
    np.save("clip.npy", np.eye(3))
    assert "--label one of 'early', 'late'" in cli(*command, "-m", run, status=2).err
    assert "It has 'early', 'late'" in cli(*command, "-m", run, "--label", "x", status=2).err
    assert "no labels" in cli(*command, "-m", word_run, "--label", "x", status=2).err
    cli(*command, "-m", run, "--label", "early")


def test_an_export_has_its_label_built_in(cli, run):
    model = load_recurrent(SavedModel(run), Using.of(label="late"), Watcher())
    graph, tokens = build(model, "sherpa-offline").SerializeToString(), model.tokenizer.tokens
    cli("export", "-m", run, "--label", "late", "--out", "g.onnx")
    assert f"the id {model.start()}." in Path("g.onnx.txt").read_text("utf-8")
    feed = {"x": [[tokens.index(letter) for letter in "xyz"]], "x_lens": [3]}
    nll = onnxruntime.InferenceSession(graph).run(None, feed)[0][0]
    assert -nll / math.log(10) == pytest.approx(
        rnnlm_cli.load(run, label="late").score("xyz"), 1e-4
    )


def test_mixtures_agree_however_they_are_scored(cli, run):
    corpus = table("words.csv", rows())
    cli("ngram", corpus, "--field", "word", "--tokenizer", run, "--out", "n")
    cli("train", corpus, "--label", "kind", "--with-ngram", *QUICK, "--out", "both")
    for flags in (["-m", run, "--mix", "n", "--mix-weight", 0.5], ["-m", "both"]):
        total = cli("eval", corpus, *flags, "--json").json["log10_prob"]
        scored = cli("score", corpus, *flags, "--json").rows
        assert sum(row["log10_prob"] for row in scored) == pytest.approx(total, rel=1e-5)
    assert "knows no labels" in cli("sample", "-m", run, "--mix", "n", "--mix-weight", 0.5).err
    model = rnnlm_cli.load(run, mix="n", mix_weight=0.5, label="late")
    (sample,) = model.sample(seed=0)
    assert sample.log10_prob == pytest.approx(model.score(sample.text), abs=1e-4)


def test_labels_follow_the_items_of_a_list_and_survive_a_resume(cli, monkeypatch):
    messages = [{"from": label, "text": f"{text}\n\n{text}"} for label, text in rows(100)]
    chat = write("chat.json", json.dumps({"messages": [{"text": "joined"}, *messages]}, indent=1))
    command = ["train", chat, "--field", "messages[].text", "--label", "messages[].from", *QUICK]
    result = cli(*command, "--out", "a", "--json")
    assert result.json["labels"] == ["early", "late"] and result.json["sequence"] == "document"
    assert "1 of the 101 records have no 'messages[].from'" in result.err
    assert {row["label"] for row in cli("score", "-m", "a", "--json").rows} <= LETTERS.keys()
    with monkeypatch.context() as patch:
        interrupt_at(patch, 2)
        cli(*command, "--out", "b", status=130)
    cli(*command, "--out", "b", "--resume")
    assert same_weights("a", "b")


def test_marks_get_more_weight_only_where_a_label_fixes_the_length(cli, run):
    ragged = [(label, text * (1 + n % 5)) for n, (label, text) in enumerate(rows(100))]
    cli("train", table("t.csv", ragged), "--label", "kind", *QUICK, "--out", "r")
    assert "mark_weight = 4.0" in (run / "config.toml").read_text()
    assert "mark_weight = 0.0" in Path("r/config.toml").read_text()


def test_faults_of_training_are_named(cli):
    corpus = table("words.csv", rows(50))
    for arguments, cause in [
        ([corpus, "--label", "genre"], "single values: kind, word"),
        ([write("a.txt", "a\nb\n"), "--label", "kind"], "plain text"),
        ([corpus, "--label", "kind", "--sequence", "stream"], "--sequence"),
        ([corpus, "--label", "kind", "--valid", table("v.csv", [("odd", "abcabc")])], "'odd'"),
    ]:
        assert cause in cli("train", *arguments, "--field", "word", status=2).err
