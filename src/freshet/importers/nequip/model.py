"""NequIP's forward pass, written out as a graph."""

import numpy as np

from freshet.graph import Bias, Block, Floats
from freshet.importers import e3nn_layers
from freshet.importers.assembly import Affine, add_linear, add_perceptron
from freshet.importers.module import Module, require
from freshet.importers.nequip import pair_functions
from freshet.importers.nequip.builder import Builder, Steps, require_first, written
from freshet.importers.nequip.interaction import Interactions
from freshet.importers.nequip.perceptrons import read_perceptron
from freshet.importers.nequip.species import Species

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
    return [module.child(name) for name in module.child_names()], scale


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


class NequipBuilder(Builder):
    def __init__(self, species: Species, scale: float) -> None:
        super().__init__(species, scale)
        self._attributes: Floats | None = None
        self._harmonics: Module | None = None
        self._basis: pair_functions.EdgeBasis | None = None
        self._interactions: Interactions | None = None
        self._features: int | None = None

    def steps(self) -> Steps:
        return super().steps() | {
            "nequip.NodeTypeEmbed": self._embed,
            "nequip.OneHotAtomEncoding": self._embed,
            "nequip.SphericalHarmonicEdgeAttrs": self._set_harmonics,
            "nequip.BesselEdgeLengthEncoding": self._set_basis,
            "nequip.RadialBasisEdgeEncoding": self._set_basis,
            "nequip.ApplyFactor": self._scale_basis,
            "nequip.ConvNetLayer": self._interact,
            "nequip.ScalarMLP": self._map_features,
            "nequip.AtomwiseLinear": self._map_features,
        }

    def _embed(self, layer: Module) -> None:
        require(layer, set_features=True, num_types=self._species.type_count)
        require_first(layer, self._attributes)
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

    def _set_harmonics(self, layer: Module) -> None:
        require(layer, out_field="edge_attrs")
        require_first(layer, self._harmonics)
        self._harmonics = layer.child("sh")
        e3nn_layers.check_harmonics(self._harmonics)

    def _set_basis(self, layer: Module) -> None:
        require_first(layer, self._basis)
        if layer.kind == "nequip.RadialBasisEdgeEncoding":
            require_first(layer, self._cutoffs)
            self._basis = pair_functions.read_old_basis(layer, self._species)
        else:
            self._basis = pair_functions.read_basis(layer, written(layer, self._cutoffs))
        self._cutoffs, self._envelope_power = self._basis.cutoffs, self._basis.power
        self._graph.cutoff = float(self._cutoffs.max())

    def _scale_basis(self, layer: Module) -> None:
        require(layer, in_field="edge_embedding", out_field="edge_embedding")
        require_first(layer, self._interactions)
        self._basis = written(layer, self._basis).scaled(layer.number("factor"))

    def _interact(self, layer: Module) -> None:
        if self._interactions is None:
            written(layer, self._harmonics)
            attributes, basis = written(layer, self._attributes), written(layer, self._basis)
            self._interactions = Interactions(self._graph, self._species, attributes, basis)
        self._features = self._interactions.add(layer, written(layer, self._features))
        self._graph.layers.append(self._features)

    def _map_features(self, layer: Module) -> None:
        require(layer, field="node_features")
        features = written(layer, self._features)
        if layer.kind == "nequip.ScalarMLP":
            result = add_perceptron(self._graph, features, read_perceptron(layer.child("mlp_module")))
        else:
            result = e3nn_layers.add_linear(self._graph, layer.child("linear"), features)
        if layer.setting("out_field") == "node_features":
            self._features = result
        else:
            require(layer, out_field="atomic_energy")
            require_first(layer, self._energy)
            self._energy = result
