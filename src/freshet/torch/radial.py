"""Upstream's radial networks, stopped before their last matrix product."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from freshet.torch.inspection import require_kind

# e3nn's FullyConnectedNet is a Sequential.
_NETWORKS = "torch.Sequential", "mace.RadialMLP", "nequip.ScalarMLPFunction"
_LINEAR_LAYERS = "e3nn._Layer", "torch.Linear", "nequip.ScalarLinearLayer", "nequip.DeepLinearMLP"
_ADAPTERS = "mace.LoRAFCLayer", "mace.LoRADenseLinear"  # of a linear layer, their `base`


@dataclass
class Factors:
    """In place of the edges' weights, which are hidden @ matrix."""

    hidden: Tensor
    matrix: Tensor

    def __mul__(self, envelope: Tensor) -> "Factors":
        """By one number for each edge."""
        return Factors(self.hidden * envelope.reshape(-1, 1), self.matrix)


def check_network(network: Any) -> None:
    body = require_kind(_body(require_kind(network, *_NETWORKS)), "torch.Sequential", *_LINEAR_LAYERS)
    last = require_kind(_layers(body)[-1], *_LINEAR_LAYERS, *_ADAPTERS)
    if getattr(require_kind(_base(last), *_LINEAR_LAYERS), "act", None) is not None:
        raise ValueError("Its radial network ends in an activation, not in a matrix product. Leave the model as it is.")


def factors(network: Any, inputs: Tensor) -> Factors:
    if not torch.compiler.is_compiling():
        check_network(network)  # whose layers may have been replaced since
    *layers, last = _layers(_body(network))
    for layer in layers:
        inputs = layer(inputs)
    # The layer's own outputs for unit vectors are its matrix, however it scales or parametrises its weights.
    width, has_bias = inputs.shape[1], getattr(_base(last), "bias", None) is not None
    rows = last(torch.eye(width + has_bias, width, dtype=inputs.dtype, device=inputs.device))
    if not has_bias:
        return Factors(inputs, rows)
    bias = rows[-1:]
    return Factors(torch.nn.functional.pad(inputs, (0, 1), value=1.0), torch.cat([rows[:-1] - bias, bias]))


def _body(network: Any) -> Any:
    return network if isinstance(network, torch.nn.Sequential) else next(network.children())


def _layers(body: Any) -> list[Any]:
    return list(body) if isinstance(body, torch.nn.Sequential) else [body]


def _base(layer: Any) -> Any:
    return getattr(layer, "base", layer)
