"""Constraints in batches are applied as ASE applies them, or refused by name."""

import numpy as np
import pytest
import spglib
from ase.build import bulk
from ase.constraints import FixAtoms, FixBondLength, FixCartesian, FixSymmetry, Hookean
from ase.filters import FrechetCellFilter
from ase.optimize import FIRE
from ase.spacegroup import crystal
from batch_helpers import EXACT, sheared
from calculator_helpers import DEVICES, exact, perovskite, water

import freshet

pytestmark = pytest.mark.filterwarnings("ignore:.*OLD_ERROR_HANDLING")


class Labelled(FixAtoms):
    label = "substrate"


class Leaky(FixAtoms):
    def adjust_forces(self, atoms, forces):
        forces[self.index] /= 2


class Pulling(FixCartesian):
    def adjust_stress(self, atoms, stress):
        stress += 1


def symmetric(atoms, *others):
    atoms.constraints = [FixSymmetry(atoms), *others]
    return atoms


def wurtzite(*others):
    """Turned, so that Cartesian and scaled rotations differ in every way."""
    atoms = bulk("TiO", "wurtzite", a=3.3, c=5.2, u=0.36)
    atoms.rotate(25, (1, 2, 3), rotate_cell=True)
    return symmetric(atoms, *others)


def rutile(*others):
    atoms = crystal("TiO", [(0, 0, 0), (0.31, 0.31, 0)], spacegroup=136, cellpar=[4.6, 4.6, 3.0, 90, 90, 90])
    return symmetric(atoms, *others)


def partly_fixed():
    atoms = sheared()
    atoms.constraints = [Labelled([0]), FixCartesian([1, -1], (True, False, False)), FixCartesian(1, (0, 0, 1))]
    return atoms


def space_group(atoms):
    return spglib.get_spacegroup((atoms.cell.array, atoms.get_scaled_positions(), atoms.numbers), 1e-8)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("cell", [False, True])
def test_constrained_steps_are_ases(small_model, device, cell):
    structures = [partly_fixed(), wurtzite(), wurtzite(FixAtoms([0, 2])), symmetric(bulk("SrO", "rocksalt", a=5))]
    options = {
        "fmax": 1e-6,
        "cell": cell,
        "steps": 3,
        "optimizer": "fire",
        "device": device,
        "dtype": "float64",
        "threads": 1,
    }
    for atoms, result in zip(structures, freshet.relax(structures, small_model, **options), strict=True):
        assert list(map(type, result.atoms.constraints)) == list(map(type, atoms.constraints))
        atoms.calc = exact(small_model, threads=1)
        FIRE(FrechetCellFilter(atoms) if cell else atoms, logfile=None).run(fmax=1e-6, steps=3)
        np.testing.assert_allclose(result.atoms.positions, atoms.positions, atol=1e-7)
        np.testing.assert_allclose(result.atoms.cell, atoms.cell, atol=1e-7)


def test_symmetry_survives_float32_noise(small_model):
    (result,) = freshet.relax(wurtzite(), small_model, fmax=0, cell=True, steps=20, device="cpu", threads=1)
    assert result.steps == 20
    assert space_group(result.atoms) == space_group(wurtzite()) == "P6_3mc (186)"


@pytest.mark.parametrize(
    "constraint",
    [FixBondLength(0, 1), Hookean(0, 3, 5.0, 0.5), Leaky([0]), Pulling([0]), FixAtoms([3])],
    ids=lambda constraint: type(constraint).__name__,
)
def test_a_constraint_that_cant_be_applied_is_named(small_model, constraint):
    atoms = water()
    atoms.constraints = [constraint]
    refused, other = freshet.relax([atoms, water()], small_model, steps=1, **EXACT)
    assert type(constraint).__name__ in refused.error
    assert (refused.atoms, other.error) == (atoms, None)


def test_a_single_point_keeps_constraints_but_refuses_one_with_an_energy(small_model):
    bonded, sprung = water(), water()
    bonded.constraints, sprung.constraints = [FixBondLength(0, 1)], [Hookean(0, 1, 5.0, 0.5)]
    kept, refused = freshet.evaluate([bonded, sprung], small_model, **EXACT)
    bonded.calc = exact(small_model, threads=1)
    np.testing.assert_allclose(kept.atoms.get_forces(), bonded.get_forces(), atol=1e-9)
    assert "Hookean" in refused.error


def test_a_mask_must_agree_with_the_symmetry(small_model):
    hexagonal = symmetric(bulk("TiO", "wurtzite", a=3.3, c=5.2))
    cubic = symmetric(perovskite((1, 1, 1), rattle=0))
    results = freshet.relax([hexagonal, cubic], small_model, cell=True, steps=3, mask=[1, 1, 0, 0, 0, 0], **EXACT)
    assert results[0].error is None
    assert results[0].atoms.cell[2, 2] == pytest.approx(hexagonal.cell[2, 2], abs=1e-10)
    assert "mask" in results[1].error


def test_fixed_coordinates_must_agree_with_the_symmetry(small_model):
    oxygen = [2, 3, 4, 5]
    agreeing = [FixAtoms(oxygen), FixCartesian(oxygen, (0, 0, 1)), FixAtoms([0])]
    clashing = [FixAtoms([2]), FixCartesian(oxygen, (1, 0, 0))]
    results = freshet.relax(map(rutile, agreeing + clashing), small_model, steps=1, **EXACT)
    assert [result.error for result in results[:3]] == [None] * 3
    assert all("fixed to some that are free" in result.error for result in results[3:])


def test_a_symmetry_that_the_structure_has_lost_is_refused(small_model):
    moved, strained, doped, shortened, shifted = (rutile() for _ in range(5))
    moved.positions[2, 2] += 0.2
    strained.cell[0, 0] *= 1.01
    doped.numbers[2] = 1
    shortened.arrays = {name: array[:5] for name, array in shortened.arrays.items()}
    shifted.positions += 0.3
    *lost, kept = freshet.relax([moved, strained, doped, shortened, shifted], small_model, steps=1, **EXACT)
    assert all("Set the constraint last" in result.error for result in lost)
    assert kept.error is None
