"""One convolution layer in each engine. Every one makes its own weights from the hidden vectors, in float32."""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from e3nn import o3
from torch import Tensor

from freshet.torch import Convolution

HIDDEN, NEIGHBOURS = 64, 50
_NEQUIP = "32x0e + 32x0o + 32x1e + 32x1o + 32x2e + 32x2o"
# The features, the harmonics, and the irreps that uvu paths may reach. uvw paths lead back to the features' irreps.
LAYERS = {
    "MACE": ("128x0e + 128x1o", "0e + 1o + 2e + 3o", "0e + 1o + 2e + 3o"),
    "SevenNet": ("128x0e + 64x1e + 32x2e", "0e + 1e + 2e", "0e + 1e + 2e"),
    "NequIP": (_NEQUIP, "0e + 1o + 2e", _NEQUIP),
}


class Layer:
    def __init__(self, name: str, family: str) -> None:
        self.family = family
        self.inputs, self.edges, reached = map(o3.Irreps, LAYERS[name])
        targets = reached if family == "uvu" else self.inputs
        paths = [
            ends
            for ends in itertools.product(*(range(len(each)) for each in (self.inputs, self.edges, targets)))
            if targets[ends[2]].ir in self.inputs[ends[0]].ir * self.edges[ends[1]].ir
        ]
        self.outputs = self.inputs
        if family == "uvu":
            self.outputs = o3.Irreps([(self.inputs[source].mul, targets[target].ir) for source, _, target in paths])
            paths = [(source, edge, index) for index, (source, edge, _) in enumerate(paths)]
        self.instructions = [(*path, family, True) for path in paths]
        self.description = str(self.inputs), str(self.edges), str(self.outputs), self.instructions
        self.weights = Convolution(*self.description).weight_numel


@dataclass
class Graph:
    nodes: int
    senders: Tensor
    receivers: Tensor

    @functools.cached_property
    def by_sender(self) -> Tensor:
        return self.senders.argsort(stable=True)

    @functools.cached_property
    def for_lunatp(self) -> Any:
        from LunaEquivariance import TensorProductConv

        return TensorProductConv.create_graph(self.senders, self.receivers, self.nodes)

    def total(self, messages: Tensor) -> Tensor:
        return messages.new_zeros(self.nodes, messages.shape[1]).index_add_(0, self.receivers, messages)


def neighbour_list(edges: int, device: str) -> Graph:
    """Random pairs of nearby nodes, in both directions and sorted by receiver."""
    nodes = max(edges // NEIGHBOURS, 1)
    first = torch.randint(nodes, (edges // 2,), device=device)
    second = (first + torch.randint_like(first, 1, 1000)) % nodes
    keys = torch.cat([first * nodes + second, second * nodes + first]).sort().values
    return Graph(nodes, keys % nodes, keys // nodes)


Engine = Callable[[Tensor, Tensor, Tensor, Tensor, Graph], Tensor]


def _freshet(layer: Layer, device: str) -> Engine:
    convolution = Convolution(*layer.description)
    return lambda x, y, h, w, graph: convolution(x, y, h, w, graph.senders, graph.receivers)


def _e3nn(layer: Layer, device: str) -> Engine:
    product = o3.TensorProduct(*layer.description, shared_weights=False, internal_weights=False).to(device)
    return lambda x, y, h, w, graph: graph.total(product(x[graph.senders], y, h @ w))


def _openequivariance(layer: Layer, device: str, needs_order: bool = False) -> Engine:
    import openequivariance as oeq

    irreps = map(oeq.Irreps, layer.description[:3])
    problem = oeq.TPProblem(*irreps, layer.instructions, shared_weights=False, internal_weights=False)
    product = oeq.TensorProductConv(problem, deterministic=needs_order)
    return lambda x, y, h, w, graph: product(
        x, y, h @ w, graph.receivers, graph.senders, graph.by_sender if needs_order else None
    )


def _cuequivariance(layer: Layer, device: str) -> Engine:
    """In its own layout, so that it transposes nothing."""
    import cuequivariance as cue
    import cuequivariance_torch as cuet

    irreps = [cue.Irreps("O3", each) for each in layer.description[:3]]
    if layer.family == "uvu":
        descriptor = cue.descriptors.channelwise_tensor_product(*irreps)
        channels = math.gcd(*(irrep.mul for irrep in layer.inputs))

        def uniform(operation: Any, product: Any) -> tuple[Any, Any]:
            return operation, product.split_mode("u", channels)

        polynomial = descriptor.flatten_coefficient_modes().squeeze_modes().polynomial.apply_fn(uniform)
    else:
        polynomial = cue.descriptors.fully_connected_tensor_product(*irreps).polynomial
    method = "uniform_1d" if layer.family == "uvu" else "fused_tp"
    product = cuet.SegmentedPolynomial(polynomial, method=method, math_dtype=torch.float32).to(device)
    if device == "cuda" and product.method != method:
        raise RuntimeError("cuEquivariance's kernels are not installed.")
    return lambda x, y, h, w, graph: product([h @ w, x, y], {1: graph.senders}, {0: x}, {0: graph.receivers})[0]


def _lunatp(layer: Layer, device: str) -> Engine:
    """Its tables of the graph are made once, and not timed."""
    from LunaEquivariance import TensorProductConv

    product = TensorProductConv(*layer.description, shared_weights=False, internal_weights=False).to(device)
    return lambda x, y, h, w, graph: product(x, y, h @ w, graph=graph.for_lunatp)


ENGINES: dict[str, Callable[[Layer, str], Engine]] = {
    "Freshet": _freshet,
    "e3nn": _e3nn,
    "OEQ": _openequivariance,
    "OEQ-sorted": functools.partial(_openequivariance, needs_order=True),
    "cuEq": _cuequivariance,
    "LunaTP": _lunatp,
}
