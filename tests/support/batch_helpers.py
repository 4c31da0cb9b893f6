"""Shared by the tests of batches."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from calculator_helpers import perovskite, water

from freshet import graph as g
from freshet.cli import main
from freshet.graph.model_file import serialise
from freshet.io.journal import Journal

EXACT = {"device": "cpu", "dtype": "float64", "threads": 1}


def with_defaults(words, defaults):
    """A command line, with those of the options `defaults` that it lacks."""
    given = {word.partition("=")[0] for word in words}
    return [*words, *(f"{flag}={value}" for flag, value in defaults.items() if flag not in given)]


def interrupt(arguments, after):
    """Runs a command until its journal has taken this many records."""

    def append(journal, records):
        honest(journal, taken := [record for record in records if next(turns, False)])
        if len(taken) < len(records):
            raise KeyboardInterrupt

    turns, honest = iter([True] * after), Journal.append
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Journal, "append", append)
        assert main(arguments) == 130


def slab(seed=0):
    atoms = perovskite((1, 1, 2), seed=seed)
    atoms.pbc[2] = False
    atoms.center(vacuum=5, axis=2)
    return atoms


def sheared(seed=0):
    atoms = perovskite((1, 1, 1), seed=seed)
    atoms.set_cell(atoms.cell + np.array([[0, 0.3, 0], [0, 0, -0.2], [0.1, 0, 0]]), scale_atoms=True)
    return atoms


def mixture():
    return [perovskite(), water(), slab(), Atoms("O"), sheared()]


def numbered(count):
    """Different structures, each with its place in `info`."""
    structures = [sheared(seed) if seed % 3 else perovskite(seed=seed) for seed in range(count)]
    for number, atoms in enumerate(structures):
        atoms.info["number"] = number
    return structures


def assert_same_results(actual, expected, tolerance=1e-7):
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.error, ours.converged, ours.steps) == (theirs.error, theirs.converged, theirs.steps)
        assert_same_frame(ours.atoms, theirs.atoms, tolerance)


def assert_same_frame(ours, theirs, tolerance=1e-7):
    assert list(ours.numbers) == list(theirs.numbers)
    assert list(ours.pbc) == list(theirs.pbc)
    np.testing.assert_allclose(ours.positions, theirs.positions, atol=tolerance)
    np.testing.assert_allclose(ours.cell, theirs.cell, atol=tolerance)
    assert (ours.calc is None) == (theirs.calc is None)
    for name, value in theirs.calc.results.items() if theirs.calc else ():
        np.testing.assert_allclose(ours.calc.results[name], value, atol=tolerance, err_msg=name)


def write_soft_spheres(path):
    """Neon and argon that only repel, so their crystals need a fixed cell or a pressure. It is very cheap."""
    graph = g.Graph(4.0, [10, 18], np.zeros(2))
    graph.energy = graph.add_value([g.Block(1, 0)])
    strengths, ones = np.array([[30.0, 40.0], [40.0, 50.0]]), np.ones((2, 2))
    graph.operators.append(g.Repulsion(graph.energy, strengths, ones, 4 * ones, np.full(4, 0.25), np.full(4, 1.5), 5))
    path.write_bytes(serialise(graph))
    return path


def vacancy_hop(impurity=None, cubic=True):
    """Both ends, not relaxed. Atom 0 hops, and `impurity` is the number of a neon atom."""
    first = bulk("Ar", "fcc", a=3.7, cubic=cubic).repeat(2 if cubic else 3)
    vacancy = first.pop(0).position
    if impurity is not None:
        first.numbers[impurity] = 10
    last = first.copy()
    last.positions[0] = vacancy
    return [first, last]
