"""The SevenNet importer against sevenn itself, on published models and on generated ones where every tensor matters."""

import numpy as np
import pytest
from ase import Atoms
from sevennet_fixtures import GENERATED, PUBLISHED, UNREAD, checkpoint, export, structures, upstream_results

from freshet import FreshetCalculator
from freshet.errors import ModelError, StructureError
from freshet.graph.model_file import serialise
from freshet.importers import sevennet
from freshet.importers.archive import Archive

pytestmark = pytest.mark.upstream

# In eV an atom, eV/A and eV/A^3.
FLOAT64 = {"energy": 1e-7, "energies": 1e-6, "forces": 1e-6, "stress": 1e-7}
FLOAT32 = {"energy": 2e-5, "energies": 2e-5, "forces": 2e-4, "stress": 2e-5}

on_each_back_end = pytest.mark.parametrize(
    ("device", "dtype", "tolerances"),
    [
        pytest.param("reference", "float64", FLOAT64, id="reference"),
        pytest.param("cpu", "float64", FLOAT64, id="cpu-float64"),
        pytest.param("cpu", "float32", FLOAT32, id="cpu-float32"),
        pytest.param("cuda", "float64", FLOAT64, id="cuda-float64", marks=pytest.mark.gpu),
        pytest.param("cuda", "float32", FLOAT32, id="cuda-float32", marks=pytest.mark.gpu),
    ],
)


def heads_of(variants):
    return [(name, head) for name, variant in variants.items() for head in variant.get("heads", [None])]


def exports_of(variants):
    return [(name, item.get("heads", [None])[-1]) for name, item in variants.items() if item.get("export", True)]


def disagreements(calculator, expected, tolerances):
    found = []
    for index, structure in enumerate(structures()):
        for name, tolerance in tolerances.items():
            error = np.abs(calculator.get_property(name, structure) - expected[f"{name} {index}"]).max()
            error /= len(structure) if name == "energy" else 1
            if not error <= tolerance:
                found.append(f"{name} of structure {index} is off by {error:.1e}")
    return found


@on_each_back_end
@pytest.mark.parametrize(("variant", "head"), heads_of(GENERATED | UNREAD))
def test_checkpoint(variant, head, device, dtype, tolerances):
    calculator = FreshetCalculator(checkpoint(variant), device=device, dtype=dtype, head=head)
    assert not disagreements(calculator, upstream_results(variant, head), tolerances)


@pytest.mark.parametrize(("device", "dtype"), [("reference", "float64"), ("cpu", "float64"), ("cpu", "float32")])
@pytest.mark.parametrize(("variant", "head"), exports_of(GENERATED | PUBLISHED | UNREAD))
def test_export(variant, head, device, dtype):
    """The results are the checkpoint's. Freezing may rescale weights in float32, which limits the agreement."""
    calculator = FreshetCalculator(export(variant), device=device, dtype=dtype)
    assert not disagreements(calculator, upstream_results(variant, head), FLOAT32)


@on_each_back_end
@pytest.mark.parametrize(("name", "head"), heads_of(PUBLISHED))
def test_published_model(name, head, device, dtype, tolerances):
    calculator = FreshetCalculator(name, device=device, dtype=dtype, head=head)
    assert not disagreements(calculator, upstream_results(name, head), tolerances)


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize("file", [checkpoint, export])
def test_files_of_sevenn_0_9(file, device):
    calculator = FreshetCalculator(file("sevenn-0.9"), device=device)
    assert not disagreements(calculator, upstream_results("sevenn-0.9"), FLOAT32)


def test_a_model_of_the_whole_table_has_no_dummy_element():
    calculator = FreshetCalculator(checkpoint("whole-table"), device="reference")
    assert np.isfinite(calculator.get_potential_energy(Atoms("Og")))
    with pytest.raises(StructureError, match="X"):
        calculator.get_potential_energy(Atoms("X"))


def passes_parity(archive, head, expected, folder, tolerances=FLOAT32):
    path = folder / "model.freshet"
    path.write_bytes(serialise(sevennet.import_graph(archive, head)))
    return not disagreements(FreshetCalculator(path, device="reference"), expected, tolerances)


def degree_sum(name):
    """Of a coupling tensor, and 0 for any other."""
    return sum(map(int, name.partition("_w3j_")[2][::2]))


@pytest.mark.parametrize(("variant", "head"), heads_of(GENERATED))
def test_every_tensor_of_a_checkpoint_matters(variant, head, tmp_path):
    archive, expected = Archive(checkpoint(variant).read_bytes()), upstream_results(variant, head)
    # Among the hundreds of paths of that variant, a few show only in the float64 comparison.
    tolerances = FLOAT64 if variant == "like-mf-ompa" else FLOAT32
    assert passes_parity(archive, head, expected, tmp_path, tolerances)
    state = archive.data["model_state_dict"]
    idle = []
    for name, tensor in dict(state).items():
        if tensor.size and not name.endswith("output_mask"):  # which e3nn never reads
            state[name] = 1.05 * tensor
            if passes_parity(archive, head, expected, tmp_path, tolerances):
                idle.append(name)
            state[name] = tensor
    # Omni's features have the parity of their degree, so sevenn computes the other paths and then drops them.
    dropped = [name for name in state if variant == "like-omni" and degree_sum(name) % 2]
    assert idle == dropped


def test_every_tensor_of_an_export_matters(tmp_path):
    archive, expected = Archive(export("like-sevennet-0").read_bytes()), upstream_results("like-sevennet-0")
    assert passes_parity(archive, None, expected, tmp_path)
    constants = archive.constants
    for index, tensor in enumerate(constants):
        archive.constants = (*constants[:index], np.asarray(1.05 * tensor), *constants[index + 1 :])
        assert not passes_parity(archive, None, expected, tmp_path), f"constant {index}"


def test_heads_are_chosen_by_name():
    path = checkpoint("fidelities")
    with pytest.raises(ModelError, match=r"several heads.*'r2scan', 'pbe'"):
        FreshetCalculator(path, device="reference")
    with pytest.raises(ModelError, match=r"no head 'bpe'.*'r2scan', 'pbe'"):
        FreshetCalculator(path, device="reference", head="bpe")


@pytest.mark.parametrize("file", [checkpoint, export])
def test_a_model_without_heads_takes_none(file):
    with pytest.raises(ModelError, match="has no heads"):
        FreshetCalculator(file("parity"), device="reference", head="pbe")
