"""A short text is scored in numpy, which spares the import of torch."""

import json
import sys

import numpy as np
import pytest

from rnnlm_cli.arrays import PAD
from tests.tools import CELLS, ENGLISH, finish, random_model, start, write

SAYING_IF_TORCH_WAS_USED = """
import atexit, sys
atexit.register(lambda: print("torch" in sys.modules, file=sys.stderr))
from rnnlm_cli.commands.app import main
main()
"""


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("shape", [{"lookup_rows": 20, "layers": 2}, {"textbook": True}])
def test_numpy_scores_as_torch_does(monkeypatch, cell, shape):
    monkeypatch.setattr("rnnlm_cli.network.forward._LOGITS_AT_ONCE", 1)
    model = random_model(cell=cell, **shape)
    inputs, targets = np.random.default_rng(0).integers(2, 8, (2, 9, 3))
    targets[6:, 1] = PAD
    _, state = model.predict(inputs[:2], None)

    def results(network):
        log_probs, features, after = network.score_with_features(inputs, targets, state)
        return log_probs, features, *after.parts

    for found, expected in zip(results(model.stepper), results(model.batched), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    "command, characters, uses_torch",
    [("eval", 3000, False), ("score", 3000, False), ("eval", 200_000, True)],
)
def test_only_a_long_text_imports_torch(cli, stream_run, command, characters, uses_torch):
    text = write("page.txt", (ENGLISH.read_text("utf-8") * 50)[:characters])
    arguments = command, text, "-m", stream_run, "--json"
    out, err = finish(start(*arguments, launcher=[sys.executable, "-c", SAYING_IF_TORCH_WAS_USED]))
    assert err.splitlines()[-1] == str(uses_torch)
    found = [json.loads(line)["log10_prob"] for line in out.splitlines()]
    assert found == pytest.approx([row["log10_prob"] for row in cli(*arguments).rows], 1e-5)
