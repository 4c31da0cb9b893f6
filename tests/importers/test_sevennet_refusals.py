"""What the SevenNet importer doesn't understand is refused by name. The cases are real files with one change."""

import re

import numpy as np
import pytest
from fake_archives import archive_of
from sevennet_fixtures import checkpoint, export, generated_folder

from freshet import FreshetCalculator
from freshet.errors import ModelError
from freshet.graph.model_file import serialise
from freshet.importers import sevennet
from freshet.importers.archive import Archive

pytestmark = pytest.mark.upstream

MODEL = "like-sevennet-0"
COUPLING = "1_convolution.convolution._compiled_main_left_right._w3j_1_1_1"


@pytest.mark.parametrize("part", [0, 1])
def test_a_part_of_a_parallel_export(part):
    with pytest.raises(ModelError, match=r"parallel export.*checkpoint.*deployed_serial\.pt"):
        FreshetCalculator(generated_folder() / "relu-readout" / f"deployed_parallel_{part}.pt", device="reference")


@pytest.mark.parametrize("file", [checkpoint, export])
def test_an_activation_that_the_graph_lacks(file):
    with pytest.raises(ModelError, match="activation 'elu'"):
        FreshetCalculator(file("elu-radial"), device="reference")


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        ("1_attention.weight", np.ones(3), "doesn't understand"),
        ("1_convolution.weight_nn.layer3.weight", np.ones((3, 3)), "doesn't understand"),
        ("1_self_interaction_1.linear.weight", None, "lacks"),
        (COUPLING, None, "lacks"),
        ("1_self_interaction_1.linear.weight", np.ones(7), "shape"),
        ("1_self_interaction_1.linear.bias", np.ones(6), "shape"),
        ("1_equivariant_gate.gate.mul.weight", np.ones(6), "shape"),
        ("rescale_atomic_energy.shift", np.array([0.0, np.nan, 0.0]), "not finite"),
        ("0_convolution.denominator", np.zeros(1), "zero"),
    ],
)
def test_a_checkpoint_with_an_odd_tensor(name, tensor, message):
    archive = Archive(checkpoint(MODEL).read_bytes())
    archive.data["model_state_dict"][name] = tensor
    if tensor is None:
        del archive.data["model_state_dict"][name]
    with pytest.raises(ModelError, match=message) as refusal:
        sevennet.import_graph(archive, None)
    assert name in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "value", "named"),
    [
        ("interaction_type", "mace", "interaction_type"),
        ("self_connection_type", "none", "self_connection_type"),
        ("optimize_by_reduce", False, "optimize_by_reduce"),
        ("radial_basis", {"radial_basis_name": "gaussian"}, "gaussian"),
        ("radial_basis", {"radial_basis_name": "bessel", "stretch": 2}, "stretch"),
        ("cutoff_function", {"cutoff_function_name": "cosine"}, "cosine"),
        ("cutoff", -1.0, "cutoff"),
        ("version", None, "version"),
        ("_type_map", {8: 0, 72: 0, 1: 2}, "_type_map"),
        ("irreps_manual", ["6x0e", "4x1e+6x0e", "6x0e", "6x0e"], "irreps_manual"),
        ("irreps_manual", ["6x0e", "six scalars", "6x0e", "6x0e"], "six scalars"),
        ("act_radial", "relu", "'relu' in a radial network"),
    ],
)
def test_a_checkpoint_with_an_odd_setting(name, value, named):
    archive = Archive(checkpoint(MODEL).read_bytes())
    archive.data["config"][name] = value
    with pytest.raises(ModelError, match=named):
        sevennet.import_graph(archive, None)


def edited_export(member_ending, old, new, variant=MODEL):
    """With the first `old` in one member replaced."""
    archive = Archive(export(variant).read_bytes())
    members = {name: archive.read(name) for name in archive.names}
    (name,) = [name for name in members if name.endswith(member_ending)]
    assert old.encode() in members[name]
    members[name] = members[name].replace(old.encode(), new.encode(), 1)
    return Archive(archive_of(members))


def before(line, added):
    return line, f"{added}\n    {line}"


SUM = 'sc_temp = input["self_cont_tmp"]'


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("torch.sin(", "torch.cos(", "torch.cos"),
        ("torch.silu(", "torch.gelu(", "torch.gelu"),
        ('"sum")', '"amax")', "amax"),
        ("torch.lt(r, 3.1", "torch.lt(r, 2.1", "a convolution"),
        ("1.7320508075688772", "-1.7320508075688772", "a convolution"),
        ('input["edge_index"], 0, 1)', 'input["edge_index"], 0, 0)', "a convolution"),
        (SUM, 'sc_temp = torch.mul(input["self_cont_tmp"], 1.000001)', "the sum of two linear maps"),
        ('torch.sum(input["atomic_energy"])', 'torch.sum(torch.abs(input["atomic_energy"]))', "the sum of the atoms"),
        (*before(SUM, 'torch._set_item(input, "x", torch.tanh(input["x"]))'), "the sum with the self-connection"),
        (*before(SUM, 'if torch.gt(torch.sum(input["x"]), 1e9):\n      pass'), "a branch on a tensor's values"),
        (*before(SUM, "for _i in range(1000000000000):\n      pass"), "range(1000000000000)"),
        (*before(SUM, "_z = torch.ones([1000000, 1000000])"), "too large"),
        (*before(SUM, '_z = input["total_charge"]'), "total_charge"),
        (*before("return input", 'torch._set_item(input, "dipole", r)'), "dipole"),
        (*before("return input", 'torch.mul_(input["atomic_energy"], 2.)'), "torch.mul_"),
        ("return input", "return (input", "code is damaged"),
    ],
)
def test_an_export_with_other_code(old, new, message):
    with pytest.raises(ModelError, match=re.escape(message)):
        sevennet.import_graph(edited_export(".py", old, new), None)


@pytest.mark.parametrize(
    "shape",
    [
        "_s = torch.list([0, 1])\n    torch._set_item(_s, 0, 1)",  # torch_scatter's sum, before sevenn 0.9.3
        '_s = torch.size(torch.expand(torch.empty([], device=torch.device("cpu")), [1, 1]))',  # e3nn 0.5.1
    ],
)
def test_older_ways_to_make_a_shape_are_followed(shape):
    changed = f'{shape}\n    sc_temp = torch.mul(input["self_cont_tmp"], _s[0])'
    graphs = (sevennet.import_graph(edited_export(".py", SUM, code), None) for code in (SUM, changed))
    assert len(set(map(serialise, graphs))) == 1


@pytest.mark.parametrize("code", ["open({!r}, 'w')", "r.tofile({!r})", "__import__('pathlib').Path({!r}).touch()"])
def test_an_exports_code_is_never_run(code, tmp_path):
    trace = tmp_path / "trace"
    with pytest.raises(ModelError, match="doesn't understand"):
        sevennet.import_graph(edited_export(".py", *before(SUM, code.format(str(trace)))), None)
    assert not trace.exists()


@pytest.mark.parametrize(
    ("note", "old", "new", "message"),
    [
        ("flashTP", "no", "yes", "FlashTP"),
        ("oeq", "no", "yes", "OpenEquivariance"),
        ("cutoff", "4.0", "four", "cutoff"),
        ("cutoff", "4.0", "4.5", "edge basis"),
        ("chemical_symbols_to_index", "Hf", "Zz", "list of elements"),
    ],
)
def test_an_export_with_other_notes(note, old, new, message):
    with pytest.raises(ModelError, match=message):
        sevennet.import_graph(edited_export(f"extra/{note}", old, new), None)
