"""The pieces of the graph that are the same for a checkpoint and an export."""

from dataclasses import dataclass

import numpy as np

from freshet.graph import Bias, Block, Floats, Graph, Linear, PolynomialEnvelope, Radial, Term, XplorEnvelope
from freshet.importers.assembly import Affine, Perceptron, add_linear, in_graph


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
        activation = in_graph(network.activation, "a radial network")
        return Radial(self.frequencies, self.envelope, [self.prefactor * first, *others], activation)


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
