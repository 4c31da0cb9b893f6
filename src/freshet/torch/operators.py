"""The convolution as operators of torch.library, with derivatives of any order.

F is linear in each factor. So the gradient of dF/da by a factor b is dF/db, with the gradient that came for dF/da in
the place of a: one operator is its own derivative. Exported programs store the operators' names and arguments.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from freshet.torch import kernels
from freshet.torch.kernels import FACTORS, G, W

_library = torch.library.Library("freshet", "DEF")
_library.define("order_edges(str product, Tensor features, Tensor senders, Tensor receivers, SymInt count) -> Tensor")
_GRAPH_AND_FACTORS = "Tensor order, SymInt receivers, Tensor x, Tensor y, Tensor h, Tensor w, Tensor? g"
_library.define(f"derive(str product, int[] wanted, {_GRAPH_AND_FACTORS}) -> Tensor[]")
# `is_grads_batched` and `vectorize` loop by themselves over an operator, but only if its result is no list.
_library.define(f"derive_one(str product, int wanted, {_GRAPH_AND_FACTORS}) -> Tensor")
_is_batched_by_autograd = torch._C._functorch.is_legacy_batchedtensor
_FIRST_FACTOR = 4  # among derive's arguments
_PLAIN_TYPES = {Tensor, torch.nn.Parameter, type(None)}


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
    """Whether nothing traces this call, so that it need not go through the dispatcher."""
    return (
        not torch.compiler.is_compiling()
        and _PLAIN_TYPES.issuperset(map(type, tensors))
        and not torch._C._len_torch_dispatch_stack()
        and not torch._C._get_tracing_state()
    )


def _is_transformed() -> bool:
    """Whether `torch.func` or forward-mode differentiation is at work."""
    return bool(torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0)


def _evaluate(*arguments: Any) -> tuple[Tensor, ...]:
    if _is_plain(arguments[_FIRST_FACTOR:]):
        return tuple(_derive(*arguments))
    with torch._C._AutoDispatchBelowAutograd():
        return tuple(torch.ops.freshet.derive.default(*arguments))


def _save(context: Any, arguments: Sequence[Any]) -> None:
    context.product, context.wanted, order, context.receivers, *factors = arguments
    context.save_for_backward(order, *factors)
    context.set_materialize_grads(False)


class _Derive(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, *arguments: Any) -> tuple[Tensor, ...]:
        _save(context, arguments)
        return _evaluate(*arguments)

    @staticmethod
    def backward(context: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        return _backward(context, gradients, _is_transformed())


class _Transformable(torch.autograd.Function):  # type: ignore[misc]
    """`_Derive` in the form that `torch.func` needs, whose calls take the host much longer."""

    @staticmethod
    def forward(*arguments: Any) -> tuple[Tensor, ...]:
        return _evaluate(*arguments)

    @staticmethod
    def setup_context(context: Any, arguments: Sequence[Any], results: Sequence[Tensor]) -> None:
        _save(context, arguments)
        context.save_for_forward(arguments[2], *arguments[_FIRST_FACTOR:])
        context.shapes = [result.shape for result in results]

    @staticmethod
    def backward(context: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        return _backward(context, gradients, is_transformed=True)

    @staticmethod
    def jvp(context: Any, *tangents: Tensor | None) -> tuple[Tensor, ...]:
        given = {factor: each for factor, each in enumerate(tangents[_FIRST_FACTOR:]) if each is not None}
        sums: list[Tensor | None] = [None] * len(FACTORS)
        # Torch turns forward mode off here, which would silently make an outer forward derivative zero.
        with forward_ad._set_fwd_grad_enabled(True):
            saved = [None if each is None else forward_ad.unpack_dual(each).primal for each in context.saved_tensors]
            _add_replacements(sums, context, saved, given, context.wanted, _recording_call(given, True))
        return tuple(
            context.saved_tensors[1].new_zeros(shape) if sums[factor] is None else sums[factor]
            for factor, shape in zip(context.wanted, context.shapes, strict=True)
        )

    @staticmethod
    def vmap(info: Any, axes: Sequence[Any], *arguments: Any) -> tuple[tuple[Tensor, ...], int]:
        def entry(index: int) -> list[Any]:
            pairs = zip(arguments, axes, strict=True)
            return [each.select(axis, index) if isinstance(axis, int) else each for each, axis in pairs]

        results = [_Transformable.apply(*entry(index)) for index in range(info.batch_size)]
        return tuple(map(torch.stack, zip(*results, strict=True))), 0


def _backward(context: Any, gradients: Sequence[Tensor | None], is_transformed: bool) -> tuple[Tensor | None, ...]:
    order, *factors = saved = context.saved_tensors
    given = {factor: each for factor, each in zip(context.wanted, gradients, strict=True) if each is not None}
    needed = _needed_factors(context)
    sums: list[Tensor | None] = [None] * len(FACTORS)
    call = _recording_call(given, is_transformed)
    if call == _Derive.apply and not torch.is_grad_enabled() and _is_plain([*factors, *gradients]):
        call = _derive  # nothing is recorded for the last order
        if order.is_cuda and sum(factor < W for factor in given) > 1:
            tangents = [given.pop(factor, None) for factor in range(W)]
            _add(sums, needed, kernels.derive(context.product, needed, order, context.receivers, factors, tangents))
    _add_replacements(sums, context, saved, given, needed, call)
    return (*[None] * _FIRST_FACTOR, *sums)


def _recording_call(given: dict[int, Tensor], is_transformed: bool) -> Callable[..., Any]:
    if any(map(_is_batched_by_autograd, given.values())):
        return _one_by_one
    call: Callable[..., Any] = _Transformable.apply if is_transformed else _Derive.apply
    return call


def _add_replacements(
    sums: list[Tensor | None],
    context: Any,
    saved: Sequence[Any],
    given: dict[int, Tensor],
    needed: list[int],
    call: Callable[..., Any],
) -> None:
    """Adds the `needed` derivatives, with each `given` tensor in turn in the place of its factor."""
    order, *factors = saved
    for replaced, tensor in given.items():
        if wanted := [factor for factor in needed if factor != replaced]:
            changed = [tensor if factor == replaced else factors[factor] for factor in FACTORS]
            _add(sums, wanted, call(context.product, wanted, order, context.receivers, *changed))


def _add(sums: list[Tensor | None], wanted: list[int], results: Sequence[Tensor]) -> None:
    for factor, result in zip(wanted, results, strict=True):
        earlier = sums[factor]
        sums[factor] = result if earlier is None else earlier + result


def _one_by_one(product: str, wanted: list[int], *rest: Any) -> list[Tensor]:
    return [torch.ops.freshet.derive_one.default(product, factor, *rest) for factor in wanted]


def _needed_factors(context: Any) -> list[int]:
    """Forces need no gradient of W, though it requires one. Only autograd's engine knows."""
    requires, nodes = context.needs_input_grad[_FIRST_FACTOR:], context.next_functions[1:]
    return [factor for factor in FACTORS if requires[factor] and _will_run(nodes[factor][0])]


