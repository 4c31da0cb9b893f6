"""MACE's forward pass, written out as a graph."""

import numpy as np

from freshet.graph import Graph
from freshet.importers.assembly import add_sum
from freshet.importers.e3nn_layers import check_harmonics
from freshet.importers.mace.dielectric import add_dielectric_outputs
from freshet.importers.mace.interaction import INTERACTIONS, add_interaction
from freshet.importers.mace.joint_embedding import add_joint_embedding
from freshet.importers.mace.latent_ewald import add_latent_ewald
from freshet.importers.mace.layers import add_contraction, add_linear
from freshet.importers.mace.layout import check_layout
from freshet.importers.mace.pair_functions import RadialEmbedding, add_repulsion, read_radial_embedding
from freshet.importers.mace.polar import add_polar
from freshet.importers.mace.readouts import Head, add_one_hot, add_readout, layers_read
from freshet.importers.module import Module

_LATENT_EWALD, _POLAR, _DIELECTRIC = "mace.MACELES", "mace.PolarMACE", "mace.AtomicDielectricMACE"
MODELS = ("mace.MACE", "mace.ScaleShiftMACE", _LATENT_EWALD, _POLAR, _DIELECTRIC)


def build_graph(model: Module, head: Head) -> Graph:
    """Builds the graph of one of the model's heads."""
    elements = [int(number) for number in model.tensor("atomic_numbers")]
    graph = Graph(model.number("r_max"), elements, np.zeros(len(elements)))
    interactions = model.members("interactions", *INTERACTIONS)
    products = model.members("products", "mace.EquivariantProductBasisBlock")
    model.ignore("num_interactions")
    check_layout(interactions, products)
    check_harmonics(model.child("spherical_harmonics"))
    embedding = read_radial_embedding(model.child("radial_embedding"), graph)

    of_elements = model.child("node_embedding", "mace.LinearNodeEmbeddingBlock").child("linear")
    features = add_linear(graph, of_elements, add_one_hot(graph))
    unscaled = []
    if model.kind == _POLAR:
        model.ignore("joint_embedding", "embedding_readout", "pair_repulsion_fn")  # it may have them, but adds none
    elif "joint_embedding" in model:
        features = add_sum(graph, [features, add_joint_embedding(graph, model.child("joint_embedding"))])
        if "embedding_readout" in model:
            readout = model.child("embedding_readout", "mace.LinearReadoutBlock")
            unscaled.append(add_readout(graph, readout, features, head))
    for interaction, product in zip(interactions, products, strict=True):
        features = _add_layer(graph, interaction, product, embedding, features)
        graph.layers.append(features)

    if model.kind == _DIELECTRIC:
        add_dielectric_outputs(graph, model)
        return graph
    _add_local_energy(graph, model, head)
    if unscaled:
        graph.energy = add_sum(graph, [graph.energy, *unscaled])
    if model.kind == _LATENT_EWALD:
        add_latent_ewald(graph, model, head)
    elif model.kind == _POLAR:
        add_polar(graph, model)
    return graph


def _add_layer(graph: Graph, interaction: Module, product: Module, embedding: RadialEmbedding, features: int) -> int:
    message, skip = add_interaction(graph, interaction, embedding, features)
    polynomial = add_contraction(graph, product.child("symmetric_contractions"), message)
    update = add_linear(graph, product.child("linear"), polynomial)
    return add_sum(graph, [update, skip]) if skip is not None and product.setting("use_sc") else update


def _add_local_energy(graph: Graph, model: Module, head: Head) -> None:
    lone_atoms = model.child("atomic_energies_fn", "mace.AtomicEnergiesBlock").tensor("atomic_energies")
    graph.offsets = lone_atoms.reshape(-1, len(graph.elements))[head.chosen]
    readouts = model.members("readouts")
    if model.kind == _POLAR and len(readouts) == 1:
        readouts *= len(graph.layers)
    layers = layers_read(graph, readouts)
    energies = [add_readout(graph, readout, layer, head) for readout, layer in zip(readouts, layers, strict=True)]
    if "pair_repulsion" in model and model.kind != _POLAR:
        energies.append(add_repulsion(graph, model.child("pair_repulsion_fn")))
    scale = 1.0
    if model.kind != "mace.MACE":
        block = model.child("scale_shift", "mace.ScaleShiftBlock")
        scale, shift = (float(np.broadcast_to(block.tensor(name), head.of)[head.chosen]) for name in ("scale", "shift"))
        graph.offsets = graph.offsets + shift
    graph.energy = add_sum(graph, energies, scale)
