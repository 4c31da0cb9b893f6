"""A model that takes next to no time to load, compile or run."""

from synthetic import Builder, natural

from freshet import graph as g
from freshet.graph.model_file import serialise


def tiny_graph():
    """With two layers, so that threads add to each other's atoms."""
    b = Builder(0)
    features = b.linear(natural(4, 0), biased=True)
    for _ in range(2):
        message = b.convolve(features, 0, natural(0, 0), envelope=g.PolynomialEnvelope(5), scale=0.1)
        features = b.gated(natural(4, 0), ["tanh"], shared=[message])
    b.graph.energy = b.linear(natural(1, 0), shared=[features])
    return b.graph


def write_tiny_model(path):
    path.write_bytes(serialise(tiny_graph()))
    return path
