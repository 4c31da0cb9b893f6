"""Saved cuEquivariance layers as parts of a graph. Their descriptors hold all normalisations and coupling tensors."""

import math
from collections import defaultdict

import numpy as np

from freshet.graph import Block, Contract, Floats, Graph, Linear, Path, Term
from freshet.importers.mace.cueq_descriptor import Shape, only_product, read_descriptor, weight_segments
from freshet.importers.module import Module

FUSED_CONVOLUTION = "mace.CueqConvFusionWrapper"


def add_linear(graph: Graph, module: Module, value: int) -> int:
    descriptor = read_descriptor(_expect(module, "Linear"))
    product, weights = only_product(module, descriptor, "uv,iu,iv"), weight_segments(module, descriptor)
    _check_input(module, descriptor.segments[1], graph.values[value])
    terms = [Term(value, source, target, scale * weights[w][None]) for (w, source, target), scale in product.paths]
    graph.operators.append(Linear(graph.add_value(_blocks(descriptor.segments[2])), terms))
    return graph.operators[-1].output


def add_element_linear(graph: Graph, module: Module, value: int) -> int:
    """A fully connected product with the one-hot element."""
    descriptor = read_descriptor(_expect(module, "FullyConnectedTensorProduct"))
    product, weights = only_product(module, descriptor, "uvw,iu,jv,kw+ijk"), weight_segments(module, descriptor)
    _check_input(module, descriptor.segments[1], graph.values[value])
    _check_input(module, descriptor.segments[2], [Block(len(graph.elements), 0)])
    terms = []
    for (w, source, _, target), coupling in product.paths:
        scale = coupling[0, 0, 0]
        if not np.allclose(coupling[:, 0], scale * np.eye(len(coupling)), rtol=0, atol=1e-6 * abs(scale)):
            raise module.refusal("mixes a tensor's components")
        terms.append(Term(value, source, target, scale * weights[w].swapaxes(0, 1)))
    graph.operators.append(Linear(graph.add_value(_blocks(descriptor.segments[3])), terms))
    return graph.operators[-1].output


def convolution_paths(module: Module, inputs: list[Block]) -> list[Path]:
    """In the order of the outputs, which is also that of the radial network's columns."""
    if module.kind == FUSED_CONVOLUTION:
        return _fused_paths(module, inputs)
    descriptor = read_descriptor(_expect(module, "ChannelWiseTensorProduct"))
    paths = sorted(only_product(module, descriptor, "uv,iu,jv,kuv+ijk").paths, key=lambda path: path[0])
    _check_input(module, descriptor.segments[1], inputs)
    _check_input(module, descriptor.segments[2], [Block(1, degree) for degree in range(len(descriptor.segments[2]))])
    if [(w, target) for (w, _, _, target), _ in paths] != [(p, p) for p in range(len(descriptor.segments[3]))]:
        raise module.refusal("is not a convolution with one output for each path")
    return [Path(source, coupling) for (_, source, _, _), coupling in paths]


def _fused_paths(module: Module, inputs: list[Block]) -> list[Path]:
    """Here a segment is one component, so each entry of a coupling tensor is listed as a path of its own."""
    descriptor = read_descriptor(module, "conv_tp")
    components = [(source, m) for source, block in enumerate(inputs) for m in range(2 * block.degree + 1)]
    if list(map(math.prod, descriptor.segments[1])) != [inputs[source].channels for source, _ in components]:
        raise module.refusal("does not fit its input")
    entries = defaultdict(list)
    for (w, a, b, k), coefficient in only_product(module, descriptor, "u,u,,u").paths:
        entries[w].append((*components[a], b, k, coefficient))
    paths = []
    first_output = 0
    for w in range(len(descriptor.segments[0])):
        sources, rows, harmonics, outputs, coefficients = map(np.array, zip(*entries[w], strict=True))
        degree = math.isqrt(harmonics.min())
        if len(set(sources)) > 1 or outputs.min() != first_output:
            raise module.refusal("is not a convolution with one output for each path")
        coupling = np.zeros((2 * inputs[sources[0]].degree + 1, 2 * degree + 1, outputs.max() + 1 - first_output))
        np.add.at(coupling, (rows, harmonics - degree**2, outputs - first_output), coefficients)
        paths.append(Path(int(sources[0]), coupling))
        first_output += coupling.shape[2]
    return paths


def add_contraction(graph: Graph, module: Module, value: int) -> int:
    descriptor = read_descriptor(_expect(module, "SymmetricContraction"))
    if _irreps(module, "irreps_in") != graph.values[value]:
        raise module.refusal("does not fit its input")
    weights = module.tensor("weight")
    if "projection" in module:  # from the weights of the full coupling to those of the reduced one
        weights = module.tensor("projection").T @ weights
    order = max(len(product.operands) for product in descriptor.products) - 2
    rows: defaultdict[tuple[int, ...], Floats] = defaultdict(lambda: np.zeros(len(descriptor.segments[0])))
    for product in descriptor.products:
        count = len(product.operands) - 2
        if product.operands != (0, *[1] * count, 2) or product.subscripts != ",".join("u" * (count + 2)):
            raise module.refusal("has a descriptor of an unknown form")
        for (w, *factors, target), coefficient in product.paths:
            rows[(target, *sorted(factors), *[-1] * (order - count))][w] += coefficient
    terms, basis = np.array(list(rows), np.int32), np.array(list(rows.values()))
    output = graph.add_value(_irreps(module, "irreps_out"))
    graph.operators.append(Contract(output, value, terms[:, 1:], terms[:, 0], basis, weights))
    return output


def _expect(module: Module, name: str) -> Module:
    # The graph has no layout to transpose. layout.py checks that the layers agree on theirs.
    module.ignore("transpose_in", "transpose_in1", "transpose_in2", "transpose_out")
    return module.expect(f"cuequivariance_torch.{name}")


def _blocks(segments: list[Shape]) -> list[Block]:
    return [Block(channels, components // 2) for components, channels in segments]


def _irreps(module: Module, name: str) -> list[Block]:
    entries = [entry.attributes for entry in module.setting(name).attributes["_mulirreps"]]
    return [Block(entry["mul"], entry["ir"].attributes["l"]) for entry in entries]


def _check_input(module: Module, segments: list[Shape], blocks: list[Block]) -> None:
    if _blocks(segments) != blocks:
        raise module.refusal("does not fit its input")
