"""ASE's own tools on top of the calculator."""

import ase.db
import ase.io
import numpy as np
import pytest
from ase.calculators.calculator import all_changes
from ase.calculators.lj import LennardJones
from ase.calculators.mixing import SumCalculator
from ase.constraints import FixAtoms
from ase.filters import FrechetCellFilter
from ase.mep import NEB
from ase.optimize import FIRE
from calculator_helpers import assert_as_fresh, assert_close, exact, perovskite, water

from freshet import FreshetCalculator


@pytest.fixture
def calculator(small_model):
    return exact(small_model)


def test_sum_calculator(calculator, small_model):
    atoms, pairs = perovskite(), LennardJones()
    total = SumCalculator([calculator, pairs])
    for name in ["energy", "forces", "stress", "stresses"]:
        atoms.rattle(0.01)
        expected = exact(small_model).get_property(name, atoms) + pairs.get_property(name, atoms)
        assert_close(total.get_property(name, atoms), expected)


def test_relaxing_the_cell_through_a_filter(calculator, small_model):
    atoms = perovskite()
    atoms.calc = calculator
    energy, volume = atoms.get_potential_energy(), atoms.get_volume()
    FIRE(FrechetCellFilter(atoms), logfile=None, maxstep=0.02).run(fmax=1e-6, steps=10)
    assert atoms.get_potential_energy() < energy
    assert atoms.get_volume() != volume
    assert_as_fresh(calculator, atoms, small_model)


def test_neb_with_a_shared_calculator(calculator, small_model):
    def relaxed_band(calculators):
        images = [perovskite() for _ in calculators]
        images[-1].positions[2] += 0.5
        band = NEB(images, allow_shared_calculator=True, method="improvedtangent")
        band.interpolate()
        for image, own in zip(images, calculators, strict=True):
            image.calc = own
        FIRE(band, logfile=None).run(fmax=1e-6, steps=3)
        return band.get_positions()

    assert_close(relaxed_band([calculator] * 5), relaxed_band([exact(small_model) for _ in range(5)]))


def test_a_constraint_does_not_reach_the_stored_forces(calculator):
    atoms = perovskite()
    atoms.calc = calculator
    atoms.set_constraint(FixAtoms([0]))
    assert not atoms.get_forces()[0].any()
    assert atoms.get_forces(apply_constraint=False)[0].all()


@pytest.mark.parametrize("build", [perovskite, water])
@pytest.mark.parametrize("name", ["saved.traj", "saved.extxyz", "saved.db", "saved.json"])
def test_files_keep_the_results(calculator, tmp_path, name, build):
    atoms = build()
    atoms.calc = calculator
    forces = atoms.get_forces()
    ase.io.write(tmp_path / name, atoms)
    saved = ase.io.read(tmp_path / name)
    assert_close(saved.get_potential_energy(), atoms.get_potential_energy())
    np.testing.assert_allclose(saved.get_forces(), forces, rtol=0, atol=1e-8)  # text has eight decimals
    assert ("stress" in saved.calc.results) == (build is perovskite)


def test_a_database_records_the_model_and_no_stale_result(calculator, small_model, tmp_path):
    atoms = perovskite()
    atoms.calc = calculator
    atoms.get_forces()
    atoms.rattle(0.1)
    database = ase.db.connect(tmp_path / "rows.db")
    row = database.get(database.write(atoms))
    assert row.calculator == "freshet"
    assert row.calculator_parameters["model"] == str(small_model)
    assert "energy" not in row


def test_the_last_structure_is_kept_as_a_copy(calculator):
    atoms = perovskite()
    assert calculator.atoms is None
    calculator.get_forces(atoms)
    atoms.rattle(0.1)
    assert calculator.get_atoms() == perovskite()
    assert calculator.calculation_required(atoms, ["forces"])
    assert not calculator.calculation_required(perovskite(), ["forces", "stress"])


def test_get_properties(calculator):
    atoms = perovskite()
    atoms.calc = calculator
    properties = atoms.get_properties(calculator.implemented_properties)
    assert_close(properties["stresses"].sum(axis=0), properties["stress"])


def test_a_subclass_can_extend_calculate(calculator, small_model):
    class Shifted(FreshetCalculator):
        def calculate(self, atoms=None, properties=None, system_changes=all_changes):
            super().calculate(atoms, properties, system_changes)
            self.results["energy"] += 1

    shifted = Shifted(small_model, device="cpu", dtype="float64")
    assert_close(shifted.get_potential_energy(water()), calculator.get_potential_energy(water()) + 1)
