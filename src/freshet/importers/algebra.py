"""Sums and products of blocks, for the parts of a model that are formulas and not layers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from freshet.graph import (
    Bias,
    Block,
    Broadcast,
    ChargeAndSpin,
    Contract,
    Domain,
    Floats,
    Graph,
    Reciprocal,
    Response,
    StructureSum,
    Term,
)
from freshet.importers.assembly import Affine, add_linear


class Quantity:
    """One block, as a linear function of the graph's values. Nothing is added to the graph until it is stored."""

    def __init__(self, block: Block, parts: Sequence[tuple[int, int, Floats]] = (), bias: Floats | None = None) -> None:
        self.block = block
        self.parts = list(parts)  # a value, its block, and the matrix [E|1, its channels, these channels]
        self.bias = np.zeros((1, block.channels)) if bias is None else np.atleast_2d(bias)

    def __matmul__(self, matrix: Floats) -> "Quantity":
        parts = [(value, source, weight @ matrix) for value, source, weight in self.parts]
        return Quantity(Block(matrix.shape[1], self.block.degree), parts, self.bias @ matrix)

    def __mul__(self, factors: float | Floats) -> "Quantity":
        """By one number, or one for each channel."""
        parts = [(value, source, weight * factors) for value, source, weight in self.parts]
        return Quantity(self.block, parts, self.bias * factors)

    def __add__(self, other: "Quantity") -> "Quantity":
        if other.block != self.block:
            raise ValueError("its layers do not fit each other")
        return Quantity(self.block, self.parts + other.parts, self.bias + other.bias)

    def __sub__(self, other: "Quantity") -> "Quantity":
        return self + other * -1.0

    def __getitem__(self, channels: slice) -> "Quantity":
        return self @ np.eye(self.block.channels)[:, channels]

    def summed(self) -> "Quantity":
        """Over the channels."""
        return self @ np.ones((self.block.channels, 1))


def constant(values: Floats) -> Quantity:
    """Scalars, from [channels] or [E, channels]."""
    return Quantity(Block(values.shape[-1], 0), bias=values)


def quantities(graph: Graph, value: int) -> list[Quantity]:
    """A value's blocks."""
    return [
        Quantity(block, [(value, source, np.eye(block.channels)[None])])
        for source, block in enumerate(graph.values[value])
    ]


def total(terms: Sequence[Quantity]) -> Quantity:
    return sum(terms[1:], terms[0])


def joined(pieces: Sequence[Quantity]) -> Quantity:
    """One block with the channels of all."""
    sizes = [piece.block.channels for piece in pieces]
    placements = np.split(np.eye(sum(sizes)), np.cumsum(sizes)[:-1])
    return total([piece @ placement for piece, placement in zip(pieces, placements, strict=True)])


def store(graph: Graph, blocks: Sequence[Quantity], domain: Domain = "atom") -> int:
    """A value with these blocks."""
    terms = [
        Term(value, source, target, weight)
        for target, each in enumerate(blocks)
        for value, source, weight in each.parts
    ]
    biases = [Bias(target, each.bias) for target, each in enumerate(blocks) if each.bias.any()]
    return add_linear(graph, [each.block for each in blocks], Affine(terms, biases), domain)


class Product(NamedTuple):
    """In each channel, the factors' components contracted with a tensor, whose last axis is the result's."""

    factors: tuple[Quantity, ...]
    tensor: Floats


def dot(first: Quantity, second: Quantity, *scalars: Quantity, scale: float = 1.0) -> Product:
    size = 2 * first.block.degree + 1
    return Product((first, second, *scalars), scale * np.eye(size).reshape(size, size, *[1] * len(scalars), 1))


def scaled(tensor: Quantity, *scalars: Quantity, scale: float = 1.0) -> Product:
    size = 2 * tensor.block.degree + 1
    return Product((tensor, *scalars), scale * np.eye(size).reshape(size, *[1] * len(scalars), size))


def add_products(graph: Graph, *sums: Sequence[Product]) -> list[Quantity]:
    """The sums, from one Contract. All factors have the same channels."""
    factors = list({id(factor): factor for each in sums for product in each for factor in product.factors}.values())
    sizes = [2 * factor.block.degree + 1 for factor in factors]
    starts = dict(zip(map(id, factors), np.cumsum([0, *sizes]), strict=False))
    coefficients: dict[tuple[int, tuple[int, ...]], float] = {}
    channels, first_target, blocks = factors[0].block.channels, 0, []
    for products in sums:
        for product in products:
            offsets = [starts[id(factor)] for factor in product.factors]
            for *components, target in np.argwhere(product.tensor):
                key = first_target + target, tuple(sorted(np.add(components, offsets)))
                coefficients[key] = coefficients.get(key, 0.0) + product.tensor[(*components, target)]
        blocks.append(Block(channels, products[0].tensor.shape[-1] // 2))
        first_target += products[0].tensor.shape[-1]
    order = max(len(monomial) for _, monomial in coefficients)
    value = store(graph, factors)
    contract = Contract(
        graph.add_value(blocks),
        value,
        np.array([[*monomial, *[-1] * (order - len(monomial))] for _, monomial in coefficients], np.int32),
        np.array([target for target, _ in coefficients], np.int32),
        np.array([*coefficients.values()])[:, None],
        np.ones((1, 1, channels)),
    )
    graph.operators.append(contract)
    return quantities(graph, contract.output)


def add_state(graph: Graph, with_spin: bool) -> Quantity:
    """The structure's total charge and, if wanted, its spin multiplicity, as they are."""
    # ChargeAndSpin applies SiLU twice, and silu(x) - silu(-x) is x.
    signs = np.array([1.0, -1.0])
    placements = np.split(np.eye(4 if with_spin else 2), 1 + with_spin)
    charge, *spin = (
        Response(signs, np.zeros(2), np.outer(signs, signs) @ rows, np.zeros(rows.shape[1])) for rows in placements
    )
    output = graph.add_value([Block(2 * len(placements), 0)])
    graph.operators.append(ChargeAndSpin(output, charge, spin[0] if spin else None))
    return quantities(graph, output)[0] @ np.stack([signs @ rows for rows in placements], axis=1)


def add_conservation(graph: Graph, charges: Quantity, weights: Quantity, totals: Quantity) -> Quantity:
    """The charges, shifted in proportion to the weights so that each channel sums to its total over the structure."""
    channels = charges.block.channels
    both = store(graph, [joined([charges, weights])])
    summed, spread = (graph.add_value(graph.values[both], domain) for domain in ("structure", "atom"))
    graph.operators += [StructureSum(summed, both), Broadcast(spread, summed)]
    (own,), (sums,) = quantities(graph, both), quantities(graph, spread)
    divisor, inverse = store(graph, [sums[channels:]]), graph.add_value([charges.block])
    graph.operators.append(Reciprocal(inverse, divisor))
    (shift,) = add_products(graph, [scaled(own[channels:], *quantities(graph, inverse), totals - sums[:channels])])
    return own[:channels] + shift
