"""Tells ordinary eager calls from those that torch traces or transforms, and keeps constants for them."""

from collections.abc import Iterable
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd import forward_ad

_PLAIN_TYPES = {Tensor, torch.nn.Parameter, type(None)}


def is_plain(tensors: Iterable[Tensor | None]) -> bool:
    """Whether nothing traces this call, so that it need not go through the dispatcher."""
    return (
        not torch.compiler.is_compiling()
        and _PLAIN_TYPES.issuperset(map(type, tensors))
        and not torch._C._len_torch_dispatch_stack()
        and not torch._C._get_tracing_state()
    )


def is_transformed() -> bool:
    """Whether `torch.func` or forward-mode differentiation is at work."""
    return bool(torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0)


def is_eager(*tensors: Tensor | None) -> bool:
    return is_plain(tensors) and not is_transformed()


def any_batched_by_autograd(gradients: Iterable[Tensor | None]) -> bool:
    """By `is_grads_batched` or `vectorize`."""
    return any(each is not None and torch._C._functorch.is_legacy_batchedtensor(each) for each in gradients)


class Constant:
    """An array that is no part of a module's state. It is rounded and moved once for each type and device."""

    def __init__(self, values: NDArray[Any]) -> None:
        self._values = values
        self._tensors: dict[tuple[torch.dtype, torch.device], Tensor] = {}

    def like(self, other: Tensor) -> Tensor:
        """Integers stay integers."""
        key = other.dtype, other.device
        if key not in self._tensors:
            dtype = other.dtype if self._values.dtype.kind == "f" else torch.int64
            with torch.inference_mode(False):  # since training may follow
                self._tensors[key] = torch.tensor(self._values, dtype=dtype, device=other.device)
        return self._tensors[key]
