"""Batches carry the calculator's charges, dipoles, polarizabilities and Born charges."""

import csv
from concurrent.futures import ThreadPoolExecutor

import ase.db
import ase.io
import numpy as np
import pytest
from ase import Atoms
from batch_helpers import EXACT, mixture
from calculator_helpers import DEVICES, water
from electrostatic import assert_has_electric_results, write_electrostatic_model, write_model_without_energy

import freshet
from freshet.cli import main
from freshet.errors import FreshetError

BORN = "born_effective_charges"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_electrostatic_model(tmp_path_factory.mktemp("electric") / "charged.freshet", conserves=True)


@pytest.fixture
def structures():
    structures = mixture()
    for charge, atoms in enumerate(structures, -2):
        atoms.info["charge"] = charge
    return structures


@pytest.mark.parametrize("device", DEVICES)
def test_single_points_and_every_step_of_a_relaxation(model, structures, device):
    settings = EXACT | {"device": device}
    wire = Atoms("O", cell=[3, 9, 9], pbc=(1, 0, 0))
    refused, *results = freshet.evaluate([wire, *structures], model, **settings)
    assert "not defined for a wire" in refused.error
    relaxed = freshet.relax(structures[:2], model, cell=True, steps=2, trajectory=True, **settings)
    frames = [*(each.atoms for each in results + relaxed), *relaxed[0].trajectory]
    assert_has_electric_results(frames, model, "energy", "forces", "charges", "dipole")


def test_born_charges_of_a_committee_on_a_worker(model, structures, tmp_path):
    committee = [model, write_electrostatic_model(tmp_path / "other.freshet", "quadrupoles", conserves=True)]
    with ThreadPoolExecutor(1) as executor:
        results = freshet.evaluate(structures, committee, born_charges=True, executor=executor, **EXACT)
    assert_has_electric_results([each.atoms for each in results], committee, "charges", "dipole", BORN)


def test_a_model_with_no_energy_is_evaluated_and_nothing_else(structures, tmp_path):
    model = write_model_without_energy(tmp_path / "dipoles.freshet")
    results = freshet.evaluate(structures, model, **EXACT)
    assert_has_electric_results([each.atoms for each in results], model, "dipole", "polarizability")
    assert {(each.energy, each.error, "forces" in each.atoms.calc.results) for each in results} == {(None, None, False)}
    with pytest.raises(FreshetError, match="no energy"):
        freshet.relax(structures, model, steps=0, **EXACT)
    with pytest.raises(FreshetError, match="no energy"):
        freshet.phonons(structures[:1], model, **EXACT)
    with pytest.raises(FreshetError, match="no energy to add a dispersion to"):
        freshet.evaluate(structures, model, dispersion="d3bj", xc="pbe", **EXACT)


def test_the_command_writes_them_beside_the_references(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    atoms = water()
    atoms.info.update(dipole=np.ones(3), polarizability=np.eye(3))
    atoms.write("in.xyz")
    for each in (model, write_model_without_energy(tmp_path / "dipoles.freshet")):
        words = f"eval in.xyz --model {each} --device cpu --dtype float64 --born-charges --overwrite"
        assert main([*words.split(), "-o", "out.xyz", "--table", "out.csv"]) == 0
        written = ase.io.read("out.xyz")
        assert_has_electric_results([written], each, "dipole", BORN)
        (row,) = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
        assert float(row["dipole_z"]) == written.get_dipole_moment()[2]
    assert main([*words.split(), "-o", "out.traj"]) == 0
    assert ase.io.read("out.traj").calc.results[BORN].shape == (3, 3, 3)
    calculator = freshet.FreshetCalculator(each, **EXACT)
    assert main([*words.split(), "-o", "out.db"]) == 0
    np.testing.assert_allclose(ase.db.connect("out.db").get(1).data[BORN], calculator.get_property(BORN, written))
    np.testing.assert_allclose(written.info["polarizability"], calculator.get_property("polarizability", written))
    assert written.info["input_dipole"].tolist() == [1, 1, 1]
    assert written.info["input_polarizability"].trace() == 3


def test_born_charges_need_a_dipole(small_model):
    with pytest.raises(FreshetError, match="need a model that gives a dipole"):
        freshet.evaluate([water()], small_model, born_charges=True)
