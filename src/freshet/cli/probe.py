"""A tiny model and structure with which `freshet doctor` tries each device, with no download."""

import numpy as np

from freshet import _core
from freshet.graph import (
    Bias,
    Block,
    Convolve,
    Floats,
    Gate,
    GatePart,
    Graph,
    Linear,
    Path,
    PolynomialEnvelope,
    Radial,
    Term,
)

_CHANNELS = 16
_CUTOFF = 4.0
_BASIS = 8


def probe_graph() -> Graph:
    """Two convolutions with a gate between them, for H and O. The weights are random."""
    rng = np.random.default_rng(0)
    scalars, vectors = Block(_CHANNELS, 0), Block(_CHANNELS, 1)

    def weights(*shape: int) -> Floats:
        return rng.normal(scale=shape[-2] ** -0.5, size=shape)

    def radial(paths: int) -> Radial:
        layers = [weights(_BASIS, _CHANNELS), weights(_CHANNELS, paths * _CHANNELS)]
        return Radial(np.pi / _CUTOFF * np.arange(1.0, _BASIS + 1), PolynomialEnvelope(6), layers, "silu")

    graph = Graph(_CUTOFF, elements=[1, 8], offsets=np.zeros(2))
    embedded = graph.add_value([scalars])
    gathered = graph.add_value([scalars, vectors])
    mixed = graph.add_value([scalars, scalars, vectors])
    gated = graph.add_value([scalars, vectors])
    invariant = graph.add_value([scalars, scalars])
    graph.energy = graph.add_value([Block(1, 0)])
    one, identity = np.ones((1, 1, 1)), np.eye(3)
    mixing = [Term(gathered, *blocks, weights(1, _CHANNELS, _CHANNELS)) for blocks in ((0, 0), (0, 1), (1, 2))]
    graph.operators = [
        Linear(embedded, [], [Bias(0, weights(2, _CHANNELS))]),
        Convolve(gathered, embedded, radial(2), [Path(0, one), Path(0, identity[None])]),
        Linear(mixed, mixing),
        Gate(gated, mixed, [GatePart(0, None, "silu", 1.0), GatePart(1, 2, "sigmoid", 1.0)]),
        Convolve(invariant, gated, radial(2), [Path(0, one), Path(1, identity[..., None])]),
        Linear(graph.energy, [Term(invariant, block, 0, weights(1, _CHANNELS, 1)) for block in (0, 1)]),
    ]
    return graph


def probe_forces(engine: _core.Engine) -> Floats:
    """The forces in a rattled, periodic grid of 27 atoms."""
    spacing = 2.0
    grid = spacing * np.indices((3, 3, 3)).reshape(3, -1).T
    positions = grid + np.random.default_rng(0).normal(scale=0.2, size=grid.shape)
    return engine.compute(np.resize([1, 8], len(grid)), positions, 3 * spacing * np.eye(3), [True] * 3).forces
