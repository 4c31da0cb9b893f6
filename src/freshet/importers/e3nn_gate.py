"""e3nn's Gate as parts of a graph."""

import numpy as np

from freshet.graph import Block, Gate, GatePart, Graph, Linear, Term
from freshet.importers.e3nn_layers import activation, irreps
from freshet.importers.module import Module


def add_gate(graph: Graph, module: Module, value: int) -> int:
    """Apply a Gate to a value, and return the result's index."""
    module.expect("e3nn.Gate").ignore("sc", "mul")  # the cut and the product follow from the irreps
    scalars, gates, gated = (irreps(module, f"irreps_{name}") for name in ("scalars", "gates", "gated"))
    scalar_functions, gate_functions = (
        [activation(member) for member in module.child(name, "e3nn.Activation").members("acts")]
        for name in ("act_scalars", "act_gates")
    )
    if len(scalar_functions) != len(scalars) or len(gates) > 1 or len(set(gate_functions)) != len(gates):
        raise module.refusal("does not have one activation for each kind of scalar")
    # Each gated block gets a block of gates of its own.
    own_gates = [(Block(block.channels, 0), gates[0][1]) for block, _ in gated]
    cut = _add_cut(graph, module, value, scalars + own_gates + gated)
    parts = [GatePart(index, None, *function) for index, function in enumerate(scalar_functions)]
    for index in range(len(scalars), len(scalars) + len(gated)):
        parts.append(GatePart(index, index + len(gated), *gate_functions[0]))
    output = graph.add_value([block for block, _ in scalars + gated])
    graph.operators.append(Gate(output, cut, parts))
    return output


def _add_cut(graph: Graph, module: Module, value: int, pieces: list[tuple[Block, int]]) -> int:
    """The input has one block for each irrep, in which the pieces of that irrep lie in order."""
    inputs = irreps(module, "_irreps_in")
    if [block for block, _ in inputs] != graph.values[value]:
        raise module.refusal("does not fit its input")
    kinds = [(block.degree, parity) for block, parity in inputs]
    unused = [np.eye(block.channels) for block, _ in inputs]
    linear = Linear(graph.add_value([block for block, _ in pieces]), [])
    for target, (block, parity) in enumerate(pieces):
        source = kinds.index((block.degree, parity))
        selection, unused[source] = np.split(unused[source], [block.channels], axis=1)
        linear.terms.append(Term(value, source, target, selection[None]))
    if any(columns.size for columns in unused):
        raise module.refusal("does not fit its input")
    graph.operators.append(linear)
    return linear.output
