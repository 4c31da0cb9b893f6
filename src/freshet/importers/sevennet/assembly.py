"""The pieces of the graph that are the same for a checkpoint and an export."""

from dataclasses import dataclass

import numpy as np

from freshet.graph import (
    Bias,
    Block,
    Floats,
    Gate,
    GatePart,
    Graph,
    Linear,
    PolynomialEnvelope,
    Radial,
    Term,
    XplorEnvelope,
)
from freshet.importers.sevennet import activations


@dataclass
class Perceptron:
    """The activation follows every layer but the last. Its scale is already in the next layer."""

    layers: list[Floats]  # each [inputs, outputs]
    activation: str


@dataclass
class EdgeBasis:
    cutoff: float
    frequencies: Floats
    envelope: PolynomialEnvelope | XplorEnvelope
    highest_degree: int
    solid_harmonics: bool

    @property
    def prefactor(self) -> float:
        """Of SevenNet's Bessel functions."""
        return 2.0 / self.cutoff

    def radial(self, network: Perceptron) -> Radial:
        first, *others = network.layers
        activation = activations.in_graph(network.activation, "a radial network")
        return Radial(self.frequencies, self.envelope, [self.prefactor * first, *others], activation)


@dataclass
class Affine:
    """A Linear operator that has no output yet."""

    terms: list[Term]
    biases: list[Bias]

    def __add__(self, other: "Affine") -> "Affine":
        return Affine(self.terms + other.terms, self.biases + other.biases)


def add_linear(graph: Graph, blocks: list[Block], affine: Affine) -> int:
    output = graph.add_value(blocks)
    graph.operators.append(Linear(output, affine.terms, affine.biases))
    return output


def add_gate(graph: Graph, value: int, parts: list[GatePart]) -> int:
    blocks = graph.values[value]
    output = graph.add_value([blocks[part.gate if part.source is None else part.source] for part in parts])
    graph.operators.append(Gate(output, value, parts))
    return output


def add_perceptron(graph: Graph, value: int, network: Perceptron) -> int:
    """The network runs on all of the value's blocks, which are scalars."""
    # The graph has no ReLU, but that is the mean of x and |x|.
    branches = ["identity", "abs"] if network.activation == "relu" else [network.activation]
    for depth, layer in enumerate(network.layers):
        if depth:
            functions = [activations.in_graph(name, "its readout") for name in branches]
            parts = [GatePart(index, None, function, 1 / len(functions)) for index, function in enumerate(functions)]
            value = add_gate(graph, value, parts)
            matrices = [layer] * len(parts)
        else:
            matrices = np.split(layer, np.cumsum([block.channels for block in graph.values[value]])[:-1])
        copies = 1 if depth == len(network.layers) - 1 else len(branches)
        terms = [
            Term(value, source, target, matrix[None])
            for source, matrix in enumerate(matrices)
            for target in range(copies)
        ]
        value = add_linear(graph, [Block(layer.shape[1], 0)] * copies, Affine(terms, []))
    return value


def add_rescaling(graph: Graph, value: int, scales: Floats, shifts: Floats) -> None:
    """Finish the graph. Both tables have an entry for each element."""
    shared = bool(np.all(scales == scales[0]))
    weight = (scales[:1] if shared else scales).reshape(-1, 1, 1)
    graph.energy = add_linear(graph, [Block(1, 0)], Affine([Term(value, 0, 0, weight)], []))
    graph.offsets = shifts


def drop_dummy_element(graph: Graph) -> None:
    """Models for the whole periodic table have an untrained row for atomic number 0."""
    real = np.array(graph.elements) != 0
    graph.elements = [number for number in graph.elements if number]
    graph.offsets = graph.offsets[real]
    for operator in graph.operators:
        if isinstance(operator, Linear):
            tables: list[Term | Bias] = [*operator.terms, *operator.biases]
            for table in tables:
                if len(table.weight) > 1:
                    table.weight = table.weight[real]
