"""What the tests of upstream's models in memory share. A `run` takes a model, and gives its energy and forces."""

import contextlib
import copy
import io
import sys
from pathlib import Path

import numpy as np
import torch
from ase import Atoms
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from freshet import FreshetCalculator
from freshet.torch import Convolution, accelerate

# Its scripts import each other by their bare names.
sys.path.append(str(Path(__file__).parents[1] / "support" / "upstream"))

POSITIONS = [(0, 0, 0), (1.3, 1.4, 0.3), (2.6, 0.3, 1.7), (0.2, 2.9, 2.1), (2.6, 2.9, 3.3)]
CRYSTAL = Atoms("HfOOHO", POSITIONS, cell=[(4.3, 0.2, 0), (0.9, 4.5, 0.3), (-0.4, 0.6, 3.8)], pbc=True)


@contextlib.contextmanager
def settings(dtype=torch.float64, **e3nn_options):
    """Seeded, and without the optimisations of e3nn and TorchScript, which would take most of the time."""
    import e3nn

    old_dtype, old_options = torch.get_default_dtype(), e3nn.get_optimization_defaults()
    torch.set_default_dtype(dtype)
    torch.manual_seed(1)
    e3nn.set_optimization_defaults(**{"optimize_einsums": False} | e3nn_options)
    try:
        with torch.jit.optimized_execution(False):
            yield
    finally:
        torch.set_default_dtype(old_dtype)
        e3nn.set_optimization_defaults(**old_options)


def exact(model, device="cpu", **options):
    return FreshetCalculator(model, device, "float64", **options)


def assert_near(actual, expected, tolerance, name=""):
    """Relative to the largest entry."""
    actual, expected = (each.detach().cpu().numpy() if torch.is_tensor(each) else each for each in (actual, expected))
    assert np.shape(actual) == np.shape(expected), name
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max(), err_msg=name)


def assert_calculator_matches(source, atoms, expected, device="cpu", **options):
    """`expected` is upstream's energy and forces in float64."""
    calculator, (energy, forces) = exact(source, device, **options), expected
    assert forces.abs().max() > 1e-3
    assert_near(calculator.get_potential_energy(atoms), energy.item(), 1e-8)
    assert_near(calculator.get_forces(atoms), forces, 1e-7)
    assert_near(FreshetCalculator(source, device, **options).get_forces(atoms), forces, 5e-5)


def assert_descriptors_match(source, atoms, layers, tolerance=1e-8, **options):
    """`layers` has upstream's features after each layer, with their irreps."""
    calculator = exact(source, **options)
    scalars = [
        features[:, part]
        for features, irreps in layers
        for part, (_, kind) in zip(irreps.slices(), irreps, strict=True)
        if kind.l == 0
    ]
    assert_near(calculator.get_descriptors(atoms), torch.cat(scalars, 1), tolerance)
    assert_near(calculator.get_descriptors(atoms, False), torch.cat([each for each, _ in layers], 1), tolerance)
    assert_near(calculator.get_descriptors(atoms, False, 1), layers[0][0], tolerance)


def convolutions_in(action):
    """Each streaming convolution that runs, with its arguments."""
    calls = []
    with torch.nn.modules.module.register_module_forward_hook(lambda *call: calls.append(call[:2])):
        action()
    return [call for call in calls if isinstance(call[0], Convolution)]


def trained(model, run):
    """The energy, the forces, and each parameter's gradient of a loss on both."""
    model.zero_grad()
    energy, forces = run(model)
    (energy.sum() + (forces - 0.1).square().sum()).backward()
    gradients = {name: each.grad for name, each in model.named_parameters() if each.grad is not None and each.numel()}
    return {"energy": energy, "forces": forces, **gradients}


def assert_trains_alike(model, plain, run, layers, tolerance=1e-10):
    actual, expected = {}, trained(plain, run)
    assert len(convolutions_in(lambda: actual.update(trained(model, run)))) == layers
    assert actual.keys() == expected.keys() and len(expected) > 8
    largest = max(each.abs().max() for each in expected.values())
    for name, tensor in expected.items():
        if tensor.abs().max() > tolerance * largest:
            assert_near(actual[name], tensor, tolerance, name)
        else:  # some vanish by symmetry
            assert (actual[name] - tensor).abs().max() <= tolerance * largest, name


def assert_accelerates(plain, run, layers):
    """Returns an accelerated copy."""
    model = copy.deepcopy(plain.train())
    parameters, keys = list(model.parameters()), list(model.state_dict())
    assert accelerate(accelerate(model)) is model
    assert list(model.state_dict()) == keys
    assert all(new is old for new, old in zip(model.parameters(), parameters, strict=True))
    assert_trains_alike(model, plain, run, layers)
    return model


class _Shapes(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        results = operator(*arguments, **keywords or {})
        self.seen |= {each.shape for each in tree_leaves(results) if torch.is_tensor(each)}
        return results


def assert_streams(model, plain, run):
    """No tensor of a training step has as many numbers for each edge as the widest layer has weights."""
    calls = convolutions_in(lambda: run(model))
    edges, weights = len(calls[0][1][1]), max(convolution.weight_numel for convolution, _ in calls)

    def widest(each):
        with _Shapes() as shapes:
            trained(each, run)
        return max(shape.numel() // edges for shape in shapes.seen if shape[:1] == (edges,))

    assert widest(model) < weights <= widest(plain)


def assert_copies_and_loads(model, plain, run, layers):
    """A deep copy is accelerated and independent, and follows a state dict, even in its coupling tensors' signs."""
    twin, before = copy.deepcopy(model), run(model)[1]
    state = plain.state_dict()
    flipped = next(name for name in state if "_w3j_" in name and "0" not in name.rpartition("_w3j_")[2])
    state[flipped] = -state[flipped]
    state |= {name: 1.1 * each for name, each in plain.named_parameters() if name.endswith("weight")}
    changed = copy.deepcopy(plain)
    for each in (twin, changed):
        each.load_state_dict(state)
    assert_trains_alike(twin, changed, run, layers)
    assert_near(run(model)[1], before, 1e-12)


def assert_pickle_is_upstreams(model, run, layers):
    content = io.BytesIO()
    torch.save(model, content)
    assert b"freshet.torch" not in content.getvalue()
    loaded = torch.load(io.BytesIO(content.getvalue()), weights_only=False)
    assert not convolutions_in(lambda: run(loaded))
    assert_trains_alike(model, loaded, run, layers)


def fully_connected(product, outputs, channel_wise=()):
    """An e3nn product of uvw paths with the same inputs. Those in `channel_wise` are uvu paths."""
    paths = [
        (i, j, k, "uvu" if (i, j, k) in channel_wise else "uvw", True)
        for i, (_, first) in enumerate(product.irreps_in1)
        for j, (_, second) in enumerate(product.irreps_in2)
        for k, (_, third) in enumerate(outputs)
        if third in first * second
    ]
    return type(product)(
        product.irreps_in1, product.irreps_in2, outputs, paths, shared_weights=False, internal_weights=False
    )
