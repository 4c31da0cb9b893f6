"""SevenNet models in memory: accelerated, fine-tuned, and in the calculator."""

import copy
from unittest import mock

import pytest

pytest.importorskip("sevenn")

import live_models as live
import numpy as np
import torch
from ase import Atoms
from e3nn import nn, o3
from live_models import CRYSTAL, POSITIONS, assert_near, exact
from sevenn.atom_graph_data import AtomGraphData
from sevenn.model_build import build_E3_equivariant_model
from sevenn.scripts.deploy import deploy
from sevenn.train.dataload import unlabeled_atoms_to_graph
from sevenn.util import load_checkpoint
from torch_geometric.data import Batch

from freshet import ModelError
from freshet.torch import accelerate

# isort: split
import generate_sevennet as generate

CLUSTER = Atoms("OHfHO", POSITIONS[:4], cell=[18, 18, 18], pbc=True)
HEAD = "pbe"
WITH_HEADS = {
    "lmax": 1,
    "use_modality": True,
    "_modal_map": {"r2scan": 0, HEAD: 1},
    "_number_of_modalities": 2,
    "use_modal_node_embedding": True,
    "use_modal_self_inter_intro": True,
    "use_modal_self_inter_outro": True,
    "use_modal_output_block": True,
    "use_modal_wise_shift": True,
    "use_modal_wise_scale": False,
    "use_bias_in_linear": True,
    "train_denominator": True,
    "shift": 0.0,
    "scale": 1.0,
    "channel": 3,
    "num_convolution_layer": 4,
}
OTHER_OPTIONS = {
    "lmax": 2,
    "is_parity": False,
    "num_convolution_layer": 2,
    "_normalize_sph": False,
    "cutoff_function": {"cutoff_function_name": "XPLOR", "cutoff_on": 3.1},
    "self_connection_type": "linear",
    "act_radial": "ssp",
    "readout_as_fcn": True,
    "readout_fcn_activation": "relu",
}


@pytest.fixture(autouse=True)
def _settings():
    with live.settings(torch.float32, jit_mode="eager"):
        yield


def run(model, structures=(CRYSTAL, CLUSTER)):
    weights = next(model.parameters())
    graphs = []
    for atoms in structures:
        fields = unlabeled_atoms_to_graph(atoms, model.cutoff)
        graph = AtomGraphData.from_numpy_dict(dict(fields))  # in float32
        graph["edge_vec"], graph["data_modality"] = torch.tensor(fields["edge_vec"], dtype=weights.dtype), HEAD
        graphs.append(graph)
    model.set_is_batch_data(True)
    # sevenn makes its one-hot vectors float32.
    with mock.patch.object(torch.Tensor, "float", lambda tensor: tensor.to(weights.dtype)):
        output = model(Batch.from_data_list(graphs).to(weights.device))
    return output["inferred_total_energy"], output["inferred_force"]


def checkpoint_of(settings):
    configuration = generate.configuration_of({"settings": settings})
    state = generate.lively_state(configuration, CRYSTAL, [HEAD if "_modal_map" in settings else None])
    return {"config": configuration, "model_state_dict": state}


def model_of(checkpoint):
    """In float64, with coupling tensors that have not been rounded."""
    with live.settings(jit_mode="eager"):
        model = build_E3_equivariant_model(copy.deepcopy(checkpoint["config"])).double()
    state = checkpoint["model_state_dict"]
    model.load_state_dict({name: tensor for name, tensor in state.items() if "_w3j_" not in name}, strict=False)
    return model


def features_by_layer(model):
    layers = []

    def note(module, _inputs, data):
        layers.append((data["x"], module.gate.irreps_out))

    hooks = [module.register_forward_hook(note) for name, module in model.named_children() if name.endswith("gate")]
    run(model, [CRYSTAL])
    for hook in hooks:
        hook.remove()
    return layers


def test_a_model_is_accelerated_and_runs_in_the_calculator(device, tmp_path):
    checkpoint = checkpoint_of(WITH_HEADS)
    plain = model_of(checkpoint).to(device)
    model = live.assert_accelerates(plain, run, 4)
    live.assert_copies_and_loads(model, plain, run, 4)
    live.assert_pickle_is_upstreams(model, run, 4)
    torch.save(model, tmp_path / "whole.pth")
    for source in (plain, model, tmp_path / "whole.pth"):
        live.assert_calculator_matches(source, CRYSTAL, run(plain, [CRYSTAL]), device, head=HEAD)
    with pytest.raises(ModelError, match="several heads"):
        exact(plain)

    layers = features_by_layer(plain)
    live.assert_descriptors_match(model, CRYSTAL, layers, head=HEAD)
    torch.save(checkpoint, tmp_path / "checkpoint.pth")
    live.assert_descriptors_match(tmp_path / "checkpoint.pth", CRYSTAL, layers, 1e-6, head=HEAD)


