"""The layers of eSEN's backbone. Features are lists with a Quantity for each degree."""

import numpy as np

from freshet.graph import (
    AddElements,
    Block,
    Domain,
    FrameSum,
    GatePart,
    Gaussians,
    Graph,
    RmsNorm,
    Rotate,
    So2Linear,
)
from freshet.importers.algebra import Quantity, constant, quantities, store
from freshet.importers.assembly import add_gate
from freshet.importers.fairchem.settings import Settings
from freshet.importers.fairchem.weights import Weights

Features = list[Quantity]

# These are fixed in upstream's code.
_EPSILON, _ENVELOPE_POWER, _GAUSSIAN_WIDTH, _EMBEDDING_DIVISOR = 1e-5, 5.0, 2.0, 5.0


class Layers:
    """Each method adds one of upstream's modules to the graph. `path` names it among the weights."""

    def __init__(self, graph: Graph, settings: Settings, weights: Weights) -> None:
        self._graph, self._settings, self._weights = graph, settings, weights
        self._degrees = range(settings.lmax + 1)
        centres, spacing = np.linspace(0, settings.cutoff, settings.gaussians, retstep=True)
        self._basis = graph.add_value([Block(settings.gaussians, 0)], "edge")
        graph.operators.append(Gaussians(self._basis, centres, float(0.5 / (_GAUSSIAN_WIDTH * spacing) ** 2)))
        self._senders, self._receivers = (
            weights.take(f"{end}_embedding.weight", settings.elements, settings.edge_channels)[graph.elements]
            for end in ("source", "target")
        )

    def linear(self, path: str, scalars: Quantity, outputs: int) -> Quantity:
        matrix, bias = self._weights.layer(path, scalars.block.channels, outputs)
        return scalars @ matrix + constant(bias)

    def silu(self, scalars: Quantity, domain: Domain = "atom") -> Quantity:
        value = add_gate(self._graph, store(self._graph, [scalars], domain), [GatePart(0, None, "silu", 1.0)])
        return quantities(self._graph, value)[0]

    def norm(self, path: str, features: Features) -> Features:
        kind, channels = self._settings.norm, self._settings.channels
        scalars, *tensors = features
        if kind == "layer_norm_sh":
            gains = self._weights.take(f"{path}.affine_weight", len(tensors), channels)
            scaled = [each * gain for each, gain in zip(self._rms_norm(tensors), gains, strict=True)]
            return [self._layer_norm(f"{path}.norm_l0", scalars), *scaled]
        centred = [_centred(scalars), *tensors]
        groups = [centred] if kind == "rms_norm_sh" else [[each] for each in centred]
        normed = [each for group in groups for each in self._rms_norm(group)]
        gains = self._weights.take(f"{path}.affine_weight", len(features), channels)
        scalars, *tensors = (each * gain for each, gain in zip(normed, gains, strict=True))
        return [scalars + constant(self._weights.take(f"{path}.affine_bias", channels)), *tensors]

    def edge_degree_embedding(self, path: str) -> Features:
        radial = self._radial(f"{path}.rad_func", len(self._degrees))
        return self._sum(store(self._graph, [each * (1 / _EMBEDDING_DIVISOR) for each in radial], "edge"))

    def edgewise(self, path: str, features: Features) -> Features:
        graph, settings = self._graph, self._settings
        both_ends = [block for block in self._in_frame(settings.channels) for _ in range(2)]
        radial = self._radial(f"{path}.so2_conv_1.rad_func", sum(block.degree + 1 for block in both_ends))
        inputs = store(graph, features), store(graph, radial, "edge")
        rotated = graph.add_value(both_ends, "edge")
        graph.operators.append(Rotate(rotated, *inputs))
        gates = [Block(settings.hidden_channels, 0)] * settings.lmax
        hidden = self._so2_linear(f"{path}.so2_conv_1", rotated, gates + self._in_frame(settings.hidden_channels))
        return self._sum(self._so2_linear(f"{path}.so2_conv_2", self._gate(hidden), self._in_frame(settings.channels)))

    def atomwise(self, path: str, features: Features) -> Features:
        settings = self._settings
        gates = self.silu(self.linear(f"{path}.scalar_mlp.0", features[0], settings.lmax * settings.hidden_channels))
        hidden = self._so3_linear(f"{path}.so3_linear_1", features, settings.hidden_channels)
        gated = self._gate(store(self._graph, _split(gates, settings.lmax) + hidden))
        return self._so3_linear(f"{path}.so3_linear_2", quantities(self._graph, gated), settings.channels)

    def _in_frame(self, channels: int) -> list[Block]:
        return [Block(channels, min(degree, self._settings.mmax)) for degree in self._degrees]

    def _rms_norm(self, blocks: Features, domain: Domain = "atom") -> Features:
        """Each block counts alike."""
        value, layout = store(self._graph, blocks, domain), [each.block for each in blocks]
        shares = np.array([1 / (len(layout) * (2 * block.degree + 1) * block.channels) for block in layout])
        output = self._graph.add_value(layout, domain)
        self._graph.operators.append(RmsNorm(output, value, shares, _EPSILON))
        return quantities(self._graph, output)

    def _layer_norm(self, path: str, scalars: Quantity, domain: Domain = "atom") -> Quantity:
        return self._affine(path, self._rms_norm([_centred(scalars)], domain)[0])

    def _affine(self, path: str, scalars: Quantity) -> Quantity:
        gain, shift = (self._weights.take(f"{path}.{name}", scalars.block.channels) for name in ("weight", "bias"))
        return scalars * gain + constant(shift)

    def _radial(self, path: str, blocks: int) -> list[Quantity]:
        """A network of the length and the two elements, which gives so many blocks of the features' channels."""
        graph, settings, width = self._graph, self._settings, self._settings.edge_channels
        matrix, bias = self._weights.layer(f"{path}.net.0", settings.gaussians + 2 * width, width)
        # The first norm subtracts the mean, which is linear.
        matrix, bias = matrix - matrix.mean(axis=1, keepdims=True), bias - bias.mean()
        of_length, of_sender, of_receiver = np.split(matrix, [settings.gaussians, settings.gaussians + width])
        lengths = store(graph, [quantities(graph, self._basis)[0] @ of_length], "edge")
        first = graph.add_value([Block(width, 0)], "edge")
        graph.operators.append(
            AddElements(first, lengths, self._receivers @ of_receiver + bias, self._senders @ of_sender)
        )
        normed = graph.add_value([Block(width, 0)], "edge")
        graph.operators.append(RmsNorm(normed, first, np.array([1 / width]), _EPSILON))
        hidden = self.silu(self._affine(f"{path}.net.1", quantities(graph, normed)[0]), "edge")
        hidden = self._layer_norm(f"{path}.net.4", self.linear(f"{path}.net.3", hidden, width), "edge")
        return _split(self.linear(f"{path}.net.6", self.silu(hidden, "edge"), blocks * settings.channels), blocks)

    def _so2_linear(self, path: str, value: int, blocks: list[Block]) -> int:
        graph, experts = self._graph, self._settings.experts

        def sizes(order: int) -> tuple[int, int]:
            sides = graph.values[value], blocks
            inputs, outputs = (sum(each.channels for each in side if each.degree >= order) for side in sides)
            return inputs, outputs

        real, imaginary = self._weights.experts(f"{path}.fc_m0", experts, *sizes(0)), []
        for order in range(1, self._settings.mmax + 1):
            both = self._weights.experts(f"{path}.so2_m_conv.{order - 1}.fc", experts, *sizes(order), parts=2)
            real.append(both[0])
            imaginary.append(both[1])
        bias = self._weights.take(f"{path}.fc_m0.bias", sizes(0)[1])
        output = graph.add_value(blocks, "edge")
        graph.operators.append(So2Linear(output, value, real, imaginary, bias))
        return output

    def _so3_linear(self, path: str, features: Features, outputs: int) -> Features:
        matrices = self._weights.take(f"{path}.weight", len(features), outputs, features[0].block.channels)
        scalars, *tensors = (each @ matrix.T for each, matrix in zip(features, matrices, strict=True))
        return [scalars + constant(self._weights.take(f"{path}.bias", outputs)), *tensors]

    def _gate(self, value: int) -> int:
        """The value has a gate for each degree from 1 on, and then the features."""
        lmax = self._settings.lmax
        tensors = [GatePart(degree - 1, lmax + degree, "sigmoid", 1.0) for degree in self._degrees[1:]]
        return add_gate(self._graph, value, [GatePart(lmax, None, "silu", 1.0), *tensors])

    def _sum(self, messages: int) -> Features:
        output = self._graph.add_value([Block(self._settings.channels, degree) for degree in self._degrees])
        self._graph.operators.append(FrameSum(output, messages, _ENVELOPE_POWER))
        return quantities(self._graph, output)


def _centred(scalars: Quantity) -> Quantity:
    channels = scalars.block.channels
    return scalars @ (np.eye(channels) - 1 / channels)


def _split(scalars: Quantity, count: int) -> list[Quantity]:
    size = scalars.block.channels // count
    return [scalars[start : start + size] for start in range(0, count * size, size)]
