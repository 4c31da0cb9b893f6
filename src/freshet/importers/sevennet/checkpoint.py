"""A SevenNet checkpoint to a graph: the configuration gives the layout, and the state dict the weights."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from freshet.errors import ModelError
from freshet.graph import Bias, Convolve, Floats, GatePart, Graph, Path, Term, angular
from freshet.importers.assembly import Affine, Perceptron, add_gate, add_linear, add_perceptron, in_graph
from freshet.importers.sevennet import assembly
from freshet.importers.sevennet.activations import ScaledActivation
from freshet.importers.sevennet.architecture import Architecture, Heads, Layer, read_architecture
from freshet.importers.sevennet.assembly import EdgeBasis
from freshet.importers.sevennet.irreps import SCALAR, Feature, Group, Irrep, apart, merged
from freshet.importers.sevennet.state import State


def import_checkpoint(configuration: dict[str, Any], tensors: dict[object, object], head: str | None) -> Graph:
    architecture = read_architecture(configuration)
    head = choose_head(architecture.heads, head)
    graph = _Builder(architecture, State(tensors), head).build()
    graph.about = {"family": "SevenNet", "source": f"checkpoint of sevenn {architecture.version}"}
    if head is not None:
        graph.about["head"] = head
    return graph


def choose_head(heads: Heads, head: str | None) -> str | None:
    names = list(heads.indices)
    if head is None and len(names) <= 1:
        return names[0] if names else None
    if not names:
        raise ModelError(f"This SevenNet model has no heads, so head={head!r} can't be chosen. Leave it out.")
    if head not in names:
        problem = "has several heads (fidelities)" if head is None else f"has no head {head!r}"
        raise ModelError(f"This SevenNet model {problem}. Choose one with head=: {', '.join(map(repr, names))}.")
    return head


@dataclass
class _Input:
    """A feature that a linear map reads: part of a value, or else constant scalars."""

    group: Group
    value: int = -1
    constants: Floats | None = None  # [E|1, channels]


@dataclass
class _Route:
    source: int
    harmonic: int
    output: Feature


class _Builder:
    def __init__(self, architecture: Architecture, state: State, head: str | None) -> None:
        self._architecture = architecture
        self._state = state
        self._head = 0 if head is None else architecture.heads.indices[head]
        self._elements = len(architecture.elements)
        self._graph = Graph(architecture.cutoff, architecture.elements, np.zeros(self._elements))

    def build(self) -> Graph:
        architecture = self._architecture
        basis = self._edge_basis()
        features = architecture.embedding
        inputs = [_one_hot(np.eye(self._elements)), *self._head_input(architecture.heads.in_embedding)]
        value = self._add_linear("onehot_to_feature_x", inputs, features)
        for index, layer in enumerate(architecture.layers):
            value = self._add_layer(index, layer, basis, value, features)
            self._graph.layers.append(value)
            features = layer.outputs
        value = self._add_readout(value, features)
        assembly.add_rescaling(self._graph, value, self._per_element("scale"), self._per_element("shift"))
        self._state.require_empty()
        return self._graph

    def _edge_basis(self) -> EdgeBasis:
        architecture = self._architecture
        size, cutoff = architecture.basis_size, architecture.cutoff
        if architecture.trained_frequencies:
            frequencies = self._state.take("edge_embedding.basis_function.coeffs", (size,))
        else:
            frequencies = (np.arange(1, size + 1) * math.pi / cutoff).astype(np.float32).astype(np.float64)
        highest_degree = len(architecture.harmonics) - 1
        return EdgeBasis(cutoff, frequencies, architecture.envelope, highest_degree, architecture.solid_harmonics)

    def _add_layer(self, index: int, layer: Layer, basis: EdgeBasis, value: int, features: list[Feature]) -> int:
        heads = self._architecture.heads
        inputs = _inputs(value, apart(features))
        mixed_inputs = inputs + self._head_input(heads.before_convolution)
        mixed = self._add_linear(f"{index}_self_interaction_1", mixed_inputs, features)
        message, received = self._add_convolution(f"{index}_convolution", layer, basis, mixed, features)

        ungated, parts = self._gate_layout(layer.outputs)
        targets = merged(ungated)
        message_inputs = _inputs(message, merged(received)) + self._head_input(heads.after_convolution)
        update = self._linear(f"{index}_self_interaction_2", message_inputs, targets, self._architecture.biases)
        name = f"{index}_self_connection_intro"
        if layer.self_connection_per_element:
            update += self._mixing(f"{name}.fc_tensor_product", inputs, targets, self._elements)
        else:
            update += self._linear(name, inputs, targets, biases=False)
        total = add_linear(self._graph, [feature.block for feature in ungated], update)

        self._discard_bookkeeping(f"{index}_equivariant_gate.gate.mul")
        return add_gate(self._graph, total, parts)

    def _add_convolution(
        self, name: str, layer: Layer, basis: EdgeBasis, value: int, features: list[Feature]
    ) -> tuple[int, list[Feature]]:
        architecture = self._architecture
        routes = [
            _Route(source, harmonic.degree, Feature(feature.channels, product))
            for source, feature in enumerate(features)
            for harmonic in architecture.harmonics
            for product in feature.irrep.products(harmonic)
            if product in layer.messages
        ]
        order = sorted(range(len(routes)), key=lambda index: routes[index].output.irrep)
        sizes = [route.output.channels for route in routes]
        widths = [architecture.basis_size, *architecture.radial_widths, sum(sizes)]
        network = self._perceptron(f"{name}.weight_nn", widths, architecture.radial_activation)
        if not architecture.weights_in_output_order:
            columns = np.split(network.layers[-1], np.cumsum(sizes)[:-1], axis=1)
            network.layers[-1] = np.hstack([columns[index] for index in order])
        routes = [routes[index] for index in order]

        denominator = self._state.take(f"{name}.denominator", (1,))[0]
        if denominator == 0:
            raise ModelError(f"The SevenNet checkpoint's '{name}.denominator' is zero. Use a trained checkpoint.")
        degrees = [(features[route.source].irrep.degree, route.harmonic, route.output.irrep.degree) for route in routes]
        couplings = {triple: self._coupling(f"{name}.convolution", *triple) for triple in dict.fromkeys(degrees)}
        paths = [Path(route.source, couplings[key] / denominator) for route, key in zip(routes, degrees, strict=True)]
        self._discard_bookkeeping(f"{name}.convolution")

        output = self._graph.add_value([route.output.block for route in routes])
        self._graph.operators.append(Convolve(output, value, basis.radial(network), paths, basis.solid_harmonics))
        return output, [route.output for route in routes]

    def _coupling(self, module: str, first: int, second: int, third: int) -> Floats:
        name = f"{module}._compiled_main_left_right._w3j_{first}_{second}_{third}"
        # e3nn stores no tensor for a path with a scalar in it. SevenNet reads accelerated models with e3nn's signs.
        if name in self._state or (first and second and third and not self._architecture.accelerated):
            tensor = angular.without_noise(self._state.take(name, (2 * first + 1, 2 * second + 1, 2 * third + 1)))
        else:
            tensor = angular.wigner_3j(first, second, third)
        return math.sqrt(2 * third + 1) * tensor

    def _gate_layout(self, outputs: list[Feature]) -> tuple[list[Feature], list[GatePart]]:
        """The gate's input, which e3nn sorts, and the part that gives each output."""
        architecture = self._architecture
        gate_irrep = SCALAR if any(feature.irrep == SCALAR for feature in outputs) else Irrep(0, -1)
        gated = [index for index, feature in enumerate(outputs) if feature.irrep.degree]
        unsorted = outputs + [Feature(outputs[index].channels, gate_irrep) for index in gated]
        order = sorted(range(len(unsorted)), key=lambda index: unsorted[index].irrep)
        parts = []
        for index, feature in enumerate(outputs):
            if index in gated:
                gate, source = order.index(len(outputs) + gated.index(index)), order.index(index)
                function = architecture.gate_activations[gate_irrep.parity]
            else:
                gate, source = order.index(index), None
                function = architecture.scalar_activations[feature.irrep.parity]
            parts.append(GatePart(gate, source, in_graph(function.name, "a gate"), function.scale))
        return [unsorted[index] for index in order], parts

    def _add_readout(self, value: int, features: list[Feature]) -> int:
        architecture = self._architecture
        width = sum(feature.channels * (2 * feature.irrep.degree + 1) for feature in features)
        if architecture.readout_activation is not None:
            if any(feature.irrep != SCALAR for feature in features):
                raise ModelError("The SevenNet checkpoint's readout network reads features that are not scalars.")
            widths = [width, *architecture.readout_widths, 1]
            network = self._perceptron("readout_FCN.fcn", widths, architecture.readout_activation)
            return add_perceptron(self._graph, value, network)
        hidden = [Feature(width // 2, SCALAR)]
        inputs = _inputs(value, apart(features)) + self._head_input(architecture.heads.in_readout)
        value = self._add_linear("reduce_input_to_hidden", inputs, hidden)
        return self._add_linear("reduce_hidden_to_energy", _inputs(value, apart(hidden)), [Feature(1, SCALAR)])

    def _per_element(self, name: str) -> Floats:
        heads = len(self._architecture.heads.indices)
        shapes: list[tuple[int, ...]] = [(self._elements,), (heads, self._elements) if heads else (1,)]
        table = self._state.take(f"rescale_atomic_energy.{name}", *shapes)
        return np.broadcast_to(table[self._head] if table.ndim == 2 else table, self._elements).copy()

    def _perceptron(self, name: str, widths: list[int], activation: ScaledActivation) -> Perceptron:
        layers = []
        for depth, shape in enumerate(itertools.pairwise(widths)):
            scale = (activation.scale if depth else 1.0) / math.sqrt(shape[0])
            layers.append(scale * self._state.take(f"{name}.layer{depth}.weight", shape))
        return Perceptron(layers, activation.name if len(layers) > 1 else "identity")

    def _head_input(self, used: bool) -> list[_Input]:
        return [_one_hot(np.eye(len(self._architecture.heads.indices))[[self._head]])] if used else []

    def _add_linear(self, name: str, inputs: list[_Input], outputs: list[Feature]) -> int:
        affine = self._linear(name, inputs, apart(outputs), self._architecture.biases)
        return add_linear(self._graph, [feature.block for feature in outputs], affine)

    def _linear(self, name: str, inputs: list[_Input], targets: list[Group], biases: bool) -> Affine:
        affine = self._mixing(f"{name}.linear", inputs, targets, tables=1)
        biased = [target for target in targets if biases and target.irrep == SCALAR]
        flat = self._state.take_flat(f"{name}.linear.bias", sum(target.channels for target in biased))
        for target in biased:
            bias, flat = np.split(flat, [target.channels])
            affine.biases += [Bias(block, bias[None, span]) for block, span in target.spans.items()]
        return affine

    def _mixing(self, module: str, inputs: list[_Input], targets: list[Group], tables: int) -> Affine:
        """e3nn's flat weights: [input channels, tables, output channels] for each pair with the same irrep."""
        pairs = [(item, target) for item in inputs for target in targets if item.group.irrep == target.irrep]
        sizes = [item.group.channels * tables * target.channels for item, target in pairs]
        flat = self._state.take_flat(f"{module}.weight", sum(sizes))
        self._discard_bookkeeping(module)
        affine = Affine([], [])
        for (item, target), size in zip(pairs, sizes, strict=True):
            weight, flat = np.split(flat, [size])
            fan_in = tables * sum(other.group.channels for other in inputs if other.group.irrep == target.irrep)
            weight = weight.reshape(item.group.channels, tables, target.channels).swapaxes(0, 1) / math.sqrt(fan_in)
            for block, columns in target.spans.items():
                if item.constants is not None:
                    affine.biases.append(Bias(block, item.constants @ weight[0, :, columns]))
                else:
                    spans = item.group.spans.items()
                    affine.terms += [
                        Term(item.value, source, block, weight[:, rows, columns]) for source, rows in spans
                    ]
        return affine

    def _discard_bookkeeping(self, module: str) -> None:
        """The buffers that e3nn and cuEquivariance store beside a module's weights."""
        self._state.take_flat(f"{module}.weight", 0)
        self._state.discard(f"{module}.output_mask")
        if self._architecture.accelerated:
            self._state.discard(f"{module}.f.tp.")


def _inputs(value: int, groups: list[Group]) -> list[_Input]:
    return [_Input(group, value) for group in groups]


def _one_hot(rows: Floats) -> _Input:
    return _Input(Group(SCALAR, rows.shape[1], {}), constants=rows)
