"""The convolution as operators of torch.library, with derivatives of any order.

F is linear in each factor. So the gradient of dF/da by a factor b is dF/db, with the gradient that came for dF/da in
the place of a: one operator is its own derivative. Exported programs store the operators' names and arguments.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from freshet.torch import kernels
from freshet.torch.kernels import FACTORS, G, W

_library = torch.library.Library("freshet", "DEF")
_library.define("order_edges(str product, Tensor features, Tensor senders, Tensor receivers, SymInt count) -> Tensor")
_library.define(
    "derive(str product, int[] wanted, Tensor order, SymInt receivers, "
    "Tensor x, Tensor y, Tensor h, Tensor w, Tensor? g) -> Tensor[]"
)
_FIRST_FACTOR = 4  # among derive's arguments


def _derive(product: str, wanted: list[int], order: Tensor, receivers: int, *factors: Tensor | None) -> list[Tensor]:
    return kernels.derive(product, wanted, order, receivers, factors)


_library.impl("order_edges", kernels.order_edges, "CompositeExplicitAutograd")
_library.impl("derive", _derive, "CompositeExplicitAutograd")
_library.impl("order_edges", torch.library.fallthrough_kernel, "Autograd")


def _order_like(product: str, features: Tensor, senders: Tensor, receivers: Tensor, count: int) -> Tensor:
    kernels.check_indices(features, senders, receivers, count)
    return senders.new_empty(kernels.order_size(senders.shape[0], count), dtype=torch.int32)


def _results_like(product: str, wanted: list[int], order: Tensor, receivers: int, *factors: Tensor) -> list[Tensor]:
    edges = factors[kernels.Y].shape[0]
    shapes = kernels.checked_shapes(product, factors, edges, receivers)
    return [factors[0].new_empty(shapes[factor]) for factor in wanted]


torch.library.register_fake("freshet::order_edges", _order_like, lib=_library)
torch.library.register_fake("freshet::derive", _results_like, lib=_library)


def _is_plain(tensors: Sequence[Tensor | None]) -> bool:
    """Whether nothing traces or transforms this call, so that it need not go through the dispatcher."""
    return (
        not torch.compiler.is_compiling()
        and all(tensor is None or type(tensor) in (Tensor, torch.nn.Parameter) for tensor in tensors)
        and not torch._C._len_torch_dispatch_stack()
        and not torch._C._get_tracing_state()
    )


class _Derive(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, *arguments: Any) -> tuple[Tensor, ...]:
        context.product, context.wanted, order, context.receivers, *factors = arguments
        context.save_for_backward(order, *factors)
        context.set_materialize_grads(False)
        if _is_plain(factors):
            return tuple(_derive(*arguments))
        with torch._C._AutoDispatchBelowAutograd():
            return tuple(torch.ops.freshet.derive.default(*arguments))

    @staticmethod
    def backward(context: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        order, *factors = context.saved_tensors
        given = {factor: each for factor, each in zip(context.wanted, gradients, strict=True) if each is not None}
        needed = [factor for factor in FACTORS if _is_needed(context, factor)]
        sums: list[Tensor | None] = [None] * len(FACTORS)

        def add(wanted: list[int], results: Sequence[Tensor]) -> None:
            for factor, result in zip(wanted, results, strict=True):
                earlier = sums[factor]
                sums[factor] = result if earlier is None else earlier + result

        last_order = not torch.is_grad_enabled() and _is_plain([*factors, *gradients])
        if last_order and order.is_cuda and sum(factor < W for factor in given) > 1:
            tangents = [given.pop(factor, None) for factor in range(W)]
            add(needed, kernels.derive(context.product, needed, order, context.receivers, factors, tangents))
        for replaced, gradient in given.items():
            if wanted := [factor for factor in needed if factor != replaced]:
                changed = [gradient if factor == replaced else factors[factor] for factor in FACTORS]
                call = _derive if last_order else _Derive.apply
                add(wanted, call(context.product, wanted, order, context.receivers, *changed))
        return (*[None] * _FIRST_FACTOR, *sums)


def _is_needed(context: Any, factor: int) -> bool:
    """Forces need no gradient of W, though it requires one. Only autograd's engine knows."""
    if not context.needs_input_grad[_FIRST_FACTOR + factor]:
        return False
    node = context.next_functions[1 + factor][0]
    try:
        return hasattr(node, "variable") or bool(torch._C._will_engine_execute_node(node))
    except (AttributeError, RuntimeError):
        return True


_library.impl("derive", lambda *arguments: list(_Derive.apply(*arguments)), "Autograd")


def convolve(product: str, factors: Sequence[Tensor], senders: Tensor, receivers: Tensor, count: int) -> Tensor:
    """`factors` are x, Y, h and W."""
    if _is_plain((*factors, senders, receivers)):
        order = kernels.order_edges(product, factors[0], senders, receivers, count)
        return _Derive.apply(product, [G], order, count, *factors, None)[0]
    order = torch.ops.freshet.order_edges.default(product, factors[0].detach(), senders, receivers, count)
    return torch.ops.freshet.derive.default(product, [G], order, count, *factors, None)[0]
