"""`accelerate`: the streaming convolution in upstream's own models."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from freshet.errors import ModelError
from freshet.torch.convolution import Convolution
from freshet.torch.inspection import View, is_a, kind_of, require_kind
from freshet.torch.layers import layer_patches
from freshet.torch.patch import Patch
from freshet.torch.radial import Factors, check_network, factors

_Model = TypeVar("_Model")

_MACE_BLOCKS = [
    f"mace.RealAgnostic{name}InteractionBlock"
    for name in ("", "Residual", "Density", "DensityResidual", "AttResidual", "ResidualNonLinear")
]


def accelerate(model: _Model) -> _Model:
    """Make a MACE, SevenNet or NequIP model use the streaming convolution, in place, and return it.

    e3nn's linear layers, gates and harmonics get quicker forms too. The model's classes, parameters and state dict stay
    as they are. A deep copy is accelerated too, while a pickle or a TorchScript export is upstream's plain model. If
    any convolution can't be replaced, a ModelError says why, and the model is not changed.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"accelerate takes a torch module, not a {type(model).__name__}. Load the model first.")
    if isinstance(model, torch.jit.ScriptModule):
        raise ModelError("A TorchScript module can't be changed. Accelerate the model that it was exported from.")
    blocks = [(path, module, family) for path, module in model.named_modules() if (family := _family_of(module))]
    if not blocks:
        raise ModelError(f"The {type(model).__name__} has no convolution of MACE, SevenNet or NequIP to replace.")
    patches = []
    for path, block, family in blocks:
        if isinstance(vars(block).get("forward"), Patch):
            continue
        try:
            family.check(block)
            patches.append(Patch(block, family.forward, functools.partial(_convolution_of, family.product)))
        except ValueError as error:
            raise ModelError(f"Can't accelerate {path or 'the model'}. {error}") from error
    for patch in [*patches, *layer_patches(model)]:
        patch.apply()
    return model


class _Family(NamedTuple):
    check: Callable[[Any], None]
    forward: Callable[..., Any]
    product: str  # the path from a block to its tensor product


def _convolution_of(path: str, block: Any) -> Convolution:
    product = require_kind(block.get_submodule(path), "e3nn.TensorProduct")
    if product.shared_weights:
        raise ValueError("Its tensor product shares its weights between edges.")
    return Convolution.from_e3nn(product)


def _check_mace(block: Any) -> None:
    require_kind(block, *_MACE_BLOCKS, hooks_run=True)
    if "conv_fusion" not in type(block).forward.__code__.co_consts:
        raise ValueError("This mace-torch has no place for a fused convolution. Upgrade it.")
    check_network(block.conv_tp_weights)


def _mace_forward(block: Any, convolution: Convolution, *arguments: Any, **keywords: Any) -> Any:
    def convolve(features: Tensor, harmonics: Tensor, weights: Factors, edges: Tensor) -> Tensor:
        return convolution(features, harmonics, weights.hidden, weights.matrix, edges[0], edges[1])

    radial = functools.partial(factors, block.conv_tp_weights)
    view = View(block, conv_fusion=True, conv_tp=convolve, conv_tp_weights=radial)
    return type(block).forward(view, *arguments, **keywords)


def _check_nequip(block: Any) -> None:
    require_kind(block, "nequip.InteractionBlock", hooks_run=True)
    if not hasattr(block, "tp_scatter"):
        raise ValueError("It is from a NequIP that has no place for a fused convolution. Use a later release.")
    require_kind(block.tp_scatter, "nequip.TensorProductScatter")
    check_network(block.edge_mlp)


def _nequip_forward(block: Any, convolution: Convolution, data: Any) -> Any:
    def convolve(x: Tensor, edge_attr: Tensor, edge_weight: Factors, edge_dst: Tensor, edge_src: Tensor) -> Tensor:
        return convolution(x, edge_attr, edge_weight.hidden, edge_weight.matrix, edge_src, edge_dst)

    view = View(block, tp_scatter=convolve, edge_mlp=functools.partial(factors, block.edge_mlp))
    return type(block).forward(view, data)


def _check_sevennet(block: Any) -> None:
    require_kind(block, "sevenn.IrrepsConvolution", hooks_run=True)
    if block.is_parallel:
        raise ValueError("It is a part of a model for parallel LAMMPS runs. Accelerate the whole model.")
    parts = {name.partition(".")[0] for name in block.state_dict()} - {"denominator", "convolution", "weight_nn"}
    if parts:
        raise ValueError(f"It has parts that Freshet doesn't know: {', '.join(sorted(parts))}. Upgrade Freshet.")
    check_network(block.weight_nn)


def _sevennet_forward(block: Any, convolution: Convolution, data: Any) -> Any:
    """SevenNet's own method can't be used, since it gathers each edge's features."""
    weights, edges = factors(block.weight_nn, data[block.key_weight_input]), data[block.key_edge_idx]
    # SevenNet divides the sums, which are far larger.
    matrix = weights.matrix / block.denominator
    data[block.key_x] = convolution(
        data[block.key_x], data[block.key_filter], weights.hidden, matrix, edges[1], edges[0]
    )
    return data


def _family_of(module: Any) -> _Family | None:
    if is_a(module, "mace.InteractionBlock"):
        return _Family(_check_mace, _mace_forward, "conv_tp")
    if is_a(module, "nequip.InteractionBlock"):
        return _Family(_check_nequip, _nequip_forward, "tp_scatter.tp")
    if is_a(module, "sevenn.IrrepsConvolution") or kind_of(module) == "sevenn.IrrepsScatterGatterFusedConvolution":
        return _Family(_check_sevennet, _sevennet_forward, "convolution")
    return None
