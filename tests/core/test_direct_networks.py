"""Where tables for all pairs would cost too much, the radial networks run for each edge, until tables would pay."""

from functools import cache
from unittest import mock

import numpy as np
import pytest
import synthetic
from ase import Atoms
from backends import EACH_DEVICE, FAST, ONE_OF_EACH, REFERENCE, assert_same, compute, disordered, load
from synthetic import natural
from test_batch_core import run
from test_compositions import assert_forces, graph_of
from test_dynamics_core import NVE, start

from freshet import _core
from freshet import graph as g

ELEMENTS = list(range(1, 90))
on_each_device = pytest.mark.parametrize("backend", EACH_DEVICE)
# No tables for so many pairs fit into this, whatever the host's threads.
MEGABYTES = 96


def bump_pairs(b):
    return g.BumpPairs(np.linspace(-0.3, 0.5, 5), 0.5, b.rng.normal(0, 0.5, (len(ELEMENTS) ** 2, 5, 9)))


def mh1_layers(b):
    """As in MACE-MH-1, a convolution and a density read the elements. One network's hidden layers fill their panels."""
    agnesi = g.Agnesi(1.08, 0.92, 4.58, b.pair_table(1.2, 2.4))
    radial = {"envelope": g.PolynomialEnvelope(5), "transform": agnesi, "envelope_last": True, "scale": 0.2}
    message = b.convolve(b.linear(natural(40, 0), biased=True), 1, natural(0, 1), **radial)
    network = b.graph.operators[-1].radial
    network.layers = [b.rng.normal(0, rows**-0.5, (rows, columns)) for rows, columns in [(6, 160), (160, 64), (64, 80)]]
    network.layers[-1] *= 0.2
    b.graph.operators[-1].radial = b.with_elements(network)
    hidden = b.radial(2, **radial).with_outputs([0])
    density = b.add(natural(1, 0), g.Density, b.with_elements(hidden))
    features = b.add(b.irreps[message], g.Normalise, message, density, 1.0, 0.3)
    agnesi = {"envelope": g.XplorEnvelope(3.5), "transform": agnesi, "scale": 0.2}
    return [b.convolve(features, 1, natural(0, 0), **agnesi)]


@cache
def model_of(style):
    if style not in ("bumps", "mh1"):
        return load(graph_of(style, ELEMENTS))
    layers = mh1_layers if style == "mh1" else lambda b, build=synthetic.edge_layers: build(b, bump_pairs)
    with mock.patch.object(synthetic, "edge_layers", layers):
        return load(graph_of("edges", ELEMENTS))


def cell(elements, repeats=(2, 2, 3), **options):
    atoms = disordered(repeats, seed=int(elements[0]), **options)
    atoms.numbers = np.resize(elements, len(atoms))
    return atoms


def cells(count):
    rng = np.random.default_rng(0)
    return [cell(rng.choice(ELEMENTS, 12, replace=False)) for _ in range(count)]


def assert_as_reference(engine, style, structures, backend):
    reference = REFERENCE.engine(model_of(style))
    for outcome, atoms in zip(run(engine, structures, each=state_for(style)), structures, strict=True):
        assert outcome.error is None
        (expected,) = run(reference, [atoms], each=state_for(style))
        assert_forces(outcome.results.forces, expected.results.forces, backend)
        assert_forces(outcome.results.energies, expected.results.energies, backend)


def state_for(style):
    return {"state": g.State(1, 2)} if style == "mixed" else {}


@pytest.mark.parametrize("backend", FAST)
@pytest.mark.parametrize("style", ["contract", "exotic", "edges", "bumps", "mixed", "mh1"])
def test_a_batch_whose_tables_would_not_fit_has_the_references_results(backend, style):
    engine = backend.engine(model_of(style), threads=1, megabytes=MEGABYTES)
    lone = [Atoms("H"), cell(ELEMENTS[:40], (1, 1, 40), pbc=False)]
    assert_as_reference(engine, style, cells(3) + lone, backend)


