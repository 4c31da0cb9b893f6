"""Allegro's layers, with the tensor products moved from the edges to the atoms.

Upstream multiplies each edge's tensors by its receiver's environment, layer after layer, and reads only the scalar of
each result. That scalar is linear in the edge's first tensors. So the products can run in reverse, once for each atom,
from that scalar back to one tensor, onto which each edge projects its own.
"""

from dataclasses import dataclass

import numpy as np

from freshet.graph import Block, Contract, Floats, Graph, Project, Term
from freshet.importers import e3nn_layers
from freshet.importers.assembly import Affine, add_linear
from freshet.importers.module import Module, require
from freshet.importers.nequip.allegro import scalars
from freshet.importers.nequip.allegro.scalars import PAIR_BASIS, Scalars
from freshet.importers.nequip.species import Species


@dataclass(frozen=True)
class _Product:
    """output[k, c] = weights[p, c] couplings[p, a, b, k] tensors[a, c] environment[b, c]"""

    tensors: list[Block]
    outputs: list[Block]
    environment: int  # a value
    couplings: Floats
    weights: Floats


def read_norms(module: Module, species: Species) -> Floats:
    """One over the root of the mean number of neighbours, as [E, 1, 1]."""
    return species.rows(module.expect("nequip.AvgNumNeighborsNorm").tensor("norm_const")).reshape(-1, 1, 1)


def weights_by_degree(module: Module, weights: Scalars, degrees: int) -> list[Scalars]:
    """What a MakeWeightedChannels multiplies the harmonics of each degree by."""
    module.expect("allegro.MakeWeightedChannels").ignore("_rtoi")  # empty unless it is used
    if weights.width != module.setting("weight_numel"):
        raise module.refusal("does not fit the network before it")
    if not module.setting("weight_individual_irreps"):
        return [weights.columns(slice(None), module.number("alpha"))] * degrees
    spread, alpha = module.tensor("_rtoi"), module.number("alpha")
    if not np.array_equal(spread, alpha * np.repeat(np.eye(degrees), 2 * np.arange(degrees) + 1, axis=1)):
        raise module.refusal("does not give each degree a weight of its own")
    return [weights.columns(slice(degree, None, degrees), alpha) for degree in range(degrees)]


