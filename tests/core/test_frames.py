"""The operators on values in the edges' frames, and their experts. tests/importers compares them with upstream."""

import numpy as np
import pytest
from ase import Atoms
from backends import EACH_DEVICE, ONE_OF_EACH, REFERENCE, assert_repeats, assert_same, compute, disordered, load
from fairchem_fixtures import graph_of

from freshet import ModelError, StructureError, _core
from freshet import graph as g
from freshet.core.devices import nvrtc_libraries
from freshet.graph.model_file import deserialise, read_outline, serialise


def first(graph, kind):
    return next(each for each in graph.operators if isinstance(each, kind))


@pytest.mark.parametrize("backend", EACH_DEVICE)
@pytest.mark.parametrize("deterministic", [False, True])
def test_wide_maps_agree_with_the_reference(backend, deterministic):
    model, atoms = load(graph_of("esen_wide")), disordered((2, 2, 1), pbc=[True, False, False])
    engine = backend.engine(model, deterministic=deterministic)
    assert_same(compute(engine, atoms), compute(REFERENCE.engine(model), atoms), backend.tolerance)


@pytest.mark.parametrize("backend", EACH_DEVICE)
def test_tiles_give_what_one_cell_does_when_memory_is_short(backend):
    graph = graph_of("fine_tuned")
    graph.cutoff = 3.0
    model, cell = load(graph), disordered((2, 2, 1))
    expected = compute(REFERENCE.engine(model), cell)
    assert_repeats(
        compute(backend.engine(model, megabytes=35), cell.repeat((3, 3, 4))), expected, 5 * backend.tolerance
    )


def test_threads_change_no_bit():
    model, atoms = load(graph_of("fine_tuned")), disordered()
    cpu = EACH_DEVICE[0].values[0]
    one, three = (compute(cpu.engine(model, threads, deterministic=True), atoms) for threads in (1, 3))
    assert_same(one, three, 0)


@pytest.mark.parametrize("backend", ONE_OF_EACH)
def test_more_neighbours_than_the_model_takes_are_refused(backend):
    graph = graph_of("fine_tuned")
    assert graph.limits.most_neighbours == 301
    graph.limits.most_neighbours = 3
    engine, chain = backend.engine(load(graph)), Atoms("O5", np.outer([0, 1.4, 2.8, 4.2, 5.6], [1, 0, 0]))
    assert np.isfinite(compute(engine, chain[:4]).energy)
    with pytest.raises(StructureError, match=r"Atom [123] has more than 3 neighbours within 4\.5 A.*max_neighbors"):
        compute(engine, chain)
    assert np.isfinite(compute(engine, chain[:4]).energy)


def test_a_lone_atom_is_refused_where_upstream_looks_it_up():
    engine = REFERENCE.engine(load(graph_of("fine_tuned")))
    with pytest.raises(StructureError, match="lone atom"):
        compute(engine, Atoms("O"))
    assert np.isfinite(compute(engine, Atoms("O", cell=[20, 20, 20], pbc=True)).energy)


def test_the_file_keeps_all_of_the_graph():
    content = serialise(graph_of("uma_s_1p2", "omat"))
    assert read_outline(content)["version"] == 5
    assert serialise(deserialise(content)) == content


def test_no_value_of_edges_is_held_for_every_atom():
    *buffers, sizes = load(graph_of("uma_s_1p1", "omat")).plan("cuda").partition("buffers")[2].splitlines()[1:]
    assert sum(line.endswith("a tile's edges") for line in buffers) > 100
    assert int(sizes.split()[1]) <= 16 * 9 * 32 * 4  # so many features of nine components, with their padding


@pytest.mark.skipif(not nvrtc_libraries(), reason="needs the [cuda] extra")
@pytest.mark.parametrize(
    ("variant", "options"), [("esen_wide", {}), ("esen_l1", {"float64": True, "deterministic": True})]
)
def test_the_kernels_compile(variant, options):
    assert _core.compile_kernels(load(graph_of(variant)), 90, nvrtc=nvrtc_libraries(), **options) > 100_000


def with_layout(kind, field, change):
    def apply(graph):
        value = getattr(first(graph, kind), field)
        graph.values[value] = change(graph.values[value])

    return apply


def with_field(kind, field, change):
    def apply(graph):
        holder = graph.routing if kind is g.Routing else first(graph, kind)
        setattr(holder, field, change(getattr(holder, field)))

    return apply


def rotate_two_values(graph):
    earlier, later = (each for each in graph.operators if isinstance(each, g.Rotate))
    terms = [g.Term(each.output, 0, 0, np.ones((1, 6, 1))) for each in (earlier, later)]
    graph.operators.append(g.Linear(graph.add_value([g.Block(1, 0)], "edge"), terms))


def add_pair_basis(graph):
    count = len(graph.elements)
    bessels = g.BesselPairs(np.ones(1), 6.0, np.ones((count, 1, 1)), np.ones((count, 1, 1)))
    graph.pair_basis = g.PairBasis(np.ones((count, count)), bessels, [], "silu")


FAULTS = {
    "centres": (with_field(g.Gaussians, "centres", lambda array: array[1:]), "wrong shape"),
    "sharpness": (with_field(g.Gaussians, "sharpness", lambda _: -1.0), "sharpness"),
    "senders": (with_field(g.AddElements, "senders", lambda array: array[1:]), "wrong shape"),
    "few blocks": (with_layout(g.Rotate, "output", lambda blocks: blocks[:-1]), "blocks do not match"),
    "high order": (with_layout(g.Rotate, "output", lambda blocks: blocks[::-1]), "blocks do not match"),
    "few weights": (with_layout(g.Rotate, "weights", lambda blocks: [*blocks, blocks[0]]), "weights do not match"),
    "few orders": (with_field(g.So2Linear, "imaginary", lambda _: []), "do not match its orders"),
    "few experts": (with_field(g.So2Linear, "real", lambda each: [a[1:] for a in each]), "routing's experts"),
    "no routing": (lambda graph: setattr(graph, "routing", None), "routing's experts"),
    "bias": (with_field(g.So2Linear, "bias", lambda array: array[1:]), "wrong shape"),
    "low sum": (with_layout(g.FrameSum, "output", lambda blocks: blocks[:-1]), "blocks do not match"),
    "power": (with_field(g.FrameSum, "power", lambda _: 0.5), "power"),
    "state": (with_field(g.Routing, "state", lambda array: array[1:]), "does not match the charge and spin"),
    "biases": (with_field(g.Routing, "biases", lambda each: each[1:]), "biases do not match"),
    "two values": (rotate_two_values, "rotates several values"),
    "pair basis": (add_pair_basis, "both a pair basis"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_graph_that_does_not_fit_together(fault):
    graph, (damage, message) = graph_of("fine_tuned"), FAULTS[fault]
    damage(graph)
    with pytest.raises(ModelError, match=message):
        load(graph)
