import pytest
import torch

from rnnlm_cli.network.modules import RecurrentStack, locked_dropout
from tests.tools import CELLS


def by_hand(cell, layer, xs):
    w, u, b, b_recurrent = layer.parameters()
    h = c = xs.new_zeros(xs.shape[1], u.shape[1])
    outputs = []
    for x in xs:
        wx, uh = x @ w.T + b, h @ u.T + b_recurrent
        if cell == "elman":
            h = torch.tanh(uh + wx)
        elif cell == "gru":
            (xr, xz, xn), (hr, hz, hn) = wx.chunk(3, 1), uh.chunk(3, 1)
            z = torch.sigmoid(xz + hz)
            h = (1 - z) * torch.tanh(xn + torch.sigmoid(xr + hr) * hn) + z * h
        else:
            i, f, g, o = (wx + uh).chunk(4, 1)
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            h = o.sigmoid() * c.tanh()
        outputs.append(h)
    return torch.stack(outputs)


def stack_of(cell, **options):
    torch.manual_seed(0)
    stack = RecurrentStack(cell, 3, 5, 2, **options)
    for parameter in stack.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return stack, torch.randn(7, 4, 3)


@pytest.mark.parametrize("cell", CELLS)
def test_each_cell_equals_a_hand_written_recurrence(cell):
    stack, x = stack_of(cell)
    expected = by_hand(cell, stack.layers[1], by_hand(cell, stack.layers[0], x))
    torch.testing.assert_close(stack(x)[0], expected)


@pytest.mark.parametrize("cell", CELLS)
def test_both_layouts_agree(cell):
    (time_first, x), (batch_first, _) = stack_of(cell), stack_of(cell, batch_first=True)
    y, state = batch_first(x.transpose(0, 1))
    torch.testing.assert_close((y.transpose(0, 1), state), time_first(x))


@pytest.mark.parametrize("cell", CELLS)
def test_a_carried_state_continues_the_sequence(cell):
    stack, x = stack_of(cell, residual=True)
    torch.testing.assert_close(stack(x[3:], stack(x[:3])[1])[0], stack(x)[0][3:])


def test_dropout_is_locked_in_time_and_off_in_evaluation():
    dropped = locked_dropout(torch.ones(5, 4, 30), 0.5)
    assert (dropped == dropped[0]).all() and set(dropped.unique().tolist()) == {0, 2}
    (stack, x), (plain, _) = stack_of("lstm", dropout=0.5, weight_dropout=0.5), stack_of("lstm")
    assert not torch.allclose(stack(x)[0], plain(x)[0])
    torch.testing.assert_close(stack.eval()(x), plain(x))
