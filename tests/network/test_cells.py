"""The equations in cells.py are the ones that train."""

import json
import math
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from rnnlm_cli.network import cells, forward, modules
from tests.tools import CELLS, ENGLISH, QUICK, ROOT, finish, start, weights


def torchs_own(name):
    """A cell made of torch's module. Its W passes wx on, and its b' is uh."""

    def step(wx, uh, *state):
        gates, batch, hidden = wx.shape
        layer = modules.FUSED[name](gates * hidden, hidden).double().requires_grad_(False)
        layer.weight_ih_l0.copy_(torch.eye(gates * hidden))
        layer.weight_hh_l0.zero_()
        layer.bias_ih_l0.zero_()
        rows = []
        for row in range(batch):
            layer.bias_hh_l0.copy_(torch.tensor(uh[:, row].ravel()))
            before = tuple(torch.tensor(part[[row]]) for part in state)
            x = torch.tensor(wx[:, row].reshape(1, -1))
            after = layer(x, before)[1] if name == "lstm" else [layer(x, before[0])[1]]
            rows.append(torch.cat(list(after)))
        return torch.stack(rows, 1).numpy()

    return cells.CELLS[name]._replace(step=step)


@pytest.mark.parametrize("name", modules.FUSED)
def test_the_standard_cells_are_torchs_and_use_its_modules(name):
    assert forward.fingerprint(torchs_own(name)) == pytest.approx(forward._STANDARD[name], 1e-10)
    assert isinstance(modules.RecurrentStack(name, 2, 3).layers[0], torch.nn.RNNBase)


@pytest.mark.parametrize(
    "change",
    [
        lambda h, c: [h, c.clip(-50, 50)],
        lambda h, c: [h * 1.000001, c],
        lambda h, c: [h - h.mean(-1, keepdims=True), c],
        lambda h, c: [h, np.exp(c)],
        lambda h, c: [c, h],
    ],
)
def test_a_small_change_is_noticed(monkeypatch, change):
    changed = cells.CELLS["lstm"]._replace(step=lambda *inputs: change(*cells.lstm(*inputs)))
    monkeypatch.setitem(cells.CELLS, "lstm", changed)
    assert not forward.is_standard.__wrapped__("lstm")


@pytest.mark.parametrize("name", CELLS)
def test_the_equation_starts_and_learns_as_the_fused_module_does(monkeypatch, name):
    def results():
        torch.manual_seed(0)
        stack = modules.RecurrentStack(name, 3, 5, 2, dropout=0.2, weight_dropout=0.2)
        y, state = stack(torch.randn(7, 4, 3))
        gradients = torch.autograd.grad(y.sin().sum() + state[-1].sum(), list(stack.parameters()))
        return stack.state_dict(), y, state, gradients

    expected = results()
    monkeypatch.setattr(modules, "is_standard", lambda name: False)
    torch.testing.assert_close(results(), expected)


SESSION = """
import json, sys
from typer.testing import CliRunner
from rnnlm_cli.commands.app import app
results = [CliRunner().invoke(app, line.split(), catch_exceptions=False) for line in sys.argv[1:]]
print(json.dumps([[result.exit_code, result.stdout, result.stderr] for result in results]))
"""


def in_an_edited_copy(edit, **commands):
    """Each command's exit status, output and messages."""
    shutil.copytree(ROOT / "rnnlm_cli", "copy/rnnlm_cli")
    path = Path("copy/rnnlm_cli/network/cells.py")
    path.write_text(edit(path.read_text("utf-8")), "utf-8")
    env = os.environ | {"PYTHONPATH": str(Path("copy").resolve()), "OMP_NUM_THREADS": "1"}
    process = start(*commands.values(), launcher=[sys.executable, "-c", SESSION], env=env)
    return dict(zip(commands, json.loads(finish(process)[0]), strict=True))


