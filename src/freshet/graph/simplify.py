"""Rewrites a graph into a cheaper one with the same outputs. It knows no model family."""

from dataclasses import replace

from freshet.graph import Bias, Contract, Floats, Graph, Linear, Term
from freshet.graph.prune import blocks_read, merge_duplicates, prune


def simplify(graph: Graph) -> Graph:
    """The argument is left as it is, though the result may share arrays with it."""
    graph = prune(graph)
    while _fold_linear_maps(graph):
        graph = prune(graph)
    _move_energy_biases(graph)
    for operator in graph.operators:
        if isinstance(operator, Linear):
            operator.terms = [replace(term, weight=_shared(term.weight)) for term in operator.terms]
            operator.biases = [replace(bias, weight=_shared(bias.weight)) for bias in operator.biases]
        elif isinstance(operator, Contract):
            operator.weights = _shared(operator.weights)
    return graph


def _fold_linear_maps(graph: Graph) -> bool:
    """One sweep, from the energy backwards so that narrow maps spread upstream. Returns whether anything changed."""
    linears = [operator for operator in graph.operators if isinstance(operator, Linear)]
    needed = {(value, block) for value in graph.outputs.values() for block in range(len(graph.values[value]))}
    for operator in graph.operators:
        if not isinstance(operator, Linear):
            needed |= blocks_read(graph, operator)
    changed = False
    for producer in reversed(linears):
        for block in range(len(graph.values[producer.output])):
            changed |= _fold_block(graph, linears, producer, block, (producer.output, block) in needed)
    return changed


def _fold_block(graph: Graph, linears: list[Linear], producer: Linear, block: int, needed: bool) -> bool:
    """Let linear maps read what a block is made from, where that saves multiply-adds.

    `needed` says that something other than a linear map reads the block, so that it must be computed anyway.
    """
    terms = [term for term in producer.terms if term.target == block]
    biases = [bias for bias in producer.biases if bias.target == block]
    readers = [
        (linear, term)
        for linear in linears
        for term in linear.terms
        if (term.input, term.source) == (producer.output, block)
    ]
    components = 2 * graph.values[producer.output][block].degree + 1
    block_cost = components * sum(term.weight[0].size for term in terms)
    extra_costs = [components * _extra_cost(linear, term, terms) for linear, term in readers]
    if not needed and sum(cost for cost in extra_costs if cost >= 0) < max(block_cost, 1):
        chosen = readers
        producer.terms = [term for term in producer.terms if term.target != block]
    else:
        chosen = [reader for reader, cost in zip(readers, extra_costs, strict=True) if cost < 0]
    for linear, reader in chosen:
        linear.terms = [term for term in linear.terms if term is not reader]
        linear.terms += [Term(term.input, term.source, reader.target, term.weight @ reader.weight) for term in terms]
        linear.biases += [Bias(reader.target, (bias.weight[:, None] @ reader.weight)[:, 0]) for bias in biases]
        merge_duplicates(linear)
    return bool(chosen)


def _extra_cost(linear: Linear, reader: Term, terms: list[Term]) -> int:
    """The multiply-adds for each component that `linear` gains if `reader` is replaced by its products with `terms`."""
    present = {(term.input, term.source) for term in linear.terms if term.target == reader.target}
    new_rows = sum(term.weight.shape[1] for term in terms if (term.input, term.source) not in present)
    _, rows, columns = reader.weight.shape
    return int((new_rows - rows) * columns)


def _move_energy_biases(graph: Graph) -> None:
    """Offsets are added in float64, so that large constants cost no precision."""
    last = graph.operators[-1]
    names = [name for name, value in graph.outputs.items() if value == last.output]
    if isinstance(last, Linear) and names == ["energy"]:
        for bias in last.biases:
            graph.offsets = graph.offsets + bias.weight[:, 0]
        last.biases = []


def _shared(weight: Floats) -> Floats:
    """With an element axis of length 1, if all elements agree."""
    return weight[:1] if (weight == weight[:1]).all() else weight
