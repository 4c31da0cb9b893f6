"""Which parts of a cell relax, and what becomes of a structure that collapses."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, molecule
from ase.constraints import FixScaled
from batch_helpers import EXACT, assert_same_results, sheared, slab
from calculator_helpers import perovskite, water

import freshet


def wire():
    atoms = perovskite((1, 1, 1))
    atoms.pbc = False, True, False
    atoms.center(vacuum=5, axis=(0, 2))
    return atoms


def turned(atoms):
    copy = atoms.copy()
    copy.rotate(40, (1, 2, 3), rotate_cell=True)
    return copy


def relaxed(structures, model, **options):
    return freshet.relax(structures, model, cell=True, steps=4, optimizer="fire", **EXACT, **options)


def test_only_periodic_vectors_relax_in_a_mixed_batch(small_model):
    boxed, tilted = water(), slab()
    boxed.center(vacuum=3)
    tilted.cell[2] += 1, -2, 0
    structures = [sheared(), slab(), turned(slab()), tilted, wire(), turned(wire()), boxed]
    for atoms, result in zip(structures, relaxed(structures, small_model), strict=True):
        assert result.error is None
        changes = np.abs(result.atoms.cell.array - atoms.cell.array).max(axis=1)
        assert list(changes > 1e-5) == list(changes > 0) == list(atoms.pbc)
        # A slab stays in its plane, and a wire on its line.
        both = np.vstack([atoms.cell[atoms.pbc], result.atoms.cell[atoms.pbc], np.zeros(3)])
        assert np.linalg.matrix_rank(both, tol=1e-9) == sum(atoms.pbc)


def test_a_slab_relaxes_as_with_a_mask_whatever_its_vacuum_and_orientation(small_model):
    periodic, flat = slab(), slab()
    periodic.pbc, flat.cell[2] = True, 0
    [masked] = relaxed(periodic, small_model, mask=[1, 1, 0, 0, 0, 1])
    for result in relaxed([slab(), flat, turned(slab())], small_model):
        assert result.energy == pytest.approx(masked.energy, abs=1e-7)
        np.testing.assert_allclose(result.atoms.cell.lengths()[:2], masked.atoms.cell.lengths()[:2], atol=1e-7)


def test_a_mask_holds_more(small_model):
    [result] = relaxed(slab(), small_model, mask=[1, 0, 1, 1, 1, 0])
    assert np.argwhere(np.abs(result.atoms.cell.array - slab().cell.array) > 1e-12).tolist() == [[0, 0]]


def test_selective_dynamics_of_a_slab_need_no_mask(small_model):
    atoms = slab()
    atoms.constraints = FixScaled([0], (False, False, True))
    [result] = relaxed(atoms, small_model)
    assert result.error is None
    assert result.atoms.positions[0, 2] == pytest.approx(atoms.positions[0, 2], abs=1e-12)


def test_a_pressure_is_refused_where_the_volume_counts_vacuum(small_model):
    crystal, sheet, chain, alone = relaxed([sheared(), slab(), wire(), water()], small_model, pressure=5)
    assert crystal.error is None
    assert "slab" in sheet.error
    assert "wire" in chain.error
    assert_same_results([alone], relaxed(water(), small_model))


def squeezed(atoms, factor):
    atoms.cell *= factor
    atoms.positions *= factor
    return atoms


@pytest.mark.upstream
def test_a_collapse_is_a_failure_even_where_it_converges():
    fused = bulk("Si", cubic=True).repeat((2, 1, 1))
    fused.positions[1] *= 0.45
    structures = [squeezed(bulk(name), 0.6) for name in ("Si", "Fe", "Na")] + [squeezed(molecule("CH4"), 0.3), fused]
    *collapsed, recovered = freshet.relax([*structures, squeezed(bulk("Si"), 0.85)], "7net-0", cell=True, steps=60)
    for result in collapsed:
        assert "collapsed" in result.error or "not finite" in result.error
        assert (result.energy, result.converged, result.atoms.calc) == (None, False, None)
    assert recovered.atoms.get_volume() / 2 == pytest.approx(20.4, abs=0.3)
    assert "atoms 0 (Si) and 1 (Si) are 1.45 A apart" in collapsed[0].error
    # It is no better for starting there.
    assert "collapsed" in freshet.relax(collapsed[0].atoms, "7net-0", cell=True)[0].error


@pytest.mark.upstream
def test_short_bonds_and_high_pressures_are_no_collapse():
    uranyl = Atoms("OUO", [(0, 0, -1.78), (0, 0, 0), (0, 0, 1.78)])
    dimers = [Atoms(f"{name}2", [(0, 0, 0), (0, 0, length)]) for name, length in (("Cr", 1.7), ("Mo", 2), ("N", 1.1))]
    results = freshet.relax([uranyl, *dimers, bulk("U", "bcc", a=3.45)], "7net-0", cell=True)
    results += freshet.relax([bulk("Fe"), bulk("Na"), bulk("MgO", "rocksalt", a=4.2)], "7net-0", cell=True, pressure=50)
    results += freshet.relax(squeezed(bulk("Na", cubic=True), 0.68), "7net-0")  # at a fixed volume
    assert [result.error for result in results] == [None] * 9
