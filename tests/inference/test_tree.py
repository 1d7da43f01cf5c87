import numpy as np
import pytest

from rnnlm_cli.inference import tree as tree_module
from rnnlm_cli.inference.tree import Tree
from tests.inference.generation.brute_force import probabilities, tiny


@pytest.mark.parametrize("most_kept", [1, 100])
@pytest.mark.parametrize("form", ["recurrent", "ngram", "mixed"])
def test_contexts_score_as_the_model_does_even_after_predictions_are_dropped(
    monkeypatch, form, most_kept
):
    monkeypatch.setattr(tree_module, "_MOST_KEPT", most_kept)
    model = tiny("piece", form)
    tree = Tree(model)
    root = tree.root()
    for paths in [[(4,), (4, 6, 7), (5, 7)], [(4, 7), (5, 7, 7, 3), (3,)]]:
        contexts = [root.then(path) for path in paths]
        rows = tree.next_log_probs(contexts)
        for path, context, row in zip(paths, contexts, rows, strict=True):
            own, first, second = probabilities(model, [path, (*path, 2), (*path, 6)]).values()
            assert np.exp(context.log_prob) == pytest.approx(own, rel=1e-3)
            assert np.exp(row[2]) == pytest.approx(first / own, rel=1e-3)
            either = np.exp(context.log_prob_of_any(np.array([2, 6])))
            assert either == pytest.approx((first + second) / own, rel=1e-3)
