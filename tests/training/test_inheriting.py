"""`--init-from`: training for longer, and on text with new tokens."""

import json
import math
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import rnnlm_cli
from rnnlm_cli.training.fit.language_task import LanguageTask
from rnnlm_cli.training.fit.loop import Trainer
from tests.tools import CASES, ENGLISH, QUICK, interrupt_at, same_weights, weights, write

PLAIN = CASES / "plain.txt"


def tokens(run):
    return json.loads(Path(run, "tokenizer.json").read_text("utf-8"))["tokens"]


def test_with_no_corpus_it_goes_on_with_the_parents_text_split_and_flags(cli):
    chat = shutil.copy(CASES / "chat.txt", "chat.txt")
    parent = cli("train", chat, "--extract", ": (.*)", *QUICK, "--out", "a", "--json").json
    child = cli("train", "--init-from", "a", "--epochs", 3, "--out", "b", "--json").json
    assert child["start_perplexity"] == pytest.approx(parent["valid_perplexity"], rel=1e-5)
    assert child["valid_perplexity"] < 0.9 * child["start_perplexity"]
    assert Path("a/valid.txt").read_text() == Path("b/valid.txt").read_text()
    assert (
        "before training" in cli("train", chat, "--init-from", "a", "--epochs", 3, "--out", "c").out
    )
    assert same_weights("b", "c")

    cli("train", shutil.copy(chat, "renamed.txt"), "--init-from", "a", "--epochs", 3, "--out", "d")
    assert same_weights("b", "d")
    other = cli(
        "train", write("new/chat.txt", "no colon\n" * 30), "--init-from", "a", "--epochs", 1
    )
    assert "fine-tuned" in other.err and "--extract" not in other.err

    write(chat, Path(chat).read_text() + "1/1/24, 9:00 AM - A: more\n")
    assert "has changed" in cli("train", "--init-from", "a", "--epochs", 1).err
    Path(chat).unlink()
    assert "no longer at" in cli("train", "--init-from", "a", status=2).err


def test_other_labels_or_another_validation_text_are_noticed(cli):
    def table(*labels):
        lines = PLAIN.read_text("utf-8").splitlines()
        rows = "".join(f"{labels[n % 2]},{line}\n" for n, line in enumerate(lines))
        return write("t.csv", "who,text\n" + rows)

    valid, more = (
        write("v.csv", "who,text\nx,the fox\n"),
        ["train", "--init-from", "a", "--epochs", 1],
    )
    cli("train", table("x", "y"), "--valid", valid, "--label", "who", *QUICK, "--out", "a")
    assert not re.search("other labels|is not that of", cli(*more).err)
    assert "other labels" in cli(*more, "--label", "").err
    table("y", "x"), write(valid, "who,text\nx,the dog\n")
    err = cli(*more).err
    assert "other labels" in err and "validation text is not that of" in err


@pytest.mark.parametrize("sequence", ["line", "stream"])
def test_it_reads_on_from_where_the_parent_stopped(cli, monkeypatch, sequence):
    batches, step = [], Trainer.step
    monkeypatch.setattr(
        Trainer, "step", lambda s, b, at: batches.append(b.targets) or step(s, b, at)
    )
    flags = [ENGLISH, "--hidden", 8, "--sequence", sequence, "--seed", 3]
    cli("train", *flags, "--epochs", 2)
    whole, batches[:] = batches[:], []
    cli("train", *flags, "--epochs", 0.4, "--out", "a")
    cli("train", "--init-from", "a", "--epochs", 0.3, "--out", "b")
    cli("train", "--init-from", "b", "--epochs", 0.6)
    assert all(map(np.array_equal, batches, whole)) and len(batches) > 0.6 * len(whole)


@pytest.mark.parametrize("extra", [[], ["--with-ngram"]])
def test_the_result_is_never_worse_than_the_parent(cli, extra):
    parent = cli("train", PLAIN, "--hidden", 8, "--epochs", 5, *extra, "--out", "a", "--json").json
    result = cli("train", "--init-from", "a", "--lr", 30, "--epochs", 0.3, "--out", "b", "--json")
    assert "the earlier weights are kept" in result.err and same_weights("a", "b")
    found = cli("eval", "b/valid.txt", "-m", "b", "--json").json["perplexity"]
    assert found == pytest.approx(result.json["valid_perplexity"], rel=1e-5)
    assert found == pytest.approx(parent["valid_perplexity"], rel=1e-5)


def test_an_average_with_the_parent_is_kept_if_it_does_best(cli, monkeypatch):
    cli("train", PLAIN, *QUICK, "--out", "a")
    command, validate = ["train", "--init-from", "a", "--epochs", 3, "--out"], LanguageTask.validate
    assert "An average" not in cli(*command, "b").err
    checks = len(Path("b/metrics.jsonl").read_text().splitlines())
    gains = iter([0] * checks + [9])
    monkeypatch.setattr(LanguageTask, "validate", lambda task: validate(task) - next(gains))
    assert "An average" in cli(*command, "c").err
    a, b, c = (weights(run)["bias"] for run in "abc")
    assert c == pytest.approx(0.4 * a + 0.6 * b, abs=0.01)


