"""The layers that NequIP and Allegro share. A model is a list of layers that pass on a dictionary of fields."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from freshet.graph import Block, Floats, Graph, Term
from freshet.importers.assembly import Affine, add_linear, add_sum
from freshet.importers.module import Module, require
from freshet.importers.nequip import pair_functions
from freshet.importers.nequip.species import Species

_Field = TypeVar("_Field")
Steps = dict[str, Callable[[Module], None]]


class Builder:
    """Has an attribute for each field, which is None until a layer has written it."""

    def __init__(self, species: Species, scale: float) -> None:
        self._species = species
        self._scale = scale
        self._graph = Graph(0.0, species.elements, np.zeros(len(species.elements)))
        self._cutoffs: Floats | None = None
        self._envelope_power: float | None = None
        self._energy: int | None = None  # without the graph's offsets

    def steps(self) -> Steps:
        """The method that imports each kind of layer."""
        return {
            "nequip.EdgeLengthNormalizer": self._set_cutoffs,
            "nequip.PerTypeScaleShift": self._scale_and_shift,
            "nequip.PerSpeciesScaleShift": self._scale_and_shift,
            "nequip.ZBL": self._repel,
            "nequip.AtomwiseReduce": self._reduce_early,
        }

    def build(self, layers: list[Module]) -> Graph:
        steps = self.steps()
        *body, total = [layer.expect(*steps) for layer in layers]
        for layer in body:
            steps[layer.kind](layer)
        total.expect("nequip.AtomwiseReduce")
        require(total, field="atomic_energy", out_field="total_energy", reduce="sum", constant=1.0)
        self._graph.energy = add_sum(self._graph, [written(total, self._energy)], self._scale)
        self._graph.offsets *= self._scale
        self._graph.energy_scale *= abs(self._scale)
        return self._graph

    def _set_cutoffs(self, layer: Module) -> None:
        require_first(layer, self._cutoffs)
        self._cutoffs = pair_functions.read_cutoffs(layer, self._species)

    def _scale_and_shift(self, layer: Module) -> None:
        require(layer, field="atomic_energy", out_field="atomic_energy")
        layer.ignore("scales", "shifts")  # empty unless they are used
        graph = self._graph
        if layer.setting("has_scales"):
            scales = self._species.rows(layer.tensor("scales").ravel())
            term = Term(written(layer, self._energy), 0, 0, scales.reshape(-1, 1, 1))
            self._energy = add_linear(graph, [Block(1, 0)], Affine([term], []))
            graph.offsets *= scales
            graph.energy_scale *= float(np.median(np.abs(scales)))
        if layer.setting("has_shifts"):
            written(layer, self._energy)
            graph.offsets += self._species.rows(layer.tensor("shifts").ravel())

    def _repel(self, layer: Module) -> None:
        # Before release 0.17, it shared the model's envelope.
        power = pair_functions.envelope_power(layer) if "cutoff" in layer else written(layer, self._envelope_power)
        cutoffs = written(layer, self._cutoffs)
        repulsion = pair_functions.add_repulsion(self._graph, layer, cutoffs, power, self._species)
        self._energy = add_sum(self._graph, [written(layer, self._energy), repulsion])
        self._scale *= pair_functions.energy_unit(layer, self._scale)

    def _reduce_early(self, layer: Module) -> None:
        raise layer.refusal("sums over atoms before the last layer")


def written(layer: Module, field: _Field | None) -> _Field:
    if field is None:
        raise layer.refusal("reads a field that no earlier layer writes")
    return field


def require_first(layer: Module, field: object) -> None:
    if field is not None:
        raise layer.refusal("replaces a field that is already in use")
