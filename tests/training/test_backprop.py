import numpy as np
import pytest
import torch

from rnnlm_cli.arrays import PAD
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.storage.record import Validation
from rnnlm_cli.text.corpus.store import Corpus, TokenStore
from rnnlm_cli.training.fit.batches import Batch
from rnnlm_cli.training.fit.language_task import LanguageTask
from tests.tools import CELLS, ENGLISH, random_model, weights

INPUTS = np.array([[1, 1], [3, 7], [4, 5], [3, 2], [6, 2]])
TARGETS = np.array([[3, 7], [4, 5], [3, 2], [6, PAD], [2, PAD]])


def gradients(folder, inputs=INPUTS, targets=TARGETS, **settings):
    """Returns the network, the number of backward passes, and the gradients that they left."""
    tokenizer = random_model().tokenizer
    store = TokenStore.write(folder / "t", [tokenizer.encode(["a b c d e"])], len(tokenizer))
    settings = Settings(
        **{"hidden": 5, "embedding": 4, "device": "cpu", "sequence": "line"} | settings
    )
    torch.manual_seed(0)
    task = LanguageTask(Corpus(tokenizer, store, store), settings, Validation(1, 10, 10))
    task.network.double()
    terms, _ = task.losses(Batch(inputs, targets, 0), None, 0)
    for term in terms:
        term.backward(retain_graph=True)
    named = {name: p.grad.to_dense() for name, p in task.network.named_parameters()}
    return task.network, len(terms), named


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("softmax", ["exact", "sampled"])
def test_per_step_gradients_add_up_to_the_whole_sequence_one(tmp_path, cell, softmax):
    settings = {"cell": cell, "softmax": softmax, "layers": 2, "candidates": 4}
    _, one, whole = gradients(tmp_path, **settings)
    _, many, per_step = gradients(tmp_path, backprop="per-step", **settings)
    assert (one, many) == (1, 5)
    torch.testing.assert_close(per_step, whole, atol=1e-12, rtol=0)


@pytest.mark.parametrize("backprop", ["whole", "per-step"])
def test_both_equal_elman_bptt_written_out_by_hand(tmp_path, backprop):
    inputs, targets = INPUTS[:, :1], TARGETS[:, :1]
    network, _, found = gradients(
        tmp_path, inputs, targets, cell="elman", textbook=True, backprop=backprop
    )
    w, u, b, b_recurrent = (p.detach().numpy() for p in network.stack.parameters())
    e, v, c = (t.detach().numpy() for t in (network.embedding, network.untied, network.output_bias))
    h = [np.zeros(5)]
    for token in inputs[:, 0]:
        h.append(np.tanh(u @ h[-1] + w @ e[token] + b + b_recurrent))
    d_e, d_w, d_u, d_b, d_v, d_c = map(np.zeros_like, (e, w, u, b, v, c))
    from_later = np.zeros(5)
    for t in reversed(range(5)):
        p = np.exp(v @ h[t + 1] + c)
        d_logits = p / p.sum() - np.eye(8)[targets[t, 0]]
        d_z = (v.T @ d_logits + from_later) * (1 - h[t + 1] ** 2)
        d_v += np.outer(d_logits, h[t + 1])
        d_c += d_logits
        d_w += np.outer(d_z, e[inputs[t, 0]])
        d_u += np.outer(d_z, h[t])
        d_b += d_z
        d_e[inputs[t, 0]] += w.T @ d_z
        from_later = u.T @ d_z
    for actual, expected in zip(found.values(), (d_e, d_c, d_v, d_w, d_u, d_b, d_b), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-12)


def test_a_padded_batch_equals_its_sentences_one_at_a_time(tmp_path):
    first = gradients(tmp_path, INPUTS[:, :1], TARGETS[:, :1])[2]
    second = gradients(tmp_path, INPUTS[:3, 1:], TARGETS[:3, 1:])[2]
    torch.testing.assert_close(gradients(tmp_path)[2], {n: first[n] + second[n] for n in first})


def test_the_sampled_task_with_every_candidate_equals_the_exact_one(tmp_path):
    sampled = gradients(tmp_path, softmax="sampled", candidates=100)[2]
    torch.testing.assert_close(sampled, gradients(tmp_path)[2])


def test_training_per_step_ends_at_the_same_weights(cli):
    flags = ["--hidden", 8, "--epochs", 0.2, "--optimizer", "sgd", "--lr", 1, "--precision", "fp32"]
    for method in ("whole", "per-step"):
        cli("train", ENGLISH, *flags, "--backprop", method, "--out", method)
    for name, weight in weights("whole").items():
        np.testing.assert_allclose(weights("per-step")[name], weight, atol=1e-5)
