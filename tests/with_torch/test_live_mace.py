"""MACE models in memory: accelerated, in the calculator, and with uvw convolutions."""

import copy
import functools
import io
import pickle

import pytest

pytest.importorskip("mace")  # first, since it lets e3nn load its constants on recent torch

import live_models as live
import torch
from e3nn import nn, o3
from e3nn.util import jit
from live_models import assert_near, exact
from mace.calculators import MACECalculator
from mace.modules import blocks, lora, radial

import freshet
from freshet import ModelError
from freshet.torch import accelerate

# isort: split
import generate_mace as generate
from mace_weights import batch_of, enliven

CRYSTAL, MOLECULE = generate.structures()
SMALL = {"correlation": 2, "hidden": "3x0e+3x1o"}


@pytest.fixture(autouse=True)
def _settings():
    with live.settings():
        yield


def run(model, structures=(CRYSTAL, MOLECULE)):
    weights = next(model.parameters())
    batch = {
        name: each.to(weights.device, weights.dtype if each.is_floating_point() else None)
        for name, each in batch_of(model, structures).items()
        if torch.is_tensor(each)
    }
    output = model(batch, training=True)
    return output["energy"], output["forces"]


def lively(model):
    enliven(model, [CRYSTAL, MOLECULE], seed=2)
    for parameter in model.parameters():
        parameter.requires_grad_(parameter.numel() > 0)
    return model


@functools.cache
def _usual_model():
    return lively(generate.build(generate.PLAIN, generate.RESIDUAL, **SMALL))


@pytest.fixture
def plain(_settings):
    return copy.deepcopy(_usual_model())


def test_the_calculator_leaves_torchs_settings_alone(plain):
    def settings():
        return torch.get_default_dtype(), torch.get_num_threads(), torch.is_grad_enabled(), torch.cuda.is_initialized()

    before, random_state = settings(), torch.get_rng_state()
    freshet.FreshetCalculator(plain, "cpu", "float32", threads=3).get_forces(CRYSTAL)
    assert settings() == before
    assert torch.equal(torch.get_rng_state(), random_state)


def test_training_is_upstreams_and_streams(plain, device):
    model = live.assert_accelerates(plain.to(device), run, 2)
    live.assert_streams(model, plain, run)
    for each in zip(run(model, [MOLECULE[-1:]]), run(plain, [MOLECULE[-1:]]), strict=True):  # with no edges
        assert_near(*each, 1e-12)
    live.assert_trains_alike(model.float(), plain.float(), run, 2, 1e-3)


@pytest.mark.parametrize(
    ("first", "later"),
    [
        (generate.DENSITY, generate.DENSITY_RESIDUAL),
        (generate.NON_LINEAR, blocks.RealAgnosticAttResidualInteractionBlock),
    ],
    ids=["density", "non-linear-and-attention"],
)
def test_other_blocks_and_adapters_added_later(first, later, device):
    plain = lively(generate.build(first, later, apply_cutoff=False, max_ell=1, **SMALL)).to(device)
    model = live.assert_accelerates(plain, run, 2)
    for each in (model, plain):
        torch.manual_seed(3)
        lora.inject_lora(each, wrap_equivariant=False)
        for name, parameter in each.named_parameters():
            if "lora" in name:
                torch.nn.init.normal_(parameter, std=0.3)
    live.assert_trains_alike(model, plain, run, 2)


def test_maces_own_hessian_takes_an_accelerated_model(plain):
    ours, theirs = (
        MACECalculator(models=model, default_dtype="float64").get_hessian(MOLECULE[:3])
        for model in (accelerate(copy.deepcopy(plain)), plain)
    )
    assert_near(ours, theirs, 1e-10)


def test_copies_pickles_and_exports(plain):
    model = accelerate(copy.deepcopy(plain))
    live.assert_copies_and_loads(model, plain, run, 2)
    live.assert_pickle_is_upstreams(model, run, 2)
    script = jit.compile(copy.deepcopy(model))
    assert_near(run(script)[1], run(plain)[1], 1e-10)

    content = io.BytesIO()
    torch.jit.save(script, content)
    for source in (plain, model, torch.jit.load(io.BytesIO(content.getvalue()))):
        live.assert_calculator_matches(source, CRYSTAL, run(plain, [CRYSTAL]))


def test_what_cannot_be_accelerated_is_refused_and_left_alone(plain, monkeypatch):
    last = plain.interactions[1]
    with last.conv_tp.register_forward_hook(print), pytest.raises(ModelError, match=r"interactions\.1.*hooks"):
        accelerate(plain)
    for name, part, reason in (
        ("conv_tp", torch.nn.Identity(), r"torch\.Identity in place of e3nn\.TensorProduct"),
        ("conv_tp_weights", nn.FullyConnectedNet([5, 4], torch.tanh, out_act=True), "ends in an activation"),
    ):
        with monkeypatch.context() as patch, pytest.raises(ModelError, match=rf"interactions\.1.*{reason}"):
            patch.setitem(last._modules, name, part)
            accelerate(plain)
    assert not live.convolutions_in(lambda: run(plain))

    accelerate(plain)
    last.conv_tp_weights.append(torch.nn.Tanh())
    with pytest.raises(ValueError, match=r"torch\.Tanh in place of"):
        run(plain)


