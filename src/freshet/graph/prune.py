"""Removes from a graph what is always zero or can't reach an output.

An operator needs no case here. With none, it is never zero, it reads all of its inputs, and it is kept whole or not
at all. A case only lets single blocks go.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from freshet.graph import (
    Bias,
    Block,
    ChargeAndSpin,
    Contract,
    Convolve,
    Gate,
    Gather,
    Graph,
    Integers,
    Linear,
    Normalise,
    Operator,
    PairRadial,
    Radial,
    Term,
)

BlockId = tuple[int, int]  # a value, and a block of it
Mask = NDArray[np.bool_]
# These can write only some of their blocks.
_DIVISIBLE = (Linear, Convolve, Gate, Contract, Normalise, Gather)


def prune(graph: Graph) -> Graph:
    """A graph with operators of its own, renumbered."""
    operators = _without_zeros(graph)
    live = _live_blocks(graph, operators)
    numbering = _Numbering(graph, operators, live)
    pruned = [numbering.rewrite(operator) for operator in operators if operator.output in numbering.values]
    domains = [graph.domains[value] for value in numbering.values]
    outputs = {name: numbering.values[value] for name, value in graph.outputs.items()}
    return replace(graph, values=numbering.layouts, domains=domains, operators=pruned, outputs=outputs, layers=[])


def merge_duplicates(linear: Linear) -> None:
    terms: dict[tuple[int, int, int], Term] = {}
    for term in linear.terms:
        key = term.input, term.source, term.target
        terms[key] = replace(term, weight=terms[key].weight + term.weight) if key in terms else term
    biases: dict[int, Bias] = {}
    for bias in linear.biases:
        earlier = biases.get(bias.target)
        biases[bias.target] = replace(bias, weight=earlier.weight + bias.weight) if earlier else bias
    linear.terms, linear.biases = list(terms.values()), list(biases.values())


def blocks_read(graph: Graph, operator: Operator, outputs: set[int] | None = None) -> set[BlockId]:
    """The blocks that an operator reads to write these blocks of its output, or all of them."""
    if outputs is None:
        outputs = set(range(len(graph.values[operator.output])))
    match operator:
        case Linear():
            return {(term.input, term.source) for term in operator.terms if term.target in outputs}
        case Convolve():
            return {(operator.input, operator.paths[block].source) for block in outputs}
        case Gate():
            parts = [operator.parts[block] for block in outputs]
            return {
                (operator.input, block) for part in parts for block in (part.gate, part.source) if block is not None
            }
        case Contract():
            factors = operator.monomials[_component_mask(graph.values[operator.output], outputs)[operator.targets]]
            return {
                (operator.input, int(block)) for block in _owners(graph.values[operator.input])[factors[factors >= 0]]
            }
        case Normalise():
            return {(operator.divisor, 0)} | {(operator.input, block) for block in outputs} if outputs else set()
    inputs = operator.input_fields().values() if outputs else ()
    return {(value, block) for value in inputs for block in range(len(graph.values[value]))}


def _without_zeros(graph: Graph) -> list[Operator]:
    """The operators, less the terms that are zero or that read a block which is always zero."""
    zero: set[BlockId] = set()
    operators = []
    for operator in graph.operators:
        if isinstance(operator, Contract):
            operator = _nonzero_contraction(graph, operator, zero)
        elif isinstance(operator, Linear):
            operator = replace(operator)
            merge_duplicates(operator)
            terms = [term for term in operator.terms if (term.input, term.source) not in zero and term.weight.any()]
            operator = Linear(operator.output, terms, [bias for bias in operator.biases if bias.weight.any()])
        operators.append(operator)
        zero |= {(operator.output, block) for block in _zero_outputs(graph, operator, zero)}
    return operators


def _nonzero_contraction(graph: Graph, contract: Contract, zero: set[BlockId]) -> Contract:
    inputs = graph.values[contract.input]
    zero_components = _component_mask(inputs, {block for value, block in zero if value == contract.input})
    has_zero_factor = (zero_components[contract.monomials] & (contract.monomials >= 0)).any(axis=1)
    has_weight = contract.basis[:, contract.weights.any(axis=(0, 2))].any(axis=1)
    return _select_terms(contract, np.logical_and(has_weight, ~has_zero_factor))


def _zero_outputs(graph: Graph, operator: Operator, zero: set[BlockId]) -> set[int]:
    layout = graph.values[operator.output]
    blocks = set(range(len(layout)))
    match operator:
        case Linear():
            return blocks - {term.target for term in operator.terms} - {bias.target for bias in operator.biases}
        case Convolve():
            return {
                block
                for block, path in enumerate(operator.paths)
                if (operator.input, path.source) in zero
                or not path.coupling.any()
                or not _radial_outputs(operator.radial)[_channel_mask(layout, {block})].any()
            }
        case Gate():
            return {
                block
                for block, part in enumerate(operator.parts)
                if part.scale == 0
                or (operator.input, part.source) in zero
                or ((operator.input, part.gate) in zero and part.activation != "sigmoid")
            }
        case Contract():
            return blocks - set(_owners(layout)[operator.targets].tolist())
        case Normalise():
            return {block for block in blocks if (operator.input, block) in zero}
    return set()


def _radial_outputs(radial: Radial) -> Mask:
    """Those that are not always zero."""
    weighted = np.asarray(radial.layers[-1].any(axis=0))
    return weighted | (radial.last_bias != 0) if isinstance(radial, PairRadial) else weighted


def _live_blocks(graph: Graph, operators: list[Operator]) -> list[set[int]]:
    live: list[set[int]] = [set() for _ in graph.values]
    for value in graph.outputs.values():
        live[value].update(range(len(graph.values[value])))
    if graph.routing and graph.routing.state is not None:
        live[next(each.output for each in operators if isinstance(each, ChargeAndSpin))].add(0)
    for operator in reversed(operators):
        if live[operator.output] and not isinstance(operator, _DIVISIBLE):
            live[operator.output].update(range(len(graph.values[operator.output])))
        for value, block in blocks_read(graph, operator, live[operator.output]):
            live[value].add(block)
    for operator in operators:
        if isinstance(operator, Normalise) and live[operator.output]:
            # Its output mirrors its input, of which other operators may read more.
            live[operator.output] |= live[operator.input]
        elif isinstance(operator, Gather):
            # It writes every degree up to its highest.
            live[operator.output].update(range(max(live[operator.output], default=0)))
    return live


class _Numbering:
    """The new numbers of the values and blocks that stay."""

    def __init__(self, graph: Graph, operators: list[Operator], live: list[set[int]]) -> None:
        self._old_layouts = graph.values
        self._live = live
        self._blocks = [{old: new for new, old in enumerate(sorted(blocks))} for blocks in live]
        kept = [operator.output for operator in operators if live[operator.output]]
        self.values = {old: new for new, old in enumerate(kept)}
        self.layouts = [[graph.values[value][block] for block in self._blocks[value]] for value in kept]

    def rewrite(self, operator: Operator) -> Operator:
        output, targets = self.values[operator.output], self._blocks[operator.output]
        match operator:
            case Linear():
                terms = [
                    Term(
                        self.values[term.input],
                        self._blocks[term.input][term.source],
                        targets[term.target],
                        term.weight,
                    )
                    for term in operator.terms
                    if term.target in targets
                ]
                biases = [Bias(targets[bias.target], bias.weight) for bias in operator.biases if bias.target in targets]
                return Linear(output, terms, biases)
            case Convolve():
                return self._rewrite_convolution(operator)
            case Gate():
                sources = self._blocks[operator.input]
                parts = [
                    replace(part, gate=sources[part.gate], source=None if part.source is None else sources[part.source])
                    for block, part in enumerate(operator.parts)
                    if block in targets
                ]
                return Gate(output, self.values[operator.input], parts)
            case Contract():
                return self._rewrite_contraction(operator)
        inputs: dict[str, Any] = {name: self.values[value] for name, value in operator.input_fields().items()}
        return replace(operator, output=output, **inputs)

    def _rewrite_convolution(self, convolve: Convolve) -> Convolve:
        live, sources = self._live[convolve.output], self._blocks[convolve.input]
        paths = [
            replace(path, source=sources[path.source]) for block, path in enumerate(convolve.paths) if block in live
        ]
        columns = _channel_mask(self._old_layouts[convolve.output], live)
        radial = convolve.radial.with_outputs(np.flatnonzero(columns).tolist())
        output, value = self.values[convolve.output], self.values[convolve.input]
        return replace(convolve, output=output, input=value, radial=radial, paths=paths)

    def _rewrite_contraction(self, contract: Contract) -> Contract | Linear:
        inputs, outputs = (
            _component_mask(self._old_layouts[value], self._live[value]) for value in (contract.input, contract.output)
        )
        contract = _select_terms(contract, outputs[contract.targets])
        if not len(contract.targets):
            return Linear(self.values[contract.output], [])
        monomials = np.where(contract.monomials < 0, -1, np.cumsum(inputs)[contract.monomials] - 1)
        used = contract.basis.any(axis=0) & contract.weights.any(axis=(0, 2))
        return Contract(
            self.values[contract.output],
            self.values[contract.input],
            monomials[:, (monomials >= 0).any(axis=0)].astype(np.int32),
            (np.cumsum(outputs)[contract.targets] - 1).astype(np.int32),
            contract.basis[:, used],
            contract.weights[:, used],
        )


def _select_terms(contract: Contract, mask: Mask) -> Contract:
    return replace(
        contract, monomials=contract.monomials[mask], targets=contract.targets[mask], basis=contract.basis[mask]
    )


def _owners(layout: list[Block]) -> Integers:
    """The block of each component."""
    return np.repeat(np.arange(len(layout), dtype=np.int32), [2 * block.degree + 1 for block in layout])


def _component_mask(layout: list[Block], blocks: set[int]) -> Mask:
    return np.isin(_owners(layout), list(blocks))


def _channel_mask(layout: list[Block], blocks: set[int]) -> Mask:
    return np.repeat([index in blocks for index in range(len(layout))], [block.channels for block in layout])
