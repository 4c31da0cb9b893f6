"""NequIP's forward pass, written out as a graph. A model is a list of layers that pass on a dictionary of fields."""

from typing import TypeVar

import numpy as np

from freshet.graph import Bias, Block, Floats, Graph, Term
from freshet.importers import e3nn_layers
from freshet.importers.assembly import Affine, add_linear, add_perceptron, add_sum
from freshet.importers.module import Module
from freshet.importers.nequip import pair_functions
from freshet.importers.nequip.interaction import Interactions
from freshet.importers.nequip.module import require
from freshet.importers.nequip.perceptrons import read_perceptron
from freshet.importers.nequip.species import Species

_Field = TypeVar("_Field")

# Each wrapper's attribute for what it wraps. Some only add derivatives, which the core does by itself.
_WRAPPERS = {
    "nequip.GraphModel": "model",
    "nequip.RescaleOutput": "model",
    "nequip.ForceStressOutput": "func",
    "nequip.StressOutput": "func",
    "nequip.GradientOutput": "func",
}


def unwrap(module: Module) -> tuple[list[Module], float]:
    """The layers inside a model's wrappers, and the factor that those put on the energy."""
    scale = 1.0
    while module.kind in _WRAPPERS:
        module.ignore("_empty")
        require(module, of="total_energy", _negate=True)
        if module.kind == "nequip.RescaleOutput":
            scale *= _global_scale(module)
        module = module.child(_WRAPPERS[module.kind])
    module.expect("nequip.SequentialGraphNetwork")
    layers = [module.child(name) for name in module.child_names()]
    for layer in layers:
        if layer.package == "allegro":
            raise layer.refusal("is a layer of Allegro")
    return [layer.expect(*_STEPS) for layer in layers], scale


def _global_scale(module: Module) -> float:
    require(module, training=False)
    module.ignore("scale_by", "shift_by")  # empty unless they are used
    if module.setting("has_shift") and module.number("shift_by"):
        raise module.refusal("shifts the total energy, whatever the number of atoms")
    if not module.setting("has_scale"):
        return 1.0
    if not {"total_energy", "atomic_energy"} <= set(module.setting("scale_keys")):
        raise module.refusal("does not scale the total energy and the atoms' energies alike")
    return module.number("scale_by")


def build_graph(layers: list[Module], species: Species, scale: float) -> Graph:
    builder = _Builder(species, scale)
    *body, total = layers
    for layer in body:
        _STEPS[layer.kind](builder, layer)
    return builder.finish(total.expect("nequip.AtomwiseReduce"))


