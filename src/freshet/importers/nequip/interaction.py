"""One round of message passing: NequIP's ConvNetLayer."""

import math
from dataclasses import dataclass

import numpy as np

from freshet.graph import Floats, Graph, Linear, Term
from freshet.importers.assembly import Perceptron, add_sum
from freshet.importers.e3nn_convolution import add_convolution
from freshet.importers.e3nn_gate import add_gate
from freshet.importers.e3nn_layers import add_element_linear, add_linear, network
from freshet.importers.module import Module
from freshet.importers.nequip.pair_functions import EdgeBasis
from freshet.importers.nequip.perceptrons import read_perceptron
from freshet.importers.nequip.species import Species


@dataclass
class Interactions:
    """Adds the layers of one model, which have these in common."""

    graph: Graph
    species: Species
    attributes: Floats  # [E, attributes], which choose a self-connection's weights
    basis: EdgeBasis
    _norms: Floats | None = None

    def add(self, layer: Module, features: int) -> int:
        graph, block = self.graph, layer.child("conv", "nequip.InteractionBlock")
        message = self._add_normalisation(block, add_linear(graph, block.child("linear_1"), features))
        if "ghost_exchange" in block:
            block.child("ghost_exchange", "nequip.NoOpGhostExchangeModule")
        update = add_linear(graph, block.child("linear_2"), self._add_convolution(block, message))
        if "sc" in block:
            update = add_sum(graph, [update, add_element_linear(graph, block.child("sc"), features, self.attributes)])
        update = add_gate(graph, layer.child("equivariant_nonlin"), update)
        return add_sum(graph, [features, update]) if layer.setting("resnet") else update

    def _add_normalisation(self, block: Module, value: int) -> int:
        """Divide by the root of the mean number of neighbours, which may depend on the sender's type."""
        if "avg_num_neighbors_norm" not in block:  # before release 0.16
            factor = block.setting("scatter_norm_factor", 1.0) / math.sqrt(block.setting("avg_num_neighbors", 1.0))
            return add_sum(self.graph, [value], factor)
        module = block.child("avg_num_neighbors_norm", "nequip.AvgNumNeighborsNorm")
        norms = self.species.rows(module.tensor("norm_const")).reshape(-1, 1, 1)
        if self._norms is not None and not np.array_equal(norms, self._norms):
            raise module.refusal("differs from the first layer's, which NequIP would use in its place")
        self._norms = norms
        layout = self.graph.values[value]
        terms = [Term(value, index, index, norms * np.eye(part.channels)) for index, part in enumerate(layout)]
        self.graph.operators.append(Linear(self.graph.add_value(layout), terms))
        return self.graph.operators[-1].output

    def _add_convolution(self, block: Module, value: int) -> int:
        owner = block.child("tp_scatter", "nequip.TensorProductScatter") if "tp_scatter" in block else block
        product = owner.child("tp")
        weights = (
            read_perceptron(block.child("edge_mlp")) if "edge_mlp" in block else Perceptron(*network(block.child("fc")))
        )
        return add_convolution(self.graph, block, product, value, self.basis.radial(weights))
