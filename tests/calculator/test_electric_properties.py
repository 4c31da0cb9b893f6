"""Charges, dipoles, polarizabilities and Born effective charges, from the calculator."""

import pickle
from dataclasses import replace

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.calculators.calculator import PropertyNotImplementedError
from backends import disordered
from electrostatic import electrostatic_graph, write_electrostatic_model

from freshet import FreshetCalculator, StructureError
from freshet.cli import main
from freshet.graph.model_file import serialise
from freshet.graph.simplify import simplify

BORN = "born_effective_charges"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("electric")
    graph = electrostatic_graph("dipoles", conserves=True)
    dipoles_alone = simplify(replace(graph, outputs={"multipoles": graph.outputs["multipoles"]}))
    (folder / "no_energy.freshet").write_bytes(serialise(dipoles_alone))
    write_electrostatic_model(folder / "latent.freshet", "charges")
    write_electrostatic_model(folder / "conserving.freshet", "dipoles", conserves=True)
    return folder


def calculator_of(models, name, **options):
    return FreshetCalculator(models / f"{name}.freshet", **{"device": "cpu", "dtype": "float64"} | options)


def molecule(**info):
    atoms = disordered(pbc=False)
    atoms.info.update(info)
    return atoms


@pytest.mark.parametrize(
    ("name", "info"), [("latent", {}), ("conserving", {"charge": -1}), ("no_energy", {"charge": 2})]
)
def test_born_charges_are_the_dipole_s_slope_and_sum_to_the_charge(models, name, info):
    calculator, atoms = calculator_of(models, name), molecule(**info)
    born = calculator.get_property(BORN, atoms)
    step = np.random.default_rng(0).normal(0, 1e-5, (len(atoms), 3))
    dipoles = []
    for sign in (1, -1):
        moved = atoms.copy()
        moved.positions += sign * step
        dipoles.append(calculator.get_dipole_moment(moved))
    np.testing.assert_allclose(np.einsum("iab,ib->a", born, step), (dipoles[0] - dipoles[1]) / 2, rtol=1e-5)
    np.testing.assert_allclose(born.sum(axis=0), info.get("charge", 0) * np.eye(3), atol=1e-9)


def test_periodic_born_charges_approach_the_molecule_s_whichever_images_are_given(models):
    calculator, atoms = calculator_of(models, "no_energy"), molecule()
    expected = calculator.get_property(BORN, atoms)
    atoms.set_cell([[900, 0, 0], [300, 800, 0], [0, 100, 1000]])
    for pbc in ((0, 1, 1), (1, 1, 1)):
        atoms.pbc = pbc
        atoms.wrap()
        np.testing.assert_allclose(calculator.get_property(BORN, atoms), expected, atol=1e-3)


@pytest.mark.parametrize("pbc", [(1, 1, 1), (1, 1, 0)])
def test_born_charges_do_not_depend_on_the_cell_s_basis(models, pbc):
    calculator, atoms = calculator_of(models, "latent"), disordered(pbc=pbc)
    expected = calculator.get_property(BORN, atoms)
    for basis in ([[0, 1, 0], [1, 0, 0], [0, 0, 1]], [[1, 0, 0], [7, 1, 0], [-5, 3, 1]]):
        other = atoms.copy()
        other.cell = basis @ atoms.cell.array
        np.testing.assert_allclose(calculator.get_property(BORN, other), expected, atol=1e-9)


def test_charges_sum_to_the_stated_one_and_a_neutral_dipole_needs_no_origin(models):
    calculator = calculator_of(models, "conserving", dtype="float32")
    for charge in (2, -1, 0):
        assert calculator.get_charges(molecule(charge=charge)).sum() == pytest.approx(charge, abs=1e-5)
    far = molecule()
    far.positions += 1e4
    np.testing.assert_allclose(calculator.get_dipole_moment(far), calculator.get_dipole_moment(molecule()), atol=1e-5)


