"""The quicker forms of e3nn's layers give e3nn's results, and stand back where they might not."""

import copy
import pickle

import pytest
import torch
from convolutions import assert_close
from e3nn import nn, o3
from torch.nn.functional import silu

from freshet.torch import linear
from freshet.torch.layers import layer_patches


@pytest.fixture(autouse=True)
def _float64():
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    yield
    torch.set_default_dtype(before)


def patched(layer, count=1):
    layer = copy.deepcopy(layer)
    patches = list(layer_patches(layer))
    assert len(patches) == count
    for patch in patches:
        patch.apply()
    return layer


def orders(layer, x):
    """The output and three orders of derivatives, by the input and the parameters."""
    variables = [x.clone().requires_grad_(), *layer.parameters()]
    results = latest = [layer(variables[0])]
    for order in range(3):
        loss = sum((each + torch.linspace(1, 2, each.shape[-1], device=x.device)).square().mean() for each in latest)
        latest = torch.autograd.grad(loss, variables, create_graph=order < 2, materialize_grads=True)
        results = [*results, *latest]
    return [each.detach() for each in results]


def compare(plain, device, monkeypatch):
    layer, x = patched(plain.to(device)), torch.randn(6, plain.irreps_in.dim, device=device)
    expected = orders(plain, x)
    monkeypatch.setattr(type(plain), "forward", None)
    with torch.inference_mode():
        assert layer(x[:0]).shape == (0, expected[0].shape[1])
    assert_close(orders(layer, x), expected, torch.float64)


@pytest.mark.parametrize("whole", [True, False], ids=["kronecker", "transposed"])
@pytest.mark.parametrize(
    "irreps, options",
    [
        (("3x0e + 2x1o + 4x1o + 2x2e + 0x1e + 2x0e + 2x3o", "2x1o + 5x0e + 3x0o + 3x2e + 2x1e + 1x0e"), {}),
        (("3x0e + 2x1o", "2x0e + 2x1o + 3x0e"), {"biases": True, "instructions": [(1, 1), (0, 2), (0, 0)]}),
        (("3x1o + 2x1o", "4x1o"), {"path_normalization": "path"}),
    ],
)
def test_linear(irreps, options, whole, device, monkeypatch):
    monkeypatch.setattr(linear, "_is_quicker_whole", lambda *_: whole)
    plain = o3.Linear(*irreps, **options)
    plain.bias.data.normal_()
    compare(plain, device, monkeypatch)


@pytest.mark.parametrize(
    "description",
    [
        ("3x0e", [silu], "2x0e + 3x0e", [silu, silu], "2x1e + 3x2e"),
        ("2x0o + 3x0e", [torch.tanh, torch.nn.SiLU()], "2x0e + 1x0o", [torch.sigmoid, None], "1x2e + 2x1o"),
        ("4x0e", [silu], "", [], ""),
    ],
)
def test_gate(description, device, monkeypatch):
    compare(nn.Gate(*description), device, monkeypatch)


@pytest.mark.parametrize(
    "description", [([0, 1, 2], True, "component"), ([0, 1, 2, 3, 4], False, "integral"), ([3, 1], True, "norm")]
)
def test_harmonics(description, device, monkeypatch):
    compare(o3.SphericalHarmonics(*description), device, monkeypatch)


def test_harmonics_keep_their_precision_where_matrix_products_lose_it(device):
    """e3nn's have no such product, so TF32 and autocast leave them equivariant."""
    plain, x = o3.SphericalHarmonics([0, 1, 2, 3], True, "component"), torch.randn(64, 3, device=device).float()
    layer, before = patched(plain), torch.get_float32_matmul_precision()
    expected = plain(x)
    with torch.autocast(x.device.type):
        torch.testing.assert_close(layer(x), expected)
    torch.set_float32_matmul_precision("medium")
    try:
        torch.testing.assert_close(layer(x), expected)
    finally:
        torch.set_float32_matmul_precision(before)


def test_other_uses_get_upstreams_code():
    plain = o3.Linear("2x0e + 2x1o", "3x1o")
    layer, x, weight = patched(plain), torch.randn(4, 5, 8), torch.randn(6)
    uses = [lambda f: f(x), lambda f: f(x[0], weight), lambda f: torch.func.jacfwd(f)(x[0])]
    assert_close(*([use(each).detach() for use in uses] for each in (layer, plain)), torch.float64)


def test_batched_gradients_pass_through_an_activation():
    plain = nn.Gate("2x0e", [silu], "1x0e", [silu], "1x1o")
    x = torch.randn(2, 6)
    ours, theirs = (
        torch.autograd.functional.hessian(lambda x, f=f: f(x).square().sum(), x, vectorize=True)
        for f in (patched(plain), plain)
    )
    assert_close([ours], [theirs], torch.float64)


def test_a_layer_that_computes_something_else_is_left_alone(monkeypatch):
    patched(o3.Linear("2x0e", "2x0e", f_in=2, f_out=3), count=0)
    patched(nn.Gate("2x0e", [torch.nn.PReLU()], "", [], ""), count=0)
    forward = o3.Linear.forward
    monkeypatch.setattr(o3.Linear, "forward", lambda *arguments: (1 + 1e-9) * forward(*arguments))
    patched(o3.Linear("2x0e", "2x0e"), count=0)


def test_later_changes_are_followed():
    plain = torch.nn.Sequential(o3.Linear("2x0e + 1x1o", "3x0e + 1x1o"), nn.Gate("2x0e", [silu], "0e", [silu], "1o"))
    model, x = patched(plain, count=2), torch.randn(3, 5)
    for each in (model, plain):
        torch.nn.utils.parametrize.register_parametrization(each[0], "weight", torch.nn.Tanh())
    for each in (model, plain):
        with each[1].act_gates.register_forward_hook(lambda *call: 2 * call[2]):
            each.hooked = each(x).detach()
        each[1].act_scalars.acts[0].cst = 3.0
    assert_close(
        [model.hooked, model(x), copy.deepcopy(model)(x)], [plain.hooked, *[plain(x).detach()] * 2], torch.float64
    )
    assert b"freshet" not in pickle.dumps(model[1])
