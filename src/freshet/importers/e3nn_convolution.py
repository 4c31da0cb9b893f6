"""A convolution over e3nn's tensor product. Fully connected ("uvw") paths are made from the graph's channel-wise ones.

A path's weights are hidden(r) @ W, and W is the same for all edges. So a receiver can sum hidden[h] * (x[u] times Y)
for every h and u, and one linear map applies W to those sums. That is a channel-wise convolution of several copies of
x, one for each h. A path with fewer outputs than hidden units takes a copy for each output instead.
"""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from freshet.graph import Block, Convolve, Floats, Graph, PairRadial, Path, Radial, Term
from freshet.importers.assembly import Affine, add_linear
from freshet.importers.e3nn_layers import blocks, convolution_paths, product_instructions, product_paths
from freshet.importers.module import Module

_MOST_CHANNELS = 4096  # in one of the core's blocks


@dataclass
class _Copies:
    """A path, or some of its copies."""

    path: Path
    target: int
    last_layer: Floats  # [hidden, copies, input channels]
    mixing: Floats  # [copies, input channels, output channels]

    @property
    def matrix(self) -> Floats:
        return self.mixing.reshape(-1, self.mixing.shape[2])

    def in_pieces(self) -> list["_Copies"]:
        count, channels, _ = self.mixing.shape
        step = max(_MOST_CHANNELS // channels, 1)
        parts = [slice(first, first + step) for first in range(0, count, step)]
        return [replace(self, last_layer=self.last_layer[:, part], mixing=self.mixing[part]) for part in parts]


def add_convolution(
    graph: Graph, layer: Module, product: Module, value: int, radial: Radial, *, solid: bool = False
) -> int:
    """`radial` gives the weights of the layer's product, in e3nn's order."""
    if is_fully_connected(product):
        return add_fully_connected_convolution(graph, product, value, radial, solid=solid)
    paths, columns = convolution_paths(product, graph.values[value])
    if radial.layers[-1].shape[1] != len(columns):
        raise layer.refusal("has a radial network that does not fit its paths")
    output = graph.add_value(blocks(product, "irreps_out"))
    graph.operators.append(Convolve(output, value, radial.with_outputs(columns), paths, solid))
    return output


def is_fully_connected(product: Module) -> bool:
    if product.kind not in ("e3nn.TensorProduct", "e3nn.FullyConnectedTensorProduct"):
        return False
    return any(instruction.mode == "uvw" for instruction in product_instructions(product, "uvu", "uvw"))


def add_fully_connected_convolution(
    graph: Graph, product: Module, value: int, radial: Radial, *, reversed_edges: bool = False, solid: bool = False
) -> int:
    """`radial` gives the product's weights. With `reversed_edges`, its harmonics point from sender to receiver."""
    # A bias is one more hidden unit, which is always 1.
    last = np.vstack([radial.layers[-1], radial.last_bias]) if isinstance(radial, PairRadial) else radial.layers[-1]
    paths = _read_paths(product, graph.values[value], last)
    if reversed_edges:
        for each in paths:
            each.path.coupling *= (-1) ** (each.path.coupling.shape[1] // 2)
    terms = []
    for group in itertools.zip_longest(*(each.in_pieces() for each in paths)):
        pieces = [piece for piece in group if piece is not None]
        sums = _add_sums(graph, value, pieces, radial, solid)
        terms += [Term(sums, block, piece.target, piece.matrix[None]) for block, piece in enumerate(pieces)]
    return add_linear(graph, blocks(product, "irreps_out"), Affine(terms, []))


def _read_paths(product: Module, inputs: list[Block], last_layer: Floats) -> list[_Copies]:
    instructions = product_instructions(product, "uvu", "uvw")
    sizes = [int(np.prod(instruction.shape)) for instruction in instructions]
    if last_layer.shape[1] != sum(sizes):
        raise product.refusal("has a radial network that does not fit its paths")
    paths, matrices = product_paths(product, inputs, instructions), np.split(last_layer, np.cumsum(sizes)[:-1], axis=1)
    found = []
    for instruction, path, matrix in zip(instructions, paths, matrices, strict=True):
        weight = matrix.reshape(len(matrix), inputs[path.source].channels, -1)
        hidden, channels, outputs = weight.shape
        if instruction.mode == "uvu":
            factors = weight.swapaxes(1, 2), np.eye(channels)[None]
        elif outputs <= hidden:
            factors = weight.swapaxes(1, 2), np.eye(outputs)[:, None].repeat(channels, 1)
        else:
            factors = np.eye(hidden)[:, :, None].repeat(channels, 2), weight
        found.append(_Copies(path, instruction.target, *factors))
    return found


def _add_sums(graph: Graph, value: int, pieces: list[_Copies], radial: Radial, solid: bool) -> int:
    """A block for each piece, whose channels go by copy and then by the input's channel."""
    inputs = graph.values[value]
    reads = [(piece.path.source, len(piece.mixing)) for piece in pieces]
    distinct = sorted(set(reads))
    copies = [Block(count * inputs[source].channels, inputs[source].degree) for source, count in distinct]
    terms = [
        Term(value, source, block, np.tile(np.eye(inputs[source].channels), count)[None])
        for block, (source, count) in enumerate(distinct)
    ]
    sent = add_linear(graph, copies, Affine(terms, []))
    paths = [Path(distinct.index(read), piece.path.coupling) for read, piece in zip(reads, pieces, strict=True)]
    last = np.hstack([piece.last_layer.reshape(len(piece.last_layer), -1) for piece in pieces])
    radial = replace(radial, layers=[*radial.layers[:-1], last[: len(radial.layers[-1])]])
    if isinstance(radial, PairRadial):
        radial.last_bias = last[-1]
    output = graph.add_value([Block(copies[path.source].channels, path.coupling.shape[2] // 2) for path in paths])
    graph.operators.append(Convolve(output, sent, radial, paths, solid))
    return output
