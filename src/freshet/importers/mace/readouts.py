"""MACE's readouts, which turn a layer's features into an atom's energy or charge."""

from typing import NamedTuple

import numpy as np

from freshet.graph import Bias, Block, Gate, GatePart, Graph, Linear, Term
from freshet.importers.e3nn_layers import activation
from freshet.importers.mace.layers import add_linear
from freshet.importers.module import Module


class Head(NamedTuple):
    chosen: int
    of: int


def add_one_hot(graph: Graph) -> int:
    one_hot = graph.add_value([Block(len(graph.elements), 0)])
    graph.operators.append(Linear(one_hot, [], [Bias(0, np.eye(len(graph.elements)))]))
    return one_hot


def layers_read(graph: Graph, readouts: list[Module]) -> list[int]:
    return graph.layers[-1:] if len(readouts) == 1 else graph.layers


def add_readout(graph: Graph, module: Module, value: int, head: Head | None) -> int:
    """With no head, it gives all of its outputs."""
    module.expect("mace.LinearReadoutBlock", "mace.NonLinearReadoutBlock", "mace.NonLinearBiasReadoutBlock")
    if module.saved.name == "LinearReadoutBlock":
        value = add_linear(graph, module.child("linear"), value)
        return _add_share(graph, value, *head) if head else value
    # Each head has its own share of the hidden channels, and MACE masks the others to zero.
    shares = module.setting("num_heads", 1) if head else 1
    share = head.chosen if head and shares > 1 else 0
    gate = _gate_part(module.child("non_linearity", "e3nn.Activation"))
    for name in ("linear_1", "linear_mid") if "Bias" in module.saved.name else ("linear_1",):
        hidden = _add_share(graph, add_linear(graph, module.child(name), value), share, shares)
        activated = graph.add_value(graph.values[hidden])
        graph.operators.append(Gate(activated, hidden, [gate]))
        value = _add_padding(graph, activated, share, shares)
    value = add_linear(graph, module.child("linear_2"), value)
    return _add_share(graph, value, *head) if head else value


def _gate_part(module: Module) -> GatePart:
    functions = module.members("acts")
    if len(functions) > 1:
        raise module.refusal("has several activations")
    return GatePart(0, None, *activation(functions[0])) if functions else GatePart(0, None, "identity", 1.0)


def _add_share(graph: Graph, value: int, share: int, shares: int) -> int:
    """One of several equal shares of a block of scalars."""
    (block,) = graph.values[value]
    selection = np.split(np.eye(block.channels), shares, axis=1)[share]
    output = graph.add_value([Block(selection.shape[1], 0)])
    graph.operators.append(Linear(output, [Term(value, 0, 0, selection[None])]))
    return output


def _add_padding(graph: Graph, value: int, share: int, shares: int) -> int:
    """Put a share back in its place, among zeros."""
    (block,) = graph.values[value]
    placement = np.split(np.eye(block.channels * shares), shares)[share]
    output = graph.add_value([Block(placement.shape[1], 0)])
    graph.operators.append(Linear(output, [Term(value, 0, 0, placement[None])]))
    return output
