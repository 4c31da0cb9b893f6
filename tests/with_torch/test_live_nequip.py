"""NequIP models in memory: accelerated, in the calculator, and with uvw convolutions."""

import copy

import pytest

pytest.importorskip("allegro")  # and with it nequip

import live_models as live
import torch
from allegro.model import AllegroModel
from allegro_fixtures import SMALL
from e3nn import o3
from live_models import CRYSTAL
from nequip.data import AtomicDataDict, from_ase
from nequip.data.transforms import ChemicalSpeciesToAtomTypeMapper, NeighborListTransform
from nequip.model import NequIPGNNModel
from nequip.nn.mlp import ScalarMLPFunction
from nequip.utils.global_state import set_global_state

from freshet import ModelError
from freshet.graph.model_file import deserialise
from freshet.models.loading import load_model
from freshet.torch import accelerate

# isort: split
import generate_nequip as generate

MAPPER = {"model_type_names": generate.ELEMENTS, "chemical_species_to_atom_type_map": {e: e for e in generate.ELEMENTS}}


@pytest.fixture(autouse=True)
def _settings():
    with live.settings(jit_mode="eager"):
        set_global_state()
        yield


def build(**settings):
    small = {"l_max": 1, "num_features": 3, "radial_mlp_width": 6, "type_names": generate.ELEMENTS}
    return NequIPGNNModel(**generate.COMMON | small | {"avg_num_neighbors": 1.0} | settings)


def run(model):
    data = NeighborListTransform(r_max=4.0)(ChemicalSpeciesToAtomTypeMapper(**MAPPER)(from_ase(CRYSTAL)))
    output = model(AtomicDataDict.to_(data, next(model.parameters()).device))
    return output["total_energy"], output["forces"]


def layers_of(model):
    return [module for module in model.modules() if type(module).__name__ == "ConvNetLayer"]


def features_by_layer(model):
    layers = []

    def note(module, _inputs, data):
        layers.append((data["node_features"], module.irreps_out["node_features"]))

    hooks = [layer.register_forward_hook(note) for layer in layers_of(model)]
    run(model)
    for hook in hooks:
        hook.remove()
    return layers


def test_a_model_and_its_package_are_accelerated_and_run_in_the_calculator(device, tmp_path):
    plain = build(num_layers=4, parity=True, convnet_resnet=True, per_edge_type_cutoff={"H": 3.0})
    generate.write_package(plain, MAPPER, tmp_path)
    model = live.assert_accelerates(plain.to(device), run, 4)
    live.assert_streams(model, plain, run)
    live.assert_copies_and_loads(model, plain, run, 4)
    live.assert_pickle_is_upstreams(model, run, 4)
    # Its classes are the package's own copies.
    packaged = torch.package.PackageImporter(tmp_path / "model.nequip.zip").load_pickle("model", "eager_model.pkl")
    live.assert_trains_alike(accelerate(packaged)["sole_model"].to(device), plain, run, 4)

    expected, layers = run(plain), features_by_layer(plain)
    for source in (plain, model, packaged):
        live.assert_calculator_matches(source, CRYSTAL, expected, device)
    for source in (model, tmp_path / "model.nequip.zip"):
        live.assert_descriptors_match(source, CRYSTAL, layers)


def test_float32_with_a_parametrised_radial_network(device):
    plain = build(num_layers=3, parity=False, model_dtype="float32")
    block = layers_of(plain)[1].conv
    block.edge_mlp = ScalarMLPFunction(
        8, block.tp_scatter.tp.weight_numel, 1, 5, bias=True, parametrization="weight_norm"
    )
    torch.nn.init.normal_(block.edge_mlp.float().mlp[-1].bias)
    live.assert_trains_alike(accelerate(copy.deepcopy(plain)).to(device), plain.to(device), run, 3, 1e-4)


def test_uvw_convolutions_and_a_loaded_export(device, tmp_path, monkeypatch):
    plain = build(num_layers=3, l_max=2, parity=False)
    for layer, nonlinearity in zip(layers_of(plain), ("silu", None), strict=False):
        block, outputs = layer.conv, o3.Irreps("2x0e+6x1o+1x2e")
        block.tp_scatter.tp = product = live.fully_connected(block.tp_scatter.tp, outputs)
        block.edge_mlp = ScalarMLPFunction(8, product.weight_numel, 1, 5, nonlinearity)
        block.linear_2 = o3.Linear(outputs, block.linear_2.irreps_out)
    generate.write_package(plain, MAPPER, tmp_path)
    model = live.assert_accelerates(plain.to(device), run, 3)
    expected = run(plain)
    # sevenn imports torch_geometric, which replaces this function with one that can't be exported.
    monkeypatch.setattr(torch, "index_select", torch._C._VariableFunctions.index_select)
    generate.write_export(model.cpu().eval(), tmp_path)
    for source in (tmp_path / "model.nequip.zip", torch.jit.load(tmp_path / "model.nequip.pth")):
        live.assert_calculator_matches(source, CRYSTAL, expected, device)


def test_allegro_runs_in_the_calculator_but_is_not_accelerated():
    model = AllegroModel(**generate.COMMON | SMALL, type_names=generate.ELEMENTS)
    live.assert_calculator_matches(model, CRYSTAL, run(model))
    with pytest.raises(ModelError, match="no convolution"):
        accelerate(model)


def test_the_unit_and_the_types_of_a_live_model_can_be_stated():
    names = {"O": "oxide", "Hf": "metal", "H": "hydride"}
    settings = {"num_layers": 2, "parity": False, "per_type_energy_shifts": -9e5}
    named = build(**settings, type_names=list(names.values()))
    with pytest.raises(ModelError, match="types="):
        load_model(named)
    with pytest.raises(ModelError, match=r"in memory.*energy_unit="):
        load_model(named, types=names)
    stated = load_model(named, types=names, energy_unit="kcal/mol")
    assert (stated.core.elements, stated.upstream_graph().elements) == ([8, 72, 1], [8, 72, 1])
    assert deserialise(stated.content).offsets == pytest.approx(-9e5 * 0.0433641)
