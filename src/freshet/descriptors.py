"""Each layer's node features. They come from a graph and an engine of their own, so force calls pay nothing."""

import numbers
from typing import TYPE_CHECKING, Any

import numpy as np

from freshet import _core, model_file
from freshet.devices import EngineSettings, make_engine
from freshet.errors import ModelError
from freshet.graph import FeatureGraph, Floats, Graph, Linear, State, Term
from freshet.simplify import simplify
from freshet.snapshot import Snapshot

if TYPE_CHECKING:
    from freshet.loading import LoadedModel


def feature_graph(graph: Graph) -> Graph:
    """From a graph that has not been simplified. As in MACE, the last layer gives only its scalars."""
    if not graph.layers:
        raise ModelError("This model has no node features, so it gives no descriptors. Use MACE, SevenNet or NequIP.")
    layers = [
        [
            (value, index, block)
            for index, block in enumerate(graph.values[value])
            if block.degree == 0 or value != graph.layers[-1]
        ]
        for value in graph.layers
    ]
    parts = [part for layer in layers for part in layer]
    terms = [
        Term(value, source, target, np.eye(block.channels)[None]) for target, (value, source, block) in enumerate(parts)
    ]
    output = len(graph.values)
    changes: dict[str, Any] = {
        "values": [*graph.values, [block for *_, block in parts]],
        "operators": [*graph.operators, Linear(output, terms)],
        "energy": output,
    }
    return simplify(FeatureGraph(**vars(graph) | changes, layer_sizes=[len(layer) for layer in layers]))


def check_layer_count(count: object) -> None:
    if not isinstance(count, numbers.Integral) or not (int(count) == -1 or int(count) >= 1):
        raise ValueError(f"num_layers must be a whole number from 1 on, or -1 for all layers, not {count!r}.")


class Describer:
    """Runs a FeatureGraph."""

    def __init__(self, model: "LoadedModel", settings: EngineSettings) -> None:
        self._model, self._settings = model, settings
        self._engine: _core.Engine | None = None
        self._state: State | None = None
        outline = model_file.read_outline(model.content)
        self._blocks = [(block["channels"], block["degree"]) for block in outline["values"][outline["energy"]]]
        self._layer_sizes: list[int] = outline["layer_sizes"]

    def describe(self, structure: Snapshot, invariants_only: bool, layers: int) -> Floats:
        if self._engine is None or self._state != structure.state:
            self._engine = None  # frees the old one's memory first
            self._engine = make_engine(self._model.in_state(structure.state).core, self._settings)
            self._state = structure.state
        rows = self._engine.compute_features(*structure.arrays())
        columns, start = [], 0
        for channels, degree in self._blocks[: None if layers == -1 else sum(self._layer_sizes[:layers])]:
            size = channels * (2 * degree + 1)
            if degree == 0 or not invariants_only:
                # The core goes by component, and e3nn by channel.
                columns.append(start + np.arange(size).reshape(-1, channels).T.ravel())
            start += size
        return rows.take(np.concatenate(columns), axis=1)
