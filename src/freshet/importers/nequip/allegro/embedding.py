"""Allegro's two-body scalars, which become the graph's pair basis."""

import math
from typing import cast

import numpy as np

from freshet.graph import BesselPairs, BumpPairs, EdgeActivation, Floats, Graph, PairBasis
from freshet.importers.assembly import Perceptron
from freshet.importers.module import Module, require
from freshet.importers.nequip import pair_functions
from freshet.importers.nequip.allegro.scalars import PAIR_BASIS, Scalars, read_matrix
from freshet.importers.nequip.species import Species


def embed_bessels(graph: Graph, module: Module, cutoffs: Floats, species: Species) -> Scalars:
    """The receiver's type scales the first half of the scalars, and the sender's type the second."""
    if module.child_names() not in (["bessel_encode", "type_embed"], ["bessel_encode", "type_embed", "twobody_mlp"]):
        raise module.refusal("is not a Bessel basis followed by an embedding of the types")
    basis = pair_functions.read_basis(module.child("bessel_encode", "nequip.BesselEdgeLengthEncoding"), cutoffs)
    product = module.child("type_embed", "allegro.ProductTypeEmbedding")
    require(product, in_field="edge_embedding", out_field="edge_embedding", num_types=species.type_count)
    matrix = basis.prefactor * read_matrix(product.child("basis_linear"))
    own, other = (species.rows(_table(product, name)) for name in ("center_embed", "neighbor_embed"))
    receivers = np.hstack([own, np.zeros_like(other)])[:, None] * matrix
    senders = np.hstack([np.zeros_like(own), other])[:, None] * matrix
    graph.pair_basis = PairBasis(
        cutoffs, BesselPairs(basis.frequencies, basis.power, receivers, senders), [], "identity"
    )
    return Scalars({PAIR_BASIS: np.eye(matrix.shape[1])})


def embed_splines(graph: Graph, module: Module, cutoffs: Floats, species: Species) -> Scalars:
    require(
        module,
        scalar_embed_field="edge_embedding",
        norm_length_field="normed_edge_lengths",
        num_types=species.type_count,
    )
    spline = module.child("spline", "allegro.PerClassSpline")
    starts, ends, width = spline.tensor("lower"), spline.tensor("upper"), 2 * math.pi / spline.number("_const")
    if not np.allclose(ends, starts + width, rtol=0, atol=1e-12) or ends.max() > 1 + 1e-12:
        raise spline.refusal("has functions that do not end at zero within the cutoff")
    by_types = _table(spline, "class_embed").reshape(species.type_count, species.type_count, -1, len(starts))
    weights = by_types[np.ix_(species.types, species.types)].reshape(-1, *by_types.shape[2:]).swapaxes(1, 2)
    graph.pair_basis = PairBasis(cutoffs, BumpPairs(starts, width, weights), [], "identity")
    return Scalars({PAIR_BASIS: np.eye(weights.shape[2])})


def extend_basis(graph: Graph, module: Module, scalars: Scalars, network: Perceptron) -> Scalars:
    """The network's hidden layers become the basis's."""
    basis = cast(PairBasis, graph.pair_basis)
    if basis.layers:
        raise module.refusal("is a second network on the two-body scalars")
    *basis.layers, last = scalars.parts[PAIR_BASIS] @ network.layers[0], *network.layers[1:]
    basis.activation = cast(EdgeActivation, network.activation)
    return Scalars({PAIR_BASIS: last})


def _table(owner: Module, name: str) -> Floats:
    embedding = owner.child(name, "torch.Embedding")
    require(embedding, max_norm=None)
    return embedding.tensor("weight")
