"""Shared by the tests of the calculator and the command line."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from ase import Atoms
from folders import IMPORT_PATH

from freshet import FreshetCalculator

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def perovskite(repeat=(2, 1, 1), rattle=0.1, seed=0):
    sites = [(0, 0, 0), (0.5, 0.5, 0.5), (0.5, 0.5, 0), (0.5, 0, 0.5), (0, 0.5, 0.5)]
    atoms = Atoms("SrTiO3", scaled_positions=sites, cell=[3.905] * 3, pbc=True).repeat(repeat)
    atoms.positions += np.random.default_rng(seed).normal(scale=rattle, size=(len(atoms), 3))
    return atoms


def water():
    return Atoms("OH2", [(0, 0, 0), (0.96, 0, 0), (-0.24, 0.93, 0)])


def exact(model, device="cpu", **options):
    """A float64 calculator, whose results can be compared tightly."""
    return FreshetCalculator(model, device=device, dtype="float64", **options)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-9)


def assert_as_fresh(calculator, atoms, model, device="cpu"):
    fresh = exact(model, device)
    for name in ["energy", "energies", "forces"] + ["stress"] * int(atoms.cell.rank == 3):
        assert_close(calculator.get_property(name, atoms), fresh.get_property(name, atoms))


def environment_with(**variables):
    """For a new process that imports what this one does. A value of None removes the variable."""
    path = os.pathsep.join(filter(None, [*map(str, IMPORT_PATH), os.environ.get("PYTHONPATH")]))
    merged = {**os.environ, "PYTHONPATH": path, **variables}
    return {name: str(value) for name, value in merged.items() if value is not None}


def run_python(code, *arguments, **variables):
    """Run `code` in a new interpreter, and return what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    done = subprocess.run(command, env=environment_with(**variables), capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
