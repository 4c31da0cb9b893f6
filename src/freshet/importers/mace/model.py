"""MACE's forward pass, written out as a graph."""

import numpy as np

from freshet.graph import Bias, Block, Gate, GatePart, Graph, Linear, Term
from freshet.importers.assembly import add_sum
from freshet.importers.e3nn_layers import activation, check_harmonics
from freshet.importers.mace.interaction import INTERACTIONS, add_interaction
from freshet.importers.mace.joint_embedding import add_joint_embedding
from freshet.importers.mace.layers import add_contraction, add_linear
from freshet.importers.mace.layout import check_layout
from freshet.importers.mace.pair_functions import RadialEmbedding, add_repulsion, read_radial_embedding
from freshet.importers.module import Module


def build_graph(model: Module, head: int, heads: int) -> Graph:
    """Builds the graph of one of the model's heads."""
    elements = [int(number) for number in model.tensor("atomic_numbers")]
    lone_atoms = model.child("atomic_energies_fn", "mace.AtomicEnergiesBlock").tensor("atomic_energies")
    graph = Graph(model.number("r_max"), elements, lone_atoms.reshape(-1, len(elements))[head])
    interactions = model.members("interactions", *INTERACTIONS)
    products = model.members("products", "mace.EquivariantProductBasisBlock")
    model.ignore("num_interactions")
    check_layout(interactions, products)
    check_harmonics(model.child("spherical_harmonics"))
    embedding = read_radial_embedding(model.child("radial_embedding"), graph)

    features = _add_embedding(graph, model.child("node_embedding", "mace.LinearNodeEmbeddingBlock"))
    unscaled = []
    if "joint_embedding" in model:
        features = add_sum(graph, [features, add_joint_embedding(graph, model.child("joint_embedding"))])
        if "embedding_readout" in model:
            readout = model.child("embedding_readout", "mace.LinearReadoutBlock")
            unscaled.append(_add_readout(graph, readout, features, head, heads))
    layers = graph.layers
    for interaction, product in zip(interactions, products, strict=True):
        features = _add_layer(graph, interaction, product, embedding, features)
        layers.append(features)

    readouts = model.members("readouts")
    read_layers = layers[-1:] if len(readouts) == 1 else layers
    energies = [
        _add_readout(graph, readout, layer, head, heads) for readout, layer in zip(readouts, read_layers, strict=True)
    ]
    if "pair_repulsion" in model:
        energies.append(add_repulsion(graph, model.child("pair_repulsion_fn")))
    scale = 1.0
    if model.saved.name == "ScaleShiftMACE":
        block = model.child("scale_shift", "mace.ScaleShiftBlock")
        scale, shift = (float(np.broadcast_to(block.tensor(name), heads)[head]) for name in ("scale", "shift"))
        graph.offsets = graph.offsets + shift
    graph.energy = add_sum(graph, energies, scale)
    if unscaled:
        graph.energy = add_sum(graph, [graph.energy, *unscaled])
    return graph


def _add_embedding(graph: Graph, module: Module) -> int:
    one_hot = graph.add_value([Block(len(graph.elements), 0)])
    graph.operators.append(Linear(one_hot, [], [Bias(0, np.eye(len(graph.elements)))]))
    return add_linear(graph, module.child("linear"), one_hot)


def _add_layer(graph: Graph, interaction: Module, product: Module, embedding: RadialEmbedding, features: int) -> int:
    message, skip = add_interaction(graph, interaction, embedding, features)
    polynomial = add_contraction(graph, product.child("symmetric_contractions"), message)
    update = add_linear(graph, product.child("linear"), polynomial)
    return add_sum(graph, [update, skip]) if skip is not None and product.setting("use_sc") else update


def _add_readout(graph: Graph, module: Module, value: int, head: int, heads: int) -> int:
    module.expect("mace.LinearReadoutBlock", "mace.NonLinearReadoutBlock", "mace.NonLinearBiasReadoutBlock")
    if module.saved.name == "LinearReadoutBlock":
        return _add_share(graph, add_linear(graph, module.child("linear"), value), head, heads)
    # Each head has its own share of the hidden channels, and MACE masks the others to zero.
    shares = module.setting("num_heads", 1)
    share = head if shares > 1 else 0
    gate = _gate_part(module.child("non_linearity", "e3nn.Activation"))
    for name in ("linear_1", "linear_mid") if "Bias" in module.saved.name else ("linear_1",):
        hidden = _add_share(graph, add_linear(graph, module.child(name), value), share, shares)
        activated = graph.add_value(graph.values[hidden])
        graph.operators.append(Gate(activated, hidden, [gate]))
        value = _add_padding(graph, activated, share, shares)
    return _add_share(graph, add_linear(graph, module.child("linear_2"), value), head, heads)


def _gate_part(module: Module) -> GatePart:
    functions = module.members("acts")
    if len(functions) > 1:
        raise module.refusal("has several activations")
    return GatePart(0, None, *activation(functions[0])) if functions else GatePart(0, None, "identity", 1.0)


def _add_share(graph: Graph, value: int, share: int, shares: int) -> int:
    """One of several equal shares of a block of scalars."""
    (block,) = graph.values[value]
    selection = np.split(np.eye(block.channels), shares, axis=1)[share]
    output = graph.add_value([Block(selection.shape[1], 0)])
    graph.operators.append(Linear(output, [Term(value, 0, 0, selection[None])]))
    return output


def _add_padding(graph: Graph, value: int, share: int, shares: int) -> int:
    """Put a share back in its place, among zeros."""
    (block,) = graph.values[value]
    placement = np.split(np.eye(block.channels * shares), shares)[share]
    output = graph.add_value([Block(placement.shape[1], 0)])
    graph.operators.append(Linear(output, [Term(value, 0, 0, placement[None])]))
    return output
