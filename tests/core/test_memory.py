"""What the fast back ends hold, and how they trade time for memory."""

import re

import numpy as np
import pytest
from ase import Atoms
from backends import EACH_DEVICE, REFERENCE, Backend, assert_repeats, compute, disordered, load, model_of, shared_engine
from synthetic import STYLES, Builder, natural

from freshet import graph as g

on_fast_devices = pytest.mark.parametrize("backend", EACH_DEVICE)


@on_fast_devices
def test_a_large_system_recomputes_to_save_memory_and_gets_the_same(backend):
    atoms = disordered()

    def run(repeats):
        # With memory to spare, a GPU would take the first two as one large tile.
        engine = backend.engine(model_of("contract"), megabytes=1000)
        return compute(engine, atoms.repeat(repeats)), engine.memory

    # All three fill a GPU's tile, so they differ only in what is held for every atom.
    (_, small), (_, medium), (result, large) = run((11, 11, 9)), run((11, 11, 11)), run((11, 11, 33))
    assert large < medium + 0.75 * 11 * (medium - small)
    assert_repeats(result, compute(shared_engine(REFERENCE, "contract"), atoms), backend.tolerance)


@pytest.mark.gpu
@pytest.mark.parametrize("style", ["contract", "gate"])
@pytest.mark.parametrize("layers", [6, 11, 33], ids=["one tile", "one large tile", "two large tiles"])
def test_a_gpu_takes_spare_memory_for_speed_and_does_without_it(style, layers):
    backend, cell = Backend("cuda", "float32"), disordered()
    roomy, cramped = (backend.engine(model_of(style), megabytes=limit) for limit in ("", 1000))
    for engine in (roomy, cramped, roomy, roomy):  # the last call is a replay
        result = compute(engine, cell.repeat((11, 11, layers)))
        assert_repeats(result, compute(shared_engine(REFERENCE, style), cell), backend.tolerance)
    # A GPU of 8 GB has too little to spare for "gate".
    assert cramped.memory < roomy.memory or layers == 6 or style == "gate"


@on_fast_devices
@pytest.mark.parametrize("style", ["contract", "gate"])
def test_an_edge_costs_less_than_64_bytes(backend, style):
    def memory_for(atoms):
        engine = backend.engine(model_of(style), threads=1)
        compute(engine, atoms)
        return engine.memory

    def edges_and_memory(scale):
        atoms = disordered((12, 12, 12))
        atoms.set_cell(atoms.cell * scale, scale_atoms=True)
        edges = len(atoms) ** 2 / atoms.get_volume() * 4 / 3 * np.pi * 4.5**3
        if backend.device != "cuda":
            return edges, memory_for(atoms)
        # A GPU holds more for the edges of its one tile, 8,192 atoms, so this counts the edges beyond a full tile.
        return 6 * edges, memory_for(atoms.repeat((12, 1, 1))) - memory_for(atoms.repeat((6, 1, 1)))

    more_edges, more_memory = np.subtract(edges_and_memory(0.8), edges_and_memory(1.2))
    assert 0 < more_memory / more_edges < 64


@on_fast_devices
def test_values_of_edges_exist_for_one_tile_only(backend):
    side = 11 if backend.device == "cuda" else 4  # enough to fill a tile

    def edges_and_memory(repeats):
        atoms, engine = disordered().repeat((side, side, repeats)), backend.engine(model_of("edges"))
        compute(engine, atoms)
        return len(atoms) ** 2 / atoms.get_volume() * 4 / 3 * np.pi * 4.5**3, engine.memory

    more_edges, more_memory = np.subtract(edges_and_memory(20), edges_and_memory(10))
    assert 0 < more_memory / more_edges < 64


def shortage(engine, atoms):
    """The megabytes needed, and the atoms that would fit."""
    with pytest.raises(MemoryError) as raised:
        compute(engine, atoms)
    return map(
        int, re.search(r"need (\d+) MB, and \d+ MB are available. About (\d+) atoms", str(raised.value)).groups()
    )


@on_fast_devices
@pytest.mark.parametrize("style", STYLES)
def test_near_the_limit_time_is_traded_for_memory_and_the_bits_stay(backend, style):
    cell = disordered()
    atoms = cell.repeat(7 if backend.device == "cpu" else 11)
    roomy = backend.engine(model_of(style), deterministic=True)
    expected = compute(roomy, atoms)
    needed, _ = shortage(backend.engine(model_of(style), deterministic=True, megabytes=2), atoms)
    cramped = backend.engine(model_of(style), deterministic=True, megabytes=needed + 1)
    result = compute(cramped, atoms)
    assert cramped.memory <= (needed + 1) * 1e6
    assert cramped.memory < roomy.memory or style == "exotic" or (style, backend.device) == ("edges", "cpu")
    assert_repeats(result, compute(shared_engine(REFERENCE, style), cell), backend.tolerance)
    np.testing.assert_array_equal(result.forces, expected.forces)


@on_fast_devices
def test_past_the_limit_the_error_says_how_many_atoms_fit(backend):
    megabytes = 50 if backend.device == "cpu" else 200
    engine, cell = backend.engine(model_of("gate"), megabytes=megabytes), disordered()
    _, would_fit = shortage(engine, cell.repeat((8, 8, 400)))
    layers = would_fit // (64 * len(cell))
    assert layers > 4
    assert_repeats(compute(engine, cell.repeat((8, 8, layers))), compute(engine, cell), backend.tolerance)
    shortage(engine, cell.repeat((8, 8, round(1.3 * layers))))


def test_a_limit_that_is_no_number():
    with pytest.raises(ValueError, match="FRESHET_MAX_MEMORY_MB is '8GB'"):
        Backend("cpu").engine(model_of("gate"), megabytes="8GB")


@pytest.mark.gpu
def test_features_past_two_to_the_31_entries():
    b = Builder(seed=0)
    radial = {"envelope": g.PolynomialEnvelope(5), "scale": 0.3}
    first = b.convolve(b.linear(natural(8, 0), biased=True), 1, natural(0, 1), **radial)
    second = b.convolve(b.linear(natural(1024, 1), shared=[first]), 1, natural(0, 0), **radial)
    b.graph.energy = b.linear(natural(1, 0), shared=[second])
    model, cell, backend = load(b.graph), disordered(), Backend("cuda", "float32")
    atoms = cell.repeat(42)
    assert len(atoms) * 4096 > 1.1 * 2**31
    assert_repeats(compute(backend.engine(model), atoms), compute(REFERENCE.engine(model), cell), backend.tolerance)


@pytest.mark.gpu
def test_a_list_past_two_to_the_31_neighbours():
    b = Builder(seed=0)
    b.graph.energy = b.add(natural(1, 0), g.Density, b.radial(1, g.PolynomialEnvelope(5), scale=0.1))
    model, backend = load(b.graph), Backend("cuda", "float32")
    cell = Atoms("OH", [[0, 0, 0], [0.3, 0.45, 0.55]], cell=[1, 1, 1], pbc=True)
    atoms = cell.repeat((1, 1, 116)).repeat((116, 116, 1))
    engine = backend.engine(model)
    assert_repeats(compute(engine, atoms), compute(REFERENCE.engine(model), cell), 1e-4)
    assert engine.memory > 8 * 1.05 * 2**31
