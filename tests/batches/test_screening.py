"""Symmetry that is found and kept, limits on the cell, each structure's own pressure, trajectories and descriptors."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from ase import Atoms, units
from ase.build import fcc111
from ase.constraints import FixAtoms, FixCartesian, FixSymmetry
from ase.filters import FrechetCellFilter
from ase.optimize import FIRE
from ase.spacegroup import crystal
from ase.spacegroup.symmetrize import check_symmetry
from batch_helpers import EXACT, assert_same_results, mixture, sheared, slab
from calculator_helpers import exact, perovskite, water
from synthetic import make_graph

import freshet
from freshet.graph import Contract
from freshet.models.loaded import LoadedModel

FIRE_STEPS = {"steps": 6, "fmax": 1e-6, "optimizer": "fire", **EXACT}


def rutile(noise=0.0):
    atoms = crystal("TiO", [(0, 0, 0), (0.305, 0.305, 0)], spacegroup=136, cellpar=[4.6, 4.6, 2.96, 90, 90, 90])
    atoms.rotate(40, (1, 2, 3), rotate_cell=True)
    atoms.cell += np.random.default_rng(0).normal(0, noise, (3, 3))
    atoms.rattle(noise, seed=1)
    atoms.info.clear()
    return atoms


def space_group(atoms):
    return check_symmetry(atoms, 1e-7).number


@pytest.mark.parametrize(("ours", "theirs"), [("constant_volume",) * 2, ("constant_shape", "hydrostatic_strain")])
def test_a_constant_volume_or_shape_takes_the_steps_of_ase(small_model, ours, theirs):
    [result] = freshet.relax(sheared(), small_model, cell=True, **{ours: True}, **FIRE_STEPS)
    atoms = sheared()
    atoms.calc = exact(small_model)
    FIRE(FrechetCellFilter(atoms, **{theirs: True}), logfile=None).run(1e-6, 6)
    assert np.abs(atoms.cell - sheared().cell).max() > 1e-4
    np.testing.assert_allclose(result.atoms.cell, atoms.cell, atol=1e-8)
    np.testing.assert_allclose(result.atoms.positions, atoms.positions, atol=1e-8)


@pytest.mark.parametrize("mask", [None, [1, 1, 0, 0, 0, 1], [1, 0, 1, 1, 1, 1], [1, 0, 0, 0, 0, 1]])
def test_the_volume_stays_with_any_mask_and_so_does_a_slabs_area(small_model, mask):
    structures = [sheared(), slab()]
    results = freshet.relax(structures, small_model, cell=True, constant_volume=True, mask=mask, steps=15, **EXACT)
    for atoms, result in zip(structures, results, strict=True):
        assert result.atoms.get_volume() == pytest.approx(atoms.get_volume(), rel=1e-12)
        assert np.abs(result.atoms.cell - atoms.cell).max() > 1e-4


def test_a_slab_keeps_its_shape_and_its_vacuum(small_model):
    [result] = freshet.relax(slab(), small_model, cell=True, constant_shape=True, **FIRE_STEPS)
    a, b, c, *angles = result.atoms.cell.cellpar() / slab().cell.cellpar()
    assert a == pytest.approx(b, abs=1e-12) != 1
    assert [c, *angles] == pytest.approx([1] * 4, abs=1e-12)
    [refused] = freshet.relax(slab(), small_model, cell=True, constant_shape=True, mask=[0, 0, 1, 0, 0, 1], **EXACT)
    assert "Free one in the mask" in refused.error


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"constant_volume": True}, "Add cell=True"),
        ({"cell": True, "constant_volume": True, "constant_shape": True}, "fix the cell"),
        ({"cell": True, "constant_volume": True, "pressure": 2}, "does nothing"),
        ({"pressure": "target"}, "Add cell=True"),
        ({"cell": True, "pressure": [1, 2]}, "2 values for 1 structures"),
        ({"cell": True, "pressure": [float("nan")]}, "number in GPa"),
        ({"symmetry": 0.1}, "True or False"),
        ({"symprec": 0.1}, "only with symmetry"),
        ({"symmetry": True, "symprec": 0}, "positive"),
    ],
)
def test_options_that_contradict_each_other_are_refused(small_model, options, message):
    with pytest.raises(ValueError, match=message):
        freshet.relax(sheared(), small_model, **options)


def test_each_structure_has_its_own_pressure(small_model):
    pressures, options = [0, 5.5, -2], {"cell": True, **FIRE_STEPS}
    expected = [freshet.relax(sheared(), small_model, pressure=each, **options)[0] for each in pressures]
    assert len({result.energy for result in expected}) == 3
    structures = [sheared() for _ in range(6)]
    assert_same_results(freshet.relax(structures[:3], small_model, pressure=np.array(pressures), **options), expected)
    for atoms, pressure in zip(structures, [*pressures, "high", [1, 2]], strict=False):
        atoms.info["target"] = pressure
    *results, text, several, missing = freshet.relax(structures, small_model, pressure="target", **options)
    assert_same_results(results, expected)
    assert "one number" in text.error and "one number" in several.error and "no key 'target'" in missing.error
    assert "only 1 pressures" in freshet.relax(iter(structures[:2]), small_model, pressure=[1], **options)[1].error


def test_symmetry_is_that_of_fixsymmetry_in_the_inputs_axes(small_model):
    constrained = rutile()
    constrained.constraints = FixSymmetry(constrained)
    [expected] = freshet.relax(constrained, small_model, cell=True, pressure=1 / units.GPa, **FIRE_STEPS)
    options = {"cell": True, "pressure": 1 / units.GPa, **FIRE_STEPS}
    clean, noisy = freshet.relax([rutile(), rutile(1e-3)], small_model, symmetry=True, **options)
    assert_same_results([clean], [expected])
    assert not clean.atoms.constraints
    assert space_group(noisy.atoms) == 136
    np.testing.assert_allclose(noisy.atoms.cell, expected.atoms.cell, atol=0.01)
    assert space_group(freshet.relax(rutile(1e-3), small_model, **options)[0].atoms) == 1
    assert space_group(freshet.relax(rutile(1e-3), small_model, symmetry=True, symprec=1e-5, **options)[0].atoms) == 1


def test_symmetry_leaves_a_fixed_cell_alone_and_sets_labels_aside_only_if_atoms_move(small_model):
    structures = [rutile(), rutile(1e-3)]
    for atoms in structures:
        atoms.info["REF_energy"] = 1.0
    results = freshet.relax(structures, small_model, steps=0, symmetry=True, **EXACT)
    assert [list(result.atoms.info) for result in results] == [["REF_energy"], ["input_REF_energy"]]
    assert (results[1].atoms.cell == structures[1].cell).all()


def test_symmetry_yields_to_fixed_atoms_masks_and_moments(small_model):
    def relaxed(atoms, **options):
        [result] = freshet.relax(atoms, small_model, symmetry=True, **FIRE_STEPS, **options)
        assert result.error is None
        return result.atoms

    cubic = perovskite((1, 1, 1), rattle=0)
    assert space_group(relaxed(cubic, cell=True, mask=[0, 0, 1, 0, 0, 0])) == 123
    assert relaxed(cubic, cell=True, mask=[0, 0, 1, 0, 0, 0]).cell[0, 0] == pytest.approx(cubic.cell[0, 0], abs=1e-12)

    # Holding one oxygen breaks the symmetry, so the others must move as they would without the option.
    for constraint in (FixAtoms([2]), FixCartesian([2], (True, False, False))):
        atoms = rutile()
        atoms.constraints = constraint
        [free] = freshet.relax(atoms, small_model, **FIRE_STEPS)
        np.testing.assert_allclose(relaxed(atoms).positions, free.atoms.positions, atol=1e-8)

    # Two sublattices of a magnet are not made alike.
    magnet = Atoms("Ti2", [(0, 0, 0), (1.6, 1.6, 1.6)], cell=[3.2, 3.2, 3.2], pbc=True) * (1, 1, 2)
    magnet.positions[1::2, 2] += 0.002, -0.002
    for moments, gap in (([0] * 4, 3.2), ([1, 0, -1, 0], 3.196)):
        magnet.set_initial_magnetic_moments(moments)
        [result] = freshet.relax(magnet, small_model, steps=0, symmetry=True, **EXACT)
        assert result.atoms.get_distance(1, 3) == pytest.approx(gap, abs=1e-9)


@pytest.mark.parametrize("vacuum", [None, 4.0])
def test_a_slab_keeps_its_symmetry_and_a_molecule_fails_alone(small_model, vacuum):
    sheet = fcc111("Ti", (1, 1, 3), a=4.1, vacuum=vacuum)
    sheet.rattle(1e-3, seed=0)
    kept, molecule, empty = freshet.relax(
        [sheet, water(), Atoms()], small_model, cell=True, symmetry=True, **FIRE_STEPS
    )
    assert (kept.atoms.cell[2] == sheet.cell[2]).all()
    kept.atoms.center(vacuum=5, axis=2)
    assert space_group(kept.atoms) == 164
    assert "molecule" in molecule.error
    assert empty.error is None


def test_symmetry_of_a_bad_structure_fails_it_alone(small_model):
    doubled, broken = rutile(), rutile()
    doubled.positions[3], broken.positions[0, 0] = doubled.positions[2], np.nan
    results = freshet.relax([doubled, broken, rutile()], small_model, symmetry=True, **FIRE_STEPS)
    assert "overlap" in results[0].error and "not finite" in results[1].error and results[2].error is None


def test_a_large_perfect_supercell_fails_before_it_fills_the_memory(small_model, monkeypatch):
    monkeypatch.setattr("freshet.batches.space_group._MOST_IMAGES", 100)
    small, large = freshet.relax([rutile(), rutile() * (2, 1, 1)], small_model, steps=0, symmetry=True)
    assert small.error is None and "use its unit cell" in large.error


def test_a_trajectory_has_every_step(small_model):
    atoms, options = sheared(), {"cell": True, "fmax": 1e-6, **EXACT}
    atoms.info["REF_energy"] = 1.0
    result, failed = freshet.relax([atoms, Atoms("U")], small_model, steps=3, trajectory=True, **options)
    assert failed.trajectory == []
    assert len(result.trajectory) == 4
    for steps, frame in enumerate(result.trajectory):
        [expected] = freshet.relax(atoms, small_model, steps=steps, **options)
        assert expected.trajectory is None
        assert_same_results([freshet.Result(frame, None, False, steps, None)], [expected])
        assert frame.info == expected.atoms.info


@pytest.fixture
def with_layers(small_model, monkeypatch):
    """The small model, as if it came from an upstream file."""
    graph = make_graph()
    graph.layers = [operator.output for operator in graph.operators if isinstance(operator, Contract)]
    monkeypatch.setattr(LoadedModel, "upstream_graph", lambda _: graph)
    return small_model


def test_descriptors_are_the_calculators(with_layers):
    structures = [*mixture(), Atoms("U")]
    structures[0].info["descriptors"] = "mine"
    expected = [exact(with_layers).get_descriptors(atoms) for atoms in structures[:-1]]
    with ThreadPoolExecutor(1) as executor:
        for options in ({}, {"executor": executor}):
            *results, failed = freshet.evaluate(structures, with_layers, descriptors=True, **EXACT, **options)
            assert failed.descriptors is None
            assert_same_results(results, freshet.evaluate(structures[:-1], with_layers, **EXACT, **options))
            assert results[0].atoms.info == {"input_descriptors": "mine"}
            for result, rows in zip(results, expected, strict=True):
                np.testing.assert_allclose(result.descriptors, rows, atol=1e-10)
                assert result.atoms.arrays["descriptors"] is result.descriptors
    [mean] = freshet.evaluate(water(), with_layers, descriptors="mean", **EXACT)
    np.testing.assert_allclose(mean.atoms.info["descriptors"], expected[1].mean(axis=0), atol=1e-10)
    assert "descriptors" not in freshet.relax(mean.atoms, with_layers, **FIRE_STEPS)[0].atoms.info


def test_descriptors_need_one_upstream_model(small_model):
    with pytest.raises(freshet.ModelError, match="converted from"):
        freshet.evaluate(water(), small_model, descriptors=True)
    with pytest.raises(freshet.ModelError, match="committee"):
        freshet.evaluate(water(), [small_model] * 2, descriptors=True)
