"""e3nn's Linear as one matrix product for each path."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from freshet.torch.eager import Constant
from freshet.torch.form import Form, Random

# The multiplications that take as long as the calls for two transposes, and as their moving of one entry.
_GPU_COSTS, _CPU_COSTS = (1e9, 100), (1e6, 20)
# Making a matrix costs about as much as applying it to this many rows.
_ROWS_FOR_MATRIX = 200


class _Path(NamedTuple):
    input: int  # the block
    weights: int  # their place among all paths'
    channels: int  # of the input


class _Block(NamedTuple):
    channels: int
    components: int
    paths: list[_Path]
    bias: int | None  # its place among all biases
    identity: Constant


class Linear(Form):
    """A block's channels lie apart in memory, since its components are neighbours. So it is either transposed, or
    multiplied whole by the Kronecker product of its matrix with an identity: more arithmetic, but fewer calls.
    """

    def __init__(self, layer: Any) -> None:
        if not (layer.internal_weights and layer.weight_numel and layer.weight.dim() == 1):
            raise ValueError("It has no plain weights of its own.")
        self.width = layer.irreps_in.dim
        self._input_sizes = [block.dim for block in layer.irreps_in]
        paths = [path for path in layer.instructions if path.i_in >= 0]
        biased = [path.i_out for path in layer.instructions if path.i_in < 0]
        self._weight_sizes = [path.path_shape[0] * path.path_shape[1] for path in paths]
        self._bias_sizes = [layer.irreps_out[index].dim for index in biased]
        self._scales = Constant(np.repeat([float(path.path_weight) for path in paths], self._weight_sizes))
        self._blocks = []
        for index, (channels, irrep) in enumerate(layer.irreps_out):
            own = [_Path(path.i_in, i, path.path_shape[0]) for i, path in enumerate(paths) if path.i_out == index]
            bias = biased.index(index) if index in biased else None
            identity = Constant(np.eye(irrep.dim)[:, None])
            self._blocks.append(_Block(channels, irrep.dim, own, bias, identity))

    def __call__(self, layer: Any, features: Tensor) -> Tensor:
        weight = layer.weight
        inputs = split(features, self._input_sizes)
        weights = split(weight * self._scales.like(weight), self._weight_sizes)
        biases = split(layer.bias, self._bias_sizes) if self._bias_sizes else ()
        outputs = []
        for block in self._blocks:
            total = None if block.bias is None else biases[block.bias]
            for path in block.paths:
                total = _add_path(total, inputs[path.input], weights[path.weights], path.channels, block)
            if not block.paths:
                total = features.new_zeros(features.shape[0], block.channels * block.components)
            outputs.append(total)
        return join(outputs)

    def example(self, layer: Any, random: Random) -> tuple[dict[str, Any], Any]:
        """Its own weights may be zero, or too coarse to show a small difference."""
        return {"weight": random(layer.weight_numel), "bias": random(layer.bias_numel)}, random(4, self.width)


def split(tensor: Tensor, sizes: list[int]) -> tuple[Tensor, ...]:
    """Along the last axis. The derivative is one concatenation, where that of each slice would fill a whole tensor."""
    return (tensor,) if len(sizes) == 1 else tuple(tensor.split_with_sizes(sizes, -1))


def join(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, -1)


def _add_path(total: Tensor | None, x: Tensor, weights: Tensor, channels: int, block: _Block) -> Tensor:
    rows, components = x.shape[0], block.components
    if components == 1:
        matrix = weights.view(channels, block.channels)
    elif _is_quicker_whole(x, channels, block):
        matrix = weights.view(channels, 1, block.channels, 1) * block.identity.like(weights)
        matrix = matrix.view(channels * components, block.channels * components)
    else:
        by_component = x.view(rows, channels, components).mT.reshape(rows * components, channels)
        mixed = by_component.mm(weights.view(channels, block.channels)).view(rows, components, block.channels)
        term = mixed.mT.reshape(rows, block.channels * components)
        return term if total is None else total + term
    return x.mm(matrix) if total is None else total.addmm(x, matrix)


def _is_quicker_whole(x: Tensor, channels: int, block: _Block) -> bool:
    for_calls, for_entry = _CPU_COSTS if x.is_cpu else _GPU_COSTS
    rows, components = x.shape[0], block.components
    wasted = (rows + _ROWS_FOR_MATRIX) * channels * block.channels * components * (components - 1)
    return bool(wasted <= for_calls + for_entry * rows * (channels + block.channels) * components)