def test_a_very_small_move_gives_the_new_structure_s_dipole(models):
    calculator, exact, atoms = (
        calculator_of(models, "latent", dtype="auto"),
        calculator_of(models, "latent"),
        molecule(),
    )
    calculator.get_dipole_moment(atoms)
    atoms.positions[0] += 1e-4
    np.testing.assert_allclose(calculator.get_dipole_moment(atoms), exact.get_dipole_moment(atoms), rtol=0, atol=1e-10)


@pytest.mark.parametrize("name", ["latent", "conserving", "no_energy"])
def test_no_atoms_and_one_atom(models, name):
    calculator = calculator_of(models, name)
    assert calculator.get_property(BORN, Atoms()).shape == (0, 3, 3)
    for atoms in (Atoms(), Atoms("O", [(1, 2, 3)])):
        np.testing.assert_allclose(calculator.get_dipole_moment(atoms), 0, atol=1e-12)


@pytest.mark.parametrize("file", ["out.traj", "out.extxyz", "out.db"])
def test_ase_s_files_keep_them(models, file, tmp_path):
    atoms = molecule()
    atoms.calc = pickle.loads(pickle.dumps(calculator_of(models, "conserving")))
    atoms.get_potential_energy()
    ase.io.write(tmp_path / file, atoms)
    stored = ase.io.read(tmp_path / file)
    np.testing.assert_allclose(stored.get_dipole_moment(), atoms.get_dipole_moment(), atol=1e-7)
    np.testing.assert_allclose(stored.get_charges(), atoms.get_charges(), atol=1e-7)


def test_a_committee_gives_the_mean_and_the_spread(models, small_model):
    names, atoms = ["latent", "conserving"], disordered()
    committee = FreshetCalculator([models / f"{name}.freshet" for name in names], device="cpu", dtype="float64")
    for name in ("forces", "stress", "charges"):
        members = [calculator_of(models, each).get_property(name, atoms) for each in names]
        np.testing.assert_allclose(committee.get_property(name, atoms), np.mean(members, axis=0), atol=1e-9)
    twins = FreshetCalculator([models / "no_energy.freshet"] * 2, device="cpu")
    assert twins.get_property("dipole_comm", atoms).shape == (2, 3)
    mixed = FreshetCalculator([small_model, models / "latent.freshet"], device="cpu")
    assert np.isfinite(mixed.get_forces(atoms)).all()
    assert {"charges", "stresses"}.isdisjoint(mixed.implemented_properties)


def test_what_a_model_lacks_is_refused_with_the_reason(models, small_model):
    with pytest.raises(PropertyNotImplementedError, match="an atom has no stress of its own"):
        calculator_of(models, "latent").get_stresses(disordered())
    with pytest.raises(PropertyNotImplementedError, match=r"has no forces\. It gives only: dipole"):
        calculator_of(models, "no_energy").get_forces(molecule())
    with pytest.raises(PropertyNotImplementedError):
        FreshetCalculator(small_model, device="cpu").get_dipole_moment(molecule())
    with pytest.raises(StructureError, match="external_field"):
        calculator_of(models, "latent").get_forces(molecule(external_field=[0, 0, 0.1]))
    with pytest.raises(StructureError, match="no input for the charge"):
        calculator_of(models, "latent").get_forces(molecule(charge=1))


def test_info_names_them_and_a_fixed_charge_keeps_them(models, tmp_path, capsys):
    assert (
        main(["convert", str(models / "conserving.freshet"), "--charge", "1", "-o", str(tmp_path / "ion.freshet")]) == 0
    )
    assert main(["info", str(tmp_path / "ion.freshet")]) == 0
    printed = capsys.readouterr().out
    assert "energy, charges, dipole, Born charges" in printed
    assert "Gaussian charges and dipoles" in printed
    expected = calculator_of(models, "conserving").get_dipole_moment(molecule(charge=1))
    np.testing.assert_allclose(calculator_of(tmp_path, "ion").get_dipole_moment(molecule()), expected, atol=1e-9)
