"""Each layer's node features. They come from a graph and an engine of their own, so force calls pay nothing."""

import numbers

import numpy as np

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
        rows = self._engine.compute_output("features", *structure.arrays(), state=structure.state)
        columns, start = [], 0
        for block in (each for layer in self._layers[: None if layers == -1 else layers] for each in layer.values()):
            size = block.channels * (2 * block.degree + 1)
            if block.degree == 0 or not invariants_only:
                # The core goes by component, and e3nn by channel.
                columns.append(start + np.arange(size).reshape(-1, block.channels).T.ravel())
            start += size
        return rows.take(np.concatenate(columns), axis=1)
