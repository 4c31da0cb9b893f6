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
from freshet.torch.eager import any_batched_by_autograd, is_eager, is_plain, is_transformed
from freshet.torch.kernels import FACTORS, G, H, X, Y

_library = torch.library.Library("freshet", "DEF")
_library.define("order_edges(str product, Tensor features, Tensor senders, Tensor receivers, SymInt count) -> Tensor")
_GRAPH_AND_FACTORS = "Tensor order, SymInt receivers, Tensor x, Tensor y, Tensor h, Tensor w, Tensor? g"
_library.define(f"derive(str product, int[] wanted, {_GRAPH_AND_FACTORS}) -> Tensor[]")
# `is_grads_batched` and `vectorize` loop by themselves over an operator, but only if its result is no list.
_library.define(f"derive_one(str product, int wanted, {_GRAPH_AND_FACTORS}) -> Tensor")
_FIRST_FACTOR = 4  # among derive's arguments
_Gradients = tuple[Tensor | None, ...]


def _derive(product: str, wanted: list[int], order: Tensor, receivers: int, *factors: Tensor | None) -> list[Tensor]:
    return kernels.derive(product, wanted, order, receivers, factors)


_library.impl("order_edges", kernels.order_edges, "CompositeExplicitAutograd")
_library.impl("derive", _derive, "CompositeExplicitAutograd")
_library.impl("order_edges", torch.library.fallthrough_kernel, "Autograd")


def _order_like(product: str, features: Tensor, senders: Tensor, receivers: Tensor, count: int) -> Tensor:
    kernels.check_indices(features, senders, receivers, count)
    return senders.new_empty(kernels.order_size(senders.shape[0], count), dtype=torch.int32)


def _results_like(product: str, wanted: list[int], order: Tensor, receivers: int, *factors: Tensor) -> list[Tensor]:
    edges = factors[Y].shape[0]
    shapes = kernels.checked_shapes(product, factors, edges, receivers)
    return [factors[0].new_empty(shapes[factor]) for factor in wanted]


torch.library.register_fake("freshet::order_edges", _order_like, lib=_library)
torch.library.register_fake("freshet::derive", _results_like, lib=_library)


def _evaluate(*arguments: Any) -> tuple[Tensor, ...]:
    if is_plain(arguments[_FIRST_FACTOR:]):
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
    def backward(context: Any, *gradients: Tensor | None) -> _Gradients:
        saved = context.saved_tensors
        if torch.is_grad_enabled() or not is_eager(*saved, *gradients) or any_batched_by_autograd(gradients):
            return _backward(context, saved, gradients, is_transformed())
        return _last_backward(context, saved, gradients)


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
    def backward(context: Any, *gradients: Tensor | None) -> _Gradients:
        return _backward(context, context.saved_tensors, gradients, transformed=True)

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


def _backward(context: Any, saved: Sequence[Any], gradients: _Gradients, transformed: bool) -> _Gradients:
    given = {factor: each for factor, each in zip(context.wanted, gradients, strict=True) if each is not None}
    sums: list[Tensor | None] = [None] * len(FACTORS)
    _add_replacements(sums, context, saved, given, _needed_factors(context), _recording_call(given, transformed))
    return (None,) * _FIRST_FACTOR + tuple(sums)


def _last_backward(context: Any, saved: Sequence[Any], gradients: _Gradients) -> _Gradients:
    """Of the last order, for which nothing is recorded."""
    order, wanted, needed = saved[0], context.wanted, _needed_factors(context)
    sums: list[Tensor | None] = [None] * len(FACTORS)
    if wanted == [G] and gradients[0] is not None and G not in needed:
        _add(
            sums, needed, kernels.derive(context.product, needed, order, context.receivers, (*saved[1:-1], *gradients))
        )
    else:
        given = {factor: each for factor, each in zip(wanted, gradients, strict=True) if each is not None}
        if order.is_cuda and (X in given) + (Y in given) + (H in given) > 1:
            tangents = given.pop(X, None), given.pop(Y, None), given.pop(H, None)
            _add(sums, needed, kernels.derive(context.product, needed, order, context.receivers, saved[1:], tangents))
        _add_replacements(sums, context, saved, given, needed, _derive)
    return (None,) * _FIRST_FACTOR + tuple(sums)


def _recording_call(given: dict[int, Tensor], transformed: bool) -> Callable[..., Any]:
    if any_batched_by_autograd(given.values()):
        return _one_by_one
    call: Callable[..., Any] = _Transformable.apply if transformed else _Derive.apply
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
    nodes = context.next_functions[1:]  # of the tensors, after the order
    return [factor for factor, (node, _) in enumerate(nodes) if node is not None and _will_run(node)]


def _will_run(node: Any) -> bool:
    try:
        return hasattr(node, "variable") or bool(torch._C._will_engine_execute_node(node))
    except (AttributeError, RuntimeError):
        return True


def _recorded(*arguments: Any) -> list[Tensor]:
    return list((_Transformable if is_transformed() else _Derive).apply(*arguments))


_library.impl("derive", _recorded, "Autograd")
_library.impl("derive_one", lambda product, wanted, *rest: _recorded(product, [wanted], *rest)[0], "Autograd")
_library.impl(
    "derive_one", lambda product, wanted, *rest: _derive(product, [wanted], *rest)[0], "CompositeExplicitAutograd"
)


def convolve(product: str, factors: Sequence[Tensor], senders: Tensor, receivers: Tensor, count: int) -> Tensor:
    """`factors` are x, Y, h and W."""
    features = factors[0]
    if is_eager(*factors, senders, receivers):
        order = kernels.order_edges(product, features, senders, receivers, count)
        if torch.is_grad_enabled() and any(factor.requires_grad for factor in factors):
            return _Derive.apply(product, [G], order, count, *factors, None)[0]
        return kernels.derive(product, [G], order, count, (*factors, None))[0]
    if not torch.compiler.is_compiling() and is_transformed():
        # With a stand-in for the features, a batch of them shares one order.
        rows = torch.empty((*features.shape[:1], 0), dtype=features.dtype, device=features.device)
        order = torch.ops.freshet.order_edges.default(product, rows, senders, receivers, count)
        return _Transformable.apply(product, [G], order, count, *factors, None)[0]
    order = torch.ops.freshet.order_edges.default(product, features.detach(), senders, receivers, count)
    return torch.ops.freshet.derive.default(product, [G], order, count, *factors, None)[0]
