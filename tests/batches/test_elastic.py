"""Elastic constants against exact relations, and against the curvature of the energy."""

import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk
from ase.optimize import BFGS
from ase.stress import voigt_6_to_full_3x3_strain
from batch_helpers import EXACT
from calculator_helpers import exact

import freshet

PRESSURE = 10  # GPa; the soft spheres need one
PLACES = np.array([[0, 5, 4], [5, 1, 3], [4, 3, 2]])


def hexagonal():
    return bulk("Ar", "hcp", a=2.6)


def full(tensor):
    return tensor[PLACES[:, :, None, None], PLACES]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_pair_potential_obeys_cauchys_relation_and_the_equation_of_state(spheres, device):
    rough = bulk("Ar", "fcc", a=3.9, cubic=True)
    rough.rattle(1e-3, seed=0)
    [result] = freshet.elastic(rough, spheres, pressure=PRESSURE, strain=1e-3, device=device)
    c11, c12, c44 = result.tensor[[0, 0, 3], [0, 1, 3]]
    assert c12 - c44 == pytest.approx(2 * PRESSURE, abs=0.01)
    expected = np.diag([c11 - c12] * 3 + [c44] * 3) + np.pad(np.full((3, 3), c12), (0, 3))
    np.testing.assert_allclose(result.tensor, expected, atol=1e-6)
    low, high = freshet.relax([rough] * 2, spheres, 1e-7, cell=True, pressure=[PRESSURE - 0.05, PRESSURE + 0.05])
    assert result.bulk_modulus == pytest.approx(
        0.1 / np.log(low.atoms.get_volume() / high.atoms.get_volume()), rel=1e-3
    )


@pytest.mark.parametrize("relax_ions", [False, True])
def test_the_energy_of_a_strain_is_as_the_constants_say(spheres, relax_ions):
    [result] = freshet.elastic(hexagonal(), spheres, pressure=PRESSURE, relax_ions=relax_ions, strain=1e-3, fmax=1e-7)
    strain, enthalpies = 1e-3 * np.array([1, -1, 0.3, 0.5, 0, 0.7]), []
    for factor in (-1, 0, 1):
        atoms = result.atoms.copy()
        atoms.set_cell(atoms.cell @ voigt_6_to_full_3x3_strain(factor * strain), scale_atoms=True)
        atoms.calc = exact(spheres)
        BFGS(atoms, logfile=None).run(1e-7, 100 * relax_ions)
        enthalpies.append(atoms.get_potential_energy() / units.GPa + PRESSURE * atoms.get_volume())
    curvature = np.dot(enthalpies, [1, -2, 1]) / result.atoms.get_volume()
    assert curvature == pytest.approx(strain @ result.tensor @ strain, rel=2e-4)


def test_ions_soften_the_crystal_and_the_tensor_is_in_the_inputs_axes(spheres):
    turned = hexagonal()
    turned.rotate(40, (1, 2, 3), rotate_cell=True)
    rotation = np.linalg.solve(hexagonal().cell, turned.cell)
    plain, rotated = freshet.elastic([hexagonal(), turned], spheres, pressure=PRESSURE, strain=1e-3, fmax=1e-7)
    expected = np.einsum("abcd,ai,bj,ck,dl->ijkl", full(plain.tensor), *[rotation] * 4)
    np.testing.assert_allclose(full(rotated.tensor), expected, atol=0.01)
    assert np.abs(rotated.tensor - plain.tensor).max() > 1
    [clamped] = freshet.elastic(hexagonal(), spheres, pressure=PRESSURE, relax_ions=False)
    assert plain.tensor[5, 5] < clamped.tensor[5, 5] - 1


def test_the_moduli_of_a_cubic_crystal_in_any_orientation(spheres):
    upright, turned = bulk("Ar", "fcc", a=3.7), bulk("Ar", "fcc", a=3.7)
    turned.rotate(35, (1, 2, 3), rotate_cell=True)
    results = freshet.elastic([upright, turned], spheres, relax=False, strain=1e-4)
    c11, c12, c44 = results[0].tensor[[0, 0, 3], [0, 1, 3]]
    voigt, reuss = (c11 - c12 + 3 * c44) / 5, 5 / (4 / (c11 - c12) + 3 / c44)
    bulk_modulus, shear = (c11 + 2 * c12) / 3, (voigt + reuss) / 2
    poisson = (3 * bulk_modulus - 2 * shear) / (6 * bulk_modulus + 2 * shear)
    for result in results:
        ours = result.bulk_modulus, result.shear_modulus, result.youngs_modulus, result.poisson_ratio
        assert ours == pytest.approx((bulk_modulus, shear, 3 * bulk_modulus * (1 - 2 * poisson), poisson))


def test_an_unstable_crystal_has_no_moduli_and_a_bad_one_fails_alone(spheres):
    simple, slab, doubled = bulk("Ar", "sc", a=2.4), hexagonal(), hexagonal()
    slab.pbc[2], doubled.positions[1] = False, doubled.positions[0]
    given = [simple, slab, doubled, Atoms("O", cell=[3] * 3, pbc=True), hexagonal()]
    unstable, *failed, good = freshet.elastic(given, spheres, relax=False, **EXACT)
    assert unstable.tensor[3, 3] < 0
    assert (unstable.stable, unstable.bulk_modulus, unstable.error) == (False, None, None)
    for message, result in zip(["periodic in all", "Atoms 0 and 1", "model lacks"], failed, strict=True):
        assert message.lower() in result.error.lower()
        assert result.tensor is None
    assert good.stable


def test_atoms_that_rearrange_under_a_strain_give_no_constants(spheres):
    # Only its symmetry keeps the pair pointing at the corners.
    saddle = Atoms("ArNe2", scaled_positions=[[0] * 3, [0.35] * 3, [0.65] * 3], cell=[3.6] * 3, pbc=True)
    [result] = freshet.elastic(saddle, spheres, cell=False)
    assert "rearrange" in result.error


def test_a_strain_in_per_cent_is_refused(spheres):
    with pytest.raises(ValueError, match="fraction"):
        freshet.elastic(hexagonal(), spheres, strain=1)