def test_other_objects_are_refused():
    layer = torch.nn.Linear(1, 1)
    with pytest.raises(ModelError, match="no convolution"):
        accelerate(layer)
    with pytest.raises(ModelError, match="TorchScript"):
        accelerate(torch.jit.script(layer))
    with pytest.raises(TypeError, match="not a str"):
        accelerate("my.model")
    with pytest.raises(ModelError, match=r"the Linear in memory.*not a MACE"):
        exact(layer)
    with pytest.raises(TypeError, match="torch module, not a OrderedDict"):
        exact(layer.state_dict())


def test_the_calculator_refuses_what_it_would_not_see(plain):
    with plain.readouts[0].register_forward_hook(print), pytest.raises(ModelError, match="forward hooks"):
        exact(plain)
    plain.note = lambda: None
    with pytest.raises(ModelError, match=r"torch\.save can't write it"):
        exact(plain)
    plain.readouts[0].forward = torch.tanh
    with pytest.raises(ModelError, match="has been replaced"):
        exact(plain)


def test_batches_and_dynamics_take_a_model(plain, tmp_path):
    options = {"device": "cpu", "dtype": "float64"}
    energy = run(plain, [CRYSTAL])[0].item()
    assert_near(freshet.evaluate(CRYSTAL, plain, **options)[0].energy, energy, 1e-8)
    assert freshet.relax(CRYSTAL, plain, steps=3, **options)[0].energy < energy
    options |= {"timestep": 0.1, "seed": 1}
    freshet.md(CRYSTAL, plain, 2, output=tmp_path / "run", **options)
    resumed = freshet.md(CRYSTAL, plain, 4, output=tmp_path / "run", resume=True, **options)
    assert_near(resumed.positions, freshet.md(CRYSTAL, plain, 4, **options).positions, 1e-9)
    assert_near(resumed.get_forces(), run(plain, [resumed])[1], 1e-7)
    plain.node_embedding.linear.weight.data *= 1.1
    with pytest.raises(freshet.FreshetError, match="another model"):
        freshet.md(CRYSTAL, plain, 6, output=tmp_path / "run", resume=True, **options)


def test_descriptors_are_mace_torchs(plain, tmp_path):
    deep = lively(generate.build(num_interactions=3, max_ell=1, keep_last_layer_irreps=True, **SMALL))
    paths = [tmp_path / "usual.model", tmp_path / "deep.model"]
    for model, path in zip([plain, deep], paths, strict=True):
        torch.save(model, path)
        theirs, ours = MACECalculator(models=model, default_dtype="float64"), exact(path)
        for atoms in (CRYSTAL, MOLECULE):
            for arguments in ((), (False,), (True, 1), (False, 1), (True, 2), (False, 2)):
                assert_near(ours.get_descriptors(atoms, *arguments), theirs.get_descriptors(atoms, *arguments), 1e-8)
    committee = pickle.loads(pickle.dumps(exact([paths[0], deep], dispersion="d3bj", xc="pbe")))
    committee.get_forces(MOLECULE)
    assert_near(committee.get_descriptors()[1], theirs.get_descriptors(MOLECULE), 1e-8)
    with pytest.raises(ValueError, match="num_layers"):
        committee.get_descriptors(num_layers=0)
    stale = exact(paths[0])
    paths[1].replace(paths[0])
    with pytest.raises(ModelError, match="has changed"):
        stale.get_descriptors(CRYSTAL)


def make_fully_connected(block, hidden):
    outputs = block.irreps_out
    block.conv_tp = live.fully_connected(block.conv_tp, outputs, channel_wise=[(0, 1, 1)])
    widths = [block.conv_tp_weights.hs[0], 6, hidden, block.conv_tp.weight_numel]
    if isinstance(block, generate.NON_LINEAR):
        block.conv_tp_weights = radial.RadialMLP(widths)
        block.linear_1 = o3.Linear(outputs, block.linear_1.irreps_out)
    else:
        block.conv_tp_weights = nn.FullyConnectedNet(widths, torch.nn.functional.silu)
        block.linear = o3.Linear(outputs, block.linear.irreps_out)


@pytest.mark.parametrize("hidden", [3, 7], ids=["fewer-hidden-units-than-outputs", "more"])
def test_uvw_convolutions_run_in_the_core(hidden, device, tmp_path, monkeypatch):
    settings = SMALL | {"hidden": "5x0e+5x1o", "apply_cutoff": False, "max_ell": 1 + (hidden > 3)}
    model = generate.build(generate.RESIDUAL, generate.NON_LINEAR, **settings)
    for block in model.interactions:
        make_fully_connected(block, hidden)
    expected = run(lively(model), [CRYSTAL])
    torch.save(model, tmp_path / "uvw.model")
    live.assert_calculator_matches(tmp_path / "uvw.model", CRYSTAL, expected, device)
    # As for a wide model, whose copies take several convolutions.
    monkeypatch.setattr("freshet.importers.e3nn_convolution._MOST_CHANNELS", 10)
    live.assert_calculator_matches(model, CRYSTAL, expected, device)
    live.assert_accelerates(model.to(device), run, 2)