def test_the_exercise_of_the_lesson(monkeypatch):
    lesson = (ROOT / "docs" / "how-it-works.md").read_text("utf-8")
    new_cell = re.findall(r"```python\n(.*?)```", lesson, re.S)[-1]
    shutil.copy(ENGLISH, "story.txt")
    shutil.copy(ROOT / "configs" / "textbook.toml", ".")
    Path("line.txt").write_text("The sea is the\n")
    train = "train story.txt --config textbook.toml --epochs 3 --cell"
    found = in_an_edited_copy(
        lambda text: (
            text.replace("[tanh(uh[0] + wx[0])]", "[(uh[0] + wx[0]).clip(min=0)]") + new_cell
        ),
        changed=f"{train} elman --out relu",
        added=f"{train} minimal --out new",
        changed_eval="eval line.txt --model relu --json",
        added_eval="eval line.txt --model new --json",
        sample="sample --model new --seed 1 --json",
        gradients="gradients story.txt --model new --model relu --length 8",
        compare="compare story.txt --cell minimal,lstm --epochs 1 --hidden 16 --out race",
        report="report new relu --out report.html",
        **{
            f"export {run} {form}": f"export --model {run} --format {form}"
            for run in ("new", "relu")
            for form in ("onnx", "web", "html")
        },
    )
    for name, (status, _, messages) in found.items():
        assert status == (2 if name.startswith("export") else 0), messages
        assert ("cannot be exported" in messages) == name.startswith("export")
    assert not Path("export").exists() and "minimal" in found["compare"][1]

    # This process needs only the new cell's shape, to read its weights.
    monkeypatch.setitem(cells.CELLS, "minimal", cells.Cell(cells.elman, {"keep": 1, "proposal": 0}))

    def minimal(h, z):
        keep, proposal = np.split(z, 2)
        keep = 1 / (1 + np.exp(-keep))
        return keep * h + (1 - keep) * np.tanh(proposal)

    def log10_prob(run, cell, words):
        arrays = weights(run)
        tokens = json.loads(Path(run, "tokenizer.json").read_text("utf-8"))["tokens"]
        w, u, b, b_recurrent = (arrays[name] for name in forward.layer_names(0))
        h, total = np.zeros(u.shape[1]), 0.0
        for word, target in zip(["<bos>", *words], words, strict=False):
            h = cell(h, w @ arrays["embedding"][tokens.index(word)] + u @ h + b + b_recurrent)
            p = np.exp(arrays["untied"] @ h + arrays["bias"])
            p[tokens.index("<bos>")] = 0
            total += math.log10(p[tokens.index(target)] / p.sum())
        return pytest.approx(total, abs=1e-3)

    line = ["The", "sea", "is", "the", "<eos>"]
    changed, added, sample = (
        json.loads(found[n][1]) for n in ("changed_eval", "added_eval", "sample")
    )
    assert changed["log10_prob"] == log10_prob("relu", lambda h, z: np.maximum(z, 0), line)
    assert added["log10_prob"] == log10_prob("new", minimal, line)
    assert sample["log10_prob"] == log10_prob("new", minimal, [*sample["text"].split(), "<eos>"])


@pytest.fixture
def use_cell(monkeypatch):
    def use(name, step, state=("h",)):
        monkeypatch.setitem(cells.CELLS, name, cells.Cell(step, {"proposal": 0}, state))
        forward.is_standard.cache_clear()

    yield use
    forward.is_standard.cache_clear()


@pytest.mark.parametrize(
    "step, state",
    [
        (lambda wx, uh, h: [cells.tanh(wx[0])], ("h",)),
        (lambda wx, uh, h, c: [cells.tanh(wx[0] + uh[0] + c), h], ("h", "c")),
    ],
)
def test_a_cell_may_ignore_its_state_or_hand_it_on_unchanged(cli, use_cell, step, state):
    use_cell("odd", step, state)
    cli("train", ENGLISH, *QUICK, "--cell", "odd")
    cli("gradients", "--length", 5)


@pytest.mark.parametrize(
    "step, message",
    [
        (lambda wx, uh, h: cells.tanh(wx[0] + uh[0]), "must return a list"),
        (lambda wx, uh, h: [uh[0] + wx[0] / wx[0].std(-1, keepdims=True)], "other results"),
    ],
)
def test_a_faulty_cell_is_refused_before_it_trains(cli, use_cell, step, message):
    use_cell("odd", step)
    assert message in cli("train", ENGLISH, *QUICK, "--cell", "odd", status=2).err


def test_a_model_knows_when_its_cell_has_changed(cli, use_cell):
    use_cell("elman", lambda wx, uh, h: [(uh[0] + wx[0]).clip(min=0)])
    cli("train", ENGLISH, *QUICK, "--cell", "elman", "--out", "r")
    assert "has changed" not in cli("eval", "-m", "r").err
    use_cell("elman", cells.elman)
    for model in ("r", "r/model.rnnlm"):
        assert "has changed" in cli("sample", "-m", model).err
        assert "cannot be exported" in cli("export", "-m", model, "--format", "web", status=2).err
