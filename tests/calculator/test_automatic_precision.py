"""With no dtype, the calculator is right for finite differences and tight minimisations, and float32 elsewhere."""

import numpy as np
import pytest
from ase import units
from ase.build import molecule
from ase.md.langevin import Langevin
from ase.md.verlet import VelocityVerlet
from ase.optimize import BFGS, FIRE, LBFGSLineSearch
from calculator_helpers import DEVICES, exact, perovskite
from synthetic import write_model

from freshet import FreshetCalculator, _core


@pytest.fixture
def precisions(monkeypatch):
    """Of each call that reaches the core."""
    calls, compute = [], _core.Engine.compute

    def noted(engine, *arrays, virials=False, **options):
        calls.append(64 if "float64" in engine.description else 32)
        return compute(engine, *arrays, virials=virials, **options)

    monkeypatch.setattr(_core.Engine, "compute", noted)
    return calls


def moved(atoms, displacement):
    copy = atoms.copy()
    copy.positions += displacement
    return copy


def one_coordinate(atoms, index):
    return np.eye(atoms.positions.size)[index].reshape(-1, 3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("step", [1e-7, 1e-5, 1e-3])
@pytest.mark.parametrize("name", ["energy", "forces", "stress", "energies"])
def test_one_sided_and_central_differences_are_those_of_float64(small_model, device, step, name):
    atoms = perovskite()

    def slopes(calculator):
        centre, rows = calculator.get_property(name, atoms), []
        for index in (0, 4, 17):
            plus, minus = (
                calculator.get_property(name, moved(atoms, sign * step * one_coordinate(atoms, index)))
                for sign in (1, -1)
            )
            rows += [(plus - centre) / step, (plus - minus) / (2 * step)]
        return np.array(rows)

    right = slopes(exact(small_model))
    np.testing.assert_allclose(slopes(FreshetCalculator(small_model, device)), right, atol=1e-4 * np.abs(right).max())


def test_a_difference_along_a_mode_that_starts_off_centre(small_model):
    atoms = perovskite()
    mode = 1e-5 * np.random.default_rng(0).normal(size=(len(atoms), 3))
    got, right = (
        calculator.get_forces(moved(atoms, mode)) - calculator.get_forces(moved(atoms, -mode))
        for calculator in (FreshetCalculator(small_model, "cpu"), exact(small_model))
    )
    np.testing.assert_allclose(got, right, atol=1e-6 * np.abs(right).max())


@pytest.mark.parametrize("committee", [False, True])
@pytest.mark.parametrize("strain", [1e-6, 3e-4])
def test_the_numerical_stress_is_the_stress(small_model, tmp_path, committee, strain):
    model = [small_model, write_model(tmp_path / "other.freshet", seed=5)] if committee else small_model
    atoms, calculator = perovskite(), FreshetCalculator(model, "cpu")

    def energy(amount):
        strained = atoms.copy()
        strained.set_cell(atoms.cell.array @ np.diag([1, 1 + amount, 1]), scale_atoms=True)
        return calculator.get_potential_energy(strained)

    slope = (energy(strain) - energy(-strain)) / (2 * strain) / atoms.get_volume()
    assert slope == pytest.approx(exact(model).get_stress(atoms)[1], rel=1e-4)


def test_the_parts_still_sum_to_the_totals(small_model):
    atoms, calculator = perovskite(), FreshetCalculator(small_model, "cpu")
    calculator.get_forces(atoms)
    atoms.rattle(1e-5)
    stresses, energies = calculator.get_stresses(atoms), calculator.get_potential_energies(atoms)
    np.testing.assert_allclose(stresses.sum(axis=0), calculator.get_stress(atoms), atol=1e-13)
    assert energies.sum() == pytest.approx(calculator.get_potential_energy(atoms), abs=1e-10)


@pytest.mark.upstream
@pytest.mark.parametrize(("optimizer", "fmax"), [(LBFGSLineSearch, 1e-4), (BFGS, 1e-8), (FIRE, 1e-7)])
def test_a_tight_minimisation_ends_at_the_true_minimum(optimizer, fmax):
    atoms = molecule("CH3OH")
    atoms.rattle(0.03, seed=1)
    atoms.calc = FreshetCalculator("7net-0", "cpu")
    assert optimizer(atoms, logfile=None).run(fmax, 3000)
    assert np.linalg.norm(exact("7net-0").get_forces(atoms), axis=1).max() < 1.1 * fmax


@pytest.mark.parametrize("thermostat", [False, True])
def test_dynamics_stays_in_float32_however_cold(small_model, precisions, thermostat):
    atoms = perovskite(rattle=0)
    atoms.calc = FreshetCalculator(small_model, "cpu")
    spread = np.sqrt(atoms.get_masses() * 5 * units.kB)[:, None]
    atoms.set_momenta(spread * np.random.default_rng(0).normal(size=(len(atoms), 3)))
    step = 0.5 * units.fs
    friction = {"temperature_K": 5, "friction": 0.01, "fixcm": False, "rng": np.random.default_rng(0)}
    (Langevin(atoms, step, **friction) if thermostat else VelocityVerlet(atoms, step)).run(10)
    assert set(precisions) == {32}


def test_ordinary_moves_stay_in_float32_and_return_to_it(small_model, precisions):
    atoms, calculator = perovskite(), FreshetCalculator(small_model, "cpu")
    for seed, size in enumerate([0.1, 0.002, 0.002, 1e-6, 0.01]):
        atoms.rattle(size, seed=seed)
        calculator.get_forces(atoms)
    calculator.get_stresses(atoms)
    assert precisions == [32, 32, 32, 64, 64, 32, 32]


@pytest.mark.parametrize(
    ("options", "bits"), [({"dtype": "float32"}, 32), ({"dtype": "float64"}, 64), ({"deterministic": True}, 32)]
)
def test_a_choice_is_obeyed(small_model, precisions, options, bits):
    atoms, calculator = perovskite(), FreshetCalculator(small_model, "cpu", **options)
    for _ in range(2):
        atoms.rattle(1e-6)
        calculator.get_forces(atoms)
    assert precisions == [bits, bits]


def test_a_structure_that_fits_only_in_float32_still_runs(small_model, monkeypatch):
    compute = _core.Engine.compute

    def limited(engine, *arrays, virials=False, **options):
        if "float64" in engine.description:
            raise MemoryError("Out of memory.")
        return compute(engine, *arrays, virials=virials, **options)

    atoms, calculator = perovskite(), FreshetCalculator(small_model, "cpu")
    forces = calculator.get_forces(atoms)
    monkeypatch.setattr(_core.Engine, "compute", limited)
    atoms.rattle(1e-7)
    with pytest.warns(RuntimeWarning, match="does not fit"):
        np.testing.assert_allclose(calculator.get_forces(atoms), forces, atol=1e-4)
