"""The graph that gives a model's node features in place of its energy."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from freshet.errors import ModelError
from freshet.graph import Block, Graph, Linear, Term
from freshet.graph.simplify import simplify


def layer_blocks(graph: Graph) -> list[dict[int, Block]]:
    """Those of each layer that count as features, by index. As in MACE, the last layer gives only its scalars."""
    if not graph.layers:
        raise ModelError("This model has no node features, so it gives no descriptors. Use MACE, SevenNet or NequIP.")
    last = graph.layers[-1]
    return [
        {index: block for index, block in enumerate(graph.values[value]) if block.degree == 0 or value != last}
        for value in graph.layers
    ]


def feature_columns(layers: list[dict[int, Block]], invariants_only: bool = True) -> NDArray[np.int64]:
    """Where the descriptors of these first layers lie in the output "features"."""
    columns, start = [], 0
    for block in (each for layer in layers for each in layer.values()):
        size = block.channels * (2 * block.degree + 1)
        if block.degree == 0 or not invariants_only:
            # The core goes by component, and e3nn by channel.
            columns.append(start + np.arange(size).reshape(-1, block.channels).T.ravel())
        start += size
    return np.concatenate(columns)


def feature_graph(graph: Graph) -> Graph:
    """From a graph that has not been simplified. The output "features" holds all layers', one after another."""
    layers = zip(graph.layers, layer_blocks(graph), strict=True)
    parts = [(value, index, block) for value, blocks in layers for index, block in blocks.items()]
    terms = [
        Term(value, source, target, np.eye(block.channels)[None]) for target, (value, source, block) in enumerate(parts)
    ]
    copy = replace(graph, values=[*graph.values], domains=[*graph.domains])
    output = copy.add_value([block for *_, block in parts])
    return simplify(replace(copy, operators=[*graph.operators, Linear(output, terms)], outputs={"features": output}))
