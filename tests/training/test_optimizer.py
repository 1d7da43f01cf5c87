import math

import pytest
import torch

from rnnlm_cli.network.weights import MATRIX, TOKEN_TABLE
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.training.fit import optimizer
from rnnlm_cli.training.fit.loop import lr_factor
from tests.tools import network_of


def update(own, step, lr, tokens):
    gradients = own.take_gradients()
    own.step(gradients, step, lr, math.sqrt(own.divide(gradients, tokens)))


@pytest.mark.parametrize("name", ["sgd", "adamw"])
def test_plain_rules_with_clipping_and_decay_equal_torchs(name):
    torch.manual_seed(0)
    theirs = torch.nn.Linear(4, 3, bias=False).double()
    ours = network_of(weight=(theirs.weight, MATRIX))
    own = optimizer.Optimizer(ours, Settings(optimizer=name, weight_decay=0.1, clip=0.5))
    reference = torch.optim.SGD(theirs.parameters(), 0.1, weight_decay=0.1)
    if name == "adamw":
        reference = torch.optim.AdamW(theirs.parameters(), 0.1, (0.9, 0.99), 1e-9, 0.1)
    for step, x in enumerate(torch.randn(6, 8, 4).double(), 1):
        (x @ ours.weight.T).square().sum().backward()
        update(own, step, 0.1, 8)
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
    dense, sparse = torch.ones(9, 3), torch.ones(9, 3)
    memories = [optimizer.first_memory(optimizer.row_rms, dense) for _ in range(2)]
    for step in range(1, 5):
        gradient = torch.randn(9, 3) * (torch.rand(9, 1) < 0.5)
        optimizer.row_rms(sparse, gradient.to_sparse(1), memories[0], step, 0.1)
        optimizer.row_rms(dense, gradient, memories[1], step, 0.1)
    torch.testing.assert_close(sparse, dense)


def newton_schulz(x):
    """Muon's iteration as it was published, on the whole matrix."""
    x = x / x.norm()
    for _ in range(5):
        square = x @ x.T
        x = 3.4445 * x + (-4.775 * square + 2.0315 * square @ square) @ x
    return x


@pytest.mark.parametrize("shape", [(12, 5), (5, 12), (6, 6)])
def test_muons_whole_update_equals_a_plain_twin(shape):
    torch.manual_seed(0)
    ours = network_of(weight=(torch.randn(shape).double(), MATRIX))
    own = optimizer.Optimizer(ours, Settings(optimizer="muon", weight_decay=0.3, clip=4.0))
    weight, momentum, squares = ours.weight.detach().clone(), 0, 0
    upright = torch.clone if shape[0] >= shape[1] else torch.t
    for step, gradient in enumerate(torch.randn(30, *shape).double(), 1):
        ours.weight.grad = gradient.clone()
        update(own, step, 0.05, 2)

        gradient = gradient / 2 * min(1, 4 / (gradient / 2).norm())
        momentum = 0.9 * momentum + 0.1 * gradient
        x = upright(0.9 * momentum + 0.1 * gradient)
        if step < 20 or step % 3 == 0:  # later steps share the factor that made x orthogonal
            factor = torch.linalg.pinv(x) @ newton_schulz(x)
        change = x @ factor
        squares = 0.95 * squares + 0.05 * change.square().sum(1, keepdim=True)
        change = change / squares.sqrt()
        weight = (
            weight * (1 - 0.05 * 0.3) - 0.05 * upright(change / change.norm()) * shape[0] ** 0.5
        )
        torch.testing.assert_close(ours.weight.detach(), weight, atol=1e-6, rtol=0)


def test_deferred_embedding_decay_equals_decay_at_every_step():
    """A table of this size is decayed every fourth step if its gradient is sparse."""
    torch.manual_seed(0)
    start, tables = torch.randn(30_000, 20), {}
    gradients = torch.randn(12, 100, 20)
    for sparse in (True, False):
        table = network_of(embedding=(start, TOKEN_TABLE))
        own = optimizer.Optimizer(table, Settings(embedding_decay=0.5, clip=1e9))
        for step, used in enumerate(gradients, 1):
            gradient = torch.cat([used, torch.zeros(29_900, 20)])
            table.embedding.grad = gradient.to_sparse(1) if sparse else gradient
            update(own, step, 0.002 * step, 1)
            if step == 3:
                assert torch.equal(table.embedding[100:], start[100:]) == sparse
        tables[sparse] = table.embedding.detach()
    kept = math.prod(1 - 0.001 * step for step in range(1, 13))
    torch.testing.assert_close(tables[True][100:], start[100:] * kept)
    torch.testing.assert_close(tables[False][100:], start[100:] * kept)
    # A row in use differs only in that an update can meet up to three steps' decay too many.
    moved = (tables[False] - start * kept)[:100].norm()
    assert (tables[True] - tables[False]).norm() < 0.02 * moved


def test_schedules():
    linear = [lr_factor("linear", *at) for at in [(10, 0.01), (50, 0.1), (500, 0.6), (999, 1)]]
    assert linear == pytest.approx([0.5, 1, 0.5, 0])
    halving = [lr_factor("halving", 1, (epoch + 0.5) / 13) for epoch in range(6)]
    assert halving == [1, 1, 1, 1, 0.5, 0.25]
