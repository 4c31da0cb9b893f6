"""Models whose weights depend on each structure's composition, charge and spin, in the front ends."""

import numpy as np
import pytest
from ase.md.verlet import VelocityVerlet
from ase.units import fs
from calculator_helpers import DEVICES
from fairchem_fixtures import assert_agrees, cases, written

import freshet
from freshet import FreshetCalculator, StructureError
from freshet.cli import main


def options(device, head="omol"):
    return {"head": head, "device": device, "dtype": "float64"}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("variant", ["uma_s_1p2", "some_experts"])
def test_each_structure_of_a_batch_has_its_own_experts(variant, device, tmp_path):
    own = cases(variant, "omol")
    own += own[3:5]
    results = freshet.evaluate([atoms for _, atoms, _ in own], written(variant, tmp_path), **options(device))
    for result, (_, _, expected) in zip(results, own, strict=True):
        assert_agrees(result.atoms.calc, result.atoms, expected)


def test_a_batch_shrinks_until_its_merged_weights_fit(tmp_path, monkeypatch):
    _, molecule, _ = cases("uma_s_1p1", "omat")[4]
    structures = [molecule.copy() for _ in range(38)]
    for number, atoms in enumerate(structures, 1):
        atoms.numbers[0] = number
    path = written("uma_s_1p1", tmp_path)
    expected = [result.energy for result in freshet.evaluate(structures, path, **options("cpu", "omat"))]
    monkeypatch.setenv("FRESHET_MAX_MEMORY_MB", "20")
    results = freshet.evaluate(structures, path, threads=1, **options("cpu", "omat"))
    np.testing.assert_allclose([result.energy for result in results], expected, rtol=0, atol=1e-10)


def test_a_structure_that_is_refused_fails_alone(tmp_path):
    (_, atoms, expected), path = cases("some_experts")[3], written("some_experts", tmp_path)
    lone, other = freshet.evaluate([atoms[:1], atoms], path, **options("cpu"))
    assert "lone atom" in lone.error
    assert other.energy == pytest.approx(expected["energy"], abs=1e-9)


@pytest.mark.parametrize("device", DEVICES)
def test_replicas_of_different_compositions_move_as_in_ase(device, tmp_path):
    path, starts = written("some_experts", tmp_path), [atoms for _, atoms, _ in cases("some_experts")[3:6]]
    for seed, atoms in enumerate(starts):
        atoms.set_velocities(np.random.default_rng(seed).normal(0, 0.02, (len(atoms), 3)))
    ends = freshet.md([atoms.copy() for atoms in starts], path, 4, ensemble="nve", timestep=0.5, **options(device))
    for atoms, end in zip(starts, ends, strict=True):
        atoms.calc = FreshetCalculator(path, **options("cpu"))
        VelocityVerlet(atoms, 0.5 * fs).run(4)
        np.testing.assert_allclose(end.positions, atoms.positions, rtol=0, atol=1e-9)


def test_a_file_that_is_fixed_at_a_state_mixes_its_experts_for_that(tmp_path):
    _, ion, expected = cases("uma_s_1p2", "omol")[5]
    fixed = tmp_path / "ion.freshet"
    words = ["--head=omol", "--charge=-1", "--spin=2", "-o", str(fixed)]
    assert main(["convert", str(written("uma_s_1p2", tmp_path)), *words]) == 0
    assert_agrees(FreshetCalculator(fixed, "cpu", "float64"), ion, expected)


def test_only_molecules_must_state_an_unpaired_spin(tmp_path):
    (_, radical, expected), path = cases("uma_s_1p1", "omat")[2], written("uma_s_1p1", tmp_path)
    radical.set_initial_magnetic_moments([2, 0, 1])
    assert_agrees(FreshetCalculator(path, **options("cpu", "omat")), radical, expected)
    with pytest.raises(StructureError, match="depends on the spin"):
        FreshetCalculator(path, **options("cpu")).get_potential_energy(radical)
