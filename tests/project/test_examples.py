"""The Python examples print what they would with sevenn's own calculator. tests/lammps has the LAMMPS decks."""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ase import Atoms
from ase.calculators.calculator import Calculator
from ase.filters import FrechetCellFilter
from ase.mep import NEB
from ase.optimize import BFGS, FIRE
from folders import ROOT, SUPPORT
from upstream import environments

import freshet

pytestmark = pytest.mark.upstream

EXAMPLES = [ROOT / "examples" / f"{name}.py" for name in ("equation_of_state", "phonons", "vacancy_neb")]
SERVER = SUPPORT / "upstream" / "serve_sevennet.py"


class Upstream(Calculator):
    """Asks sevenn in its own environment, so that the examples need no second phonopy there."""

    implemented_properties = ("energy", "free_energy", "forces", "stress")

    def __init__(self, server):
        super().__init__()
        self.server = server

    def calculate(self, atoms, properties, system_changes):
        super().calculate(atoms)
        structure = {
            name: np.asarray(getattr(atoms, name)).tolist() for name in ("numbers", "positions", "cell", "pbc")
        }
        print(json.dumps(structure), file=self.server.stdin, flush=True)
        answer = json.loads(self.server.stdout.readline())
        self.results = {name: np.array(value)[()] for name, value in answer.items()}
        self.results["free_energy"] = self.results["energy"]


def serial_phonons(example, calculator):
    from phonopy import Phonopy
    from phonopy.structure.atoms import PhonopyAtoms

    crystal = example["CRYSTAL"].copy()
    crystal.calc = calculator
    BFGS(FrechetCellFilter(crystal), logfile=None).run(fmax=1e-4, steps=50)
    cell = PhonopyAtoms(crystal.get_chemical_symbols(), cell=crystal.cell.array, positions=crystal.positions)
    phonons = Phonopy(cell, example["SUPERCELL"], primitive_matrix="P", symprec=1e-4)
    phonons.generate_displacements(distance=example["DISPLACEMENT"])
    phonons.forces = [
        calculator.get_forces(Atoms(each.symbols, each.positions, cell=each.cell, pbc=True))
        for each in phonons.supercells_with_displacements
    ]
    phonons.produce_force_constants()
    phonons.symmetrize_force_constants()
    phonons.run_qpoints(list(example["POINTS"].values()))
    return phonons.qpoints.frequencies


def serial_band(example, make_calculator):
    """ASE goes on from Freshet's band, which spares most calls. It takes no step if the two agree."""
    [result] = freshet.neb([example["hop"]()], "7net-0", example["FMAX"], images=example["IMAGES"])
    for image in result.images:
        image.calc = make_calculator()
    assert FIRE(NEB(result.images, climb=True, method="improvedtangent"), logfile=None).run(example["FMAX"], 100)
    return result.energies


@pytest.fixture(scope="module")
def upstream():
    def generate(folder):
        state, phonons, band = (runpy.run_path(example) for example in EXAMPLES)
        command = [environments.interpreter("sevenn"), "-E", SERVER]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
            np.savez(
                folder / "results.npz",
                equation_of_state=state["equation_of_state"](Upstream(server)),
                phonons=serial_phonons(phonons, Upstream(server)),
                vacancy_neb=serial_band(band, lambda: Upstream(server)),
            )

    return np.load(
        environments.cached("examples", "sevenn", [*EXAMPLES, SERVER, Path(__file__)], generate) / "results.npz"
    )


@pytest.fixture
def printed_by(monkeypatch, capsys):
    """Runs an example as a script, and returns the numbers that it prints."""

    def run(name):
        (path,) = (example for example in EXAMPLES if example.stem == name)
        monkeypatch.setattr(sys, "argv", [str(path)])
        runpy.run_path(path, run_name="__main__")
        return np.array(re.findall(r"-?\d+\.\d+", capsys.readouterr().out), float)

    return run


# The tolerances are one unit of the last digit that is printed.


def test_equation_of_state(upstream, printed_by):
    lattice_constant, modulus = printed_by("equation_of_state")
    assert lattice_constant == pytest.approx(upstream["equation_of_state"][0], abs=1e-4)
    assert modulus == pytest.approx(upstream["equation_of_state"][1], abs=0.1)
    assert 5.43 < lattice_constant < 5.50


def test_phonons(upstream, printed_by):
    frequencies = printed_by("phonons").reshape(3, 6)
    np.testing.assert_allclose(frequencies, upstream["phonons"], rtol=0, atol=1e-3)
    assert not frequencies[0, :3].any()
    assert (frequencies.ravel()[3:] > 2).all()


def test_vacancy_neb(upstream, printed_by):
    *path, barrier = printed_by("vacancy_neb")
    np.testing.assert_allclose(path, upstream["vacancy_neb"], rtol=0, atol=1e-4)
    assert 0.3 < barrier == path[2] < 0.8
