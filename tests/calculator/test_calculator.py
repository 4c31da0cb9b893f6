"""One calculator, many calls."""

import copy
import pickle
import shutil
import weakref

import numpy as np
import pytest
from ase import Atoms
from ase.calculators.calculator import PropertyNotImplementedError
from calculator_helpers import DEVICES, assert_as_fresh, assert_close, exact, perovskite, run_python, water

from freshet import FreshetCalculator, StructureError, _core


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


@pytest.fixture
def atoms(small_model, device):
    atoms = perovskite()
    atoms.calc = exact(small_model, device)
    return atoms


@pytest.fixture
def core_calls(monkeypatch):
    """For each call that reaches the core, whether it asked for per-atom virials."""
    calls, compute = [], _core.Engine.compute

    def counted(engine, *arrays, virials=False, **options):
        calls.append(virials)
        return compute(engine, *arrays, virials=virials, **options)

    monkeypatch.setattr(_core.Engine, "compute", counted)
    return calls


def test_per_atom_values_sum_to_the_totals(atoms):
    assert atoms.get_stresses().shape == (len(atoms), 6)
    assert_close(atoms.get_stresses().sum(axis=0), atoms.get_stress())
    assert_close(atoms.get_potential_energies().sum(), atoms.get_potential_energy())
    assert atoms.get_potential_energy(force_consistent=True) == atoms.get_potential_energy()


