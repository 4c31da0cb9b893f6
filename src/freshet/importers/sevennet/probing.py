"""Recovers operators from an export's stages, by running each on chosen inputs.

The export's features are flat rows: block after block, and in a block channel after channel. These functions assume
the stage's form. verification.py then shows whether they were right.
"""

import itertools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from freshet.graph import Bias, Block, Floats, GatePart, Path, PolynomialEnvelope, Radial, Term, XplorEnvelope, angular
from freshet.importers.assembly import Affine, Perceptron, in_graph
from freshet.importers.sevennet import activations
from freshet.importers.sevennet.assembly import EdgeBasis
from freshet.importers.sevennet.interpreter import Call
from freshet.importers.sevennet.program import Stage


@dataclass(frozen=True)
class Span:
    """A block's place in a flat row."""

    start: int
    block: Block

    @property
    def components(self) -> int:
        return 2 * self.block.degree + 1

    @property
    def stop(self) -> int:
        return self.start + self.block.channels * self.components

    @property
    def first_components(self) -> slice:
        return slice(self.start, self.stop, self.components)


def spans_of(blocks: list[Block]) -> list[Span]:
    spans: list[Span] = []
    for block in blocks:
        spans.append(Span(spans[-1].stop if spans else 0, block))
    return spans


def edge_basis(stage: Stage, cutoff: float) -> EdgeBasis:
    calls = stage.calls()
    written = stage.data | {call.arguments[1]: call.arguments[2] for call in _named(calls, "torch._set_item")}
    vectors, lengths = written["edge_vec"], np.linalg.norm(written["edge_vec"], axis=1)
    sines, switches, powers = (_named(calls, f"torch.{name}") for name in ("sin", "lt", "pow"))
    if len(sines) != 1 or not (switches or powers):
        raise stage.unexpected("a Bessel basis with an envelope")
    frequencies = sines[0].arguments[0][0] / lengths[0]
    envelope: XplorEnvelope | PolynomialEnvelope
    if switches:
        envelope = XplorEnvelope(float(switches[0].arguments[1]))
    else:
        envelope = PolynomialEnvelope(float(powers[0].arguments[1]))

    harmonics = written["edge_attr"]
    highest_degree = round(harmonics.shape[1] ** 0.5) - 1
    solid = highest_degree > 0 and np.allclose(harmonics[:, 1:4], angular.harmonics(1, vectors))
    return EdgeBasis(cutoff, frequencies, envelope, highest_degree, solid)


