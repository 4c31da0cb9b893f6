"""The core's convolution on torch's tensors. cpp/include/freshet_convolution.h defines x, Y, h, W, g and F."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from freshet import _core
from freshet.cache import cache_folder
from freshet.core.devices import nvrtc_libraries
from freshet.graph.tensor_product import from_text

X, Y, H, W, G = FACTORS = range(5)
_NAMES = "features", "harmonics", "hidden", "weight", "the output's gradient"
_INPUT_NAMES = *_NAMES, *(f"The gradient for {name}" for name in _NAMES[:W])
_Shapes = tuple[tuple[int, int], ...]
_INDEX_TYPES, _REAL_TYPES = (torch.int64, torch.int32), (torch.float32, torch.float64)
# The public way makes a Stream object, which takes as long as a small graph's kernels.
_current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", lambda gpu: torch.cuda.current_stream(gpu).cuda_stream)


def order_size(edges: int, receivers: int) -> int:
    return 2 * (receivers + 2) + 3 * (edges + 3 * receivers)


def check_indices(features: Tensor, senders: Tensor, receivers: Tensor, count: int) -> None:
    device = features.device
    for name, indices in (("senders", senders), ("receivers", receivers)):
        if indices.dtype not in _INDEX_TYPES:
            raise TypeError(f"{name} must hold int64 or int32 indices, not {indices.dtype}.")
        if indices.device != device:
            raise ValueError(f"{name} is on {indices.device}, but features is on {device}. Move it there.")
    if senders.dim() != 1 or senders.shape != receivers.shape:
        shapes = f"{list(senders.shape)} and {list(receivers.shape)}"
        raise ValueError(f"senders and receivers must each have the shape [edges], not {shapes}.")
    if count < 0:
        raise ValueError(f"num_receivers must not be negative, but is {count}.")


def checked_shapes(product: str, factors: Sequence[Tensor | None], edges: int, receivers: int) -> _Shapes:
    """Those of the five factors."""
    shapes = _shapes(product, factors, edges, receivers)
    for name, tensor, shape in zip(_NAMES, factors, shapes, strict=True):
        if tensor is not None:
            _check_like(factors[X], name, tensor, shape)
    return shapes


def _shapes(product: str, factors: Sequence[Any], edges: int, receivers: int) -> _Shapes:
    x = factors[X]
    if x.dtype not in _REAL_TYPES:
        raise TypeError(f"features must be float32 or float64, not {x.dtype}. Convert it, or turn autocast off.")
    inputs, harmonics, weights, outputs = from_text(product).widths
    nodes, hidden = (x.shape or (0,))[0], (factors[H].shape or (0,))[-1]
    return (nodes, inputs), (edges, harmonics), (edges, hidden), (hidden, weights), (receivers, outputs)


def _check_like(features: Any, name: str, tensor: Tensor, shape: tuple[int, int]) -> None:
    if tensor.shape != shape:
        given, needed = list(tensor.shape), list(shape)
        raise ValueError(f"{name} has the shape {given}, but the irreps and the other arguments need {needed}.")
    if tensor.dtype != features.dtype:
        raise TypeError(f"{name} is {tensor.dtype}, but features is {features.dtype}. Give all the same type.")
    if tensor.device != features.device:
        raise ValueError(f"{name} is on {tensor.device}, but features is on {features.device}. Move it there.")


def order_edges(product: str, features: Tensor, senders: Tensor, receivers: Tensor, count: int) -> Tensor:
    """Sorts the edges by receiver, for `count` receivers."""
    check_indices(features, senders, receivers, count)
    edges, nodes = senders.numel(), (features.shape or (0,))[0]
    senders, receivers = _dense(senders.long()), _dense(receivers.long())
    order = senders.new_empty(order_size(edges, count), dtype=torch.int32)
    core, stream = _core_for(product, features)
    core.order((edges, nodes, count, order.data_ptr(), stream), senders.data_ptr(), receivers.data_ptr())
    return order


def derive(
    product: str,
    wanted: Sequence[int],
    order: Tensor,
    receivers: int,
    factors: Sequence[Any],
    tangents: Sequence[Tensor | None] = (),
) -> list[Tensor]:
    """F's derivatives by the `wanted` factors, or, on a GPU, their changes along tangents of x, Y and h.

    A small graph takes the GPU less time than the host, so the usual case makes as few calls as it can.
    """
    edges, x = (order.numel() - order_size(0, receivers)) // 3, factors[X]
    shapes, dtype, device = _shapes(product, factors, edges, receivers), x.dtype, x.device
    addresses, copies = [0] * len(_INPUT_NAMES), []
    for index, tensor in enumerate((*factors, *tangents)):
        if tensor is not None:
            shape = shapes[index % len(_NAMES)]
            if tensor.shape != shape or tensor.dtype is not dtype or tensor.device != device:
                _check_like(x, _INPUT_NAMES[index], tensor, shape)  # since the core trusts them
            addresses[index] = tensor.data_ptr()
            if not (addresses[index] and tensor.is_contiguous()) or tensor.is_neg():
                copies.append(_dense(tensor))
                addresses[index] = copies[-1].data_ptr()
    if order.device != device or order.dtype is not torch.int32 or (factors[G] is None and list(wanted) != [G]):
        raise ValueError("Call this operator through freshet.torch.Convolution.")
    results, places = [], [0] * len(_NAMES)
    for factor in wanted:
        results.append(result := x.new_empty(*shapes[factor]))
        places[factor] = result.data_ptr()
    core, stream = _core_for(product, x)
    graph = edges, shapes[X][0], receivers, order.data_ptr(), stream
    core.derive(graph, shapes[W][0], addresses[: G + 1], addresses[G + 1 :], places, order.new_empty)
    return results


def _dense(tensor: Tensor) -> Tensor:
    # The gradient of a step, such as `sgn`, is a zero that has no memory.
    return tensor.new_zeros(tensor.shape) if tensor._is_zerotensor() else tensor.resolve_neg().contiguous()


def _core_for(product: str, tensor: Tensor) -> tuple[_core.Convolution, int]:
    """With the stream to run on."""
    float64, deterministic = tensor.dtype == torch.float64, torch.are_deterministic_algorithms_enabled()
    if tensor.is_cpu:
        return _make_core(product, -1, float64, 1 if deterministic else torch.get_num_threads()), 0
    if not tensor.is_cuda or torch.version.hip:
        raise ValueError(f"The convolution runs on a CPU or an NVIDIA GPU, not on {tensor.device}.")
    if deterministic:
        message = "On a GPU, Freshet's convolution adds in no fixed order, but deterministic algorithms are asked for."
        if not torch.is_deterministic_algorithms_warn_only_enabled():
            raise RuntimeError(f"{message} Use warn_only=True, or the CPU.")
        warnings.warn(message, stacklevel=1)
    gpu = tensor.get_device()
    return _make_core(product, gpu, float64, 0), _current_stream(gpu)


# Never dropped, since a CUDA graph may go on using its kernels.
@functools.cache
def _make_core(product: str, gpu: int, float64: bool, threads: int) -> _core.Convolution:
    return _core.Convolution(
        from_text(product).for_core(),
        gpu=gpu,
        float64=float64,
        threads=threads,
        nvrtc=nvrtc_libraries() if gpu >= 0 else (),
        kernel_cache=str(cache_folder("kernels")) if gpu >= 0 else "",
    )