@pytest.mark.parametrize("shape", ["crystal", "slab", "left-handed"])
def test_stress_is_the_strain_derivative_over_the_volume(atoms, shape):
    if shape == "slab":
        atoms.pbc = (True, True, False)
        atoms.center(vacuum=3, axis=2)
    elif shape == "left-handed":
        atoms.cell = atoms.cell[[1, 0, 2]]
    cell = atoms.cell.array.copy()
    stress = atoms.get_stress()
    assert np.array_equal(atoms.cell.array, cell)

    def strained_energy(i, j, amount):
        strain = np.eye(3)
        strain[i, j] += amount
        strained = atoms.copy()
        strained.set_cell(cell @ strain, scale_atoms=True)
        return atoms.calc.get_potential_energy(strained)

    voigt = [(0, 0), (1, 1), (2, 2), (1, 2), (0, 2), (0, 1)]
    slopes = np.array([strained_energy(*axes, 1e-6) - strained_energy(*axes, -1e-6) for axes in voigt]) / 2e-6
    np.testing.assert_allclose(stress, slopes / atoms.get_volume(), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("name", ["stress", "stresses"])
@pytest.mark.parametrize(
    ("cell", "pbc"),
    [(None, False), ([4, 4, 0], (True, True, False)), ([(0.1, 0.2, 0.3), (0.4, 0.5, 0.6), (0.7, 0.8, 0.9)], False)],
)
def test_stress_needs_a_volume_but_forces_do_not(small_model, name, cell, pbc):
    atoms = water()
    atoms.set_cell(cell)
    atoms.pbc = pbc
    calculator = exact(small_model)
    forces = calculator.get_forces(atoms)
    with pytest.raises(StructureError, match="no volume") as caught:
        calculator.get_property(name, atoms)
    assert isinstance(caught.value, PropertyNotImplementedError)
    assert_close(calculator.get_forces(atoms), forces)


def test_one_computation_serves_all_but_per_atom_stresses(atoms, core_calls):
    for name in ["energy", "free_energy", "energies", "forces", "stress"]:
        atoms.calc.get_property(name, atoms)
    atoms.set_momenta(np.ones((len(atoms), 3)))
    atoms.get_forces()
    assert core_calls == [False]
    atoms.get_stresses()
    atoms.get_forces()
    assert core_calls == [False, True]


def test_the_smallest_move_is_noticed(atoms):
    atoms.get_forces()
    assert atoms.calc.check_state(atoms) == []
    atoms.positions[0, 0] = np.nextafter(atoms.positions[0, 0], 1)
    assert atoms.calc.check_state(atoms) == ["positions"]


CHANGES = {
    "move": lambda atoms: atoms.positions.__setitem__(0, (0.3, 0.2, 0.1)),
    "swap elements": lambda atoms: atoms.numbers.__setitem__([0, 1], atoms.numbers[[1, 0]]),
    "new element": lambda atoms: atoms.numbers.__setitem__(2, 1),
    "add an atom": lambda atoms: atoms.extend(Atoms("H", [(1, 1, 1)])),
    "remove an atom": lambda atoms: atoms.pop(),
    "periodicity": lambda atoms: atoms.pbc.__setitem__(2, False),
    "cell": lambda atoms: atoms.cell.__setitem__((0, 1), 0.4),
    "wrap": lambda atoms: atoms.wrap(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_in_place_gives_a_fresh_calculators_result(atoms, small_model, device, change):
    atoms.get_stresses()
    CHANGES[change](atoms)
    assert atoms.calc.check_state(atoms)
    assert_as_fresh(atoms.calc, atoms, small_model, device)


def test_a_cell_that_shrinks_until_neighbours_triple(atoms, small_model, device):
    for _ in range(40):
        atoms.set_cell(atoms.cell * 0.99, scale_atoms=True)
        atoms.get_forces()
    assert_as_fresh(atoms.calc, atoms, small_model, device)


def test_no_atoms(atoms):
    empty = atoms[:0]
    assert atoms.calc.get_potential_energy(empty) == 0
    assert atoms.calc.get_forces(empty).shape == (0, 3)
    assert atoms.calc.get_stresses(empty).shape == (0, 6)


@pytest.mark.parametrize(
    "store", [np.asfortranarray, lambda array: np.repeat(array, 2, axis=1)[:, ::2], lambda array: array.astype("f4")]
)
def test_positions_in_any_layout(atoms, store):
    atoms.positions = atoms.positions.astype("f4")
    forces = atoms.get_forces()
    atoms.calc.reset()
    atoms.arrays["positions"] = store(atoms.positions)
    atoms.arrays["numbers"] = atoms.numbers.astype("u1")
    assert_close(atoms.get_forces(), forces)


def test_earlier_arrays_are_never_changed(atoms):
    atoms.get_stresses()
    held = [atoms.calc.results, {"forces": atoms.get_forces()}]
    before = copy.deepcopy(held)
    atoms.rattle(0.1)
    atoms.get_stresses()
    np.testing.assert_equal(held, before)


def test_changing_a_returned_array_does_not_change_the_next(atoms):
    atoms.get_forces()[:] = 0
    assert atoms.get_forces().all()


def test_a_large_float32_crystal_has_its_unit_cells_energy(small_model, device):
    calculator = FreshetCalculator(small_model, device=device)
    cell = perovskite((1, 1, 1))
    crystal = cell.repeat((28, 27, 27))
    expected = calculator.get_potential_energy(cell) / len(cell)
    assert calculator.get_potential_energy(crystal) / len(crystal) == pytest.approx(expected, abs=1e-6, rel=0)


def test_float64_resolves_a_move_that_float32_cannot(atoms):
    force, energy = atoms.get_forces()[0, 0], atoms.get_potential_energy()
    atoms.positions[0, 0] += 1e-7
    assert (energy - atoms.get_potential_energy()) / 1e-7 == pytest.approx(force, rel=1e-4, abs=1e-5)


FAULTS = {
    "unknown element": (lambda atoms: atoms.numbers.__setitem__(3, 79), "Au"),
    "dummy atom": (lambda atoms: atoms.numbers.__setitem__(3, 0), "X"),
    "NaN position": (lambda atoms: atoms.positions.__setitem__((3, 1), np.nan), "3"),
    "infinite position": (lambda atoms: atoms.positions.__setitem__((3, 1), np.inf), "3"),
    "NaN cell": (lambda atoms: atoms.cell.__setitem__((1, 1), np.nan), "Cell vector 1"),
    "coincident atoms": (lambda atoms: atoms.positions.__setitem__(7, atoms.positions[3]), "3.*7|7.*3"),
    "periodic with no cell": (lambda atoms: atoms.cell.__setitem__(2, 0), "periodic"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_an_error_leaves_nothing_stale_and_the_calculator_works(atoms, small_model, device, fault):
    spoil, message = FAULTS[fault]
    atoms.get_forces()
    bad = atoms.copy()
    spoil(bad)
    for structure in (bad, bad, None):
        with pytest.raises(StructureError, match=message):
            atoms.calc.get_forces(structure)
        assert atoms.calc.results == {}
    assert_as_fresh(atoms.calc, atoms, small_model, device)


def test_a_direct_calculate_that_runs_out_of_memory_leaves_nothing_stale(atoms, small_model, device, monkeypatch):
    def fail(*arguments, **options):
        raise MemoryError

    atoms.get_forces()
    atoms.rattle(0.1)
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(_core.Engine, "compute", fail)
        atoms.calc.calculate(atoms)
    assert_as_fresh(atoms.calc, atoms, small_model, device)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda item: pickle.loads(pickle.dumps(item))])
def test_a_copy_is_independent_of_the_original_and_of_the_file(small_model, device, tmp_path, duplicate):
    path = shutil.copy(small_model, tmp_path / "gone.freshet")
    original, atoms = exact(path, device), perovskite()
    forces = original.get_forces(atoms)
    path.unlink()
    twin = duplicate(original)
    assert np.array_equal(twin.get_forces(), forces)
    assert_as_fresh(twin, perovskite(seed=1), small_model, device)
    assert np.array_equal(original.get_forces(), forces)


def test_a_deleted_calculator_is_freed_without_the_garbage_collector(small_model):
    calculator = exact(small_model)
    calculator.get_forces(perovskite())
    reference = weakref.ref(calculator)
    del calculator
    assert reference() is None


@pytest.mark.parametrize(
    ("option", "value"),
    [
        *(("device", value) for value in ["gpu", "cuda:", "cuda:-1", "cpu:0", 0, None]),
        *(("dtype", value) for value in ["float16", np.float32, None]),
        *(("threads", value) for value in [0, -1, 1.5, "2", True, 10**12]),
        ("head", 0),
        ("model", None),
        ("model", ["a.model", 7]),
    ],
)
def test_a_bad_argument_is_named(small_model, option, value):
    with pytest.raises((ValueError, TypeError), match=f"^{option} must be"):
        FreshetCalculator(**{"model": small_model, option: value})


def test_settings_cannot_be_changed_in_appearance_only(atoms):
    with pytest.raises(ValueError, match="dtype can't be set"):
        atoms.calc.set(dtype="float32")


def test_asking_with_no_structure(small_model):
    with pytest.raises(ValueError, match="no structure"):
        exact(small_model).get_forces()


def test_torch_and_e3nn_are_not_even_looked_for(small_model):
    code = """
        import sys
        class Watcher:
            def find_spec(self, name, *rest):
                if name.split(".")[0] in ("torch", "e3nn"):
                    print(name)
        sys.meta_path.insert(0, Watcher())
        from calculator_helpers import FreshetCalculator, perovskite
        FreshetCalculator(sys.argv[1]).get_forces(perovskite())
    """
    assert run_python(code, small_model) == ""
