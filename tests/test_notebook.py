"""Python as a student uses it: texts in memory, in a real kernel, and at a real prompt."""

import json
import os
import shlex
import shutil
import signal
import sys
import time
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from jupyter_client.manager import run_kernel
from nbclient import NotebookClient

import rnnlm_cli
from rnnlm_cli import InputError
from tests.tools import ENGLISH, FIXTURES, RNNLM, ROOT, TINY, interrupt_at, same_weights, write

LINES = [*ENGLISH.read_text("utf-8").splitlines(), "two\nlines", None, "half \ud83d"]


def as_file(name, texts):
    return write(name, "".join(json.dumps({"text": text}) + "\n" for text in texts))


def test_texts_give_what_a_file_of_them_gives():
    rows = []
    summary = rnnlm_cli.train(texts=iter(LINES), on_check=rows.append, **TINY)
    of_file = rnnlm_cli.train(as_file("a.jsonl", LINES), **TINY)
    assert same_weights(summary.run, of_file.run) and Path(summary.run) == Path("runs/texts")
    assert summary.valid_perplexity == of_file.valid_perplexity
    assert rows == summary.history and rows[-1]["tokens_trained"] == summary.tokens_trained
    model, some = rnnlm_cli.load(summary), [*LINES[:9], None]
    expected = model.evaluate(as_file("b.jsonl", some))
    columns = pd.Series(some), pd.Series(some, dtype="string"), np.array(some), pa.array(some)
    assert all(model.evaluate(texts=column) == expected for column in columns)
    assert "LSTM" in repr(model) and f"{summary.valid_perplexity:,.2f}" in repr(summary)


def test_texts_may_have_labels_and_held_out_parts():
    texts, labels = ["wave salt", "cow hay"] * 30, np.array([0, 1] * 30)
    held_out = {"valid_texts": ["salt wave"], "valid_labels": [0], "test_texts": ["hay"]}
    summary = rnnlm_cli.train(texts=texts, labels=labels, **held_out, test_labels=[1], **TINY)
    model = rnnlm_cli.load(summary)
    assert sorted(model.labels) == ["0", "1"]
    found = model.evaluate(texts=["salt wave"], labels=[0]).perplexity
    assert found == pytest.approx(summary.valid_perplexity, 1e-3)
    assert model.evaluate(texts=["salt wave"], labels=pd.Series([0.0])).perplexity == found


def test_a_run_resumes_only_on_its_own_texts_and_labels():
    texts, labels = ["wave salt", "cow hay"] * 30, ["a", "b"] * 30
    first = rnnlm_cli.train(texts=texts, labels=labels, **TINY)
    assert rnnlm_cli.train(texts=texts, labels=labels, resume=True, **TINY) == first
    with pytest.raises(InputError, match="has changed"):
        rnnlm_cli.train(texts=texts, labels=labels[::-1], out=first, resume=True, **TINY)
    assert rnnlm_cli.train(texts=LINES, resume=True, **TINY).run.endswith("texts-2")


def test_what_is_saved_is_the_model_in_memory(monkeypatch):
    summary = rnnlm_cli.train(texts=LINES, out="run", **TINY)
    monkeypatch.chdir("run")
    model = rnnlm_cli.load(summary)
    monkeypatch.chdir("..")
    shutil.rmtree("run")
    model.save("a.rnnlm")
    rnnlm_cli.train(texts=LINES[:9], out="run", **TINY)
    model.save("b.rnnlm")
    for name in ("a.rnnlm", "b.rnnlm"):
        assert rnnlm_cli.load(name).score("the sea") == model.score("the sea")


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ({"corpus": ["emma", "olivia"]}, "use texts="),
        ({"corpus": "a long text\n" * 999}, "use texts="),
        ({"corpus": pd.Series(["emma", None])}, "use texts="),
        ({"texts": ["a"], "valid": ["emma"]}, "use valid_texts="),
        ({"texts": "emma"}, "list of strings"),
        ({"texts": pd.DataFrame({"text": ["a"]})}, "one column"),
        ({"texts": ["a", {"text": "b"}]}, "Item 1"),
        ({"texts": ["a", "b"], "labels": ["x"]}, "differ in length"),
        ({"texts": []}, "^texts= is empty"),
        ({"texts": ["a"], "valid": pd.Series(["emma", "ava"])}, "use valid_texts="),
        ({"texts": ["a"], "labels": ["x"], "valid_texts": ["b"]}, "needs valid_labels="),
        ({"texts": pa.table({"text": ["a"]})}, "one column"),
        ({"texts": ["a"], "corpus": ENGLISH}, "not both"),
    ],
)
def test_a_mistake_names_its_remedy(arguments, cause):
    with pytest.raises(InputError, match=cause):
        rnnlm_cli.train(**arguments)


