import copy

import pytest
import torch

from rnnlm_cli.config import Settings
from rnnlm_cli.training import optimizer
from rnnlm_cli.training.schedule import lr_factor


@pytest.mark.parametrize("name", ["sgd", "adamw"])
def test_plain_rules_with_clipping_and_decay_equal_torchs(name):
    torch.manual_seed(0)
    ours = torch.nn.Linear(4, 3, bias=False).double()
    theirs = copy.deepcopy(ours)
    own = optimizer.Optimizer(ours, Settings(optimizer=name, weight_decay=0.1, clip=0.5))
    reference = torch.optim.SGD(theirs.parameters(), 0.1, weight_decay=0.1)
    if name == "adamw":
        reference = torch.optim.AdamW(theirs.parameters(), 0.1, (0.9, 0.99), 1e-9, 0.1)
    for step, x in enumerate(torch.randn(6, 8, 4).double(), 1):
        ours(x).square().sum().backward()
        own.step(step, 0.1, own.mean_gradient_norm(8))
        own.zero_grad()
        (theirs(x).square().sum() / 8).backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        reference.step()
        reference.zero_grad()
    torch.testing.assert_close(ours.weight, theirs.weight, atol=1e-5, rtol=0)


def test_the_whitener_makes_a_matrix_nearly_orthogonal():
    torch.manual_seed(0)
    x = torch.randn(60, 20) * torch.logspace(0, 1.3, 20)
    singular = torch.linalg.svdvals(x @ optimizer.inverse_square_root(x.T @ x))
    assert singular.min() > 0.6 and singular.max() < 1.25


def test_a_sparse_table_update_equals_the_dense_one():
    torch.manual_seed(0)
    dense, sparse, memories = torch.ones(9, 3), torch.ones(9, 3), ({}, {})
    for step in range(1, 5):
        gradient = torch.randn(9, 3) * (torch.rand(9, 1) < 0.5)
        optimizer.row_rms(sparse, gradient.to_sparse(1), memories[0], step, 0.1)
        optimizer.row_rms(dense, gradient, memories[1], step, 0.1)
    torch.testing.assert_close(sparse, dense)


def test_schedules():
    linear = [lr_factor("linear", *at) for at in [(10, 0.01), (50, 0.1), (500, 0.6), (999, 1)]]
    assert linear == pytest.approx([0.5, 1, 0.5, 0])
    halving = [lr_factor("halving", 1, (epoch + 0.5) / 13) for epoch in range(6)]
    assert halving == [1, 1, 1, 1, 0.5, 0.25]
