"""Operators that make each row of their output from the same row of their inputs."""

from dataclasses import replace

import numpy as np
import pytest
from backends import ALL, FAST, REFERENCE, assert_same, compute, disordered, load
from synthetic import ELEMENTS, Builder, natural

from freshet import ModelError, _core
from freshet import graph as g
from freshet.core.devices import nvrtc_libraries
from freshet.graph.simplify import simplify


def normed_graph():
    """Two layers with a norm before each gate. Only the last norm's sum of squares reads its vectors."""
    b = Builder(0)
    features = b.linear(natural(9, 0), biased=True)
    for channels in (70, 5):
        message = b.convolve(features, 1, natural(0, 1), envelope=g.PolynomialEnvelope(5), scale=0.4)
        irreps = [(channels, 0, 1), (3, 0, 1), (3, 1, -1)]
        mixed = b.linear(irreps, shared=[message, features])
        normed = b.add(irreps, g.RmsNorm, mixed, np.array([0.1, 0.5, 0.2]), 0.05)
        parts = [g.GatePart(0, None, "silu", 1.6), g.GatePart(1, 2, "silu", 1.6)]
        features = b.add([irreps[0], irreps[2]], g.Gate, normed, parts)
    # The norm's input has a second reader, so its adjoint has two writers.
    b.graph.energy = b.linear(natural(1, 0), shared=[features, b.gated(natural(2, 0), ["tanh"], shared=[mixed])])
    return b.graph


@pytest.mark.parametrize("backend", ALL)
def test_an_rms_norm_is_its_formula(backend):
    b = Builder(0)
    irreps = [(37, 0, 1), (2, 0, 1)]
    normed = b.add(irreps, g.RmsNorm, b.linear(irreps, biased=True), np.array([0.25, 3.0]), 0.5)
    b.graph.energy = b.linear(natural(1, 0), shared=[normed])
    wide, narrow = (bias.weight for bias in b.graph.operators[0].biases)
    first, second = (term.weight[0, :, 0] for term in b.graph.operators[-1].terms)
    norms = np.sqrt(0.5 + 0.25 * (wide**2).sum(axis=1) + 3 * (narrow**2).sum(axis=1))
    expected = (wide @ first + narrow @ second) / norms + b.graph.offsets
    atoms = disordered()
    energies = compute(backend.engine(load(b.graph)), atoms).energies
    np.testing.assert_allclose(energies, expected[np.searchsorted(ELEMENTS, atoms.numbers)], 0, backend.tolerance)


@pytest.mark.parametrize("backend", FAST)
def test_padding_that_a_sigmoid_has_filled_is_left_out_of_a_norm(backend):
    b = Builder(0)
    squashed = b.gated(natural(3, 0), ["sigmoid"], shared=[b.linear(natural(3, 0), biased=True)])
    b.graph.energy = b.linear(natural(1, 0), shared=[b.add(natural(3, 0), g.RmsNorm, squashed, np.ones(1), 0.1)])
    model, atoms = load(b.graph), disordered()
    assert_same(compute(backend.engine(model), atoms), compute(REFERENCE.engine(model), atoms), backend.tolerance)


def test_forces_through_an_rms_norm_are_the_energy_s_slope():
    engine, atoms = REFERENCE.engine(load(normed_graph())), disordered()
    step = np.random.default_rng(0).normal(0, 1e-5, (len(atoms), 3))
    ahead, behind = atoms.copy(), atoms.copy()
    ahead.positions += step
    behind.positions -= step
    change = (compute(engine, ahead).energy - compute(engine, behind).energy) / 2
    assert change == pytest.approx(-np.vdot(compute(engine, atoms).forces, step), rel=1e-6)


@pytest.mark.parametrize("backend", FAST)
@pytest.mark.parametrize("prepare", [lambda graph: graph, simplify], ids=["plain", "simplified"])
def test_every_back_end_agrees_with_the_reference(backend, prepare):
    atoms = disordered((3, 3, 3))
    expected = compute(REFERENCE.engine(load(normed_graph())), atoms)
    assert_same(compute(backend.engine(load(prepare(normed_graph()))), atoms), expected, backend.tolerance)


@pytest.mark.skipif(not nvrtc_libraries(), reason="needs the [cuda] extra")
@pytest.mark.parametrize("float64", [False, True])
def test_the_gpu_kernels_compile(float64):
    assert _core.compile_kernels(load(normed_graph()), 90, nvrtc=nvrtc_libraries(), float64=float64) > 0


@pytest.mark.parametrize(
    "change", [{"epsilon": 0.0}, {"block_weights": np.ones(2)}, {"block_weights": -np.ones(3)}, {"input": 0}]
)
def test_a_malformed_norm_is_refused(change):
    graph = normed_graph()
    graph.operators[3] = replace(graph.operators[3], **change)
    with pytest.raises(ModelError, match="damaged"):
        load(graph)
