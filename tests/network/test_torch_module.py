"""`torch_module()` is an ordinary module."""

import copy
import io

import pytest
import torch

from rnnlm_cli.api import Model
from rnnlm_cli.network import modules
from tests.tools import CELLS, random_model

IDS = torch.randint(2, 8, (9, 4), generator=torch.Generator().manual_seed(0))
SHAPE = {"hidden": 16, "layers": 2, "direct_path": "on", "lookup_rows": 300, "lookup_width": 3}


@pytest.fixture(params=[*CELLS, "unfused"])
def module(request, monkeypatch):
    if request.param == "unfused":
        monkeypatch.setattr(modules, "is_standard", lambda name: False)
    cell = request.param if request.param in CELLS else "lstm"
    return Model(random_model(cell=cell, **SHAPE)).torch_module()


def loss_of(logits):
    return torch.nn.functional.cross_entropy(logits[:-1].flatten(0, 1), IDS[1:].flatten())


def penalty(module):
    gradients = torch.autograd.grad(
        loss_of(module(IDS)[0]), [*module.parameters()], create_graph=True
    )
    return sum(gradient.square().sum() for gradient in gradients)


def test_a_second_derivative_equals_finite_differences(module):
    directions = [torch.randn_like(weight) for weight in module.parameters()]
    gradients = torch.autograd.grad(penalty(module), [*module.parameters()])
    found = sum((g * d).sum() for g, d in zip(gradients, directions, strict=True))

    def moved(distance):
        other = copy.deepcopy(module).double()
        for weight, direction in zip(other.parameters(), directions, strict=True):
            weight.data += distance * direction.double()
        return penalty(other).item()

    assert found.item() == pytest.approx((moved(1e-7) - moved(-1e-7)) / 2e-7, rel=2e-3)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
def test_it_can_be_traced_saved_and_loaded(module):
    file = io.BytesIO()
    torch.jit.save(torch.jit.trace(module, IDS), file)
    loaded = torch.jit.load(io.BytesIO(file.getvalue()))
    is_fused = isinstance(module.network.stack.layers[0], torch.nn.RNNBase)
    other = IDS.T[:, :5] if is_fused else IDS.flip(0)  # a loop in Python is traced at one length
    torch.testing.assert_close(loaded(other), module(other))


def test_func_grad_equals_autograd(module):
    named = dict(module.named_parameters())
    found = torch.func.grad(lambda p: loss_of(torch.func.functional_call(module, p, IDS)[0]))(named)
    expected = torch.autograd.grad(loss_of(module(IDS)[0]), [*named.values()])
    torch.testing.assert_close(tuple(found.values()), expected, atol=1e-4, rtol=1e-3)


@pytest.mark.filterwarnings("ignore:The tensor attributes")
def test_it_can_be_exported(module):
    state = tuple(part.detach() for part in module(IDS)[1])
    exported = torch.export.export(module, (IDS, state)).module()
    torch.testing.assert_close(exported(IDS.flip(0), state), module(IDS.flip(0), state))


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("shape", [(2, 4, 32), (2, 4, 8), (2, 7, 16), (2, 1, 16), (3, 4, 16)])
def test_a_state_of_another_shape_is_an_error(cell, shape):
    module = Model(random_model(cell=cell, **SHAPE)).torch_module()
    recent_ids, *parts = module(IDS)[1]
    with pytest.raises(RuntimeError, match="must have the shapes"):
        module(IDS, (recent_ids, *parts[:-1], torch.zeros(shape)))
