"""Nequix's forward pass. Each layer is gate(norm(linear_2(convolution(linear_1(x))) + skip(x)))."""

import itertools
import math

import numpy as np

from freshet.graph import (
    Bias,
    Block,
    Convolve,
    Floats,
    GatePart,
    Graph,
    Path,
    PolynomialEnvelope,
    Radial,
    RmsNorm,
    Term,
)
from freshet.graph.angular import wigner_3j
from freshet.importers.assembly import Affine, add_gate, add_linear
from freshet.importers.nequix.settings import Settings
from freshet.importers.nequix.weights import Weights

# The file stores neither. e3nn-jax scales an activation to a mean square of 1, which it estimates by quadrature.
_SILU_SCALE = 1.6765620560798837
_NORM_EPSILON = 1e-12


def build_graph(settings: Settings, weights: Weights) -> Graph:
    count = len(settings.elements)
    offsets = weights.take("atom_energies", count) + settings.shift
    graph = Graph(settings.cutoff, settings.elements, offsets)
    features = add_linear(graph, [Block(count, 0)], Affine([], [Bias(0, np.eye(count))]))
    for index in range(settings.layers):
        outputs = settings.hidden if index < settings.layers - 1 else settings.hidden[:1]
        features = _Layer(graph, settings, weights, f"layers[{index}]").add(features, outputs)
        graph.layers.append(features)
    channels = settings.hidden[0].channels
    readout = weights.take("readout", channels, 1) * settings.scale / math.sqrt(channels)
    graph.energy = add_linear(graph, [Block(1, 0)], Affine([Term(features, 0, 0, readout[None])], []))
    return graph


class _Layer:
    def __init__(self, graph: Graph, settings: Settings, weights: Weights, name: str) -> None:
        self._graph, self._settings, self._weights, self._name = graph, settings, weights, name

    def add(self, features: int, outputs: list[Block]) -> int:
        """Takes the weights in the file's order: radial_mlp, linear_1, linear_2, skip and layer_norm."""
        inputs = self._graph.values[features]
        paths, path_blocks = _paths(inputs, outputs, self._settings.lmax)
        radial = self._radial(sum(block.channels for block in path_blocks))
        sent = add_linear(self._graph, inputs, self._linear("linear_1", features, inputs))
        summed = self._graph.add_value(path_blocks)
        self._graph.operators.append(Convolve(summed, sent, radial, paths))

        # Upstream's one block of scalars ends with a gate for each channel of the tensors.
        scalars, *tensors = outputs
        blocks = [scalars, *(Block(tensor.channels, 0) for tensor in tensors), *tensors]
        messages = self._linear("linear_2", summed, blocks)
        skip = self._linear("skip", features, blocks, by_element=self._settings.skip_by_element)
        value = add_linear(self._graph, blocks, messages + skip)
        if self._settings.has_norm:
            value = self._add_norm(value)
        sources = [None, *range(len(outputs), len(blocks))]
        parts = [GatePart(gate, source, "silu", _SILU_SCALE) for gate, source in enumerate(sources)]
        return add_gate(self._graph, value, parts)

    def _take(self, name: str, *shape: int) -> Floats:
        return self._weights.take(f"{self._name}.{name}", *shape)

    def _radial(self, outputs: int) -> Radial:
        settings = self._settings
        sizes = [settings.basis_size, *settings.radial_widths, outputs]
        layers = [self._take("radial_mlp", *shape) for shape in itertools.pairwise(sizes)]
        layers[0] *= 2 / settings.cutoff  # the prefactor of the Bessel basis
        layers[-1] /= math.sqrt(settings.mean_neighbours)
        frequencies = math.pi / settings.cutoff * np.arange(1.0, settings.basis_size + 1)
        return Radial(frequencies, PolynomialEnvelope(settings.envelope_power), layers, "silu")

    def _linear(self, name: str, value: int, outputs: list[Block], by_element: bool = False) -> Affine:
        """e3nn-jax has one matrix for each degree, over the channels of all its blocks, and divides by sqrt(rows)."""
        sources, targets = _channels_by_degree(self._graph.values[value]), _channels_by_degree(outputs)
        elements = [len(self._graph.elements)] if by_element else []
        terms = []
        for degree in sorted(sources.keys() & targets.keys()):
            rows, columns = _total(sources[degree]), _total(targets[degree])
            matrix = self._take(name, *elements, rows, columns).reshape(-1, rows, columns) / math.sqrt(rows)
            terms += [
                Term(value, source, target, matrix[:, inner, outer])
                for source, inner in sources[degree].items()
                for target, outer in targets[degree].items()
            ]
        return Affine(terms, [])

    def _add_norm(self, value: int) -> int:
        """Upstream sums over a degree's channels, divides by (2l + 1)^2, and takes the mean over the degrees."""
        blocks = self._graph.values[value]
        degrees = _channels_by_degree(blocks)
        block_weights = np.array([1 / ((2 * block.degree + 1) ** 2 * len(degrees)) for block in blocks])
        normed = self._graph.add_value(blocks)
        self._graph.operators.append(RmsNorm(normed, value, block_weights, _NORM_EPSILON))
        terms = []
        for spans in degrees.values():
            gains = self._take("layer_norm", _total(spans))
            terms += [Term(normed, block, block, np.diag(gains[span])[None]) for block, span in spans.items()]
        return add_linear(self._graph, blocks, Affine(terms, []))


def _paths(inputs: list[Block], outputs: list[Block], lmax: int) -> tuple[list[Path], list[Block]]:
    """In e3nn-jax's order: by the output's degree, then the input's, then the harmonic's."""
    paths, blocks = [], []
    for output, (source, block) in itertools.product(outputs, enumerate(inputs)):
        # Every irrep has the parity (-1)^l, so the three degrees have an even sum.
        for harmonic in range(abs(output.degree - block.degree), min(output.degree + block.degree, lmax) + 1, 2):
            coupling = wigner_3j(block.degree, harmonic, output.degree) * math.sqrt(2 * output.degree + 1)
            paths.append(Path(source, coupling))
            blocks.append(Block(block.channels, output.degree))
    return paths, blocks


def _channels_by_degree(blocks: list[Block]) -> dict[int, dict[int, slice]]:
    """For each degree, where the channels of each of its blocks lie once those blocks are joined."""
    degrees: dict[int, dict[int, slice]] = {}
    for index, block in enumerate(blocks):
        spans = degrees.setdefault(block.degree, {})
        spans[index] = slice(_total(spans), _total(spans) + block.channels)
    return degrees


def _total(spans: dict[int, slice]) -> int:
    return max((span.stop for span in spans.values()), default=0)
