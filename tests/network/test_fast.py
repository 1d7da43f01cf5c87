"""Each piece of C code equals its plain twin, in every build that this processor can run."""

import shutil
import sys

import pytest
import torch
from torch.nn import functional

from rnnlm_cli.network import lookup
from rnnlm_cli.network.fast import compiled, lstm, product, softmax
from rnnlm_cli.network.fast.lookup import find_rows
from rnnlm_cli.network.fast.norm import normalised
from rnnlm_cli.network.loss.softmax import target_log_probs
from rnnlm_cli.network.runtime import computing
from rnnlm_cli.network.stack import RecurrentStack
from rnnlm_cli.network.weights import IMPOSSIBLE, NORM_EPSILON
from tests.tools import ENGLISH


def forget_the_library():
    compiled.library.cache_clear()
    compiled.panel_width.cache_clear()


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    forget_the_library()
    yield
    forget_the_library()


@pytest.fixture(params=compiled.runnable_builds())
def build(request, monkeypatch):
    monkeypatch.setattr(compiled, "runnable_builds", lambda: [request.param])
    if not compiled.library():
        pytest.skip("the C code was not compiled, or is switched off")


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("gcc"), reason="needs gcc")
def test_installing_compiles_the_code(monkeypatch):
    monkeypatch.delenv("RNNLM_NO_COMPILED", raising=False)
    assert compiled.library(), "install the package again"


def test_a_library_that_cannot_be_loaded_is_done_without(monkeypatch):
    def refuse(path):
        raise OSError("file too short")

    monkeypatch.setattr(compiled.ctypes, "CDLL", refuse)
    assert not compiled.can_take(torch.zeros(1))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("shape", [(1, 1, 1), (13, 7, 33), (50, 300, 64), (7, 513, 290), (9, 0, 5)])
def test_a_product_and_its_gradients_equal_torchs(build, monkeypatch, shape, threads):
    monkeypatch.setattr(product, "_FEWEST_ROWS", 0)
    monkeypatch.setattr(product, "_pays", lambda a: True)
    height, depth, width = shape
    a, b, bias = torch.randn(height, depth), torch.randn(width, depth).T, torch.randn(width)
    inputs = [tensor.requires_grad_() for tensor in (a, b, bias)]
    with computing(threads):
        results = product.product(a, b, bias), a @ b + bias
        found, expected = ((r, *torch.autograd.grad(r.sin().sum(), inputs)) for r in results)
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=1e-4)


def layer_results(run, layer, steps, batch, scale=1):
    random = torch.Generator().manual_seed(1)
    shapes = (steps, batch, layer.input_size), *[(batch, layer.hidden_size)] * 2
    x, h, c = ((scale * torch.randn(s, generator=random)).requires_grad_() for s in shapes)
    y, last_c = run(layer, x, h, c)
    loss = y.sin().sum() + last_c.cos().sum()
    return y, last_c, *torch.autograd.grad(loss, [x, h, c, *layer.parameters()])


def in_c(layer, x, h, c):
    w, u, b, b_recurrent = layer.parameters()
    return lstm.lstm(x, h, c, w, u, b + b_recurrent)


def in_torch(layer, x, h, c):
    y, (_, last_c) = layer(x, (h[None], c[None]))
    return y, last_c[0]


@pytest.mark.parametrize(
    ("inputs", "hidden", "steps", "batch"), [(1, 16, 1, 1), (7, 48, 9, 7), (32, 32, 5, 20)]
)
def test_the_lstm_equals_torchs_with_any_number_of_threads(build, inputs, hidden, steps, batch):
    layer = torch.nn.LSTM(inputs, hidden)
    expected = layer_results(in_torch, layer, steps, batch)
    for threads in (1, 2, 3):
        with computing(threads):
            results = layer_results(in_c, layer, steps, batch)
        torch.testing.assert_close(results, expected, atol=2e-5, rtol=1e-4)


def test_the_lstm_saturates_and_passes_nan_on(build):
    layer = torch.nn.LSTM(4, 16)
    y, expected = (layer_results(run, layer, 3, 2, scale=1e6)[0] for run in (in_c, in_torch))
    torch.testing.assert_close(y, expected, atol=1e-4, rtol=0)
    assert layer_results(in_c, layer, 3, 2, scale=torch.nan)[0].isnan().all()


def test_without_onednn_the_stack_uses_the_c_code_and_gives_the_same(build, monkeypatch):
    stack, x = RecurrentStack("lstm", 5, 16, 2, residual=True), torch.randn(6, 1, 5)
    assert not lstm.is_fastest(x, 16)
    expected = stack(x, stack(x)[1])
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    assert lstm.is_fastest(x, 16) and not lstm.is_fastest(x, 24)
    torch.testing.assert_close(stack(x, stack(x)[1]), expected)


@pytest.mark.parametrize(("words", "width", "tokens"), [(3, 1, 32), (131, 7, 70), (50_001, 8, 40)])
def test_the_softmax_equals_one_in_64_bits(build, words, width, tokens):
    h, weight, bias = torch.randn(tokens, width), torch.randn(words, width), torch.randn(words)
    bias[0] = IMPOSSIBLE
    targets = torch.randint(1, words, (tokens,))
    for scale in (1, 100):  # the second is out of its range, and is left to the plain twin
        logits = scale * h.double() @ weight.double().T + bias
        target_logits = logits[range(tokens), targets].float()
        assert (softmax.log_probs(scale * h, weight, bias, target_logits) is None) == (scale > 1)
        torch.testing.assert_close(
            target_log_probs(scale * h, weight, bias, targets).double(),
            -functional.cross_entropy(logits, targets, reduction="none"),
            atol=1e-5 * scale,
            rtol=0,
        )


@pytest.mark.parametrize(("order", "rows"), [(1, 1), (2, 2), (3, 37), (6, 500)])
def test_the_same_lookup_rows_are_found(build, order, rows):
    ids = torch.randint(4, (40, 9))
    ids[: order - 1, :3] = -1
    places = torch.from_numpy(lookup.place_values(4, order))
    keys = lookup.keys_of(ids.unfold(0, order, 1).flip(-1), places).contiguous()
    listed = torch.cat([keys.new_zeros(1), keys[keys > 0].unique()[::2]])[:rows]
    for known in (listed, torch.cat([listed, torch.full((3,), lookup.UNUSED)])):
        expected = lookup.rows_of(keys, known, torch.searchsorted)
        assert torch.equal(find_rows(ids, places, known), expected)


def test_normalising_equals_rms_norm():
    x = torch.randn(3, 4, 5).double()
    x[0, 0] = 0
    x.requires_grad_()
    results = normalised(x), functional.rms_norm(x, (5,), eps=NORM_EPSILON)
    torch.testing.assert_close(*[(y, torch.autograd.grad(y.sin().sum(), x)) for y in results])


def test_training_gives_the_same_without_the_c_code(cli, monkeypatch):
    flags = ["--epochs", 1, "--hidden", 32, "--lookup-rows", 200, "--precision", "fp32", "--json"]
    flags += ["--sequence", "stream", "--batch-size", 16, "--bptt", 8]
    usual = cli("train", ENGLISH, *flags).json["valid_perplexity"]
    monkeypatch.setenv("RNNLM_NO_COMPILED", "1")
    forget_the_library()
    assert cli("train", ENGLISH, *flags).json["valid_perplexity"] == pytest.approx(usual, rel=2e-3)
    assert not compiled.library()