def test_a_model_of_scripted_layers_runs_but_an_export_needs_its_path(tmp_path):
    checkpoint = checkpoint_of(OTHER_OPTIONS | {"lmax": 1, "act_radial": "silu"})
    torch.save(checkpoint, tmp_path / "checkpoint.pth")
    with live.settings(torch.float32, jit_mode="script", optimize_einsums=True), torch.jit.optimized_execution(True):
        model = load_checkpoint(tmp_path / "checkpoint.pth").build_model()
        deploy(tmp_path / "checkpoint.pth", export := str(tmp_path / "deployed_serial.pt"))
    for source in (accelerate(model), export):
        live.assert_descriptors_match(source, CRYSTAL, features_by_layer(model_of(checkpoint)), 1e-5)
    with pytest.raises(ModelError, match="Pass the export's path"):
        exact(torch.jit.load(export))


def test_other_options_and_a_uvw_convolution(device, monkeypatch):
    # The shifted softplus can't be copied.
    monkeypatch.setattr(torch.jit.ScriptFunction, "__deepcopy__", lambda function, _memo: function, raising=False)
    plain = model_of(checkpoint_of(OTHER_OPTIONS))
    layer = getattr(plain, "0_convolution")
    with live.settings(jit_mode="eager"):
        layer.convolution = live.fully_connected(layer.convolution, o3.Irreps("4x0e+4x1e+4x2e"))
        layer.weight_nn = nn.FullyConnectedNet([8, 5, layer.convolution.weight_numel], torch.tanh)
    live.assert_accelerates(plain.to(device), run, 2)
    live.assert_calculator_matches(plain, CRYSTAL, run(plain, [CRYSTAL]), device)

    # A calculator keeps the weights that it was given.
    calculator, forces, descriptors = exact(plain), run(plain, [CRYSTAL])[1], exact(plain).get_descriptors(CRYSTAL)
    for tensor in plain.state_dict().values():
        tensor *= 2
    assert_near(calculator.get_forces(CRYSTAL), forces, 1e-7)
    assert_near(calculator.get_descriptors(CRYSTAL), descriptors, 1e-12)


@pytest.mark.parametrize("atomic_virial", [False, True])
def test_every_output_is_upstreams_and_no_size_is_read_from_a_tensor(atomic_virial, device):
    plain = model_of(checkpoint_of(OTHER_OPTIONS | {"act_radial": "silu"})).to(device).train()
    plain.force_output.use_atomic_virial = atomic_virial
    model, outputs = accelerate(copy.deepcopy(plain)), []
    maxima = []

    def counted_max(tensor):
        maxima.append(tensor)
        return torch.max(tensor)

    for each in (plain, model):
        maxima.clear()
        with (
            each.register_forward_hook(lambda *call: outputs.append(call[2])),
            mock.patch.object(torch.Tensor, "max", counted_max),
        ):
            run(each, [CRYSTAL, Atoms("OHfHO", POSITIONS[:4]), CLUSTER])
        outputs[-1]["inferred_stress"].square().sum().backward()
        assert bool(maxima) == (each is plain)
    theirs, ours = (
        {name: value for name, value in output.items() if torch.is_tensor(value)}
        | {name: value.grad for name, value in each.named_parameters() if value.grad is not None}
        for output, each in zip(outputs, (plain, model), strict=True)
    )
    assert ours.keys() == theirs.keys() and any("atomic_virial" in name for name in ours) == atomic_virial
    for name, tensor in theirs.items():
        assert_near(ours[name], tensor, 1e-10, name)


def test_changed_models_are_refused():
    model = model_of(checkpoint_of(OTHER_OPTIONS | {"lmax": 1}))
    getattr(model, "1_convolution").gain = torch.nn.Parameter(torch.ones(1))
    for use in (accelerate, exact):
        with pytest.raises(ModelError, match=r"1_convolution.*gain"):
            use(model)
    model.delete_module_by_key("1_self_interaction_1")
    with pytest.raises(ModelError, match=r"1_convolution.*not a supported kind"):
        exact(model)


def test_fine_tuning_sevennet_0_follows_upstreams_loss_curve(device):
    plain = load_checkpoint("7net-0").build_model().to(device).train()
    model, curves = accelerate(copy.deepcopy(plain)), []
    live.assert_streams(model, plain, lambda each: run(each, [CRYSTAL[:2]]))
    labels = 0.5 * run(plain, [CLUSTER])[1].detach()
    for each in (plain, model):
        optimiser = torch.optim.Adam(each.parameters(), lr=1e-3)
        curves.append([])
        for _ in range(20):
            optimiser.zero_grad()
            loss = (run(each, [CLUSTER])[1] - labels).square().mean()
            loss.backward()
            optimiser.step()
            curves[-1].append(loss.item())
    assert curves[0][-1] < curves[0][0] / 4, curves
    np.testing.assert_allclose(curves[1], curves[0], rtol=2e-4)
    # The result goes back to upstream, and into the calculator.
    plain.load_state_dict(model.state_dict())
    assert_near(exact(model).get_forces(CLUSTER), run(plain, [CLUSTER])[1], 1e-4)
