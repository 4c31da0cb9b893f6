"""What any potential must obey, on every back end and for every kind of operator."""

import numpy as np
import pytest
from ase import Atoms
from ase.stress import full_3x3_to_voigt_6_stress, voigt_6_to_full_3x3_stress
from backends import ALL, FAST, REFERENCE, assert_repeats, assert_same, compute, disordered, model_of, shared_engine
from synthetic import CUTOFF, STYLES, random_rotation

pytestmark = pytest.mark.parametrize("style", STYLES)
on_all = pytest.mark.parametrize("backend", ALL)


@pytest.fixture
def engine(backend, style):
    return shared_engine(backend, style)


@pytest.mark.parametrize("backend", FAST)
@pytest.mark.parametrize("pbc", [(1, 1, 1), (1, 0, 1), (0, 0, 0)])
def test_fast_back_ends_equal_the_reference(engine, backend, style, pbc):
    atoms = disordered((3, 2, 3), pbc=pbc)
    expected = compute(shared_engine(REFERENCE, style), atoms)
    assert np.abs(expected.forces).max() > 0.1
    assert_same(compute(engine, atoms), expected, backend.tolerance)


@pytest.mark.parametrize("backend", FAST)
def test_every_distance_has_the_models_own_value(engine, backend, style):
    for distance in [*np.geomspace(0.02, CUTOFF, 25), 3.5 - 1e-9, 3.5, 3.5 + 1e-9]:
        dimer = Atoms("OTi", [[0, 0, 0], np.array([2, 3, 6]) / 7 * distance])
        # The angular part of a force divides by the distance, and so does its rounding.
        tolerance = backend.tolerance / min(distance, 1)
        assert_same(compute(engine, dimer), compute(shared_engine(REFERENCE, style), dimer), tolerance)


@on_all
@pytest.mark.parametrize("handedness", [1, -1], ids=["rotation", "reflection"])
def test_rotation_and_reflection(engine, backend, handedness):
    atoms = disordered()
    before = compute(engine, atoms)
    matrix = handedness * random_rotation(np.random.default_rng(1))
    atoms.set_cell(atoms.cell.array @ matrix, scale_atoms=True)
    after = compute(engine, atoms)
    virial = full_3x3_to_voigt_6_stress(matrix.T @ voigt_6_to_full_3x3_stress(before.virial) @ matrix)
    np.testing.assert_allclose(after.energies, before.energies, rtol=0, atol=backend.tolerance)
    np.testing.assert_allclose(after.forces, before.forces @ matrix, rtol=0, atol=backend.tolerance)
    np.testing.assert_allclose(after.virial, virial, rtol=0, atol=backend.tolerance * len(atoms))


@on_all
@pytest.mark.parametrize("pbc", [True, False])
def test_translation_by_ten_thousand_angstrom(engine, backend, pbc):
    atoms = disordered(pbc=pbc)
    before = compute(engine, atoms)
    atoms.translate([10_000.3, -9_999.1, 5_000.7])
    assert_same(compute(engine, atoms), before, backend.tolerance)
    np.testing.assert_allclose(before.forces.sum(axis=0), 0, atol=1e-12)


@on_all
def test_permutation(engine, backend):
    atoms = disordered()
    order = np.random.default_rng(2).permutation(len(atoms))
    before, after = compute(engine, atoms), compute(engine, atoms[order])
    for name in ("energies", "forces", "virials"):
        np.testing.assert_allclose(getattr(after, name), getattr(before, name)[order], rtol=0, atol=backend.tolerance)


def slope_and_error(energy_at, backend):
    """A five-point derivative, and what its step and the energy's rounding allow."""
    step, error = (4e-3, 2e-3) if backend.dtype == "float32" else (2e-5, 1e-7)
    near, far = (energy_at(k * step) - energy_at(-k * step) for k in (1, 2))
    return (8 * near - far) / (12 * step), error


@on_all
def test_forces_by_finite_differences(engine, backend):
    atoms = disordered()
    forces = compute(engine, atoms).forces
    random = np.random.default_rng(3).normal(size=(2, *forces.shape))
    for direction in (forces, *random):
        unit = direction / np.linalg.norm(direction)

        def energy_at(step, unit=unit):
            moved = atoms.copy()
            moved.positions += step * unit
            return compute(engine, moved).energy

        slope, error = slope_and_error(energy_at, backend)
        assert slope == pytest.approx(-np.vdot(forces, unit), abs=error)


@on_all
def test_stress_by_finite_differences(engine, backend):
    atoms = disordered()
    result = compute(engine, atoms)
    np.testing.assert_allclose(result.virials.sum(axis=0), result.virial, rtol=0, atol=1e-10)
    for component, unit in enumerate(np.eye(6)):
        # A quarter, so that bonds change by about as much as in the test of the forces.
        strain = voigt_6_to_full_3x3_stress(unit) / (4 if component < 3 else 8)

        def energy_at(step, strain=strain):
            strained = atoms.copy()
            strained.set_cell(atoms.cell.array @ (np.eye(3) + step * strain), scale_atoms=True)
            return compute(engine, strained).energy

        slope, error = slope_and_error(energy_at, backend)
        assert slope == pytest.approx(result.virial[component] / 4, abs=error)


@on_all
def test_supercell_against_cell(engine, backend):
    atoms = disordered((1, 1, 3))
    assert_repeats(compute(engine, atoms.repeat((4, 2, 1))), compute(engine, atoms), backend.tolerance)


@on_all
def test_smoothness_at_the_cutoff(engine, backend):
    def with_third_atom_at(distance):
        return compute(engine, Atoms("OTiSr", [[-1.2, 1.3, 0], [0, 0, 0], [distance, 0, 0]]))

    outside = with_third_atom_at(CUTOFF + 0.1)
    assert np.abs(with_third_atom_at(CUTOFF - 0.6).forces[2]).max() > 1e-4
    assert not outside.forces[2].any()
    for gap in (0, 1e-12, 1e-7, 1e-4):
        inside = with_third_atom_at(CUTOFF - gap)
        assert inside.energy == pytest.approx(outside.energy, abs=backend.tolerance + 100 * gap**2)
        np.testing.assert_allclose(inside.forces, outside.forces, rtol=0, atol=backend.tolerance + 100 * gap)


@on_all
def test_atoms_without_neighbours(engine, backend, style):
    alone = compute(shared_engine(REFERENCE, style), Atoms("Sr"))
    assert_same(compute(engine, Atoms("Sr")), alone, backend.tolerance)
    result = compute(engine, Atoms("OTiSr", [[0, 0, 0], [0, 1.8, 0], [0, 0, 50]]))
    assert result.energies[2] == pytest.approx(alone.energy, abs=backend.tolerance)
    assert not result.forces[2].any()


@on_all
def test_a_reused_list_against_a_fresh_one_while_atoms_and_cell_move(engine, backend, style):
    rng = np.random.default_rng(4)
    atoms, steps = disordered(), 24
    velocities, strain_rate = rng.normal(0, 0.01, (len(atoms), 3)), rng.normal(0, 0.002, (3, 3)) - 0.003 * np.eye(3)
    moving = backend.engine(model_of(style))
    for _ in range(steps):
        atoms.positions += velocities
        atoms.set_cell(atoms.cell.array @ (np.eye(3) + strain_rate), scale_atoms=True)
        compute(engine, Atoms("H"))  # makes the shared engine start afresh
        assert_same(compute(moving, atoms), compute(engine, atoms), backend.tolerance)
    assert 1 < moving.list_builds < steps / 3