def test_a_run_of_texts_resumes(monkeypatch):
    settings = TINY | {"epochs": 3, "workers": 1}
    whole = rnnlm_cli.train(texts=LINES, out="whole", **settings)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at(patch, 2)
        rnnlm_cli.train(texts=LINES, **settings)
    assert rnnlm_cli.train(texts=LINES[1:], resume=True, **TINY).run.endswith("texts-2")
    resumed = rnnlm_cli.train(texts=LINES, resume=True, **settings)
    assert resumed.run.endswith("texts") and same_weights(resumed.run, whole.run)


@pytest.mark.parametrize("options", [{}, {"part": "recurrent"}, {"mix_weight": 0.9}])
def test_a_saved_model_scores_as_it_did(options):
    model = rnnlm_cli.load(FIXTURES / "v3" / "packed-bpe-narrow-mixed", **options)
    for _ in "twice":
        model.save("m.rnnlm")
    assert rnnlm_cli.load("m.rnnlm").score("the sea") == model.score("the sea")
    with pytest.raises(InputError, match=r"end in \.rnnlm"):
        model.save(write("notes.txt", "mine"))
    with pytest.raises(InputError, match="holds a network"):
        rnnlm_cli.load(FIXTURES / "v1" / "ngram").save("n.rnnlm")


def test_the_notebook_runs_in_a_real_kernel():
    notebook = nbformat.read(ROOT / "docs" / "names.ipynb", 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    NotebookClient(notebook, timeout=200).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 2
    assert not [output for output in outputs if output.get("name") == "stderr"]
    assert any("\r" in output.get("text", "") for output in outputs)  # the bar
    assert rnnlm_cli.load("names.rnnlm").tokens


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a signal")
def test_interrupting_the_kernel_keeps_the_run():
    call = f"rnnlm_cli.train({str(ENGLISH)!r}, hidden=16, epochs=5000, verbose=True, workers=2)"
    with run_kernel() as client:
        code = f"import os, rnnlm_cli; open('pid', 'w').write(str(os.getpid())); {call}"
        signals = [signal.SIGINT]

        def interrupt(message):
            if signals and "left" in message["content"].get("text", ""):
                os.killpg(int(Path("pid").read_text()), signals.pop())

        reply = client.execute_interactive(code, output_hook=interrupt, timeout=200)["content"]
        assert reply["ename"] == "KeyboardInterrupt"
        assert client.execute_interactive("1")["content"]["status"] == "ok"
    assert list(Path("runs").glob("*/resume/checkpoint*"))


@pytest.mark.skipif(sys.platform == "win32", reason="it needs a pseudo-terminal")
def test_the_prompt_has_a_history_and_outlives_ctrl_c(stream_run):
    import pexpect

    command = [*RNNLM[1:], "sample", "-i", "-m", str(stream_run), "--max-tokens", "9999999"]
    child = pexpect.spawn(RNNLM[0], command, encoding="utf-8", timeout=60)
    child.expect("> ")
    for keys, answer in [
        ("/help\r", "Ctrl-D leaves"),
        ("/temperature hot\r", "Give a number"),
        ("/t 0.5\r", "temperature is 0.5"),
        ("\x1b[A\x7f7\r", "temperature is 0.7"),  # ↑, backspace and 7
    ]:
        child.send(keys)
        child.expect(answer)
        child.expect("> ")
    child.send("the sea\r")
    child.expect(r"(\w+\W+){30}")
    child.sendintr()
    child.expect("Stopped")
    child.expect("> ")
    time.sleep(0.1)
    child.sendeof()
    child.expect(pexpect.EOF)
    assert child.wait() == 0


@pytest.mark.skipif(sys.platform == "win32", reason="it needs a pseudo-terminal")
def test_the_prompt_is_edited_even_if_the_samples_go_to_a_file(stream_run):
    import pexpect

    command = shlex.join([*RNNLM, "sample", "-i", "-m", str(stream_run), "--json"])
    child = pexpect.spawn("sh", ["-c", command + " > out.jsonl"], encoding="utf-8", timeout=60)
    child.expect("> ")
    child.send("te\x1b[Dh\r")  # with ←
    child.expect("> ")
    time.sleep(0.1)
    child.sendeof()
    child.expect(pexpect.EOF)
    assert json.loads(Path("out.jsonl").read_text("utf-8"))["text"].startswith("the")
