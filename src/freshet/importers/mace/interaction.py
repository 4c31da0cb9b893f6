"""MACE's interaction blocks: from one layer's features to the message that its product block reads."""

from typing import NamedTuple

import numpy as np

from freshet.graph import Block, Convolve, Density, Floats, Graph, Linear, Normalise, Radial
from freshet.importers.assembly import add_sum
from freshet.importers.e3nn_convolution import add_fully_connected_convolution, is_fully_connected
from freshet.importers.mace.gate import add_gate
from freshet.importers.mace.layers import add_element_linear, add_linear, convolution_paths
from freshet.importers.mace.pair_functions import RadialEmbedding
from freshet.importers.module import Module

_NON_LINEAR = "mace.RealAgnosticResidualNonLinearInteractionBlock"
INTERACTIONS = (
    "mace.RealAgnosticInteractionBlock",
    "mace.RealAgnosticDensityInteractionBlock",
    "mace.RealAgnosticResidualInteractionBlock",
    "mace.RealAgnosticDensityResidualInteractionBlock",
    _NON_LINEAR,
)


class Outputs(NamedTuple):
    message: int
    skip: int | None  # the skip connection, which bypasses the product block


def add_interaction(graph: Graph, module: Module, embedding: RadialEmbedding, features: int) -> Outputs:
    module.child("reshape", "mace.reshape_irreps")  # changes no value
    sent = add_linear(graph, module.child("linear_up"), features)
    if module.kind == _NON_LINEAR:
        message = _add_gated_message(graph, module, embedding, sent)
        return Outputs(message, add_linear(graph, module.child("skip_tp"), features))
    message = _add_convolution(graph, module, embedding.followed_by(module.child("conv_tp_weights")), sent)
    message = add_linear(graph, module.child("linear"), message)
    if "Residual" in module.saved.name:
        message = _add_normalisation(graph, module, embedding, message)
        return Outputs(message, add_element_linear(graph, module.child("skip_tp"), features))
    # MACE normalises first. The two commute, and in this order the linear maps can be folded.
    message = add_element_linear(graph, module.child("skip_tp"), message)
    return Outputs(_add_normalisation(graph, module, embedding, message), None)


def _add_gated_message(graph: Graph, module: Module, embedding: RadialEmbedding, sent: int) -> int:
    module.ignore("avg_num_neighbors")
    ends = [_element_rows(graph, module.child(f"{end}_embedding")) for end in ("source", "target")]
    weights = embedding.with_elements(module.child("conv_tp_weights"), *ends)
    density = embedding.with_elements(module.child("density_fn"), *ends)
    message = _add_convolution(graph, module, weights, sent)
    # MACE divides after linear_1. In this order, one map leads from here to the gate.
    message = _add_division(graph, message, density, module.number("alpha"), module.number("beta"))
    inputs = [add_linear(graph, module.child("linear_1"), message), add_linear(graph, module.child("linear_res"), sent)]
    gated = add_gate(graph, module.child("equivariant_nonlin"), _add_joined(graph, inputs))
    return add_linear(graph, module.child("linear_2"), gated)


def _add_joined(graph: Graph, values: list[int]) -> int:
    """The sum of linear maps' outputs, as one map. `add_sum` would take OMOL half a minute to fold away."""
    maps = [each for each in graph.operators if isinstance(each, Linear) and each.output in values]
    terms, biases = [term for each in maps for term in each.terms], [bias for each in maps for bias in each.biases]
    graph.operators.append(Linear(graph.add_value(graph.values[values[0]]), terms, biases))
    return graph.operators[-1].output


def _element_rows(graph: Graph, module: Module) -> Floats:
    """The matrix of a linear map whose input is the one-hot element."""
    scratch = Graph(graph.cutoff, graph.elements, graph.offsets)
    add_linear(scratch, module, scratch.add_value([Block(len(graph.elements), 0)]))
    match scratch.operators:
        case [Linear(terms=[term], biases=[])]:
            return np.asarray(term.weight[0])
    raise module.refusal("is not one matrix")


def _add_convolution(graph: Graph, interaction: Module, radial: Radial, value: int) -> int:
    inputs, product = graph.values[value], interaction.child("conv_tp")
    if is_fully_connected(product):
        return add_fully_connected_convolution(graph, product, value, radial, reversed_edges=True)
    paths, columns = convolution_paths(product, inputs)
    for path in paths:
        # MACE's edge vector points from the sender to the receiver, which flips the odd harmonics.
        path.coupling *= (-1) ** (path.coupling.shape[1] // 2)
    if radial.layers[-1].shape[1] != len(columns):
        raise interaction.refusal("has a radial network that does not fit its paths")
    output = graph.add_value([Block(inputs[path.source].channels, path.coupling.shape[2] // 2) for path in paths])
    graph.operators.append(Convolve(output, value, radial.with_outputs(columns), paths))
    return output


def _add_normalisation(graph: Graph, interaction: Module, embedding: RadialEmbedding, message: int) -> int:
    if "Density" not in interaction.saved.name:
        return add_sum(graph, [message], 1 / interaction.number("avg_num_neighbors"))
    interaction.ignore("avg_num_neighbors")
    return _add_division(graph, message, embedding.followed_by(interaction.child("density_fn")), 1.0, 1.0)


def _add_division(graph: Graph, message: int, radial: Radial, offset: float, slope: float) -> int:
    density, output = graph.add_value([Block(1, 0)]), graph.add_value(graph.values[message])
    graph.operators.append(Density(density, radial))
    graph.operators.append(Normalise(output, message, density, offset, slope))
    return output