class _Builder:
    """Has an attribute for each field, which is None until a layer has written it."""

    def __init__(self, species: Species, scale: float) -> None:
        self._species = species
        self._scale = scale
        self._graph = Graph(0.0, species.elements, np.zeros(len(species.elements)))
        self._attributes: Floats | None = None
        self._harmonics: Module | None = None
        self._cutoffs: Floats | None = None
        self._basis: pair_functions.EdgeBasis | None = None
        self._interactions: Interactions | None = None
        self._features: int | None = None
        self._energy: int | None = None  # without the graph's offsets

    def embed(self, layer: Module) -> None:
        require(layer, set_features=True, num_types=self._species.type_count)
        _require_first(layer, self._attributes)
        if layer.kind == "nequip.OneHotAtomEncoding":
            table = np.eye(self._species.type_count)
        else:
            if layer.setting("do_categorical_graph_field_embed", False):
                raise layer.refusal("embeds properties of the whole structure, such as its charge")
            layer.ignore("categorical_graph_field_embed_modules")
            embedding = layer.child("embed_module", "torch.Embedding")
            require(embedding, max_norm=None)
            table = embedding.tensor("weight")
        self._attributes = self._species.rows(table)
        self._features = add_linear(self._graph, [Block(table.shape[1], 0)], Affine([], [Bias(0, self._attributes)]))

    def set_harmonics(self, layer: Module) -> None:
        require(layer, out_field="edge_attrs")
        _require_first(layer, self._harmonics)
        self._harmonics = layer.child("sh")
        e3nn_layers.check_harmonics(self._harmonics)

    def set_cutoffs(self, layer: Module) -> None:
        _require_first(layer, self._cutoffs)
        self._cutoffs = pair_functions.read_cutoffs(layer, self._species)

    def set_basis(self, layer: Module) -> None:
        _require_first(layer, self._basis)
        if layer.kind == "nequip.RadialBasisEdgeEncoding":
            _require_first(layer, self._cutoffs)
            self._basis = pair_functions.read_old_basis(layer, self._species)
        else:
            self._basis = pair_functions.read_basis(layer, _input(layer, self._cutoffs))
        self._graph.cutoff = float(self._basis.cutoffs.max())

    def scale_basis(self, layer: Module) -> None:
        require(layer, in_field="edge_embedding", out_field="edge_embedding")
        _require_first(layer, self._interactions)
        self._basis = _input(layer, self._basis).scaled(layer.number("factor"))

    def interact(self, layer: Module) -> None:
        if self._interactions is None:
            _input(layer, self._harmonics)
            attributes, basis = _input(layer, self._attributes), _input(layer, self._basis)
            self._interactions = Interactions(self._graph, self._species, attributes, basis)
        self._features = self._interactions.add(layer, _input(layer, self._features))
        self._graph.layers.append(self._features)

    def map_features(self, layer: Module) -> None:
        require(layer, field="node_features")
        features = _input(layer, self._features)
        if layer.kind == "nequip.ScalarMLP":
            result = add_perceptron(self._graph, features, read_perceptron(layer.child("mlp_module")))
        else:
            result = e3nn_layers.add_linear(self._graph, layer.child("linear"), features)
        if layer.setting("out_field") == "node_features":
            self._features = result
        else:
            require(layer, out_field="atomic_energy")
            _require_first(layer, self._energy)
            self._energy = result

    def scale_and_shift(self, layer: Module) -> None:
        require(layer, field="atomic_energy", out_field="atomic_energy")
        layer.ignore("scales", "shifts")  # empty unless they are used
        graph = self._graph
        if layer.setting("has_scales"):
            scales = self._species.rows(layer.tensor("scales").ravel())
            term = Term(_input(layer, self._energy), 0, 0, scales.reshape(-1, 1, 1))
            self._energy = add_linear(graph, [Block(1, 0)], Affine([term], []))
            graph.offsets *= scales
        if layer.setting("has_shifts"):
            _input(layer, self._energy)
            graph.offsets += self._species.rows(layer.tensor("shifts").ravel())

    def repel(self, layer: Module) -> None:
        repulsion = pair_functions.add_repulsion(self._graph, layer, _input(layer, self._basis), self._species)
        self._energy = add_sum(self._graph, [_input(layer, self._energy), repulsion])
        self._scale *= pair_functions.energy_unit(layer, self._scale)

    def reduce_early(self, layer: Module) -> None:
        raise layer.refusal("sums over atoms before the last layer")

    def finish(self, layer: Module) -> Graph:
        require(layer, field="atomic_energy", out_field="total_energy", reduce="sum", constant=1.0)
        self._graph.energy = add_sum(self._graph, [_input(layer, self._energy)], self._scale)
        self._graph.offsets *= self._scale
        return self._graph


def _input(layer: Module, field: _Field | None) -> _Field:
    if field is None:
        raise layer.refusal("reads a field that no earlier layer writes")
    return field


def _require_first(layer: Module, field: object) -> None:
    if field is not None:
        raise layer.refusal("replaces a field that is already in use")


_STEPS = {
    "nequip.NodeTypeEmbed": _Builder.embed,
    "nequip.OneHotAtomEncoding": _Builder.embed,
    "nequip.SphericalHarmonicEdgeAttrs": _Builder.set_harmonics,
    "nequip.EdgeLengthNormalizer": _Builder.set_cutoffs,
    "nequip.BesselEdgeLengthEncoding": _Builder.set_basis,
    "nequip.RadialBasisEdgeEncoding": _Builder.set_basis,
    "nequip.ApplyFactor": _Builder.scale_basis,
    "nequip.ConvNetLayer": _Builder.interact,
    "nequip.ScalarMLP": _Builder.map_features,
    "nequip.AtomwiseLinear": _Builder.map_features,
    "nequip.PerTypeScaleShift": _Builder.scale_and_shift,
    "nequip.PerSpeciesScaleShift": _Builder.scale_and_shift,
    "nequip.ZBL": _Builder.repel,
    "nequip.AtomwiseReduce": _Builder.reduce_early,
}
