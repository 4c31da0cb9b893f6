"""How the fast back ends run values in the edges' frames: fused steps, wide maps, and what is kept."""

import numpy as np
import pytest
from backends import EACH_DEVICE, REFERENCE, Backend, assert_repeats, assert_same, compute, disordered, load
from synthetic import ELEMENTS

from freshet import _core
from freshet import graph as g
from freshet.core.devices import nvrtc_libraries

CUDA = Backend("cuda", "float32")


class RandomLayers:
    """Two SO(2) layers with seeded weights. Unless `fusable`, their chains differ from UMA's by one step each."""

    def __init__(self, channels, degree, order, fusable=True, width=None, gaussians=64):
        self.rng, self.fusable = np.random.default_rng(0), fusable
        self.graph = g.Graph(3.0, list(ELEMENTS), np.zeros(len(ELEMENTS)))
        self.scalars, self.hidden = g.Block(channels, 0), g.Block(width or channels, 0)
        self.of_atoms = [g.Block(channels, each) for each in range(degree + 1)]
        self.in_frame = [g.Block(channels, min(each, order)) for each in range(degree + 1)]
        self.basis = self.add(g.Gaussians, [g.Block(gaussians, 0)], np.linspace(0, 3, gaussians), 8.0)
        embedding = [g.Bias(0, self.rng.normal(size=(len(ELEMENTS), channels)))]
        features = self.add(g.Linear, self.of_atoms, [], embedding, domain="atom")
        features = self.layer(self.layer(features))
        readout = [g.Term(features, 0, 0, self.matrix(channels, 1))]
        self.graph.energy = self.add(g.Linear, [g.Block(1, 0)], readout, domain="atom")

    def add(self, kind, blocks, *fields, domain="edge"):
        self.graph.operators.append(kind(self.graph.add_value(blocks, domain), *fields))
        return self.graph.operators[-1].output

    def matrix(self, rows, columns):
        return self.rng.normal(size=(1, rows, columns)) / np.sqrt(rows)

    def radial(self, blocks):
        channels, one, gaussians = self.hidden.channels, [self.hidden], self.graph.values[self.basis][0].channels
        value = self.add(g.Linear, one, [g.Term(self.basis, 0, 0, self.matrix(gaussians, channels))])
        value = self.add(g.AddElements, one, value, *self.rng.normal(size=(2, len(ELEMENTS), channels)))
        value = self.add(g.RmsNorm, one, value, np.array([1 / channels]), 1e-5)
        gains = np.diag(self.rng.normal(size=channels))[None] if self.fusable else self.matrix(channels, channels)
        value = self.add(g.Linear, one, [g.Term(value, 0, 0, gains)], [g.Bias(0, self.matrix(1, channels)[0])])
        value = self.add(g.Gate, one, value, [g.GatePart(0, None, "silu", 1.5)])
        outputs = self.scalars.channels
        terms = [g.Term(value, 0, b, self.matrix(channels, outputs)) for b in range(blocks)]
        biases = [g.Bias(b, self.matrix(1, outputs)[0]) for b in range(blocks)]
        return self.add(g.Linear, [self.scalars] * blocks, terms, biases)

    def so2(self, value, blocks):
        def sizes(order):
            return [sum(b.channels for b in side if b.degree >= order) for side in (self.graph.values[value], blocks)]

        real, imaginary = ([self.matrix(*sizes(m)) for m in range(first, blocks[-1].degree + 1)] for first in (0, 1))
        return self.add(g.So2Linear, blocks, value, real, imaginary, self.rng.normal(size=sizes(0)[1]))

    def layer(self, features):
        both_ends, degree = [block for block in self.in_frame for _ in range(2)], len(self.in_frame) - 1
        value = self.add(g.Rotate, both_ends, features, self.radial(sum(block.degree + 1 for block in both_ends)))
        value = self.so2(value, [self.scalars] * (degree + (not self.fusable)) + self.in_frame)
        first = degree + (not self.fusable)
        gated = [g.GatePart(each - 1, first + each, "sigmoid", 0.7) for each in range(1, degree + 1)]
        value = self.add(g.Gate, self.in_frame, value, [g.GatePart(first, None, "tanh", 1.2), *gated])
        return self.add(g.FrameSum, self.of_atoms, self.so2(value, self.in_frame), 5.0, domain="atom")


def steps_of(model):
    return {line.split()[0] for line in model.plan("cuda").partition("buffers")[0].splitlines()}


