"""Simplifying keeps a graph's results, and finds the savings that the kernels rely on."""

import dataclasses

import numpy as np
import pytest

from freshet import _core
from freshet.graph import (
    Bias,
    Block,
    Contract,
    Convolve,
    Density,
    Gate,
    GatePart,
    Graph,
    Input,
    Linear,
    Normalise,
    Operator,
    Path,
    PolynomialEnvelope,
    Radial,
    Term,
)
from freshet.graph.model_file import serialise
from freshet.graph.simplify import simplify

ELEMENTS = [1, 6, 8]
SCALAR = [Block(1, 0)]


class Builder:
    """Seeded graphs. A share `gaps` of their weights are all zero."""

    def __init__(self, seed=0, gaps=0.0):
        self.random = np.random.default_rng(seed)
        self.gaps = gaps
        self.graph = Graph(3.0, ELEMENTS, self.random.normal(size=len(ELEMENTS)))

    def weights(self, *shape):
        return self.random.normal(size=shape) * (self.random.random() >= self.gaps)

    def add(self, kind, blocks, *fields):
        self.graph.operators.append(kind(self.graph.add_value(blocks), *fields))
        return self.graph.operators[-1].output

    def embedding(self, channels):
        return self.add(Linear, [Block(channels, 0)], [], [Bias(0, self.random.normal(size=(len(ELEMENTS), channels)))])

    def linear(self, inputs, blocks, per_element=False, biased=False):
        rows = len(ELEMENTS) if per_element else 1
        terms = [
            Term(value, source, target, self.weights(rows, old.channels, new.channels) / old.channels)
            for value in inputs
            for source, old in enumerate(self.graph.values[value])
            for target, new in enumerate(blocks)
            if old.degree == new.degree
        ]
        biases = [
            Bias(i, self.weights(rows, new.channels)) for i, new in enumerate(blocks) if biased and not new.degree
        ]
        return self.add(Linear, blocks, terms, biases)

    def radial(self, last):
        layers = [self.random.normal(size=(3, 4)), last]
        return Radial(np.array([1.0, 2.0, 3.0]), PolynomialEnvelope(5.0), layers, "silu")

    def convolve(self, value):
        paths, blocks = [], []
        for source, block in enumerate(self.graph.values[value]):
            for harmonic in (0, 1):
                degree = abs(block.degree - harmonic)
                shape = (2 * block.degree + 1, 2 * harmonic + 1, 2 * degree + 1)
                paths.append(Path(source, np.eye(max(shape)).reshape(shape) * self.weights()))
                blocks.append(Block(block.channels, degree))
        last = np.hstack([self.weights(4, block.channels) for block in blocks])
        return self.add(Convolve, blocks, value, self.radial(last), paths)

    def normalise(self, value):
        density = self.add(Density, SCALAR, self.radial(self.random.normal(size=(4, 1))))
        return self.add(Normalise, self.graph.values[value], value, density)

    def gate(self, value, channels, activation="silu"):
        """Of scalars, gates and vectors."""
        parts = [GatePart(0, None, activation, 1.5), GatePart(1, 2, activation, 0.7)]
        return self.add(Gate, [Block(channels, 0), Block(channels, 1)], value, parts)

    def contract(self, value, channels):
        """Of two blocks of scalars, and vectors."""
        terms = [(0, [0, -1, -1]), (0, [1, 1, 0]), *((0, [axis, axis, -1]) for axis in (2, 3, 4))]
        terms += [(axis - 1, [1, axis, -1]) for axis in (2, 3, 4)]
        targets, monomials = (np.array(column, np.int32) for column in zip(*terms, strict=True))
        basis = np.eye(4)[[0, 1, 2, 2, 2, 3, 3, 3]]
        weights = np.stack([self.weights(len(ELEMENTS), channels) for _ in range(4)], axis=1)
        return self.add(Contract, [Block(channels, 0), Block(channels, 1)], value, monomials, targets, basis, weights)

    def finish(self, energy):
        self.graph.energy = energy
        return self.graph


def random_graph(seed):
    build = Builder(seed, gaps=[0.0, 0.1, 0.3][seed % 3])
    random = build.random

    def linear(inputs, blocks):
        return build.linear(inputs, blocks, per_element=random.random() < 0.4, biased=random.random() < 0.4)

    def any_blocks():
        return [Block(int(random.integers(1, 7)), degree) for degree in (0, 1)]

    features = build.embedding(4)
    readouts = []
    for _ in range(random.integers(1, 4)):
        channels = int(random.integers(1, 5))
        message = linear([build.convolve(linear([features], any_blocks()))], any_blocks())
        inputs = [build.normalise(message), message] if random.random() < 0.5 else [message, message]
        mixed = linear([*inputs, features], [Block(channels, 0), Block(channels, 0), Block(channels, 1)])
        if random.random() < 0.5:
            nonlinear = build.gate(mixed, channels, random.choice(["silu", "sigmoid", "tanh"]).item())
        else:
            nonlinear = build.contract(build.normalise(mixed), channels)
        features = linear([nonlinear, features], any_blocks())
        readouts.append(linear([features, mixed], any_blocks()))
    return build.finish(linear(readouts, SCALAR))


