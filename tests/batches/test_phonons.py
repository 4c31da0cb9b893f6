"""Phonons are those of phonopy over the calculator, whatever cell they are given in."""

import importlib.util

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, fcc111, make_supercell
from ase.constraints import FixAtoms
from batch_helpers import EXACT, sheared
from calculator_helpers import exact
from synthetic import write_charged_model

import freshet

phonopy = pytest.importorskip("phonopy")

POINTS = np.array([[0, 0, 0], [0.5, 0, 0.5], [0.1, 0.2, 0.3]])


def fcc(**options):
    return bulk("Ar", "fcc", a=3.7, **options)


def frequencies(phonons, points=POINTS):
    phonons.run_qpoints(points)
    return phonons.qpoints.frequencies


def at(phonons, wave_vector):
    """`wave_vector` is Cartesian, in 1/A."""
    return frequencies(phonons, [phonons.primitive.cell @ wave_vector])[0]


def serial(atoms, model, supercell):
    from phonopy.structure.atoms import PhonopyAtoms

    cell = PhonopyAtoms(atoms.get_chemical_symbols(), cell=atoms.cell.array, positions=atoms.positions)
    phonons, calculator = phonopy.Phonopy(cell, supercell, primitive_matrix=np.eye(3)), exact(model)
    phonons.generate_displacements(distance=0.01)
    phonons.forces = [
        calculator.get_forces(Atoms(each.symbols, each.positions, cell=each.cell, pbc=True))
        for each in phonons.supercells_with_displacements
    ]
    phonons.produce_force_constants()
    phonons.symmetrize_force_constants()
    return phonons


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_many_crystals_give_the_results_of_phonopy_one_at_a_time(spheres, small_model, device):
    crystals = [fcc(), bulk("Ne", "hcp", a=2.6), bulk("NeAr", "cesiumchloride", a=3.0)]
    for model, given in ((spheres, crystals), (small_model, [sheared()])):
        results = freshet.phonons(given, model, supercell=[2, 2, 2], relax=False, device=device)
        for atoms, ours in zip(given, results, strict=True):
            assert type(ours) is phonopy.Phonopy
            # A root magnifies the rounding of the acoustic modes. In float32 the squares would differ by far more.
            found, expected = frequencies(ours), frequencies(serial(atoms, model, [2, 2, 2]))
            np.testing.assert_allclose(found * abs(found), expected * abs(expected), rtol=0, atol=1e-5)


def test_a_rough_structure_is_relaxed_and_gets_its_symmetry_and_its_primitive_cell(spheres):
    rough = fcc(cubic=True)
    rough.set_cell(rough.cell * 1.04, scale_atoms=True)
    rough.rattle(1e-3, seed=0)
    rough.set_initial_magnetic_moments([1, 1, -1, -1])
    before = rough.copy()
    ours = freshet.phonons(rough, spheres, pressure=10, min_length=7)
    assert rough == before
    assert (len(ours.primitive), len(ours.supercell), len(ours.displacements)) == (1, 32, 1)
    [relaxed] = freshet.relax(fcc(cubic=True), spheres, 1e-6, cell=True, pressure=10)
    expected = serial(relaxed.atoms, spheres, [2, 2, 2])
    np.testing.assert_allclose(ours.unitcell.cell, relaxed.atoms.cell, atol=2e-3)
    np.testing.assert_allclose(frequencies(ours, [[0.5, 0, 0.5]])[0, -1], frequencies(expected)[0, -1], atol=1e-3)
    assert len(freshet.phonons(fcc(cubic=True), spheres, cell=False, supercell=[1] * 3, primitive=False).primitive) == 4


def test_a_symmetry_that_only_the_relaxation_reaches_is_found(spheres, tmp_path):
    rattled = fcc(cubic=True)
    rattled.rattle(0.05, seed=0)
    ours = freshet.phonons(rattled, spheres, pressure=10, supercell=[1, 1, 1])
    for phonons in (ours, phonopy.load(ours.save(tmp_path / "phonopy.yaml"))):
        assert (len(phonons.primitive), phonons.symmetry.dataset.number) == (1, 225)


