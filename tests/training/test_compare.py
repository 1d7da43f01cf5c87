import json
import tomllib
from pathlib import Path

import pytest

from rnnlm_cli.network.weights import count_parameters
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.storage.run import Run
from rnnlm_cli.training.plan.comparison import plan_comparison
from rnnlm_cli.training.plan.facts import Budget, Facts
from tests.tools import CELLS, ENGLISH, QUICK, write

NO_EXTRAS = {"lookup_rows": 0, "with_ngram": False}


def test_the_runs_differ_in_nothing_but_their_cells(cli):
    result = cli("compare", ENGLISH, "--hidden", 16, "--epochs", 1.5, "--out", "c", "--json")
    rows = {row["name"]: row for row in result.rows}
    assert list(rows) == [*CELLS, "trigram"]
    for name, row in rows.items():
        measured = cli("eval", "c/elman/valid.txt", "-m", f"c/{name}", "--json").json
        assert row["valid_perplexity"] == pytest.approx(measured["perplexity"])
        assert Path("c", name, "valid.txt").read_text() == Path("c/lstm/valid.txt").read_text()
    assert len({rows[cell]["tokens_trained"] for cell in CELLS}) == 1
    sizes = [rows[cell]["parameters"] for cell in CELLS]
    assert max(sizes) < 1.15 * min(sizes)
    for cell in CELLS:
        settings = tomllib.loads(Path("c", cell, "config.toml").read_text("utf-8"))
        assert (settings["cell"], settings["lookup_rows"]) == (cell, 0)
    page = Path("c/report.html").read_text("utf-8")
    assert "Gradient flow" in page and "Hidden units" in page and "not fully comparable" not in page
    validations = [Run.open(Path("c", cell)).record.validation for cell in CELLS]
    assert validations[1:] == validations[:-1]
    assert "not an empty folder" in cli("compare", ENGLISH, "--out", "c", status=2).err


def test_labelled_records_and_some_of_the_cells(cli):
    lines = ENGLISH.read_text("utf-8").split("\n")
    records = [{"body": line, "kind": "ab"[n % 2]} for n, line in enumerate(lines) if line]
    write("story.jsonl", "\n".join(map(json.dumps, records)))
    flags = ["--field", "body", "--label", "kind", "--cell", "GRU, lstm", "--lowercase"]
    table = cli("compare", "story.jsonl", *flags, *QUICK).out
    assert [line.split()[0] for line in table.splitlines()] == ["model", "gru", "lstm", "trigram"]
    assert "not fully comparable" not in Path("runs/story-cells/report.html").read_text("utf-8")
    assert len(cli("runs", "--json").rows) == 3
    assert cli("report", "runs/story-cells").err.count("Examining") == 3


def test_time_limits_given_epochs_and_only_the_layers_get_a_rate_for_their_cell():
    facts = Facts(tokens=10**6, sequences=9000, vocab_size=70, token_bits=4.5)
    plan = Settings.of(**NO_EXTRAS, sequence="line", epochs=40)
    timed, untimed = (plan_comparison(plan, CELLS, facts, Budget(seconds=60), t) for t in (1, 0))
    assert timed[1].epochs < 2 and untimed[1].epochs == 40
    elman, gru, lstm = (settings.lr for settings in timed)
    assert min(elman, lstm) > 1.2 * gru
    embedding_rates = [each.lr * each.embedding_pace for each in timed]
    assert embedding_rates == pytest.approx([0.0075 * (2300 / 1024) ** 0.5] * 3, rel=0.1)


@pytest.mark.parametrize("given", [{}, {"textbook": True}, {"layers": 2}, {"hidden": 24}])
@pytest.mark.parametrize("tokens, vocab_size, bits", [(2e5, 30, 4), (1e6, 3000, 9), (1e8, 8000, 9)])
def test_sizes_match_and_more_time_buys_more_tokens(given, tokens, vocab_size, bits):
    facts = Facts(tokens=int(tokens), sequences=9000, vocab_size=vocab_size, token_bits=bits)
    epochs = []
    for seconds in (5, 150):
        plan = Settings.of(**given | NO_EXTRAS, sequence="line")
        by_cell = plan_comparison(plan, CELLS, facts, Budget(seconds=seconds))
        sizes = [count_parameters(each, vocab_size) for each in by_cell]
        assert max(sizes) < 1.15 * min(sizes)
        epochs.append(by_cell[1].epochs)
    assert 0 < epochs[0] < epochs[1]


def test_mistakes_are_refused_before_any_training(cli):
    assert "one of lstm, gru, elman" in cli("compare", ENGLISH, "--cell", "rnn", status=2).err
    assert "Save it in a file" in cli("compare", "-", stdin="a b", status=2).err
    config = write("c.toml", "lookup_rows = 9")
    assert "lookup tables" in cli("compare", ENGLISH, "--config", config, status=2).err
    assert not Path("runs").exists()


def test_a_report_says_why_runs_are_not_comparable(cli):
    cli("train", ENGLISH, *QUICK, "--cell", "gru", "--lookup-rows", 50, "--out", "a", "--layers", 2)
    cli("train", ENGLISH, "--hidden", 24, "--epochs", 2, "--tokenizer", "word", "--out", "b")
    said = cli("report", "a", "b").err
    page = Path("report.html").read_text("utf-8")
    for reason in ("tokens differ", "parameters", "were trained on from", "tables do", "--layers"):
        assert reason in said and reason in page
    assert "comparable" not in cli("report", "a").err
