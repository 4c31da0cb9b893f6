"""The adapter under the real TorchSim."""

import json
import sys
from pathlib import Path

import ase.io
import numpy as np
import pytest
import synthetic
from batch_helpers import sheared
from calculator_helpers import exact, perovskite, water
from electrostatic import write_electrostatic_model
from fairchem_fixtures import cases, written
from upstream import environments

import freshet

pytestmark = [pytest.mark.upstream, pytest.mark.skipif(sys.version_info < (3, 11), reason="TorchSim needs Python 3.11")]
STRUCTURES = {"crystals": [sheared(), perovskite()], "molecules": [water(), water()[:2]]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The script also runs TorchSim's own validation of a model."""
    folder = tmp_path_factory.mktemp("torchsim")
    for name, structures in STRUCTURES.items():
        ase.io.write(folder / f"{name}.traj", structures)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(synthetic, "ELEMENTS", [1, 6, 8, 12, 14, 22, 26, 38])
        model = synthetic.write_model(folder / "model.freshet")
    synthetic.write_charged_model(folder / "charged.freshet")
    write_electrostatic_model(folder / "long_range.freshet", conserves=True, responds=True)
    ase.io.write(folder / "ions.traj", [water()] * 3)
    written("uma_s_1p2", folder)
    ase.io.write(folder / "uma.traj", [atoms for _, atoms, _ in cases("uma_s_1p2", "omat")[:2]])
    script = Path(environments.__file__).with_name("run_torchsim.py")
    environments.run("sevenn", script, Path(freshet.__file__).parents[1], model, folder)
    return folder


def report(folder):
    return json.loads((folder / "report.json").read_text())


@pytest.mark.parametrize(
    ("case", "name", "tolerance"),
    [
        ("crystals", "crystals", 1e-9),
        ("molecules", "molecules", 1e-9),
        ("long-range crystals", "crystals", 1e-9),
        ("long-range molecules", "molecules", 1e-9),
        ("float32", "crystals", 1e-3),
        ("deepcopy", "crystals", 1e-9),
        ("pickled", "crystals", 1e-9),
    ],
)
def test_the_outputs_are_the_calculators(folder, case, name, tolerance):
    structures = [atoms.copy() for atoms in STRUCTURES[name]]
    for atoms in structures:
        atoms.calc = exact(folder / ("long_range.freshet" if case.startswith("long") else "model.freshet"))
    expected = {
        "energy": [atoms.get_potential_energy() for atoms in structures],
        "forces": np.concatenate([atoms.get_forces() for atoms in structures]),
        "stress": [atoms.get_stress(voigt=False) if atoms.cell.rank else np.zeros((3, 3)) for atoms in structures],
    }
    for quantity, values in expected.items():
        np.testing.assert_allclose(report(folder)[case][quantity], values, atol=tolerance, err_msg=quantity)


def test_torchsim_relaxes_positions_and_cells(folder):
    calculator = exact(folder / "model.freshet")
    for before, after in zip(STRUCTURES["crystals"], ase.io.read(folder / "relaxed.traj", ":"), strict=True):
        assert calculator.get_potential_energy(after) < calculator.get_potential_energy(before)
        assert not np.allclose(after.cell, before.cell)


def test_each_system_has_its_own_charge_and_spin(folder):
    calculator = freshet.FreshetCalculator(folder / "charged.freshet", "cpu", "float64")
    for energy, (charge, spin) in zip(report(folder)["ions"], [(0, 1), (-1, 2), (0, 3)], strict=True):
        atoms = water()
        atoms.info = {"charge": charge, "spin": spin}
        assert energy == pytest.approx(calculator.get_potential_energy(atoms), abs=1e-9)


def test_each_system_has_its_own_experts(folder):
    expected = [results["energy"] for _, _, results in cases("uma_s_1p2", "omat")[:2]]
    assert report(folder)["uma"]["energy"] == pytest.approx(expected, abs=1e-9)


def test_an_error_names_the_system(folder):
    assert report(folder)["error"].startswith("System 1 ")
