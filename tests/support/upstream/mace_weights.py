"""Seeded MACE weights in which every tensor matters. Runs in MACE's environment, with any release."""

import numpy as np
import torch
from ase import Atoms
from mace.calculators import MACECalculator
from mace.data import AtomicData, config_from_atoms
from mace.modules.symmetric_contraction import Contraction
from mace.tools import AtomicNumberTable
from mace.tools.torch_geometric import Batch

# isort: split
# e3nn can only be imported after MACE, which lets it load its constants on recent torch.
from e3nn import nn, o3


def structures():
    """A skewed cell thinner than the cutoff, and a molecule beside a lone atom. Both have pairs within ZBL's reach."""
    positions = [(0, 0, 0), (1.3, 0.4, 0.3), (1.6, 1.1, 0.7), (0.2, 1.9, 1.8), (2.6, 2.7, 2.3), (2.2, 3.1, 1.1)]
    cell = [(3.4, 0.2, 0), (0.6, 4.1, 0.1), (-0.3, 0.5, 3.7)]
    return [Atoms("SiOHHSiO", positions, cell=cell, pbc=True), Atoms("OSiHOHSiH", [*positions, (12, 0, 0)])]


def evaluate(model, atoms, head=None):
    """mace-torch's own results, in float64."""
    calculator = MACECalculator(models=model, device="cpu", default_dtype="float64", head=head)
    calculator.calculate(atoms.copy())
    return calculator.results


def enliven(model, frames, seed):
    """Draw the weights of a model, and scale each layer to outputs of order 1 on these frames.

    As initialised, MACE's features are so small that its many-body terms vanish, and faults in them with it.
    """
    generator = torch.Generator().manual_seed(seed)
    for weights in model.parameters():
        if weights.requires_grad:
            weights.data = torch.randn(weights.shape, generator=generator, dtype=weights.dtype)
    hooks = []
    for module in model.modules():
        if type(module).__name__ == "RealAgnosticResidualNonLinearInteractionBlock":
            # The divisor must stay away from zero.
            module.alpha.data, module.beta.data = 1 + module.alpha.abs(), 0.2 + module.beta.abs() / 4
        if isinstance(module, o3.Linear | o3.FullyConnectedTensorProduct) or _is_weighted_cueq_layer(module):
            hooks.append(module.register_forward_pre_hook(_scale_linear))
        elif isinstance(module, nn.FullyConnectedNet):
            hooks.append(module.register_forward_pre_hook(_scale_network))
        elif isinstance(module, torch.nn.Linear):
            hooks.append(module.register_forward_pre_hook(_scale_dense))
        elif isinstance(module, Contraction):
            hooks.append(module.register_forward_pre_hook(_scale_orders))
    model(batch_of(model, frames), compute_force=False)
    for hook in hooks:
        hook.remove()
    model.requires_grad_(False)


def set_force_scale(model, atoms, size):
    """Scale a ScaleShiftMACE so that the root mean square force component on these atoms is `size`, in eV/A."""
    model.scale_shift.scale *= size / np.sqrt(np.mean(evaluate(model, atoms)["forces"] ** 2))


def batch_of(model, frames):
    table = AtomicNumberTable(model.atomic_numbers.tolist())
    graphs = [AtomicData.from_config(config_from_atoms(atoms), table, float(model.r_max)) for atoms in frames]
    return Batch.from_data_list(graphs).to_dict()


def _is_weighted_cueq_layer(module):
    return type(module).__module__.startswith("cuequivariance_torch.operations") and module.weight is not None


def _normalise(weights, output):
    # An antisymmetric coupling gives only rounding errors, which must not be scaled up.
    if output.detach().abs().max() > 1e-10:
        weights.data = weights.data / output.detach().square().mean().sqrt()


def _scale_linear(module, inputs):
    _normalise(module.weight, module.forward(*inputs))


def _scale_dense(module, inputs):
    _normalise(module.weight, inputs[0] @ module.weight.T)


def _scale_network(module, inputs):
    (hidden,) = inputs
    for layer in module:
        _normalise(layer.weight, hidden @ layer.weight / layer.h_in**0.5)
        hidden = layer(hidden)


def _scale_orders(module, inputs):
    orders = [module.weights_max, *module.weights]
    drawn = [weights.data for weights in orders]
    for index, weights in enumerate(orders):
        for other in orders:
            other.data = torch.zeros_like(other)
        weights.data = drawn[index]
        _normalise(weights, module.forward(*inputs))
        drawn[index] = weights.data
    for weights, scaled in zip(orders, drawn, strict=True):
        weights.data = scaled
