"""The layers from torch.nn that MACE uses."""

import re

import numpy as np

from freshet.graph import Floats, LayerNorm
from freshet.importers.module import Module


def sequence(module: Module, *names: str) -> list[Module]:
    """The layers of a Sequential, which must have these class names."""
    layers = [module.child(name) for name in module.expect("torch.Sequential").child_names()]
    if [layer.kind for layer in layers] != [f"torch.{name}" for name in names]:
        raise module.refusal(f"is not the sequence {', '.join(names)}")
    return layers


def dense(module: Module) -> tuple[Floats, Floats]:
    """A Linear's matrix, as [inputs, outputs], and its bias."""
    matrix = module.tensor("weight").T
    return matrix, module.tensor("bias") if "bias" in module else np.zeros(matrix.shape[1])


def layer_norm(module: Module, bias: Floats) -> LayerNorm:
    """`bias` is that of the layer before."""
    return LayerNorm(bias, module.tensor("weight"), module.tensor("bias"), _epsilon(module))


def _epsilon(module: Module) -> float:
    if "eps" in module:
        return module.number("eps")
    # TorchScript makes it a constant of the class.
    constant = re.search(r"eps : Final\[float\] = (\S+)", module.archive.source(module.saved))
    if constant is None:
        raise module.refusal("lacks eps")
    return float(constant[1])
