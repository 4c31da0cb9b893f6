"""Upstream's radial networks, stopped before their last matrix product."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from freshet.torch.activation import unscaled
from freshet.torch.eager import is_eager
from freshet.torch.inspection import is_unchanged, require_kind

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
    inputs, scale = _hidden(layers, inputs)
    # The layer's own outputs for unit vectors are its matrix, however it scales or parametrises its weights.
    width, has_bias = inputs.shape[1], getattr(_base(last), "bias", None) is not None
    rows = last(scale * torch.eye(width + has_bias, width, dtype=inputs.dtype, device=inputs.device))
    if not has_bias:
        return Factors(inputs, rows)
    bias = rows[-1:]
    return Factors(torch.nn.functional.pad(inputs, (0, 1), value=1.0), torch.cat([rows[:-1] - bias, bias]))


def _hidden(layers: list[Any], values: Tensor) -> tuple[Tensor, float]:
    """The layers' result, but for a factor. Factors go into the next matrix, which is far smaller than the values."""
    scale, eager = 1.0, is_eager(values)
    for layer in layers:
        if eager and is_unchanged(layer, "e3nn._Layer") and layer.act is not None:
            function, factor = unscaled(layer.act)
            values = function(values @ (layer.weight * (scale / math.sqrt(layer.h_in * layer.var_in))))
            scale = factor * math.sqrt(layer.var_out)
        else:
            function, factor = unscaled(layer) if eager else (layer, 1.0)
            values, scale = function(values if scale == 1 else scale * values), factor
    return values, scale


def _body(network: Any) -> Any:
    return network if isinstance(network, torch.nn.Sequential) else next(network.children())


def _layers(body: Any) -> list[Any]:
    return list(body) if isinstance(body, torch.nn.Sequential) else [body]


def _base(layer: Any) -> Any:
    return getattr(layer, "base", layer)
