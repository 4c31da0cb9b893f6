"""Each layer's node features. They come from a graph and an engine of their own, so force calls pay nothing."""

import numbers

from freshet import _core
from freshet.core.devices import EngineSettings, make_engine
from freshet.graph import Floats, Graph
from freshet.graph.model_file import serialise
from freshet.structures.snapshot import Snapshot


def check_layer_count(count: object) -> None:
    if not isinstance(count, numbers.Integral) or not (int(count) == -1 or int(count) >= 1):
        raise ValueError(f"num_layers must be a whole number from 1 on, or -1 for all layers, not {count!r}.")


class Describer:
    def __init__(self, graph: Graph, settings: EngineSettings) -> None:
        from freshet.graph.features import feature_graph, layer_blocks

        self._layers = layer_blocks(graph)
        self._engine = make_engine(_core.Model(serialise(feature_graph(graph))), settings)

    def describe(self, structure: Snapshot, invariants_only: bool, layers: int) -> Floats:
        from freshet.graph.features import feature_columns

        rows = self._engine.compute_output("features", *structure.arrays(), state=structure.state)
        return rows.take(feature_columns(self._layers[: None if layers == -1 else layers], invariants_only), axis=1)