def test_it_resumes_and_advises_a_larger_model(cli, monkeypatch):
    cli("train", PLAIN, *QUICK, "--out", "a")
    command = ["train", "--init-from", "a", "--epochs", 2, "--json", "--out"]
    straight = cli(*command, "b")
    assert "a larger model" in straight.err
    with monkeypatch.context() as patch:
        interrupt_at(patch, 3)
        cli(*command, "c", status=130)
    resumed = cli(*command, "c", "--resume").json
    assert (
        same_weights("b", "c") and resumed["start_perplexity"] == straight.json["start_perplexity"]
    )


@pytest.mark.parametrize(
    "kind, order, new",
    [
        ("word", 3, ["yak", "zebra"]),
        ("char", 6, ["é", "ß"]),
        ("char", 6, [chr(0x4E00 + n) for n in range(1500)]),  # the longest keys no longer fit
    ],
    ids=["word", "char", "many"],
)
def test_new_tokens_are_added_and_the_run_still_mixes_with_its_parent(cli, kind, order, new):
    tables = ["--lookup-rows", 300, "--lookup-order", order]
    cli("train", PLAIN, "--tokenizer", kind, *tables, *QUICK, "--out", "a")
    cli("ngram", PLAIN, "--tokenizer", "a", "--out", "n", "--arpa", "n.arpa")
    text = write("new.txt", f"the fox {' '.join(new)}\n" * 20 + "the once\n" * (kind == "word"))
    command = ["train", text, "--valid", text, "--init-from", "a"]
    summary = cli(*command, "--lr", 1e-9, "--epochs", 0.1, "--out", "still", "--json").json
    assert tokens("still") == tokens("a") + new
    assert (summary["added_tokens"], summary["added_examples"]) == (len(new), new[:10])
    if len(new) < 10:  # the old tokens keep their odds, so the tables still find their rows
        before, after = (
            dict(rnnlm_cli.load(r).next_tokens("the fox", None)) for r in ("a", "still")
        )
        assert np.std([math.log(after[token] / before[token]) for token in before]) < 2e-3

    assert "tokens added" in cli(*command, "--epochs", 1, "--out", "b").out
    sentence = f"the {new[0]} fox"
    child = np.array([score for score, *_ in rnnlm_cli.load("b").full_scores(sentence)])
    for other in ["a", "n", "n.arpa"][: 2 + (kind == "word")]:
        parent = rnnlm_cli.load(other)
        scores, _, oov = map(np.array, zip(*parent.full_scores(sentence), strict=True))
        if other != "n.arpa":  # a mixture shares out <unk> itself, without the spelling
            scores[oov] -= parent._model.tokenizer.spelling_log_probs([sentence]) / math.log(10)
        expected = np.log10(
            0.5 * 10**child + 0.5 * 10**scores / np.where(oov, len(new) + 1, 1)
        ).sum()
        for first, second in [("b", other), (other, "b")][: 1 + (other == "a")]:
            mixed = rnnlm_cli.load(first, mix=second, mix_weight=0.5)
            assert mixed.score(sentence) == pytest.approx(expected, abs=1e-4)
            assert sum(mixed.word_scores(sentence)) == pytest.approx(expected, abs=1e-4)
            assert mixed.evaluate(write("s", sentence)).log10_prob == pytest.approx(
                expected, abs=1e-4
            )
            first_word = dict(mixed.next_tokens(top=None))[new[0]]
            assert math.log10(first_word) == pytest.approx(mixed.score(new[0], eos=False), abs=1e-4)


def test_a_tokenizer_from_outside_never_changes(cli):
    listed = write("tokens", "<unk>\n<bos>\n<eos>\n" + "\n".join("abcdefghijklmnopqrstuvwxyz|"))
    cli("train", PLAIN, "--tokenizer", listed, *QUICK, "--out", "a")
    for parent, child in ["ab", "bc"]:
        text = write(f"{child}.txt", f"café {child}\n" * 30)
        assert "'é'" in cli("train", text, "--init-from", parent, "--epochs", 1, "--out", child).err
        assert tokens(child) == tokens("a")


def test_fine_tuning_can_add_labels(cli, bpe_run):
    lines = PLAIN.read_text("utf-8").splitlines()
    table = write("t.csv", "who,text\n" + "".join(f"{n % 2},{t}\n" for n, t in enumerate(lines)))
    cli("train", table, "--label", "who", "--init-from", bpe_run, "--epochs", 1, "--out", "b")
    mixed = rnnlm_cli.load("b", mix=bpe_run, mix_weight=1.0, label="1")
    assert mixed.score("The sea") == pytest.approx(
        rnnlm_cli.load(bpe_run).score("The sea"), abs=1e-4
    )
