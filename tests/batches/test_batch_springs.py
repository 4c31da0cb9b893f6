"""Hookean springs in a relaxation."""

import ase.io
import numpy as np
import pytest
from ase.constraints import FixAtoms, Hookean
from ase.optimize import FIRE
from calculator_helpers import DEVICES, assert_close, exact
from md_helpers import argon, constrained, sheared, write_pair_model

import freshet
from freshet.cli import main

EXACT = {"dtype": "float64", "threads": 1, "device": "cpu"}
SPRINGS = [Hookean(0, 7, 2, 3.0), Hookean(1, (5.2, 0.3, 2), 3, 0.1), Hookean(2, (1, 2, 0, -4), 2), Hookean(3, 4, 1, 9)]


@pytest.fixture
def model(tmp_path):
    return write_pair_model(tmp_path / "pair.freshet", 3)


@pytest.mark.parametrize("device", DEVICES)
def test_the_steps_are_ases(model, device):
    atoms = constrained(sheared(argon(5.5)), *SPRINGS, FixAtoms([7]))
    result, _ = freshet.relax(
        [atoms, argon()], model, steps=15, fmax=1e-9, optimizer="fire", **EXACT | {"device": device}
    )
    atoms.calc = exact(model)
    FIRE(atoms, logfile=None).run(fmax=1e-9, steps=15)
    assert_close(result.atoms.positions, atoms.positions)
    assert_close(result.atoms.get_forces(), atoms.get_forces())
    assert result.atoms.get_potential_energy() == pytest.approx(atoms.get_potential_energy(), abs=1e-8)


def test_a_cell_ends_at_the_least_enthalpy_with_the_springs(model):
    start = constrained(sheared(argon(5.0)), *SPRINGS, Hookean(6, (1, 5, 2), 1, 0))
    (result,) = freshet.relax([start], model, cell=True, pressure=2, fmax=1e-5, steps=2000, **EXACT)
    assert result.converged

    def enthalpy(strain):
        atoms = result.atoms.copy()
        atoms.set_cell(atoms.cell @ (np.eye(3) + strain + strain.T), scale_atoms=True)
        atoms.calc = exact(model)
        return atoms.get_potential_energy() + 2 * ase.units.GPa * atoms.get_volume()

    slopes = [(enthalpy(strain) - enthalpy(-strain)) / 4e-5 for strain in 1e-5 * np.eye(9).reshape(9, 3, 3)]
    assert np.abs(slopes).max() < 1e-3
    unbalanced = (result.atoms.get_stress(voigt=False) + 2 * ase.units.GPa * np.eye(3)) * result.atoms.get_volume()
    assert np.abs(unbalanced).max() > 0.05  # so the springs' stress matters here


@pytest.mark.parametrize("name", ["out.traj", "out.xyz"])
def test_the_springs_pass_from_one_command_to_the_next(model, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    start = constrained(argon(5.5), *SPRINGS, FixAtoms([7]))
    start.write("in.traj")
    common = ["--model", str(model), "--device", "cpu", "--dtype", "float64"]
    assert main(["relax", "in.traj", *common, "--fmax", "1e-3", "-o", name]) == 0
    assert main(["md", name, *common, "--steps", "0"]) == 0
    atoms = ase.io.read("md.traj")
    assert len(atoms.constraints) == 5
    assert np.abs(atoms.get_forces()).max() < 1e-3 < np.abs(atoms.get_forces(apply_constraint=False)[:7]).max()
