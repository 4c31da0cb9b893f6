"""Fixes a graph's total charge and spin. They become biases, for callers that give no state, such as LAMMPS."""

from dataclasses import replace

import numpy as np

from freshet.graph import Bias, ChargeAndSpin, Floats, Graph, Linear, Lookup, Operator, Response, Routing, State
from freshet.graph.simplify import simplify


def fix_state(graph: Graph, state: State) -> Graph:
    """The state must be one that the graph's ChargeAndSpin takes."""
    operators: list[Operator] = [
        _constant(each, state) if isinstance(each, ChargeAndSpin) else each for each in graph.operators
    ]
    label = ", ".join(f"{name} {value:g}" for name, value in state.as_info().items())
    about = graph.about | {"state": label}
    return simplify(replace(graph, operators=operators, routing=_fixed_routing(graph, state), state=state, about=about))


def _fixed_routing(graph: Graph, state: State) -> Routing | None:
    routing = graph.routing
    if routing is None or routing.state is None:
        return routing
    (row,) = (_constant(each, state).biases[0].weight[0] for each in graph.operators if isinstance(each, ChargeAndSpin))
    return replace(routing, state=None, biases=[routing.biases[0] + row @ routing.state, *routing.biases[1:]])


def _constant(operator: ChargeAndSpin, state: State) -> Linear:
    rows = [_row(getattr(operator, name), value) for name, value in state.as_info().items()]
    return Linear(operator.output, [], [Bias(0, _silu(np.sum(rows, axis=0))[None])])


def _row(function: Lookup | Response, value: float) -> Floats:
    if isinstance(function, Lookup):
        return np.asarray(function.rows[int(value) - function.first])
    return np.asarray(_silu(value * function.slopes + function.offsets) @ function.weight + function.bias)


def _silu(x: Floats) -> Floats:
    return np.asarray(x * (1 + np.tanh(x / 2)) / 2)  # in this form nothing overflows