def _will_run(node: Any) -> bool:
    try:
        return hasattr(node, "variable") or bool(torch._C._will_engine_execute_node(node))
    except (AttributeError, RuntimeError):
        return True


def _recorded(*arguments: Any) -> list[Tensor]:
    return list((_Transformable if _is_transformed() else _Derive).apply(*arguments))


_library.impl("derive", _recorded, "Autograd")
_library.impl("derive_one", lambda product, wanted, *rest: _recorded(product, [wanted], *rest)[0], "Autograd")
_library.impl(
    "derive_one", lambda product, wanted, *rest: _derive(product, [wanted], *rest)[0], "CompositeExplicitAutograd"
)


def convolve(product: str, factors: Sequence[Tensor], senders: Tensor, receivers: Tensor, count: int) -> Tensor:
    """`factors` are x, Y, h and W."""
    features = factors[0]
    if not torch.compiler.is_compiling() and _is_transformed():
        # With a stand-in for the features, a batch of them shares one order.
        rows = torch.empty((*features.shape[:1], 0), dtype=features.dtype, device=features.device)
        order = torch.ops.freshet.order_edges.default(product, rows, senders, receivers, count)
        return _Transformable.apply(product, [G], order, count, *factors, None)[0]
    if _is_plain((*factors, senders, receivers)):
        order = kernels.order_edges(product, features, senders, receivers, count)
        if not (torch.is_grad_enabled() and any(factor.requires_grad for factor in factors)):
            return kernels.derive(product, [G], order, count, (*factors, None))[0]
        return _Derive.apply(product, [G], order, count, *factors, None)[0]
    order = torch.ops.freshet.order_edges.default(product, features.detach(), senders, receivers, count)
    return torch.ops.freshet.derive.default(product, [G], order, count, *factors, None)[0]
