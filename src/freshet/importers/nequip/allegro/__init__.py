"""Allegro's forward pass, written out as a graph. Its files are NequIP's, with layers of their own."""

import math

import numpy as np

from freshet.graph import Block, Floats, Graph, Term
from freshet.importers import e3nn_layers
from freshet.importers.assembly import Affine, add_linear
from freshet.importers.module import Module, require
from freshet.importers.nequip import pair_functions
from freshet.importers.nequip.allegro import embedding, scalars
from freshet.importers.nequip.allegro.layers import Layers, read_norms, weights_by_degree
from freshet.importers.nequip.allegro.scalars import Scalars
from freshet.importers.nequip.builder import Builder, Steps, require_first, written
from freshet.importers.nequip.species import Species


class AllegroBuilder(Builder):
    def __init__(self, species: Species, scale: float) -> None:
        super().__init__(species, scale)
        self._two_body: Scalars | None = None
        self._tensor_weights: list[Scalars] | None = None  # of each degree's harmonics
        self._features: Scalars | None = None
        self._norms: Floats | None = None
        self._edge_energy: Scalars | None = None

    def steps(self) -> Steps:
        return super().steps() | {
            "nequip.SequentialGraphNetwork": self._embed,
            "allegro.TwoBodySplineScalarEmbed": self._embed,
            "nequip.ScalarMLP": self._apply_network,
            "allegro.TwoBodySphericalHarmonicTensorEmbed": self._embed_tensors,
            "allegro.Allegro_Module": self._interact,
            "allegro.EdgewiseReduce": self._sum_edges,
            "nequip.AddRadialCutoffToData": self._add_envelope,
        }

    def build(self, layers: list[Module]) -> Graph:
        if layers[0].kind == "nequip.OneHotAtomEncoding":
            raise layers[0].refusal("belongs to the different architecture that Allegro had before release 0.4")
        return super().build(layers)

    def _embed(self, layer: Module) -> None:
        require_first(layer, self._two_body)
        cutoffs = written(layer, self._cutoffs)
        self._graph.cutoff = float(cutoffs.max())
        if layer.package == "allegro":
            self._two_body = embedding.embed_splines(self._graph, layer, cutoffs, self._species)
        else:
            require_first(layer, self._envelope_power)
            self._two_body = embedding.embed_bessels(self._graph, layer, cutoffs, self._species)
            self._envelope_power = pair_functions.envelope_power(layer.child("bessel_encode"))
            if "twobody_mlp" in layer:  # in release 0.4
                self._apply_network(layer.child("twobody_mlp", "nequip.ScalarMLP"))

    def _apply_network(self, layer: Module) -> None:
        network = scalars.read_network(layer.child("mlp_module"))
        if layer.setting("field") == "edge_embedding":
            require(layer, out_field="edge_embedding")
            require_first(layer, self._tensor_weights)
            self._two_body = embedding.extend_basis(self._graph, layer, written(layer, self._two_body), network)
        else:
            require(layer, field="edge_features", out_field="edge_energy")
            require_first(layer, self._edge_energy)
            self._edge_energy = scalars.apply_network(self._graph, written(layer, self._features), network)

    def _embed_tensors(self, layer: Module) -> None:
        require(
            layer,
            scalar_embedding_in_field="edge_embedding",
            tensor_basis_out_field="edge_attrs",
            tensor_embedding_out_field="edge_features",
        )
        require_first(layer, self._tensor_weights)
        harmonics = layer.child("sh")
        e3nn_layers.check_harmonics(harmonics)
        degrees = list(harmonics.setting("_ls_list"))
        if degrees != list(range(len(degrees))):
            raise harmonics.refusal(f"has the degrees {degrees}, and not each from 0 to its highest")
        weights = written(layer, self._two_body) @ scalars.read_matrix(layer.child("env_embed_linear"))
        self._tensor_weights = weights_by_degree(layer.child("_edge_weighter"), weights, len(degrees))

    def _interact(self, layer: Module) -> None:
        require_first(layer, self._features)
        layers = Layers(self._graph, layer, self._species, written(layer, self._tensor_weights))
        self._features, self._norms = layers.add(written(layer, self._two_body)), layers.norms

    def _sum_edges(self, layer: Module) -> None:
        require(layer, field="edge_energy", out_field="atomic_energy", reduce="sum")
        require_first(layer, self._energy)
        if "norm_module" in layer:
            norms = read_norms(layer.child("norm_module"), self._species)
            if self._norms is not None and not np.array_equal(norms, self._norms):
                raise layer.refusal("has other numbers of neighbours than the layers, whose numbers Allegro would use")
            factors = norms / math.sqrt(2)
        else:  # before release 0.8
            factors = np.full((1, 1, 1), layer.setting("_factor", 1.0))
        value, matrix = scalars.write_out(self._graph, written(layer, self._edge_energy))
        if matrix.shape[1] != 1:
            raise layer.refusal("sums more than one number for each edge")
        term = Term(scalars.gather(self._graph, value, 1), 0, 0, factors * matrix)
        self._energy = add_linear(self._graph, [Block(1, 0)], Affine([term], []))

    def _add_envelope(self, layer: Module) -> None:
        require(layer, norm_length_field="normed_edge_lengths")
        power = pair_functions.envelope_power(layer)
        if self._envelope_power is None:
            self._envelope_power = power
