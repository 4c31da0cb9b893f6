"""The fast back ends' schedules: tiles, threads, recomputation and the memory that they hold."""

import multiprocessing

import numpy as np
import pytest
from backends import REFERENCE, Backend, assert_same, compute, disordered, load, model_of, shared_engine
from synthetic import STYLES, Builder, natural

from freshet import graph as g

on_fast_devices = pytest.mark.parametrize(
    "backend", [Backend("cpu", "float32"), pytest.param(Backend("cuda", "float32"), marks=pytest.mark.gpu)], ids=str
)


@on_fast_devices
@pytest.mark.parametrize("style", STYLES)
def test_a_system_of_many_tiles_has_its_unit_cells_results(backend, style):
    atoms = disordered()
    expected = compute(shared_engine(REFERENCE, style), atoms)
    result = compute(backend.engine(model_of(style)), atoms.repeat(11))
    for name in ("energies", "forces", "virials"):
        repeated = np.concatenate([getattr(expected, name)] * 11**3)
        np.testing.assert_allclose(getattr(result, name), repeated, rtol=0, atol=backend.tolerance)


@on_fast_devices
def test_a_large_system_recomputes_to_save_memory_and_gets_the_same(backend):
    atoms = disordered()

    def run(repeats):
        engine = backend.engine(model_of("contract"))
        return compute(engine, atoms.repeat(repeats)), engine.memory

    # All three fill a GPU's tile, so they differ only in what is held for every atom.
    (_, small), (_, medium), (result, large) = run((11, 11, 9)), run((11, 11, 11)), run((11, 11, 33))
    assert large < medium + 0.75 * 11 * (medium - small)
    expected = compute(shared_engine(REFERENCE, "contract"), atoms).forces
    np.testing.assert_allclose(result.forces, np.tile(expected, (11 * 11 * 33, 1)), rtol=0, atol=backend.tolerance)


@on_fast_devices
@pytest.mark.parametrize("style", ["contract", "gate"])
def test_an_edge_costs_less_than_64_bytes(backend, style):
    def edges_and_memory(scale):
        atoms = disordered((12, 12, 12))
        atoms.set_cell(atoms.cell * scale, scale_atoms=True)
        engine = backend.engine(model_of(style), threads=1)
        compute(engine, atoms)
        return len(atoms) ** 2 / atoms.get_volume() * 4 / 3 * np.pi * 4.5**3, engine.memory

    more_edges, more_memory = np.subtract(edges_and_memory(0.8), edges_and_memory(1.2))
    assert 0 < more_memory / more_edges < 64


@pytest.mark.parametrize("threads", [1, 3, 16])
@pytest.mark.parametrize("style", STYLES)
def test_any_number_of_threads(style, threads):
    atoms, backend = disordered((4, 4, 4)), Backend("cpu", "float32")
    engine = backend.engine(model_of(style), threads)
    assert engine.threads == threads
    assert_same(compute(engine, atoms), compute(shared_engine(REFERENCE, style), atoms), backend.tolerance)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_an_engine_with_running_threads_works_and_ends_in_a_forked_child():
    engines = [Backend("cpu").engine(model_of("gate"), threads=3) for _ in range(2)]
    expected = [compute(engine, disordered()) for engine in engines]

    def child():
        assert_same(compute(engines[0], disordered()), expected[0], 1e-12)
        engines.clear()

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0


@on_fast_devices
def test_values_that_are_zero_constant_or_unused(backend):
    b = Builder(seed=0)
    embedding = b.linear(natural(5, 0), biased=True)
    zero = b.linear(natural(5, 1))
    constant = b.gated(natural(5, 0), ["sigmoid"], shared=[embedding, zero])
    radial = {"envelope": g.PolynomialEnvelope(5), "scale": 0.3}
    messages = [b.convolve(value, 1, natural(0, 1), **radial) for value in (constant, zero, embedding)]
    mixed = b.linear(natural(5, 0) * 2, shared=messages[:2])
    half_read = b.add(natural(5, 0), g.Gate, mixed, [g.GatePart(1, None, "silu", 1.0)])
    b.graph.energy = b.linear(natural(1, 0), shared=[half_read, zero])
    model, atoms = load(b.graph), disordered()
    expected = compute(REFERENCE.engine(model), atoms)
    assert np.abs(expected.forces).max() > 0.01
    assert_same(compute(backend.engine(model), atoms), expected, backend.tolerance)
