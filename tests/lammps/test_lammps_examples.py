"""Each deck in examples/ runs briefly with its default model."""

import math
from pathlib import Path

import ase.io
import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"

pytestmark = pytest.mark.upstream


def run_example(lammps, folder, name, **variables):
    arguments = [word for variable, value in variables.items() for word in ("-var", variable, value)]
    output = lammps.run(folder, EXAMPLES / name, 2, arguments).assert_success()
    assert not output.lines_with("^WARNING.*[Ff]reshet")
    return output


def printed(output, label):
    (line,) = output.lines_with(f"^{label}: ")
    return float(line.partition(": ")[2].split()[0])


def test_melt_and_quench(lammps, tmp_path):
    output = run_example(lammps, tmp_path, "melt_quench.lmp", cells=2, melt_steps=20, quench_steps=20, relax_steps=10)
    assert 3.5 < printed(output, "Mean coordination") < 4.5
    assert len(ase.io.read(tmp_path / "glass.data", format="lammps-data")) == 64
    distances, density = np.loadtxt(tmp_path / "glass.rdf", skiprows=4, usecols=(1, 2)).T
    assert 2.2 < distances[density.argmax()] < 2.5


def test_npt(lammps, tmp_path):
    output = run_example(lammps, tmp_path, "npt.lmp", cells=2, settle_steps=20, steps=20)
    assert 3.9 < printed(output, "Lattice constant") < 4.0


def test_green_kubo(lammps, tmp_path):
    output = run_example(lammps, tmp_path, "green_kubo.lmp", cells=2, settle_steps=10, interval=2, lags=5, windows=2)
    lags = np.loadtxt(tmp_path / "flux.acf", skiprows=4)[:, 3:].sum(axis=1)
    integral = (lags.sum() - (lags[0] + lags[-1]) / 2) * 4e-15 * (1.602176634e-19 * 1e-10 / 1e-12) ** 2
    temperature = float(output.lines_with("^Thermal conductivity")[0].split()[-2])
    expected = integral / (3 * (2 * 5.48e-10) ** 3 * 1.380649e-23 * temperature**2)
    assert expected > 0
    assert math.isclose(printed(output, "Thermal conductivity"), expected, rel_tol=0.01)


def test_active_learning_stops_and_saves_the_structure(lammps, tmp_path):
    output = run_example(lammps, tmp_path, "active_learning.lmp", cells=1, limit=0.03, steps=100)
    assert 1 < printed(output, "Last step") < 100
    deviations = np.loadtxt(tmp_path / "uncertain.dump", skiprows=9, usecols=5)
    assert deviations.max() > 0.03
    assert deviations.max() == pytest.approx(printed(output, "Largest deviation"), abs=1e-4)


@pytest.mark.parametrize("name", ["d3_graphite.lmp", "d3_overlay.lmp"])
def test_d3_binds_graphite(lammps, tmp_path, name):
    output = run_example(lammps, tmp_path, name, cells=1, d3_cutoff=15)
    assert 3.2 < printed(output, "Layer spacing") < 3.6
    assert -0.2 < printed(output, "Dispersion energy") < -0.05