def test_the_supercell_is_large_enough_in_any_basis_and_a_primitive_cell_is_kept(spheres):
    crystal = Atoms("Ar", cell=[[2.5, 0, 0], [0.3, 2.7, 0], [0.2, 0.4, 3.3]], pbc=True)
    skewed = make_supercell(crystal, [[1, 3, 0], [0, 1, 0], [2, 0, 1]])
    mirrored = Atoms("Ar", cell=crystal.cell[[1, 0, 2]], pbc=True)
    results = freshet.phonons([crystal, skewed, mirrored], spheres, relax=False, min_length=9)
    wave_vector = np.array([0.03, 0.05, 0.11])
    for atoms, ours in zip([crystal, skewed, mirrored], results, strict=True):
        assert len(ours.supercell) == 4 * 4 * 3
        np.testing.assert_allclose(ours.primitive.cell, atoms.cell, atol=1e-12)
        np.testing.assert_allclose(at(ours, wave_vector), at(results[0], wave_vector), atol=1e-3)


def test_a_left_handed_cell_gets_its_primitive_cell(spheres):
    left = fcc(cubic=True)
    left.cell = left.cell[[1, 0, 2]]
    ours, expected = freshet.phonons([left, fcc(cubic=True)], spheres, relax=False, supercell=[1, 1, 1])
    assert len(ours.primitive) == 1
    np.testing.assert_allclose(at(ours, [0.03, 0.05, 0.11]), at(expected, [0.03, 0.05, 0.11]), atol=1e-6)


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_supercell_of_a_centred_lattice_keeps_its_point_group(spheres):
    crystal = Atoms("Ar", cell=[[-1.25, 1.25, 2.6], [1.25, -1.25, 2.6], [1.25, 1.25, -2.6]], pbc=True)
    ours = freshet.phonons(crystal, spheres, relax=False, min_length=6)
    np.testing.assert_allclose(np.linalg.norm(ours.supercell.cell, axis=1), [7.5, 7.5, 10.4])
    np.testing.assert_allclose(at(ours, [0.07, 0, 0.03]), at(ours, [0, 0.07, 0.03]), atol=1e-8)


@pytest.mark.parametrize("normal", range(3))
@pytest.mark.parametrize("second", [(0.7, 2.9, 0), (0, -2.9, 0), (1.3, 3.1, 0)])
def test_the_primitive_cell_of_a_slab_has_its_normal_in_the_same_place(spheres, normal, second):
    cell = np.roll([(0, 0, 0), (2.6, 0, 0), second], normal, axis=0)
    slab = Atoms("Ar", cell=cell, pbc=cell.any(axis=1))
    repeats = np.roll([1, 2, 1], normal)
    ours = freshet.phonons(slab.repeat(repeats), spheres, relax=False, supercell=np.roll([1, 1, 2], normal))
    expected = freshet.phonons(slab, spheres, relax=False, supercell=np.roll([1, 2, 2], normal))
    assert len(ours.primitive) == 1
    assert list(np.abs(ours.primitive.cell[:, 2]) < 1e-9) == list(slab.pbc)
    np.testing.assert_allclose(at(ours, [0.07, 0.03, 0]), at(expected, [0.07, 0.03, 0]), atol=5e-3)


def test_a_slab_is_repeated_in_its_plane_and_needs_no_vacuum(spheres):
    bare, padded = fcc111("Ar", (1, 1, 2), a=3.7), fcc111("Ar", (1, 1, 2), a=3.7, vacuum=6)
    bare.positions[:, 2] -= 1
    padded.pbc = True
    ours = freshet.phonons(bare, spheres, relax=False, min_length=7)
    # The displacements have other directions, so the anharmonic error differs.
    points = POINTS * [1, 1, 0]
    np.testing.assert_allclose(
        frequencies(ours, points), frequencies(serial(padded, spheres, [3, 3, 1]), points), atol=1e-3
    )
    with pytest.raises(freshet.StructureError, match="not periodic"):
        freshet.phonons(bare, spheres, relax=False, supercell=[2, 2, 2])


