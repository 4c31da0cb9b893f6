"""Writes small NequIP or Allegro models and what nequip computes with them. Runs in sevenn's environment.

generate_nequip.py FOLDER RELEASES

FOLDER holds structures.traj and variants.json, and RELEASES a folder of packages for each older release. nequip is
imported inside the functions, because the release changes as the script runs.
"""

import contextlib
import json
import logging
import pkgutil
import sys
import warnings
from pathlib import Path
from unittest import mock

import ase.io
import numpy as np
import torch
import yaml
from e3nn_weights import even_out_linear_map, even_out_radial_network, size_of
from omegaconf import OmegaConf

ELEMENTS = ["O", "Hf", "H"]
LARGEST_FORCE = 3.0  # eV/A, as in a hot solid
COMMON = {"r_max": 4.0, "avg_num_neighbors": 9.0, "model_dtype": "float64", "seed": 1}


def use_release(packages):
    """One process serves all releases, since importing torch takes longer than making a model."""
    replaced = {path.name for path in packages.iterdir()}
    for name in [name for name in sys.modules if name.partition(".")[0] in replaced]:
        del sys.modules[name]
    OmegaConf.clear_resolvers()  # which nequip registers as it is imported
    sys.path.insert(0, str(packages))


def even_out_scalar_layer(layer, inputs, output):
    layer.weight.data /= size_of(output)
    return layer.forward(*inputs)


def even_out_allegro_product(product, inputs, output):
    product.weights.data /= size_of(output[..., 0])
    return product.forward(*inputs)


def enliven(model, calculator, structure):
    """Rescale the random weights on one structure, until every tensor matters."""
    hooks = {
        "Linear": even_out_linear_map,
        "FullyConnectedNet": even_out_radial_network,
        "ScalarLinearLayer": even_out_scalar_layer,
        "Contracter": even_out_allegro_product,
    }
    for name, parameter in model.named_parameters():
        if name.endswith("bessel_weights"):
            parameter.data += 0.05 * torch.randn_like(parameter)
    with contextlib.ExitStack() as stack:
        for module in model.modules():
            if hook := hooks.get(type(module).__name__):
                stack.enter_context(module.register_forward_hook(hook))
        forces = calculator.get_forces(structure)
    *_, readout = (item for name, item in model.named_parameters() if "readout" in name or "hidden_to_scalar" in name)
    readout.data *= LARGEST_FORCE / np.abs(forces).max()


def record(calculator, structures, folder):
    results = {}
    for index, structure in enumerate(structures):
        calculator.reset()
        for name in ("energy", "energies", "forces", "stress"):
            results[f"{name} {index}"] = calculator.get_property(name, structure)
    np.savez(folder / "results.npz", **results)


def write_package(model, mapper, folder):
    """nequip-package itself, given the model in place of the training run that it would rebuild it from."""
    from nequip.scripts import package

    models = torch.nn.ModuleDict({"sole_model": model})
    configuration = {"versions": {}, "data": {"transforms": [mapper]}}
    torch.save({"hyper_parameters": {"info_dict": configuration}}, folder / "last.ckpt")
    loaders = {
        "load_saved_model": lambda *_, return_data_dict=False, **__: (models, {}) if return_data_dict else models,
        "ModelFromCheckpoint": lambda *_, **__: models,
        "data_dict_from_checkpoint": lambda _: {},
    }
    with mock.patch.multiple(package, create=True, **loaders):
        package.main(["build", str(folder / "last.ckpt"), str(folder / "model.nequip.zip")])


def write_export(model, folder):
    """What nequip-compile calls once it has checked for a torch older than 2.10."""
    from e3nn import set_optimization_defaults
    from nequip.model.inference_models.torchscript import save_torchscript_model

    set_optimization_defaults(jit_mode="script")
    save_torchscript_model(model, model.metadata, str(folder / "model.nequip.pth"), "cpu")
    set_optimization_defaults(jit_mode="eager")


def generate(folder, variant, structures):
    from e3nn import set_optimization_defaults
    from nequip.data.transforms import ChemicalSpeciesToAtomTypeMapper, NeighborListTransform
    from nequip.utils.global_state import set_global_state

    if "release" in variant:
        from nequip.ase import NequIPCalculator
    else:
        from nequip.integrations.ase import NequIPCalculator

    set_global_state()
    set_optimization_defaults(optimize_einsums=False)  # which takes most of the time, and changes no saved tensor
    settings = COMMON | {"type_names": ELEMENTS} | variant["settings"]
    model = pkgutil.resolve_name(variant.get("builder", "nequip.model:NequIPGNNModel"))(**settings).eval()
    if "release" in variant:
        mapper = {"chemical_symbols": ELEMENTS}
    else:
        types = variant.get("types", dict(zip(ELEMENTS, ELEMENTS, strict=True)))
        mapper = {"model_type_names": settings["type_names"], "chemical_species_to_atom_type_map": types}
    transforms = [ChemicalSpeciesToAtomTypeMapper(**mapper), NeighborListTransform(r_max=settings["r_max"])]
    calculator = NequIPCalculator(
        model, device="cpu", transforms=transforms, energy_units_to_eV=variant.get("electronvolts", 1.0)
    )
    if variant.get("results", True):
        enliven(model, calculator, structures[0])
        record(calculator, structures, folder)
    write_package(model, mapper if variant.get("stated", True) else {}, folder)
    if variant.get("export") == "from package":  # which gives every class another name
        (model,) = pkgutil.resolve_name("nequip.model:ModelFromPackage")(str(folder / "model.nequip.zip")).values()
    if variant.get("export"):
        write_export(model, folder)


def generate_deployed(folder, variant, structures):
    """With nequip-deploy of release 0.6, whose results are those of the deployed file."""
    from nequip.ase import NequIPCalculator
    from nequip.data.transforms import TypeMapper
    from nequip.model import model_from_config
    from nequip.scripts import deploy

    def calculator_of(model):
        return NequIPCalculator(model, COMMON["r_max"], "cpu", transform=TypeMapper(chemical_symbol_to_type=types))

    def lively_model(configuration, **_):
        model = model_from_config(configuration, initialize=True).eval()
        enliven(model, calculator_of(model), structures[0])
        return model

    types = {symbol: index for index, symbol in enumerate(ELEMENTS)}
    (folder / "config.yaml").write_text(yaml.dump(COMMON | {"chemical_symbol_to_type": types} | variant["settings"]))
    with mock.patch.object(deploy, "model_from_config", lively_model):
        deploy.main(["build", "--model", str(folder / "config.yaml"), str(folder / "deployed.pth")])
    record(calculator_of(torch.jit.load(folder / "deployed.pth")), structures, folder)


def main(folder, releases):
    warnings.simplefilter("ignore")
    logging.disable()
    torch.set_num_threads(1)
    torch.serialization.add_safe_globals([slice])  # which e3nn 0.4 keeps in its table of constants
    structures = ase.io.read(folder / "structures.traj", ":")
    variants = json.loads((folder / "variants.json").read_text())
    for name, variant in sorted(variants.items(), key=lambda item: "release" in item[1]):
        if release := variant.get("release"):
            use_release(releases / release)
        (folder / name).mkdir()
        torch.manual_seed(1)
        with torch.jit.optimized_execution(False):
            (generate_deployed if release == "0.6" else generate)(folder / name, variant, structures)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
