"""Writes small SevenNet models and what sevenn computes with them. Runs in sevenn's environment.

generate_sevennet.py FOLDER STRUCTURES VARIANTS.json
"""

import contextlib
import copy
import functools
import json
import sys
import warnings
from pathlib import Path
from unittest import mock

import ase.io
import e3nn
import numpy as np
import sevenn
import sevenn._const
import torch
from ase.data import chemical_symbols
from e3nn_weights import even_out_linear_map, even_out_radial_network
from sevenn.calculator import SevenNetCalculator
from sevenn.model_build import build_E3_equivariant_model
from sevenn.scripts.deploy import deploy, deploy_parallel
from sevenn.util import dtype_correct

# A copy, because loading a checkpoint removes entries from the original.
DEFAULTS = copy.deepcopy(sevenn._const.DEFAULT_E3_EQUIVARIANT_MODEL_CONFIG)
LARGEST_FORCE = 3.0  # eV/A, as in a hot solid
OLD_NAMES = {
    "edge_embedding": "EdgeEmbedding",
    "_self_connection_intro": " self connection intro",
    "_convolution": " convolution",
    "_self_interaction_2": " self interaction 2",
    "_equivariant_gate": " equivariant gate",
    "reduce_input_to_hidden": "reducing nn input to hidden",
    "reduce_hidden_to_energy": "reducing nn hidden to energy",
    "rescale_atomic_energy": "rescale atomic energy",
    "denominator": "denumerator",
}


def configuration_of(variant):
    numbers = variant.get("elements", [8, 72, 1])
    configuration = copy.deepcopy(DEFAULTS)
    configuration.update(
        version=sevenn.__version__,
        chemical_species=[chemical_symbols[number] for number in numbers],
        _type_map={number: index for index, number in enumerate(numbers)},
        _number_of_species=len(numbers),
        cutoff=4.0,
        channel=4,
        weight_nn_hidden_neurons=[6, 5],
        conv_denominator=1.0,
        shift=[0.0] * len(numbers),
        scale=[1.0] * len(numbers),
    )
    return configuration | variant["settings"]


def lively_state(configuration, structure, heads):
    """Random weights, rescaled on one structure until every tensor matters."""
    model = build_E3_equivariant_model(copy.deepcopy(configuration))
    for name, parameter in model.named_parameters():
        if name.endswith("coeffs"):
            parameter.data += 0.1 * torch.randn_like(parameter)
        elif name.endswith(("bias", "shift")):
            parameter.data = 0.5 * torch.randn_like(parameter)
        elif name.endswith(("scale", "denominator")):
            parameter.data = 0.5 + torch.rand_like(parameter)

    def largest_force(head):
        calculator = SevenNetCalculator(model, file_type="model_instance", device="cpu", modal=head)
        return float(np.abs(calculator.get_forces(structure)).max())

    with contextlib.ExitStack() as hooks:
        for name, module in model.named_modules():
            if name.endswith("weight_nn"):
                hooks.enter_context(module.register_forward_hook(even_out_radial_network))
            elif name.endswith(("self_interaction_1.linear", "self_interaction_2.linear")):
                hooks.enter_context(module.register_forward_hook(even_out_linear_map))
        largest_force(heads[0])
    scales = model.rescale_atomic_energy.scale.data
    if scales.ndim == 2:  # a row for each head
        for row, head in zip(scales, heads, strict=True):
            row *= LARGEST_FORCE / largest_force(head)
    else:
        scales *= LARGEST_FORCE / max(map(largest_force, heads))
    return model.state_dict()


def as_before_0_10(configuration, state):
    """Old names and defaults, and coupling tensors of the other sign, as e3nn 0.4 had for some paths."""
    configuration = {name: value for name, value in configuration.items() if name != "_normalize_sph"}
    old = {}
    for name, tensor in state.items():
        for new_part, old_part in OLD_NAMES.items():
            name = name.replace(new_part, old_part)
        old[name] = -tensor if name.endswith(("_w3j_1_2_2", "_w3j_2_2_1")) else tensor
    return configuration | {"version": "0.9.1"}, old


def as_accelerated(configuration, state):
    """cuEquivariance's convolutions have none of e3nn's buffers."""
    state = {name: tensor for name, tensor in state.items() if "_convolution.convolution." not in name}
    return configuration | {"cuequivariance_config": {"use": True}}, state


def widen_one_hots(_module, _inputs, data):
    for key in ("x", "node_attr"):
        if key in data and data[key].is_floating_point():
            data[key] = data[key].double()


def record(model, head, structures, path):
    """In float64, because sevenn's own float32 rounding reaches 1e-3 eV/A with the polynomial cutoff."""
    calculator = SevenNetCalculator(str(model), device="cpu", modal=head)
    for module in calculator.model.double().children():
        module.register_forward_hook(widen_one_hots)
    results = {}
    with mock.patch("sevenn.util.dtype_correct", functools.partial(dtype_correct, float_dtype=torch.float64)):
        for index, structure in enumerate(structures):
            for name in ("energy", "energies", "forces", "stress"):
                results[f"{name} {index}"] = calculator.get_property(name, structure)
    np.savez(path, **results)


def generate(folder, variant, structures):
    folder.mkdir()
    # Optimising e3nn's code takes most of the time, and shows only in an export.
    is_exported = variant.get("export", True)
    e3nn.set_optimization_defaults(optimize_einsums=is_exported, jit_mode="script" if is_exported else "eager")
    heads = variant.get("heads", [None])
    checkpoint = variant.get("published")
    if checkpoint is None:
        torch.manual_seed(1)
        checkpoint = folder / "checkpoint.pth"
        configuration = configuration_of(variant)
        state = lively_state(configuration, structures[0], heads)
        if layout := variant.get("layout"):
            configuration, state = {"old": as_before_0_10, "accelerated": as_accelerated}[layout](configuration, state)
        torch.save({"config": configuration, "model_state_dict": state}, checkpoint)
    for head in heads:
        record(checkpoint, head, structures, folder / f"results-{head}.npz")
    if is_exported:
        deploy(checkpoint, str(folder / "deployed_serial.pt"), modal=heads[-1])
    if variant.get("parallel"):
        deploy_parallel(checkpoint, str(folder))


def main(folder, structures, variants):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    for name, variant in json.loads(Path(variants).read_text()).items():
        generate(Path(folder) / name, variant, ase.io.read(structures, ":"))


if __name__ == "__main__":
    main(*sys.argv[1:])
