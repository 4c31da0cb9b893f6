"""Scalars of every edge, and Allegro's networks on them."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from freshet.graph import Block, EdgeActivation, EdgeLayer, Floats, Gather, Graph, Term
from freshet.importers.assembly import Affine, Perceptron, add_linear
from freshet.importers.module import Module
from freshet.importers.nequip.perceptrons import ACTIVATIONS, read_perceptron

# Activations with f(0) = 0. With another, an edge would count beyond its cutoff, as far as the neighbour list reaches.
_ACTIVATIONS = {kind: name for kind, name in ACTIVATIONS.items() if name != "sigmoid"}
_ACTIVATIONS |= {"torch.GELU": "gelu", "torch.Mish": "mish"}

PAIR_BASIS = -1


@dataclass(frozen=True)
class Scalars:
    """A sum of values times matrices, which is not yet in the graph, so that further matrices cost nothing."""

    parts: dict[int, Floats]  # by value, or PAIR_BASIS

    @property
    def width(self) -> int:
        return int(next(iter(self.parts.values())).shape[1])

    def __matmul__(self, matrix: Floats) -> "Scalars":
        return Scalars({value: part @ matrix for value, part in self.parts.items()})

    def columns(self, chosen: slice, scale: float = 1.0) -> "Scalars":
        return Scalars({value: scale * part[:, chosen] for value, part in self.parts.items()})

    def joined(self, other: "Scalars") -> "Scalars":
        """These scalars, and then the others."""
        left = {value: np.pad(part, [(0, 0), (0, other.width)]) for value, part in self.parts.items()}
        right = {value: np.pad(part, [(0, 0), (self.width, 0)]) for value, part in other.parts.items()}
        return Scalars(left | {value: part + left.get(value, 0) for value, part in right.items()})


def read_network(module: Module) -> Perceptron:
    return read_perceptron(module, _ACTIVATIONS)


def read_matrix(module: Module) -> Floats:
    first, *others = read_network(module).layers
    if others:
        raise module.refusal("has hidden layers")
    return first


def stored(graph: Graph, value: int) -> Scalars:
    return Scalars({value: np.eye(graph.values[value][0].channels)})


def add_layer(graph: Graph, scalars: Scalars, activation: str = "identity") -> int:
    layout = [Block(scalars.width, 0)]
    terms = [Term(value, 0, 0, part[None]) for value, part in scalars.parts.items() if value != PAIR_BASIS]
    mixed = add_linear(graph, layout, Affine(terms, []), "edge") if terms else None
    weight = scalars.parts.get(PAIR_BASIS)
    graph.operators.append(EdgeLayer(graph.add_value(layout, "edge"), mixed, weight, cast(EdgeActivation, activation)))
    return graph.operators[-1].output


def apply_network(graph: Graph, scalars: Scalars, network: Perceptron) -> Scalars:
    for matrix in network.layers[:-1]:
        scalars = stored(graph, add_layer(graph, scalars @ matrix, network.activation))
    return scalars @ network.layers[-1]


def through_bottleneck(graph: Graph, scalars: Scalars) -> Scalars:
    """Stores the scalars as a value if that narrows them. Simplifying removes it again if it saves no work."""
    (value, matrix), *others = scalars.parts.items()
    if others or len(matrix) <= scalars.width:
        return scalars
    narrowing = Affine([Term(value, 0, 0, matrix[None])], [])
    return stored(graph, add_linear(graph, [Block(scalars.width, 0)], narrowing, "edge"))


def write_out(graph: Graph, scalars: Scalars) -> tuple[int, Floats]:
    """One value of the graph, and the matrix that gives the scalars from it."""
    (value, matrix), *others = scalars.parts.items()
    if not others and value != PAIR_BASIS:
        return value, matrix
    if not others and len(matrix) < scalars.width:
        return add_layer(graph, Scalars({value: np.eye(len(matrix))})), matrix
    return add_layer(graph, scalars), np.eye(scalars.width)


def gather(graph: Graph, value: int, degrees: int) -> int:
    channels = graph.values[value][0].channels
    graph.operators.append(Gather(graph.add_value([Block(channels, degree) for degree in range(degrees)]), value))
    return graph.operators[-1].output
