"""Each section of the page about other people's programs runs, and gets the numbers that the calculator gives alone."""

import json
import os
import re
import subprocess
import time
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk, molecule
from ase.constraints import Hookean
from ase.eos import calculate_eos
from ase.md.verlet import VelocityVerlet
from manual import FENCED, OTHER_PROGRAMS
from upstream import environments

import freshet

pytestmark = pytest.mark.upstream

_START, *_SECTIONS = re.split(r"^## ", OTHER_PROGRAMS.read_text(), flags=re.MULTILINE)
_CODE = {section.split("\n")[0]: FENCED.search(section)[2] for section in _SECTIONS}
_IPI_INPUT = """<simulation verbosity="quiet">
  <output prefix="run"><properties filename="out" stride="1">[potential{electronvolt}, virial_md{ev/ang3}]</properties></output>
  <total_steps>1</total_steps>
  <ffsocket name="freshet" mode="unix"><address>freshet</address></ffsocket>
  <system>
    <initialize nbeads="1"><file mode="ase">start.extxyz</file></initialize>
    <forces><force forcefield="freshet"/></forces>
    <motion mode="dynamics"><dynamics mode="nve"><timestep units="femtosecond">1</timestep></dynamics></motion>
  </system>
</simulation>"""  # noqa: E501


def run_section(name, folder, answer, **variables):
    """The value of the expression `answer` after the section's lines."""
    script = [
        f"import json, sys; sys.path.append({str(Path(freshet.__file__).parents[1])!r})",
        FENCED.search(_START)[2],
        _CODE[name],
        f"open('answer.json', 'w').write(json.dumps({answer}))",
    ]
    command = [environments.interpreter("programs"), "-c", "\n".join(script)]
    done = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return json.loads((folder / "answer.json").read_text())


def with_calculator(atoms):
    atoms.calc = freshet.FreshetCalculator("7net-0")
    return atoms


@pytest.fixture(scope="module")
def relaxed():
    return freshet.relax([bulk("Si", cubic=True)], "7net-0", fmax=1e-4, cell=True, dtype="float64")[0]


def test_every_section_has_a_test():
    assert {f"test_{name.lower().replace('-', '_')}" for name in _CODE} <= set(globals())


def test_matcalc(tmp_path, relaxed):
    eos = calculate_eos(with_calculator(relaxed.atoms.copy()), npoints=11, eps=0.3)
    eos.eos_string = "birchmurnaghan"
    assert run_section("matcalc", tmp_path, "eos['bulk_modulus_bm']") == pytest.approx(eos.fit()[2] / units.GPa, 0.02)


def test_janus_core(tmp_path, relaxed):
    run_section("janus-core", tmp_path, "None")
    assert ase.io.read(tmp_path / "relaxed.extxyz").info["freshet_energy"] == pytest.approx(relaxed.energy, abs=1e-4)


def test_atomate2(tmp_path, relaxed):
    assert run_section("atomate2", tmp_path, "document.output.energy") == pytest.approx(relaxed.energy, abs=1e-4)


def test_quacc(tmp_path, relaxed):
    assert run_section("quacc", tmp_path, "summary['results']['energy']") == pytest.approx(relaxed.energy, abs=1e-4)


def test_i_pi(tmp_path):
    start = bulk("Si", cubic=True)
    start.rattle(0.1, seed=0)
    ase.io.write(tmp_path / "start.extxyz", start)
    (tmp_path / "input.xml").write_text(_IPI_INPUT)
    program = environments.interpreter("programs").with_name("i-pi")
    with subprocess.Popen([program, "input.xml"], cwd=tmp_path, stdout=subprocess.DEVNULL) as server:
        try:
            while not Path("/tmp/ipi_freshet").exists():
                assert server.poll() is None
                time.sleep(0.1)
            run_section("i-PI", tmp_path, "None")
            server.wait(60)
        finally:
            server.terminate()
    energy, *virial = np.loadtxt(tmp_path / "run.out")[0]
    assert energy == pytest.approx(with_calculator(start).get_potential_energy(), abs=1e-4)
    assert virial == pytest.approx(-start.get_stress()[[0, 1, 2, 5, 4, 3]], abs=1e-6)


def test_plumed(tmp_path):
    folder = environments.cache_folder() / "plumed-2.10.1"
    if not (kernel := folder / "lib" / "libplumedKernel.so").exists():
        environments.call("micromamba", "create", "--yes", "--prefix", folder, "-c", "conda-forge", "plumed=2.10.1")
    # conda-forge's build needs its own C++ library, which a Python from elsewhere would not load.
    variables = {"PLUMED_KERNEL": str(kernel), "LD_PRELOAD": str(kernel.with_name("libstdc++.so.6"))}
    positions = run_section("PLUMED", tmp_path, "atoms.positions.tolist()", **variables)

    class Restraint(Hookean):
        def adjust_forces(self, atoms, forces):
            bond = atoms.positions[1] - atoms.positions[0]
            forces[:2] += np.outer([1, -1], self.spring * (1 - self.threshold / np.linalg.norm(bond)) * bond)

    atoms = with_calculator(bulk("Si", cubic=True))
    atoms.set_constraint(Restraint(0, 1, k=5, rt=2.6))
    VelocityVerlet(atoms, units.fs).run(20)
    assert np.abs(atoms.positions - bulk("Si", cubic=True).positions).max() > 0.01
    np.testing.assert_allclose(positions, atoms.positions, atol=1e-5)


def test_openmm(tmp_path):
    water = molecule("H2O")
    water.set_cell([5, 5, 5])
    water.pbc = True
    water.arrays["atomtypes"] = np.array(["O", "H1", "H2"])
    ase.io.write(tmp_path / "water.pdb", water)
    answer = """(lambda state: [
        state.getPositions(asNumpy=True).value_in_unit(unit.angstrom).tolist(),
        state.getForces(asNumpy=True).value_in_unit(unit.kilojoule_per_mole / unit.angstrom).tolist(),
    ])(simulation.context.getState(positions=True, forces=True))"""
    positions, forces = run_section("OpenMM", tmp_path, answer)
    moved = with_calculator(Atoms(water.numbers, positions, cell=water.cell, pbc=True))
    np.testing.assert_allclose(np.multiply(forces, units.kJ / units.mol), moved.get_forces(), atol=1e-4)