def test_without_symmetry_more_atoms_are_displaced_for_the_same_phonons(spheres, tmp_path):
    options = {"pressure": 10, "supercell": [2, 2, 2], "displacement": 1e-3}
    usual, plain = (
        freshet.phonons(bulk("Ne", "hcp", a=2.6), spheres, symmetry=flag, **options) for flag in (True, False)
    )
    assert (len(usual.displacements), len(plain.displacements)) == (1, 12)
    for phonons in (plain, phonopy.load(plain.save(tmp_path / "phonopy.yaml"))):
        np.testing.assert_allclose(frequencies(phonons), frequencies(usual), atol=1e-4)


def test_isotopes_count(spheres):
    heavy, mixed = fcc(cubic=True), fcc(cubic=True)
    heavy.set_masses([160] * 4)
    mixed.set_masses([160, 40, 40, 160])
    heavy, mixed = freshet.phonons([heavy, mixed], spheres, relax=False, supercell=[1, 1, 1])
    assert list(heavy.primitive.masses) == [160]
    assert list(mixed.primitive.masses) == [160, 40, 40, 160]
    mixed.run_mesh([3, 3, 3])
    assert len(mixed.mesh.weights) == 14  # only time reversal is left


def test_one_bad_crystal_fails_alone(spheres):
    held, rattled = fcc(), fcc(cubic=True)
    held.constraints = FixAtoms([0])
    rattled.rattle(0.1, seed=0)
    given = {
        "model lacks": bulk("Si"),
        "get_hessian": Atoms("Ar"),
        "no atoms": Atoms(),
        "FixAtoms": held,
        "did not relax": rattled,
        "no input for the charge": Atoms(fcc(), info={"charge": 1}),
    }
    with pytest.warns(UserWarning, match="6 of 7 structures have no phonons"):
        *errors, good = freshet.phonons([*given.values(), fcc()], spheres, cell=False, steps=1, min_length=4)
    for message, error in zip(given, errors, strict=True):
        assert isinstance(error, freshet.StructureError) and message in str(error)
    assert frequencies(good).max() > 1
    with pytest.raises(freshet.StructureError, match="too many"):
        freshet.phonons(fcc(), spheres, relax=False, min_length=100)


def test_a_charged_cell_is_not_repeated(tmp_path):
    model, ion = write_charged_model(tmp_path / "charged.freshet"), sheared()
    ion.info = {"charge": 1, "spin": 2}
    with pytest.raises(freshet.StructureError, match="another material"):
        freshet.phonons(ion, model, relax=False)
    charged, neutral = freshet.phonons([ion, sheared()], model, relax=False, supercell=[1, 1, 1], **EXACT)
    hessian = exact(model).get_hessian(ion).reshape(5, 3, 5, 3).transpose(0, 2, 1, 3)
    assert np.abs(charged.force_constants - hessian).max() < 0.02 * np.abs(neutral.force_constants - hessian).max()


@pytest.mark.parametrize(
    "options",
    [
        {"supercell": [2, 2]},
        {"supercell": [-1, -1, 1]},
        {"supercell": [1.5, 1, 1]},
        {"min_length": 9, "supercell": [2, 2, 2]},
        {"displacement": 0},
        {"pressure": (1, 2)},
        {"pressure": 1, "relax": False},
    ],
)
def test_bad_arguments_raise(spheres, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        freshet.phonons(fcc(), spheres, **options)


def test_a_missing_phonopy_is_named(spheres, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(freshet.FreshetError, match="pip install phonopy"):
        freshet.phonons(fcc(), spheres)
