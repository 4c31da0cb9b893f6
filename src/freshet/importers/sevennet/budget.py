"""The interpreter's memory budget, in tensor entries. Each result is sized first, so a small file can't fill memory."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from freshet.importers.sevennet.operations import Tensor


def entry_budget(constants: dict[str, Tensor], file_size: int) -> int:
    """How many tensor entries one run of a stage may allocate. It grows with the size of the weights."""
    return (1 << 25) + 256 * min(sum(tensor.size for tensor in constants.values()), file_size // 4)


def most_entries(name: str, arguments: list[Any]) -> int:
    """An upper bound on the size of an operation's result.

    Raises what the operation itself would for arguments of the wrong kind or shape.
    """
    if name in _GROWING:
        return _GROWING[name](*arguments)
    return sum(math.prod(_shape(argument)) for argument in arguments[:1])


def _shape(item: Any) -> tuple[int, ...]:
    if isinstance(item, list):
        return (len(item), *max(map(_shape, item), key=math.prod, default=()))
    return getattr(item, "shape", ())


def _broadcast(*items: Any) -> int:
    return math.prod(np.broadcast_shapes(*map(_shape, items)))


def _sum(left: Any, right: Any) -> int:
    return 0 if isinstance(left, list) else _broadcast(left, right)


def _joined(tensors: list[Tensor], *_: Any) -> int:
    return sum(tensor.size for tensor in tensors)


def _matrix_product(left: Tensor, right: Tensor) -> int:
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    return math.prod((*batch, *left.shape[-2:-1], right.shape[-1] if right.ndim > 1 else 1))


def _tensordot(left: Tensor, right: Tensor, left_axes: list[int], right_axes: list[int]) -> int:
    def kept(tensor: Tensor, axes: list[int]) -> int:
        return math.prod(size for axis, size in enumerate(tensor.shape) if not {axis, axis - tensor.ndim} & set(axes))

    return kept(left, left_axes) * kept(right, right_axes)


def _einsum(equation: str, tensors: list[Tensor]) -> int:
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    sizes: dict[str, int] = {}
    unnamed = []
    for letters, tensor in zip(inputs.split(","), tensors, strict=True):
        before, _, after = letters.partition("...")
        end = tensor.ndim - len(after)
        unnamed.append(tensor.shape[len(before) : end])
        for letter, size in zip(before + after, tensor.shape[: len(before)] + tensor.shape[end:], strict=True):
            sizes[letter] = max(size, sizes.get(letter, 0))
    kept = [size for letter, size in sizes.items() if (letter in output if arrow else inputs.count(letter) == 1)]
    return math.prod((*kept, *np.broadcast_shapes(*unnamed)))


def _indexed(tensor: Tensor, indices: list[Any]) -> int:
    given = [index for index in indices if index is not None]
    return _broadcast(*given) * math.prod(tensor.shape[len(given) :])


def _expanded(tensor: Tensor, shape: list[int]) -> int:
    return math.prod(np.broadcast_shapes(tensor.shape, [abs(size) for size in shape]))  # -1 keeps a size


def _scattered(target: Tensor, axis: int, index: Tensor, *_: Any) -> int:
    return index.size


def _broadcast_list(tensors: list[Tensor]) -> int:
    return _broadcast(*tensors)


def _filled(shape: list[int]) -> int:
    return math.prod(map(int, shape))


# Views count too, as whatever reads one may copy it. Any other result is no larger than the first argument.
_GROWING: dict[str, Callable[..., int]] = {
    "torch.scatter_reduce_": _scattered,
    "torch.scatter_add_": _scattered,
    "torch.add": _sum,
    "torch.expand": _expanded,
    "torch.broadcast_to": _expanded,
    "torch.expand_as": _broadcast,
    "torch.broadcast_tensors": _broadcast_list,
    "torch.zeros": _filled,
    "torch.empty": _filled,
    "torch.ones": _filled,
    "torch.new_zeros": lambda _, shape: _filled(shape),
    "torch.one_hot": lambda index, classes: max(index.size, 1) * int(classes),
    "torch.index": _indexed,
    "torch.cat": _joined,
    "torch.stack": _joined,
    "torch.matmul": _matrix_product,
    "torch.mm": _matrix_product,
    "torch.tensordot": _tensordot,
    "torch.einsum": _einsum,
}
for _name in ("sub", "mul", "div", "eq", "gt", "lt", "clamp_min", "where", "elu"):
    _GROWING[f"torch.{_name}"] = _broadcast
