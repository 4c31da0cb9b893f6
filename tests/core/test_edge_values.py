"""Graphs with values of edges: what the core refuses, and what simplifying keeps. test_physics.py runs them."""

import numpy as np
import pytest
from ase import Atoms
from backends import (
    EACH_DEVICE,
    FAST,
    REFERENCE,
    Backend,
    assert_same,
    compute,
    disordered,
    load,
    model_of,
    shared_engine,
)
from synthetic import ELEMENTS, Builder, edge_layers, make_graph, natural

from freshet import ModelError
from freshet import graph as g
from freshet.graph.simplify import simplify


def with_bumps(count=5, overlap=3):
    def bump_pairs(b):
        weights = b.rng.normal(0, 0.5, (len(ELEMENTS) ** 2, count, 9))
        return g.BumpPairs((np.arange(count) - overlap) / count, (overlap + 1) / count, weights)

    b = Builder(0)
    b.graph.energy = b.linear(natural(1, 0), per_element=edge_layers(b, bump_pairs))
    return b.graph


def first(graph, kind):
    return next(op for op in graph.operators if isinstance(op, kind))


def edge_linear(graph):
    return next(op for op in graph.operators if isinstance(op, g.Linear) and is_on_edges(graph, op.output))


def is_on_edges(graph, value):
    return graph.domains[value] == "edge"


@pytest.mark.parametrize("backend", FAST)
def test_an_embedding_of_bumps(backend):
    model, atoms = load(with_bumps()), disordered()
    expected = compute(REFERENCE.engine(model), atoms)
    assert np.abs(expected.forces).max() > 0.01
    assert_same(compute(backend.engine(model), atoms), expected, backend.tolerance)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_many_narrow_bumps_are_tabulated(dtype):
    """In float64 this needs knots at their ends."""
    graph = with_bumps(32, 2)
    graph.pair_basis.layers.append(np.eye(11))
    model, backend, atoms = load(graph), Backend("cpu", dtype), disordered()
    assert_same(compute(backend.engine(model), atoms), compute(REFERENCE.engine(model), atoms), backend.tolerance)


@pytest.mark.parametrize("backend", EACH_DEVICE)
def test_a_crowded_atom_after_a_sparse_structure(backend):
    """The room for a tile's edges has to grow, to hundreds for one atom."""
    engine = backend.engine(model_of("edges"))
    crowded = Atoms("OTi", [[0, 0, 0], [0.4, 0.5, 0.6]], cell=[1.1, 1.2, 1.3], pbc=True)
    for atoms in (Atoms("O"), disordered(pbc=False), crowded, disordered()):
        assert_same(compute(engine, atoms), compute(shared_engine(REFERENCE, "edges"), atoms), 5 * backend.tolerance)


@pytest.mark.parametrize("backend", EACH_DEVICE)
def test_simplifying_values_that_are_zero_or_unused(backend):
    graph, atoms = make_graph("edges"), disordered()
    for term in edge_linear(graph).terms:
        term.weight[:] = 0
    # Only degrees 0 and 3 of the widest sum are read.
    widest = next(op for op in graph.operators if isinstance(op, g.Gather) and len(graph.values[op.output]) == 5)
    for term in graph.operators[widest.output + 1].terms:
        term.weight *= term.source in (0, 3)
    simple = simplify(graph)
    assert len(simple.operators) < len(graph.operators)
    assert_same(
        compute(backend.engine(load(simple)), atoms), compute(REFERENCE.engine(load(graph)), atoms), backend.tolerance
    )


def shorten(owner, field, axis=0):
    setattr(owner, field, np.delete(getattr(owner, field), 0, axis))


def set_layout(graph, operator, *blocks):
    graph.values[operator.output] = list(blocks)


def move_to_atoms(graph, operator):
    graph.domains[operator.output] = "atom"


FAULTS = {
    "no basis": (lambda graph: setattr(graph, "pair_basis", None), "no pair basis"),
    "long cutoff": (lambda graph: setattr(graph.pair_basis, "cutoffs", np.full((4, 4), 4.1)), "exceeds the model's"),
    "few cutoffs": (lambda graph: shorten(graph.pair_basis, "cutoffs"), "wrong shape"),
    "few receivers": (lambda graph: shorten(graph.pair_basis.embedding, "receivers"), "wrong shape"),
    "narrow senders": (lambda graph: shorten(graph.pair_basis.embedding, "senders", 2), "wrong shape"),
    "few frequencies": (lambda graph: shorten(graph.pair_basis.embedding, "frequencies"), "wrong shape"),
    "wide basis": (lambda graph: graph.pair_basis.layers.append(np.ones((11, 1025))), "wider than 1024"),
    "empty basis": (lambda graph: graph.pair_basis.layers.append(np.ones((11, 0))), "empty"),
    "short layer": (lambda graph: shorten(first(graph, g.EdgeLayer), "weight"), "wrong shape"),
    "narrow projection": (lambda graph: shorten(first(graph, g.Project), "weight", 1), "wrong shape"),
    "tensor on edges": (lambda graph: set_layout(graph, first(graph, g.EdgeLayer), g.Block(10, 1)), "one block"),
    "layer on atoms": (lambda graph: move_to_atoms(graph, first(graph, g.EdgeLayer)), "mixed up"),
    "map to atoms": (lambda graph: move_to_atoms(graph, edge_linear(graph)), "mixed up"),
    "skipped degree": (
        lambda graph: set_layout(graph, first(graph, g.Gather), g.Block(10, 0), g.Block(10, 2)),
        "does not match the harmonics",
    ),
    "bias": (lambda graph: edge_linear(graph).biases.append(g.Bias(0, np.ones((1, 70)))), "has a bias"),
    "by element": (lambda graph: setattr(edge_linear(graph).terms[0], "weight", np.ones((4, 37, 70))), "the element"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_graph_that_does_not_fit_together(fault):
    graph, (damage, message) = make_graph("edges"), FAULTS[fault]
    damage(graph)
    with pytest.raises(ModelError, match=message):
        load(graph)


@pytest.mark.parametrize(("field", "axis"), [("weights", 0), ("weights", 2), ("starts", 0)])
def test_bumps_with_a_part_too_short(field, axis):
    graph = with_bumps()
    shorten(graph.pair_basis.embedding, field, axis)
    with pytest.raises(ModelError, match="wrong shape"):
        load(graph)
