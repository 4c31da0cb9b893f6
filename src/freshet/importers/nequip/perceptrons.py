"""NequIP's networks on scalars, which give the radial weights and read out the energy."""

from collections.abc import Mapping

import numpy as np

from freshet.importers.assembly import Perceptron
from freshet.importers.module import Module, require

ACTIVATIONS = {
    "torch.SiLU": "silu",
    "torch.Tanh": "tanh",
    "torch.Sigmoid": "sigmoid",
    "torch.Identity": "identity",
    "nequip.ShiftedSoftplus": "ssp",
}


def read_perceptron(module: Module, known: Mapping[str, str] = ACTIVATIONS) -> Perceptron:
    """`known` names the activation of each kind of module."""
    body = module.expect("nequip.ScalarMLPFunction").child("mlp", "torch.Sequential", "nequip.DeepLinearMLP")
    if body.saved.name == "DeepLinearMLP":
        weights = body.child("weights", "torch.ParameterList")
        factors = [weights.tensor(str(index)) for index in range(module.setting("num_layers"))]
        return Perceptron([body.number("alpha") * np.linalg.multi_dot(factors)], "identity")
    members = module.members("mlp")
    layers = [member.expect("nequip.ScalarLinearLayer") for member in members[::2]]
    activations = {known[member.expect(*known).kind] for member in members[1::2]}
    for member in members[1::2]:
        require(member, approximate="none")  # GELU's
    if len(members) % 2 == 0 or len(activations) > 1:
        raise module.refusal("does not have one activation, on exactly its hidden layers")
    matrices = [layer.number("alpha") * layer.tensor("weight") for layer in layers]
    return Perceptron(matrices, activations.pop() if activations else "identity")
