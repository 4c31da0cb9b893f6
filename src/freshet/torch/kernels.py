"""The core's convolution on torch's tensors. cpp/include/freshet_convolution.h defines x, Y, h, W, g and F."""

import functools
import warnings
from collections.abc import Sequence

import torch
from torch import Tensor

from freshet import _core
from freshet.cache import cache_folder
from freshet.core.devices import nvrtc_libraries
from freshet.graph.tensor_product import from_text

X, Y, H, W, G = FACTORS = range(5)
_NAMES = "features", "harmonics", "hidden", "weight", "the output's gradient"
_TANGENT_NAMES = [f"The gradient for {name}" for name in _NAMES]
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


def checked_shapes(product: str, factors: Sequence[Tensor | None], edges: int, receivers: int) -> list[tuple[int, int]]:
    """Those of the five factors. The core trusts them."""
    x, h = factors[X], factors[H]
    assert x is not None and h is not None
    if x.dtype not in _REAL_TYPES:
        raise TypeError(f"features must be float32 or float64, not {x.dtype}. Convert it, or turn autocast off.")
    inputs, harmonics, weights, outputs = from_text(product).widths
    nodes, hidden = x.shape[0] if x.dim() else 0, h.shape[-1] if h.dim() else 0
    shapes = [(nodes, inputs), (edges, harmonics), (edges, hidden), (hidden, weights), (receivers, outputs)]
    _check_like(x, _NAMES, factors, shapes)
    return shapes


def _check_like(
    features: Tensor, names: Sequence[str], tensors: Sequence[Tensor | None], shapes: Sequence[tuple[int, int]]
) -> None:
    dtype, device = features.dtype, features.device
    for index, tensor in enumerate(tensors):
        if tensor is None:
            continue
        if tensor.shape != shapes[index]:
            given, needed = list(tensor.shape), list(shapes[index])
            raise ValueError(
                f"{names[index]} has the shape {given}, but the irreps and the other arguments need {needed}."
            )
        if tensor.dtype != dtype:
            raise TypeError(f"{names[index]} is {tensor.dtype}, but features is {dtype}. Give all the same type.")
        if tensor.device != device:
            raise ValueError(f"{names[index]} is on {tensor.device}, but features is on {device}. Move it there.")


def order_edges(product: str, features: Tensor, senders: Tensor, receivers: Tensor, count: int) -> Tensor:
    """Sorts the edges by receiver, for `count` receivers."""
    check_indices(features, senders, receivers, count)
    edges, nodes = senders.shape[0], features.shape[0] if features.dim() else 0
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
    factors: Sequence[Tensor | None],
    tangents: Sequence[Tensor | None] = (),
) -> list[Tensor]:
    """F's derivatives by the `wanted` factors, or, on a GPU, their changes along tangents of x, Y and h."""
    edges = int(order.shape[0] - order_size(0, receivers)) // 3
    shapes = checked_shapes(product, factors, edges, receivers)
    x = factors[X]
    assert x is not None
    if order.device != x.device or order.dtype != torch.int32 or (factors[G] is None and list(wanted) != [G]):
        raise ValueError("Call this operator through freshet.torch.Convolution.")
    given, changes, places = [0] * len(FACTORS), [0] * W, [0] * len(FACTORS)
    copies = _note_addresses(factors, given)
    if tangents:
        _check_like(x, _TANGENT_NAMES, tangents, shapes)
        copies += _note_addresses(tangents, changes)
    results = []
    for factor in wanted:
        results.append(result := x.new_empty(*shapes[factor]))
        places[factor] = result.data_ptr()
    core, stream = _core_for(product, x)
    graph = edges, shapes[X][0], receivers, order.data_ptr(), stream
    core.derive(graph, shapes[W][0], given, changes, places, order.new_empty)
    return results


def _note_addresses(tensors: Sequence[Tensor | None], addresses: list[int]) -> list[Tensor]:
    """Returns the dense tensors that are there, which must be kept until the core has been called."""
    kept = []
    for index, tensor in enumerate(tensors):
        if tensor is not None:
            kept.append(dense := _dense(tensor))
            addresses[index] = dense.data_ptr()
    return kept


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