def input_blocks(stage: Stage) -> list[Block]:
    """An e3nn linear map views each block of its input as [atoms, channels, components]."""
    width = stage.data["x"].shape[1]
    first_label = 1e9
    labels = first_label + np.arange(width)
    spans = set()
    for call in _named(stage.calls(x=labels[None]), "torch.reshape"):
        view = call.result
        if view.ndim == 3 and view.size and first_label <= view.flat[0] <= labels[-1]:
            start = int(view.flat[0] - first_label)
            if np.array_equal(view.ravel(), labels[start : start + view.size]):
                spans.add(Span(start, Block(view.shape[1], view.shape[2] // 2)))
    return _tiling(stage, list(spans), width, "a linear map")


def embedding(stage: Stage, blocks: list[Block], elements: int) -> Affine:
    rows = stage.run(x=np.arange(elements))
    spans = enumerate(spans_of(blocks))
    return Affine([], [Bias(index, rows[:, span.first_components]) for index, span in spans if not span.block.degree])


def linear_map(stage: Stage, value: int, inputs: list[Block], outputs: list[Block], elements: int) -> Affine:
    sources, targets = spans_of(inputs), spans_of(outputs)
    tables = np.eye(elements) if "node_attr" in stage.reads else np.zeros((1, elements))

    def run(rows: Floats, element: Floats) -> Floats:
        return stage.run(x=rows, node_attr=np.tile(element, (len(rows), 1)))

    constant = run(np.zeros((1, sources[-1].stop)), tables[0])
    if constant.shape != (1, targets[-1].stop):
        raise stage.unexpected("a linear map")
    affine = Affine([], [])
    for index, target in enumerate(targets):
        if not target.block.degree and constant[:, target.first_components].any():
            affine.biases.append(Bias(index, constant[:, target.first_components]))

    random = np.random.default_rng(0)
    stage.require_within_budget(max(len(sources), *(block.channels for block in inputs)), sources[-1].stop)
    noise = np.zeros((len(sources), sources[-1].stop))
    for row, span in zip(noise, sources, strict=True):
        row[span.first_components] = random.normal(size=span.block.channels)
    changes = run(noise, random.normal(size=elements)) != constant
    reached = [{index for index, target in enumerate(targets) if row[target.first_components].any()} for row in changes]
    for batch in _disjoint_batches(reached):
        rows = np.zeros((max(inputs[source].channels for source in batch), sources[-1].stop))
        for source in batch:
            np.fill_diagonal(rows[:, sources[source].first_components], 1.0)
        stage.require_within_budget(len(tables), len(rows), targets[-1].stop)
        responses = np.stack([run(rows, element) - constant for element in tables])
        for source in batch:
            for index in sorted(reached[source]):
                if inputs[source].degree != outputs[index].degree:
                    raise stage.unexpected("an equivariant linear map")
                weight = responses[:, : inputs[source].channels, targets[index].first_components]
                affine.terms.append(Term(value, source, index, weight.copy()))
    return affine


def _disjoint_batches(reached: list[set[int]]) -> list[list[int]]:
    """Sources that share no target can be probed at once."""
    batches: list[list[int]] = []
    for source, targets in enumerate(reached):
        free = next((batch for batch in batches if all(targets.isdisjoint(reached[other]) for other in batch)), None)
        if free is None:
            batches.append([source])
        else:
            free.append(source)
    return batches


def _perceptron(stage: Stage, **inputs: Floats) -> Perceptron:
    """The network whose layers are the stage's matrix products."""
    products = _named(stage.calls(**inputs), "torch.matmul")
    functions = [
        activations.identify(lower.result, upper.arguments[0]) for lower, upper in itertools.pairwise(products)
    ]
    known = [function for function in functions if function is not None]
    names = {function.name for function in known}
    if not products or len(known) < len(functions) or len(names) > 1:
        raise stage.unexpected("a network with one activation")
    scales = [1.0, *(function.scale for function in known)]
    layers = [scale * product.arguments[1] for scale, product in zip(scales, products, strict=True)]
    return Perceptron(layers, names.pop() if names else "identity")


def convolution(stage: Stage, inputs: list[Block], basis: EdgeBasis) -> tuple[list[Path], list[Block], Radial]:
    """The paths, their outputs and their weights. The probe has an edge for each pair of components to couple."""
    radial = _perceptron(stage, edge_embedding=np.random.default_rng(0).normal(size=stage.data["edge_embedding"].shape))
    sources = spans_of(inputs)
    columns = [source.start + component for source in sources for component in range(source.components)]
    harmonics = (basis.highest_degree + 1) ** 2
    stage.require_within_budget(len(columns), harmonics, sources[-1].stop + harmonics + radial.layers[-1].shape[1])
    edges = np.arange(len(columns) * harmonics)
    features = np.zeros((len(edges), sources[-1].stop))
    features[edges, np.repeat(columns, harmonics)] = 1

    def response(weights: Floats) -> Floats:
        depth = itertools.count(1)

        def replace_weights(call: Call) -> None:
            if call.name == "torch.matmul" and next(depth) == len(radial.layers):
                call.result = np.tile(weights, (len(edges), 1))

        return stage.run(
            replace_weights,
            x=features,
            edge_attr=np.tile(np.eye(harmonics), (len(columns), 1)),
            edge_embedding=np.zeros((len(edges), len(basis.frequencies))),
            edge_index=np.stack([edges, edges]),
        ).reshape(len(columns), harmonics, -1)

    # Only each path's first channel responds. Weights that count upwards tell which outputs are one path's.
    count = radial.layers[-1].shape[1]
    tensors = angular.without_noise(response(np.ones(count)))
    outputs = np.flatnonzero(tensors.any(axis=(0, 1)))
    counted = response(np.arange(count, dtype=np.float64))[..., outputs]
    owners = np.rint(np.abs(counted).sum(axis=(0, 1)) / np.abs(tensors[..., outputs]).sum(axis=(0, 1))).astype(int)

    found, spans = [], []
    weight_columns: list[int] = []
    row_sources = np.repeat(np.arange(len(sources)), [source.components for source in sources])
    for owner in dict.fromkeys(owners.tolist()):
        own = outputs[owners == owner]
        rows, components, _ = np.nonzero(tensors[..., own])
        source, degree = int(row_sources[rows[0]]), int(components[0] ** 0.5)
        found.append(Path(source, tensors[row_sources == source, degree**2 : (degree + 1) ** 2][..., own]))
        spans.append(Span(int(own[0]), Block(inputs[source].channels, len(own) // 2)))
        weight_columns += range(owner, owner + inputs[source].channels)
    if sorted(weight_columns) != list(range(count)):
        raise stage.unexpected("a convolution")
    # Before 0.11, the weights were not in the order of the outputs.
    reordered = Perceptron([*radial.layers[:-1], radial.layers[-1][:, weight_columns]], radial.activation)
    return found, _tiling(stage, spans, tensors.shape[2], "a convolution"), basis.radial(reordered)


def readout_network(stage: Stage) -> Perceptron:
    return _perceptron(stage, x=np.random.default_rng(0).normal(size=(64, stage.data["x"].shape[1])))


def _gate_response(stage: Stage) -> tuple[Floats, NDArray[np.bool_]]:
    """The output for an input of ones, and the Jacobian's sparsity pattern, as [input, output]."""
    width = stage.data["x"].shape[1]
    stage.require_within_budget(width, width)
    responses = stage.run(x=1 + np.vstack([np.zeros(width), np.eye(width)]))
    return responses[0], responses[1:] != responses[0]


def gate_outputs(stage: Stage) -> list[Block]:
    """A block is a run of channels with one activation, whose causes lie side by side in the input."""
    values, depends = _gate_response(stage)
    blocks: list[Block] = []
    start, following = 0, None
    while start < len(values):
        causes = np.flatnonzero(depends[:, start])
        # A gate reaches all components of its channel, and any other cause reaches one.
        reaches = depends[causes].sum(axis=1)
        components = int(reaches.max(initial=1))
        if following == (components, values[start], causes.tolist()):
            blocks[-1] = Block(blocks[-1].channels + 1, blocks[-1].degree)
        else:
            blocks.append(Block(1, components // 2))
        following = components, values[start], (causes + np.where(reaches == 1, components, 1)).tolist()
        start += components
    return blocks


def gate(stage: Stage, outputs: list[Block]) -> tuple[list[Block], list[GatePart]]:
    """The input's blocks, and the part that gives each output."""
    width = stage.data["x"].shape[1]
    _, depends = _gate_response(stage)
    samples = np.linspace(-3, 3, 16)
    found = []
    for output in spans_of(outputs):
        causes = np.flatnonzero(depends[:, output.start]).tolist()
        # Of a gated component's two causes, the gate is the one that it shares with the next component.
        gates = [cause for cause in causes if not output.block.degree or depends[cause, output.start + 1]]
        if len(gates) != 1 or len(causes) != (2 if output.block.degree else 1):
            raise stage.unexpected("a gate")
        rows = np.ones((len(samples), width))
        rows[:, gates[0]] = samples
        function = activations.identify(samples, stage.run(x=rows)[:, output.start])
        if function is None:
            raise stage.unexpected("a gate's activation")
        gated = [Span(cause, output.block) for cause in causes if cause not in gates]
        found.append((Span(gates[0], Block(output.block.channels, 0)), gated, function))

    spans = sorted((span for gating, gated, _ in found for span in (gating, *gated)), key=lambda span: span.start)
    parts = [
        GatePart(
            spans.index(gating),
            spans.index(gated[0]) if gated else None,
            in_graph(function.name, "a gate"),
            function.scale,
        )
        for gating, gated, function in found
    ]
    return _tiling(stage, spans, width, "a gate"), parts


def rescaling(stage: Stage, elements: int) -> tuple[Floats, Floats]:
    """Each element's scale and shift."""

    def run(energy: float) -> Floats:
        return stage.run(scaled_atomic_energy=np.full((elements, 1), energy), atom_type=np.arange(elements)).ravel()

    # The shift is lost in rounding beside so large an energy, and a power of two divides exactly.
    huge = 2.0**200
    return run(huge) / huge, run(0.0)


def _named(calls: list[Call], name: str) -> list[Call]:
    return [call for call in calls if call.name == name]


def _tiling(stage: Stage, spans: list[Span], width: int, expectation: str) -> list[Block]:
    """The spans' blocks in order, if they fill a row exactly."""
    spans = sorted(spans, key=lambda span: span.start)
    blocks = [span.block for span in spans]
    if not spans or spans != spans_of(blocks) or spans[-1].stop != width:
        raise stage.unexpected(expectation)
    return blocks
