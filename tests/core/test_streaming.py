"""The fast back ends' schedules: tiles, threads and forks."""

import multiprocessing

import numpy as np
import pytest
from backends import (
    EACH_DEVICE,
    REFERENCE,
    Backend,
    assert_repeats,
    assert_same,
    compute,
    disordered,
    load,
    model_of,
    shared_engine,
)
from synthetic import STYLES, Builder, natural

from freshet import graph as g

on_fast_devices = pytest.mark.parametrize("backend", EACH_DEVICE)


@on_fast_devices
@pytest.mark.parametrize("style", STYLES)
def test_a_system_of_many_tiles_has_its_unit_cells_results(backend, style):
    atoms = disordered()
    expected = compute(shared_engine(REFERENCE, style), atoms)
    assert_repeats(compute(backend.engine(model_of(style)), atoms.repeat(11)), expected, backend.tolerance)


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
