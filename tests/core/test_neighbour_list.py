"""The neighbour lists against vesin's, seen through a pair potential that no missing or doubled pair can hide from."""

import numpy as np
import pytest
import vesin
from ase import Atoms
from backends import ONE_OF_EACH, compute, load

from freshet import graph as g

CUTOFF = 3.0


@pytest.fixture(scope="module", params=ONE_OF_EACH)
def engine(request):
    """Each edge adds 1 / r to its receiver, right up to the cutoff."""
    graph = g.Graph(CUTOFF, [1], np.zeros(1))
    graph.energy = graph.add_value([g.Block(1, 0)])
    one = np.ones((1, 1))
    graph.operators.append(g.Repulsion(graph.energy, one, one, 1e6 * one, np.eye(4)[0], np.zeros(4), 10))
    return request.param.engine(load(graph))


def assert_pairs_are_vesins(engine, atoms):
    receivers, vectors = vesin.NeighborList(cutoff=CUTOFF, full_list=True).compute(
        atoms.positions, atoms.cell.complete().array, atoms.pbc, "iD"
    )
    distances = np.linalg.norm(vectors, axis=1)
    forces = np.zeros((len(atoms), 3))
    np.add.at(forces, receivers, -2 * vectors / distances[:, None] ** 3)
    result = compute(engine, atoms)
    np.testing.assert_allclose(result.energies, np.bincount(receivers, 1 / distances, len(atoms)), rtol=1e-9)
    np.testing.assert_allclose(result.forces, forces, rtol=1e-7, atol=1e-7)


def random_structure(rng):
    """Thin, skewed or left-handed, partly periodic, with atoms far outside the cell."""
    cell = np.diag(rng.choice([0.8, 2.0, 3.5, 7.0, 16.0], 3) * rng.choice([-1, 1], 3))
    cell += np.tril(rng.uniform(-5, 5, (3, 3)), -1)
    cell = cell @ np.linalg.qr(rng.normal(size=(3, 3)))[0]
    pbc = rng.random(3) < 0.7
    count = int(np.clip(abs(np.linalg.det(cell)) / 8, 1, 200))
    fractions = rng.random((count, 3)) + pbc * rng.integers(-3, 4, (count, 3))
    return Atoms([1] * count, fractions @ cell, cell=cell, pbc=pbc)


def test_random_cells(engine):
    rng = np.random.default_rng(0)
    for _ in range(150):
        assert_pairs_are_vesins(engine, random_structure(rng))


def test_no_pair_is_lost_while_atoms_and_cell_move(engine):
    rng = np.random.default_rng(1)
    builds = engine.list_builds
    for _ in range(12):
        atoms = random_structure(rng)
        velocities, strain_rate = rng.normal(0, 0.015, (len(atoms), 3)), rng.normal(0, 0.005, (3, 3))
        for _ in range(25):
            atoms.positions += velocities
            atoms.set_cell(atoms.cell.array @ (np.eye(3) + strain_rate), scale_atoms=True)
            assert_pairs_are_vesins(engine, atoms)
    assert 12 < engine.list_builds - builds < 150


@pytest.mark.parametrize("by", ["atoms", "cell"])
def test_a_pair_that_closes_from_just_outside_the_list(engine, by):
    for gap in np.arange(CUTOFF + 0.503, CUTOFF - 0.1, -0.02):
        if by == "atoms":
            assert_pairs_are_vesins(engine, Atoms("H2", [[-gap / 2, 0, 0], [gap / 2, 0, 0]]))
        else:
            assert_pairs_are_vesins(engine, Atoms("H", cell=[gap, 9, 9], pbc=True))


def test_atoms_on_the_faces_of_cells_and_bins(engine):
    atoms = Atoms("H", cell=[1.75] * 3, pbc=True).repeat(6)
    for shift in (0, -1e-17, -1e-15, 1e-15):
        compute(engine, Atoms("H"))
        assert_pairs_are_vesins(engine, Atoms(atoms.numbers, atoms.positions + shift, cell=atoms.cell, pbc=True))


def test_an_extremely_skewed_basis_of_a_plain_lattice(engine):
    atoms = Atoms("H2", [[0, 0, 0], [1, 0.9, 1.2]], cell=[2.5, 2.7, 2.9], pbc=True)
    expected = compute(engine, atoms)
    atoms.set_cell(np.array([[1, 0, 0], [700, 1, 0], [-90, 800, 1]]) @ atoms.cell.array)
    np.testing.assert_allclose(compute(engine, atoms).energies, expected.energies, rtol=1e-8)


@pytest.mark.parametrize("pbc", [True, False])
def test_empty_space_costs_no_memory(engine, pbc):
    cluster = Atoms("H50", np.random.default_rng(2).uniform(-4, 4, (50, 3)))
    expected = compute(engine, cluster).energies
    pair = cluster + Atoms(cluster.numbers, cluster.positions + 4e5)
    pair.set_cell([1e6] * 3)
    pair.pbc = pbc
    before = engine.memory
    np.testing.assert_allclose(compute(engine, pair).energies, np.tile(expected, 2), rtol=1e-8)
    assert engine.memory - before < 1e6


def test_many_atoms(engine):
    positions = np.random.default_rng(3).uniform(0, 60, (20_000, 3))
    assert_pairs_are_vesins(engine, Atoms([1] * len(positions), positions, cell=[60] * 3, pbc=True))