@pytest.mark.parametrize("backend", EACH_DEVICE)
@pytest.mark.parametrize(
    ("channels", "degree", "order", "fusable"), [(5, 2, 2, True), (40, 3, 1, True), (3, 4, 4, True), (5, 2, 1, False)]
)
def test_fused_and_plain_steps_agree_with_the_reference(backend, channels, degree, order, fusable):
    model, atoms = load(RandomLayers(channels, degree, order, fusable).graph), disordered((2, 2, 1))
    fused, plain = {"FrameMoments", "NormedLayer"}, {"FrameSum", "AddElements", "RmsNorm", "Gate"}
    assert steps_of(model) & (fused | plain) == (fused if fusable else plain)
    expected = compute(REFERENCE.engine(model), atoms)
    assert_same(compute(backend.engine(model), atoms), expected, backend.tolerance)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("channels", "degree", "order", "gaussians"),
    [
        (128, 1, 1, 64),
        (128, 2, 2, 64),
        (128, 3, 2, 64),
        (100, 2, 1, 64),
        (128, 4, 2, 128),
        (64, 2, 2, 32),
        (256, 1, 1, 100),
    ],
)
def test_wide_maps_agree_with_the_reference(channels, degree, order, gaussians):
    layers = RandomLayers(channels, degree, order, width=100 if channels == 100 else 128, gaussians=gaussians)
    model, atoms = load(layers.graph), disordered((2, 2, 1))
    assert "RadialNetwork" in steps_of(model)
    assert_same(compute(CUDA.engine(model), atoms), compute(REFERENCE.engine(model), atoms), CUDA.tolerance)


@pytest.mark.gpu
@pytest.mark.parametrize("scale", [2.0**16, 2.0**-16])
def test_a_wide_map_has_room_for_a_channel_of_another_size(scale):
    graph, atoms = RandomLayers(128, 1, 1).graph, disordered((2, 2, 1))
    expected = compute(REFERENCE.engine(load(graph)), atoms)
    index = next(i for i, each in enumerate(graph.operators) if isinstance(each, g.Rotate))
    weighting, _, so2 = graph.operators[index - 1 : index + 2]
    for weight in (weighting.terms[0].weight, weighting.biases[0].weight):
        weight[..., 0] *= scale
    so2.real[0][:, 0] /= scale
    assert_same(compute(CUDA.engine(load(graph)), atoms), expected, CUDA.tolerance)


@pytest.mark.gpu
def test_many_calls_that_keep_the_copy_engine_busy_agree():
    """Weights that are overwritten while a warp still reads them spoil only a rare edge."""
    model, cell = load(RandomLayers(128, 2, 2).graph), disordered((2, 2, 1))
    expected, engine = compute(REFERENCE.engine(model), cell), CUDA.engine(model)
    for _ in range(100):
        assert_repeats(compute(engine, cell.repeat((10, 10, 20))), expected, 10 * CUDA.tolerance)


@pytest.mark.gpu
def test_other_rows_of_a_wide_map_change_no_bit():
    model, cell, copies = load(RandomLayers(128, 1, 1).graph), disordered((2, 2, 1), pbc=False), 70
    # Positions on a binary grid shift without rounding.
    cell.positions, cell.cell = np.round(cell.positions * 1024) / 1024, [16, 16, 16]
    engine = CUDA.engine(model, deterministic=True)
    alone, together = compute(engine, cell), compute(engine, cell.repeat((copies, 1, 1)))
    np.testing.assert_array_equal(together.energies.reshape(copies, -1), np.tile(alone.energies, (copies, 1)))
    assert_repeats(together, alone, 1e-12)


@pytest.mark.gpu
def test_what_memory_allows_to_be_kept_changes_no_bit():
    model, atoms = load(RandomLayers(5, 2, 2).graph), disordered((7, 7, 6))
    engines = [CUDA.engine(model, deterministic=True, megabytes=size) for size in (60, 160, 500)]
    lean, *keeping = (compute(engine, atoms) for engine in engines)
    assert engines[0].memory < engines[1].memory < engines[2].memory
    assert_same(lean, compute(Backend("cpu").engine(model), atoms), CUDA.tolerance)
    for result in keeping:
        assert_same(result, lean, 0)


@pytest.mark.skipif(not nvrtc_libraries(), reason="needs the [cuda] extra")
def test_the_wide_kernels_compile():
    assert _core.compile_kernels(load(RandomLayers(128, 1, 1).graph), 90, nvrtc=nvrtc_libraries()) > 100_000
