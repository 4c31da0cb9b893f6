import copy

import numpy as np
import pytest
from ase import Atoms
from ase.io import read, write
from ase.vibrations import Vibrations
from calculator_helpers import DEVICES, assert_close, exact, perovskite, water
from synthetic import STYLES, write_model

from freshet import FreshetCalculator, StructureError


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    folder = tmp_path_factory.mktemp("committee")
    return [write_model(folder / f"{style}.freshet", style, seed) for seed, style in enumerate(STYLES)]


def test_a_committee_gives_the_mean_and_spread_of_its_members(members, tmp_path):
    atoms, committee = perovskite(), copy.deepcopy(exact(members))
    for name in ("energy", "forces", "stress", "energies", "stresses"):
        values = np.array([exact(member).get_property(name, atoms) for member in members])
        assert_close(committee.get_property(name, atoms), values.mean(axis=0))
        if name in ("energy", "forces", "stress"):
            assert_close(committee.get_property(f"{name}_comm", atoms), values)
            assert_close(committee.results[f"{name}_var"], np.mean((values - values.mean(axis=0)) ** 2, axis=0))
    atoms.calc = committee
    for file in (tmp_path / "out.traj", tmp_path / "out.db", tmp_path / "out.extxyz"):
        write(file, atoms)
        assert read(file).get_potential_energy() == pytest.approx(atoms.get_potential_energy())


def test_a_committees_errors(members):
    with pytest.raises(ValueError, match="at least one"):
        exact([])
    with pytest.raises(StructureError, match="no volume"):
        exact(members).get_property("stress_var", water())
    assert "energy_var" not in exact(members[0]).implemented_properties


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("atoms", [water(), perovskite((1, 1, 1))], ids=["molecule", "crystal"])
def test_the_hessian_is_exact_from_a_float32_calculator(small_model, tmp_path, device, atoms):
    hessian = FreshetCalculator(small_model, device).get_hessian(atoms)
    assert hessian.shape == (3 * len(atoms), len(atoms), 3)
    atoms = Atoms(atoms, calculator=exact(small_model, "reference"))
    vibrations = Vibrations(atoms, name=tmp_path / "vibrations", delta=1e-3, nfree=4)
    vibrations.run()
    expected = vibrations.get_vibrations().get_hessian_2d()
    np.testing.assert_allclose(hessian.reshape(expected.shape), expected, rtol=0, atol=1e-6 * np.abs(expected).max())


def test_a_committee_has_a_hessian_for_each_member(members):
    committee = exact(members)
    committee.get_forces(water())
    assert_close(committee.get_hessian(), [exact(member).get_hessian(water()) for member in members])
    with pytest.raises(StructureError, match="same place"):
        committee.get_hessian(Atoms("H2"))
