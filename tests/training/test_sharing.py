import numpy as np
import pytest
import torch

from rnnlm_cli.network.weights import TOKEN_TABLE
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.training.fit.language_task import spelling_groups
from rnnlm_cli.training.fit.optimizer import GroupUpdates, Optimizer
from tests.tools import ENGLISH, interrupt_at, network_of, same_weights

WORDS = ["merger", "mergers", "Merger", "walked", "talked", "sea", "港"]


def test_words_share_groups_by_stem_beginning_and_ending():
    groups = [set(row) - {0} for row in spelling_groups(WORDS).tolist()]
    related = {(a, b) for a in range(7) for b in range(a) if groups[a] & groups[b]}
    assert related == {(1, 0), (2, 0), (2, 1), (4, 3)} and not groups[5] | groups[6]


def test_gathering_and_spreading_are_products_with_the_matrix_of_members():
    groups = spelling_groups(WORDS)
    members = torch.tensor((groups[..., None] == np.arange(groups.max() + 1)).sum(1)).float()
    members[:, 0] = 0
    by_token, tested = torch.randn(7, 3), GroupUpdates(groups, torch.zeros(7, 3))
    assert torch.allclose(sums := tested.gather(by_token), members.T @ by_token, atol=1e-6)
    assert torch.allclose(tested.spread(sums), members @ sums, atol=1e-5)


def test_a_word_that_was_never_seen_moves_with_its_relatives():
    network = network_of(embedding=(torch.zeros(7, 2), TOKEN_TABLE._replace(shared_in_groups=True)))
    settings = Settings(spelling_pace=0.2, embedding_decay=0.0)
    optimizer = Optimizer(network, settings, spelling_groups(WORDS))
    for step in range(1, 9):
        network.embedding.grad = torch.zeros(7, 2).index_fill(0, torch.tensor(0), 1.0)
        optimizer.step(optimizer.take_gradients(), step, 0.01, 0.0)
    assert (network.embedding[:3] < 0).all() and not network.embedding[3:].any()


@pytest.mark.parametrize("softmax", ["sampled", "exact"])
def test_a_run_resumed_between_two_shared_updates_is_the_same(cli, monkeypatch, softmax):
    command = ["train", ENGLISH, "--tokenizer", "word", "--hidden", 8, "--epochs", 2]
    command += ["--softmax", softmax, "--spelling-pace", 0.3]
    cli(*command, "--out", "whole")
    with monkeypatch.context() as patch:
        interrupt_at(patch, 11)
        cli(*command, "--out", "parts", status=130)
    cli("train", "--resume", "--out", "parts")
    assert same_weights("whole", "parts")
