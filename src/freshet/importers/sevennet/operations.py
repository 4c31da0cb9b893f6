"""The closed set of TorchScript operations in SevenNet's exports, in numpy. All floats are float64."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from freshet.importers.sevennet.activations import FUNCTIONS

Tensor = NDArray[Any]


def _zeros(shape: list[int], **_placement: object) -> Tensor:
    return np.zeros(shape)


def _add(left: Any, right: Any) -> Any:
    if isinstance(left, list):
        if len(left) + len(right) > 64:
            raise ValueError("a shape has too many axes")
        return left + list.copy(right)
    return np.add(left, right)


def _set_item(container: Any, key: Any, item: Any) -> None:
    if isinstance(container, list):  # a shape, in the sum over edges that releases before 0.9.3 took from torch_scatter
        container[operator.index(key)] = operator.index(item)
    else:
        dict.__setitem__(container, key, item)


def _slice(source: Any, *bounds: int | None) -> Any:
    if isinstance(source, list):
        return source[slice(*(*bounds, None, None)[:3])]
    axis, *limits = bounds
    index = [slice(None)] * source.ndim
    index[axis or 0] = slice(*(*limits, None, None)[:3])
    return source[tuple(index)]


def _expand(tensor: Tensor, shape: list[int]) -> Tensor:
    old = [1] * (len(shape) - tensor.ndim) + list(tensor.shape)
    return np.broadcast_to(tensor, [was if size == -1 else size for was, size in zip(old, shape, strict=True)])


def _norm(tensor: Tensor, order: float | None, axes: list[int], keep: bool = False) -> Any:
    (axis,) = axes
    return np.linalg.norm(tensor, order, axis, keepdims=keep)


def _tensordot(left: Tensor, right: Tensor, left_axes: list[int], right_axes: list[int]) -> Tensor:
    # Probes are one-hot, so most of a contraction over channels and elements is with zeros.
    for left_axis, right_axis in zip(left_axes, right_axes, strict=True):
        if len(left_axes) > 1 and left.shape[left_axis] == right.shape[right_axis]:
            used = left.any(axis=tuple(axis for axis in range(left.ndim) if axis != left_axis % left.ndim))
            if not used.all():
                left, right = left.compress(used, left_axis), right.compress(used, right_axis)
    return np.tensordot(left, right, (left_axes, right_axes))


def _scatter_sum(target: Tensor, axis: int, index: Tensor, source: Tensor, reduction: str = "sum") -> Tensor:
    if axis != 0 or reduction != "sum" or index.shape != source.shape or (index != index[:, :1]).any():
        raise ValueError("only whole rows can be summed")
    np.add.at(target, index[:, 0], source)
    return target


def _one_hot(index: Tensor, classes: int) -> Tensor:
    return np.asarray(index[..., None] == np.arange(classes), np.float64)


def _to_float(tensor: Tensor, dtype: int) -> Tensor:
    if dtype not in (6, 7):  # torch's codes for float32 and float64
        raise ValueError("only conversions to a float are known")
    return tensor.astype(np.float64)


def _copy(target: Tensor, source: Tensor) -> Tensor:
    target[...] = source
    return target


def _elu(tensor: Tensor, alpha: float = 1.0) -> Tensor:
    return np.where(tensor > 0, tensor, alpha * FUNCTIONS["elu"](tensor))


def _truth(number: int) -> bool:
    if not isinstance(number, int):
        raise ValueError("a branch depends on a tensor's values")
    return bool(number)


def _comparison(function: np.ufunc) -> Callable[[Any, Any], Any]:
    """Comparing sizes gives a bool, which an `if` may test. Comparing tensors gives a tensor, which it may not."""

    def compare(left: Any, right: Any) -> Any:
        result = function(left, right)
        return bool(result) if isinstance(left, int) and isinstance(right, int) else result

    return compare


def _raise(message: str, *_kind: str) -> None:
    raise ValueError(message)


# The lambdas fix each argument count: numpy would take one more as the place for the output.
OPERATIONS: dict[str, Callable[..., Any]] = {
    "bool": _truth,
    "ops.prim.RaiseException": _raise,
    "ops.prim.device": lambda tensor: None,
    "torch.device": lambda name: None,
    "ops.prim.dtype": lambda tensor: 7,
    "torch.requires_grad_": lambda tensor: tensor,
    "torch._set_item": _set_item,
    "torch.Delete": lambda data, key: dict.__delitem__(data, key),
    # Sizes
    "torch.size": lambda tensor: list(tensor.shape),
    "torch.dim": lambda tensor: tensor.ndim,
    "torch.len": len,
    "torch.list": lambda sizes: list.copy(sizes),
    "torch.__range_length": lambda start, stop, step: len(range(start, stop, step)),
    "torch.eq": _comparison(np.equal),
    "torch.gt": _comparison(np.greater),
    "torch.lt": _comparison(np.less),
    # New tensors
    "torch.tensor": lambda number, **_: np.array(int(number)),
    "torch.zeros": _zeros,
    "torch.empty": _zeros,  # e3nn uses only its shape
    "torch.ones": lambda shape, **_: _zeros(shape) + 1,
    "torch.new_zeros": lambda _, shape: _zeros(shape),
    "torch.zeros_like": lambda tensor, **_: np.zeros(tensor.shape),
    "torch.ones_like": lambda tensor: np.ones(tensor.shape),
    "torch.one_hot": _one_hot,
    "torch.to": _to_float,
    # Layout
    "torch.reshape": lambda tensor, shape: tensor.reshape(shape),
    "torch.view": lambda tensor, shape: tensor.reshape(shape),
    "torch.permute": lambda tensor, axes: tensor.transpose(axes),
    "torch.transpose": lambda tensor, first, second: tensor.swapaxes(first, second),
    "torch.unsqueeze": lambda tensor, axis: np.expand_dims(tensor, axis),
    "torch.squeeze": lambda tensor, axis: tensor.squeeze(axis) if tensor.shape[axis] == 1 else tensor,
    "torch.expand": _expand,
    "torch.broadcast_to": _expand,
    "torch.expand_as": lambda tensor, other: np.broadcast_to(tensor, other.shape),
    "torch.broadcast_tensors": lambda tensors: list(np.broadcast_arrays(*tensors)),
    "torch.slice": _slice,
    "torch.narrow": lambda tensor, axis, start, length: _slice(tensor, axis, start, start + length),
    "torch.select": lambda tensor, axis, index: np.moveaxis(tensor, axis, 0)[operator.index(index)],
    "torch.index": lambda tensor, indices: tensor[tuple(indices)],
    "torch.cat": lambda tensors, axis=0: np.concatenate(tensors, axis),
    "torch.stack": lambda tensors, axis=0: np.stack(tensors, axis),
    "torch.copy_": _copy,
    # Arithmetic
    "torch.add": _add,
    "torch.sub": lambda left, right: np.subtract(left, right),
    "torch.mul": lambda left, right: np.multiply(left, right),
    "torch.mul_": lambda left, right: np.multiply(left, right, out=left),
    "torch.div": lambda left, right: np.divide(left, right),
    "torch.pow": lambda base, exponent: np.power(base, float(exponent)),
    "torch.neg": lambda tensor: np.negative(tensor),
    "torch.sin": lambda tensor: np.sin(tensor),
    "torch.clamp_min": lambda tensor, lowest: np.maximum(tensor, lowest),
    "torch.where": lambda condition, chosen, otherwise: np.where(condition, chosen, otherwise),
    "torch.norm": _norm,
    "torch.linalg_norm": _norm,
    "torch.sum": lambda tensor: np.sum(tensor),
    "torch.matmul": lambda left, right: np.matmul(left, right),
    "torch.mm": lambda left, right: np.matmul(left, right),
    "torch.tensordot": _tensordot,
    "torch.einsum": lambda equation, tensors: np.einsum(str(equation), *tensors, optimize=len(tensors) > 2),
    "torch.scatter_reduce_": _scatter_sum,
    "torch.scatter_add_": _scatter_sum,
    # Activations
    "torch.silu": FUNCTIONS["silu"],
    "torch.sigmoid": FUNCTIONS["sigmoid"],
    "torch.relu": FUNCTIONS["relu"],
    "torch.elu": _elu,
    "torch.tanh": lambda tensor: np.tanh(tensor),
    "torch.abs": lambda tensor: np.abs(tensor),
    "torch.softplus": lambda tensor: np.logaddexp(0.0, tensor),
}