class Layers:
    """Adds an Allegro_Module. `tensor_weights` multiply the harmonics of each degree, to give an edge's tensors."""

    def __init__(self, graph: Graph, module: Module, species: Species, tensor_weights: list[Scalars]) -> None:
        require(
            module,
            tensor_basis_in_field="edge_attrs",
            tensor_features_in_field="edge_features",
            scalar_in_field="edge_embedding",
            scalar_out_field="edge_features",
            scatter_features=False,  # an option of release 0.4, which sums the tensors in place of the environment
        )
        self._graph, self._module = graph, module
        self._channels = tensor_weights[0].width
        self._harmonics = [Block(self._channels, degree) for degree in range(len(tensor_weights))]
        self._tensor_weights = np.hstack([weights.parts[PAIR_BASIS] for weights in tensor_weights])
        self._products: list[_Product] = []
        has_norms = "avg_num_neighbors_norm" in module  # from release 0.8
        self.norms = read_norms(module.child("avg_num_neighbors_norm"), species) if has_norms else None

    def add(self, two_body: Scalars) -> Scalars:
        """Returns the scalar features of all layers, after the two-body ones."""
        graph, module = self._graph, self._module
        width = module.setting("num_scalar_features")
        products = module.members("tps", "allegro.Contracter")
        require(module, num_layers=len(products), num_tensor_features=self._channels)
        if any(count != 1 for count in module.setting("_n_scalar_outs")):
            raise module.refusal("reads more than one scalar of a tensor product")
        latest = two_body @ scalars.read_matrix(module.child("first_layer_env_embed_projection"))
        features = latest.columns(slice(width))
        for product, network in zip(products, module.members("latents"), strict=True):
            environment = self._add_environment(product, latest.columns(slice(width, None)))
            self._products.append(self._read_product(product, environment))
            inputs = features.joined(scalars.stored(graph, self._add_scalar_of_products()))
            latest = scalars.apply_network(graph, inputs, scalars.read_network(network))
            features = features.joined(scalars.through_bottleneck(graph, latest.columns(slice(width))))
        return features

    def _add_environment(self, product: Module, weights: Scalars) -> int:
        """The sum over edges comes first, so that the last matrix is applied once for each atom."""
        value, matrix = scalars.write_out(self._graph, weights)
        degrees = len(self._harmonics)
        sums = scalars.gather(self._graph, value, degrees)
        matrices = weights_by_degree(self._module.child("_env_weighter"), Scalars({value: matrix}), degrees)
        norms = np.full((1, 1, 1), product.setting("scatter_factor", 1.0)) if self.norms is None else self.norms
        terms = [Term(sums, degree, degree, norms * each.parts[value]) for degree, each in enumerate(matrices)]
        return add_linear(self._graph, self._harmonics, Affine(terms, []))

    def _read_product(self, module: Module, environment: int) -> _Product:
        tensors, other, outputs = (
            [Block(self._channels, block.degree) for block in e3nn_layers.blocks(module, name)]
            for name in ("irreps_in1", "irreps_in2", "irreps_out")
        )
        expected = self._products[-1].outputs if self._products else self._harmonics
        if tensors != expected or other != self._harmonics or outputs[0].degree != 0:
            raise module.refusal("does not fit the tensors that it is given")
        require(module, mul=self._channels)
        paths, sizes = module.setting("num_paths"), [_components(each) for each in (tensors, other, outputs)]
        if module.setting("w3j_is_ij_diagonal"):
            couplings = (
                module.tensor("w3j").reshape(paths, sizes[0], 1, sizes[2]) * np.eye(sizes[0], sizes[1])[..., None]
            )
        else:
            couplings = module.tensor("w3j").reshape(paths, *sizes)
        weights = module.tensor("weights").reshape(
            self._channels if module.setting("path_channel_coupling") else 1, paths
        )
        return _Product(tensors, outputs, environment, couplings, np.broadcast_to(weights.T, (paths, self._channels)))

    def _add_scalar_of_products(self) -> int:
        *earlier, last = self._products
        tensor = self._add_contraction(last, last.environment, last.couplings[..., :1], with_outputs=False)
        for product in reversed(earlier):
            both = self._add_side_by_side(product.environment, tensor)
            tensor = self._add_contraction(product, both, product.couplings, with_outputs=True)
        output = self._graph.add_value([Block(self._channels, 0)], "edge")
        self._graph.operators.append(Project(output, tensor, self._tensor_weights))
        return output

    def _add_contraction(self, product: _Product, value: int, couplings: Floats, with_outputs: bool) -> int:
        """`value` is the environment, followed `with_outputs` by the tensor that the product's output meets."""
        targets, from_environment, from_output = np.nonzero(couplings.any(axis=0))
        factors = [from_environment, from_output + _components(self._harmonics)][: 1 + with_outputs]
        contraction = Contract(
            output=self._graph.add_value(product.tensors),
            input=value,
            monomials=np.stack(factors, axis=1).astype(np.int32),
            targets=targets.astype(np.int32),
            basis=couplings[:, targets, from_environment, from_output].T,
            weights=product.weights[None],
        )
        self._graph.operators.append(contraction)
        return contraction.output

    def _add_side_by_side(self, *values: int) -> int:
        places = [(value, index) for value in values for index in range(len(self._graph.values[value]))]
        terms = [Term(*place, target, np.eye(self._channels)[None]) for target, place in enumerate(places)]
        return add_linear(self._graph, [self._graph.values[value][index] for value, index in places], Affine(terms, []))


def _components(blocks: list[Block]) -> int:
    return sum(2 * block.degree + 1 for block in blocks)