@on_each_device
@pytest.mark.parametrize("style", ["mh1", "edges"])
def test_pairs_at_every_distance(backend, style):
    distances = [*np.geomspace(1e-3, synthetic.CUTOFF - 1e-7, 43), synthetic.CUTOFF + 1]
    positions = [(10 * i + offset, 0, 0) for i, distance in enumerate(distances) for offset in (0, distance)]
    atoms = Atoms(ELEMENTS[: len(positions)], positions)
    engine = backend.engine(model_of(style), megabytes=MEGABYTES)
    assert_same(compute(engine, atoms), compute(REFERENCE.engine(model_of(style)), atoms), backend.tolerance)


@pytest.mark.parametrize("backend", EACH_DEVICE + ONE_OF_EACH[1:])
@pytest.mark.parametrize("style", ["mh1", "edges"])
def test_all_pairs_start_without_tables(backend, style):
    """Their tables would take over 200 MB."""
    atoms, engine = cell(ELEMENTS, (1, 1, 89), pbc=False), backend.engine(model_of(style))
    assert_same(compute(engine, atoms), compute(REFERENCE.engine(model_of(style)), atoms), backend.tolerance)
    assert engine.memory < 100e6


@on_each_device
def test_few_and_many_elements_may_take_turns(backend):
    engine, reference = backend.engine(model_of("mh1"), megabytes=MEGABYTES), REFERENCE.engine(model_of("mh1"))
    for atoms in [cell([7, 3]), cell(ELEMENTS[:40], (1, 1, 40)), cell([3, 80, 7]), cell(ELEMENTS[49:], (1, 1, 40))]:
        expected = compute(reference, atoms)
        # A GPU records the second call, and replays it in the third.
        for _ in range(3):
            assert_same(compute(engine, atoms), expected, backend.tolerance)


@on_each_device
def test_the_tables_of_a_few_elements_need_not_fit_either(backend):
    model, atoms = load(graph_of(4096)), cell(ELEMENTS[:10], (1, 1, 10), pbc=False)
    engine = backend.engine(model, threads=1, megabytes=24)
    assert_same(compute(engine, atoms), compute(REFERENCE.engine(model), atoms), backend.tolerance)


@on_each_device
@pytest.mark.parametrize("moves", [False, True], ids=["calls", "dynamics"])
def test_tables_come_once_the_calls_without_them_have_cost_as_much(backend, moves):
    """The pairs of twelve elements cost a little more than a new engine with one thread may spend."""
    unit, engine = cell(ELEMENTS[:12]), backend.engine(model_of("mh1"), threads=1)
    atoms = unit.repeat(3 if backend.device == "cpu" else 12)
    dynamics = _core.Dynamics(engine, timestep=1e-9)
    arrays = (atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc)
    dynamics.add(*arrays, masses=np.ones(len(atoms)), momenta=np.zeros((len(atoms), 3)))
    expected, sizes = compute(REFERENCE.engine(model_of("mh1")), unit).forces, []
    while len(sizes) < 400 and len(set(sizes[2:])) < 2:
        dynamics.run(len(sizes) if moves else 0)
        forces = dynamics.frames()[0].results.forces if moves else compute(engine, atoms).forces
        assert_forces(forces, np.resize(expected, forces.shape), backend)
        sizes.append(engine.memory)
    assert 4 < len(sizes) < 400


@on_each_device
def test_dynamics_and_a_committee_without_tables(backend):
    atoms, models = cell(ELEMENTS[:40], (1, 1, 40)), [model_of("mh1"), model_of("edges")]
    atoms.set_masses(np.full(len(atoms), 20))
    engines, references = (
        [each.engine(model, megabytes=MEGABYTES) for model in models] for each in (backend, REFERENCE)
    )
    arrays = (atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc)
    for actual, reference in zip(_core.compute_committee(engines, *arrays, virials=True), references, strict=True):
        assert_same(actual, compute(reference, atoms), backend.tolerance)
    runs = [start(each[0], [atoms], NVE) for each in (engines, references)]
    for dynamics in runs:
        dynamics.run(4)
    np.testing.assert_allclose(*(dynamics.frames()[0].positions for dynamics in runs), rtol=0, atol=backend.tolerance)
