"""The graph that gives a model's node features in place of its energy."""

from typing import Any

import numpy as np

from freshet.errors import ModelError
from freshet.graph import FeatureGraph, Graph, Linear, Term
from freshet.graph.simplify import simplify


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
