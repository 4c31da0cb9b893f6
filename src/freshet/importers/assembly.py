"""Pieces of a graph that several families have."""

from dataclasses import dataclass
from typing import cast, get_args

import numpy as np

from freshet.errors import ModelError
from freshet.graph import Activation, Bias, Block, Domain, Floats, Gate, GatePart, Graph, Linear, Term


@dataclass
class Perceptron:
    """The activation follows every layer but the last. Its scale is already in the next layer."""

    layers: list[Floats]  # each [inputs, outputs]
    activation: str


@dataclass
class Affine:
    """A Linear operator that has no output yet."""

    terms: list[Term]
    biases: list[Bias]

    def __add__(self, other: "Affine") -> "Affine":
        return Affine(self.terms + other.terms, self.biases + other.biases)


def add_linear(graph: Graph, blocks: list[Block], affine: Affine, domain: Domain = "atom") -> int:
    output = graph.add_value(blocks, domain)
    graph.operators.append(Linear(output, affine.terms, affine.biases))
    return output


def add_gate(graph: Graph, value: int, parts: list[GatePart]) -> int:
    blocks = graph.values[value]
    layout = [blocks[part.gate if part.source is None else part.source] for part in parts]
    output = graph.add_value(layout, graph.domains[value])
    graph.operators.append(Gate(output, value, parts))
    return output


def add_perceptron(graph: Graph, value: int, network: Perceptron) -> int:
    """The network runs on all of the value's blocks, which are scalars."""
    # The graph has no ReLU, but that is the mean of x and |x|.
    branches = ["identity", "abs"] if network.activation == "relu" else [network.activation]
    for depth, layer in enumerate(network.layers):
        if depth:
            functions = [in_graph(name, "its readout") for name in branches]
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


def add_sum(graph: Graph, values: list[int], scale: float = 1.0) -> int:
    """A scaled sum, as a linear map that is later folded away."""
    layout = graph.values[values[0]]
    terms = [
        Term(value, index, index, scale * np.eye(block.channels)[None])
        for value in values
        for index, block in enumerate(graph.values[value])
    ]
    graph.operators.append(Linear(graph.add_value(layout), terms))
    return graph.operators[-1].output


def in_graph(name: str, place: str) -> Activation:
    known = get_args(Activation)
    if name not in known:
        raise ModelError(f"The model uses the activation {name!r} in {place}, where Freshet has {', '.join(known)}.")
    return cast(Activation, name)
