"""Activations for training on forces. Torch's SiLU takes some twenty passes over its input for the second order."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from freshet.torch.eager import any_batched_by_autograd, is_eager
from freshet.torch.inspection import is_unchanged

Function = Callable[[Tensor], Tensor]


def unscaled(activation: Any) -> tuple[Function, float]:
    """A function, and the factor on its result that makes it `activation`."""
    factor = 1.0
    if is_unchanged(activation, "e3nn.normalize2mom"):
        activation, factor = activation.f, 1.0 if activation._is_id else activation.cst
    is_silu = activation is torch.nn.functional.silu or is_unchanged(activation, "torch.SiLU")
    return _silu if is_silu else activation, factor


def _silu(x: Tensor) -> Tensor:
    return _Silu.apply(x) if x.requires_grad and is_eager(x) else torch.nn.functional.silu(x)


def _times_slope(factor: Tensor, x: Tensor) -> Tensor:
    if not is_eager(factor, x) or any_batched_by_autograd([factor]):
        sigmoid = x.sigmoid()
        return factor * sigmoid * (1 + x * (1 - sigmoid))
    return _TimesSlope.apply(factor, x) if torch.is_grad_enabled() else torch.ops.aten.silu_backward.default(factor, x)


class _Silu(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        context.save_for_backward(x)
        return torch.nn.functional.silu(x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return _times_slope(gradient, *context.saved_tensors)


class _TimesSlope(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, factor: Tensor, x: Tensor) -> Tensor:
        result = torch.ops.aten.silu_backward.default(factor, x)
        context.save_for_backward(factor, x, result)
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        factor, x, result = context.saved_tensors
        # With s the sigmoid, silu'' = silu' + s (1 - 2 silu').
        curvature = torch.addcmul(result, x.sigmoid(), torch.sub(factor, result, alpha=2))
        return _times_slope(gradient, x), gradient * curvature