def results(graph):
    positions = [(0, 0, 0), (1.6, 0.2, 0.1), (0.3, 1.8, 0.4), (1.5, 1.4, 1.7), (9, 9, 9)]
    engine = _core.Engine(_core.Model(serialise(graph)), "reference")
    return engine.compute([1, 6, 8, 6, 8], positions, np.zeros((3, 3)), [False] * 3)


def checked_simplify(graph):
    before = serialise(graph)
    simple = simplify(graph)
    assert serialise(graph) == before
    expected, result = results(graph), results(simple)
    np.testing.assert_allclose(result.energies, expected.energies, rtol=1e-11, atol=1e-11)
    np.testing.assert_allclose(result.forces, expected.forces, rtol=1e-10, atol=1e-10)
    return simple


def multiply_adds(graph):
    return sum(
        term.weight[0].size * (2 * graph.values[linear.output][term.target].degree + 1)
        for linear in operators(graph, Linear)
        for term in linear.terms
    )


def operators(graph, kind):
    return [operator for operator in graph.operators if isinstance(operator, kind)]


@pytest.mark.parametrize("seed", range(120))
def test_results_are_unchanged_and_cost_no_more(seed):
    graph = random_graph(seed)
    simple = checked_simplify(graph)
    assert multiply_adds(simple) <= multiply_adds(graph)
    assert serialise(simplify(simple)) == serialise(simple)


def test_maps_of_an_embedding_become_tables():
    build = Builder()
    embedding = build.embedding(8)
    message = build.convolve(build.linear([embedding], [Block(16, 0)]))
    simple = checked_simplify(build.finish(build.linear([message, embedding], SCALAR, per_element=True)))
    table, _, readout = simple.operators
    assert (table.terms, table.biases[0].weight.shape) == ([], (3, 16))
    assert (len(readout.terms), readout.biases) == (1, [])


def test_a_chain_to_the_energy_becomes_one_shared_row():
    build = Builder()
    value = build.convolve(build.embedding(8))
    for channels in (32, 64, 4, 1):
        value = build.linear([value], [Block(channels, 0)], biased=True)
    simple = checked_simplify(build.finish(value))
    assert [term.weight.shape for linear in operators(simple, Linear) for term in linear.terms] == [(1, 8, 1)]
    assert not simple.operators[-1].biases


def test_a_bottleneck_is_not_folded():
    build = Builder()
    narrow = build.linear([build.convolve(build.embedding(16))], [Block(2, 0)])
    message = build.convolve(build.linear([narrow], [Block(16, 0)]))
    simple = checked_simplify(build.finish(build.linear([message], SCALAR)))
    assert multiply_adds(simple) == 16 * 2 + 2 * 16 + 16


@pytest.mark.parametrize("nonlinearity", [Builder.gate, Builder.contract])
def test_what_cannot_reach_the_energy_is_dropped(nonlinearity):
    build = Builder()
    message = build.convolve(build.embedding(4))
    build.normalise(message)
    mixed = build.linear([message], [Block(4, 0), Block(4, 0), Block(4, 1)])
    simple = checked_simplify(build.finish(build.linear([nonlinearity(build, mixed, 4)], SCALAR)))
    assert not operators(simple, Density)
    assert simple.values[-2] == [Block(4, 0)]
    (convolve,) = operators(simple, Convolve)
    # The contraction's scalars need the vectors, and the gate's don't.
    paths = 2 if nonlinearity is Builder.contract else 1
    assert (len(convolve.paths), convolve.radial.layers[-1].shape[1]) == (paths, 4 * paths)


def test_zero_weights_take_their_terms_and_paths_with_them():
    build = Builder()
    mixed = build.linear([build.convolve(build.embedding(4))], [Block(4, 0), Block(4, 0), Block(4, 1)])
    polynomial = build.contract(mixed, 4)
    build.graph.operators[-1].weights[:, 2] = 0  # of the vector's square
    simple = checked_simplify(build.finish(build.linear([polynomial], SCALAR)))
    assert operators(simple, Contract)[0].basis.shape == (2, 2)
    assert len(operators(simple, Convolve)[0].paths) == 1


def test_duplicate_terms_merge_and_equal_elements_share_weights():
    build = Builder()
    message = build.convolve(build.embedding(4))
    terms = [Term(message, 0, 0, build.weights(1, 4, 1).repeat(3, axis=0)) for _ in range(2)]
    simple = checked_simplify(build.finish(build.add(Linear, SCALAR, terms)))
    assert [term.weight.shape for term in simple.operators[-1].terms] == [(1, 4, 1)]


def test_an_energy_of_the_element_alone_ends_up_in_the_offsets():
    build = Builder()
    simple = checked_simplify(build.finish(build.linear([build.embedding(4)], SCALAR)))
    assert simple.operators == [Linear(0, [])]


def test_an_operator_that_pruning_does_not_know_is_kept_whole_with_all_that_it_reads():
    builder = Builder()
    square = dataclasses.make_dataclass("Square", [("input", Input)], bases=(Operator,))
    builder.embedding(5)  # unused, so the later values are renumbered
    layout = [Block(4, 0), Block(2, 0)]
    value = builder.add(square, layout, builder.linear([builder.embedding(3)], layout))
    builder.graph.energy = builder.add(Linear, SCALAR, [Term(value, 0, 0, builder.weights(1, 4, 1))])
    simple = simplify(builder.graph)
    assert simple.operators[1] == square(1, 0)
    assert simple.values == [layout, layout, SCALAR]
