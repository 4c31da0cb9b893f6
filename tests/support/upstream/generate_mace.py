"""Write small MACE models, and mace-torch's results for them, into a folder. Runs in MACE's environment."""

import copy
import sys
from pathlib import Path
from unittest import mock

import ase.io
import numpy as np
import torch
from ase.calculators.singlepoint import SinglePointCalculator
from mace import modules
from mace.calculators import LAMMPS_MACE
from mace.modules import blocks, radial, wrapper_ops
from mace_weights import enliven, evaluate, structures

# isort: split
# e3nn can only be imported after MACE, which lets it load its constants on recent torch.
from e3nn import nn, o3
from e3nn.util import jit

ELEMENTS = [1, 8, 14]
PLAIN, RESIDUAL = blocks.RealAgnosticInteractionBlock, blocks.RealAgnosticResidualInteractionBlock
DENSITY = blocks.RealAgnosticDensityInteractionBlock
DENSITY_RESIDUAL = blocks.RealAgnosticDensityResidualInteractionBlock
NON_LINEAR = blocks.RealAgnosticResidualNonLinearInteractionBlock


def build(first=RESIDUAL, later=RESIDUAL, hidden="4x0e+4x1o", scaled=True, **changes):
    heads = len(changes.get("heads", ["Default"]))
    generator = np.random.default_rng(1)
    settings = dict(
        r_max=4.0,
        num_bessel=5,
        num_polynomial_cutoff=5,
        max_ell=2,
        interaction_cls_first=first,
        interaction_cls=later,
        num_interactions=2,
        num_elements=len(ELEMENTS),
        hidden_irreps=o3.Irreps(hidden),
        MLP_irreps=o3.Irreps("3x0e"),
        atomic_energies=generator.uniform(-9, -1, (heads, len(ELEMENTS))).squeeze(),
        avg_num_neighbors=2.5,
        atomic_numbers=ELEMENTS,
        correlation=3,
        gate=torch.nn.functional.silu,
        radial_MLP=[6, 7],
        use_reduced_cg=False,
    )
    if not scaled:
        return modules.MACE(**settings | changes)
    scale, shift = generator.uniform(0.1, 0.3, (2, heads))
    return modules.ScaleShiftMACE(scale.squeeze(), shift.squeeze(), **settings | changes)


def build_old():
    """As releases of MACE-MP-0a's time saved it: paths in no order, and none of the later attributes."""
    sorted_paths = blocks.tp_out_irreps_with_instructions

    def unsorted_paths(*irreps):
        outputs, instructions = sorted_paths(*irreps)
        return outputs, sorted(instructions)

    with mock.patch.object(blocks, "tp_out_irreps_with_instructions", unsorted_paths):
        model = build(max_ell=3, pair_repulsion=True)
    model.pair_repulsion_fn.register_buffer("r_max", model.r_max.clone())
    model.pair_repulsion_fn.cutoff = radial.PolynomialCutoff(4.0)
    later = ("heads", "num_heads", "apply_cutoff", "edge_irreps", "cueq_config", "oeq_config", "lammps_mliap")
    for module in model.modules():
        if not isinstance(module, torch.jit.ScriptModule):
            for name in [*vars(module), *module._buffers]:
                if name in later or name.endswith("_zeroed") or (name.startswith("use_") and name != "use_sc"):
                    delattr(module, name)
    return model


def build_reduced():
    # MACE asks for cuequivariance's torch layers too, though the coupling tensors don't need them.
    with mock.patch.object(wrapper_ops, "CUET_AVAILABLE", True):
        return build(
            DENSITY,
            DENSITY_RESIDUAL,
            "3x0e+3x1o+3x2e",
            num_interactions=3,
            use_reduced_cg=True,
            apply_cutoff=False,
            distance_transform="Agnesi",
        )


def build_single_precision():
    torch.set_default_dtype(torch.float32)
    model = build(
        PLAIN,
        PLAIN,
        gate=torch.tanh,
        use_agnostic_product=True,
        use_last_readout_only=True,
        edge_irreps=o3.Irreps("3x0e+2x1o"),
        apply_cutoff=False,
    )
    torch.set_default_dtype(torch.float64)
    return model.double()


def build_published_nonlinear(**changes):
    """As MH-1 and OMOL were saved, with e3nn's gate."""
    with mock.patch.object(blocks, "GatedEquivariantBlock", lambda layout, **parts: nn.Gate(**parts)):
        return build(
            NON_LINEAR,
            NON_LINEAR,
            edge_irreps=o3.Irreps("3x0e+3x1o"),
            use_edge_irreps_first=True,
            use_agnostic_product=True,
            apply_cutoff=False,
            **changes,
        )


VARIANTS = {
    "old": build_old,
    "invariant": lambda: build(PLAIN, hidden="5x0e", scaled=False, correlation=[2, 1], gate=None, pair_repulsion=True),
    "density": lambda: build(DENSITY, DENSITY_RESIDUAL, max_ell=3, pair_repulsion=True, distance_transform="Agnesi"),
    "reduced": build_reduced,
    "heads": lambda: build(correlation=2, max_ell=1, heads=["pbe", "scan", "hse"], gate=torch.abs),
    "biased": lambda: build(
        DENSITY_RESIDUAL,
        DENSITY,
        correlation=2,
        max_ell=1,
        heads=["replay", "Default"],
        readout_cls=blocks.NonLinearBiasReadoutBlock,
    ),
    "both_parities": lambda: build(hidden="2x0e+2x0o+2x1o+2x1e"),
    "one_layer": lambda: build(PLAIN, num_interactions=1, correlation=4),
    "single": build_single_precision,
    "mh": lambda: build_published_nonlinear(heads=["omat", "omol"], distance_transform="Agnesi", pair_repulsion=True),
    # With the envelope first, these networks jump to zero at the cutoff.
    "nonlinear": lambda: build(NON_LINEAR, NON_LINEAR, correlation=2, readout_cls=blocks.NonLinearBiasReadoutBlock),
}
COMPILED = ("invariant", "density")
EXPORTED = {"old": None, "density": "Default", "heads": "scan", "mh": "omat"}


def write_variant(folder, name):
    model = VARIANTS[name]()
    heads = getattr(model, "heads", ["Default"])
    enliven(model, structures(), seed=2)
    if name == "single":
        model.float()
    if name == "old":
        for interaction in model.interactions:
            vars(interaction)["avg_num_neighbors"] = float(interaction._buffers.pop("avg_num_neighbors"))
    path = folder / f"{name}.model"
    torch.save(model, path)
    for head in heads:
        write_results(folder / f"{name}.{head}.traj", load(path).double(), head)
    if name in COMPILED:
        torch.jit.save(jit.compile(load(path)), folder / f"{name}_compiled.model")
    if name in EXPORTED:
        jit.compile(LAMMPS_MACE(load(path), head=EXPORTED[name])).save(folder / f"{name}.model-lammps.pt")


def load(path):
    return torch.load(path, weights_only=False)


def write_results(path, model, head):
    frames = structures()
    for atoms in frames:
        results = evaluate(model, atoms, head)
        names = ["energy", "energies", "forces"] + ["stress"] * bool(atoms.pbc.any())
        atoms.calc = SinglePointCalculator(atoms, **{name: results[name] for name in names})
    ase.io.write(path, frames)


def write_refused(folder, model):
    def save_changed(name, change):
        changed = copy.deepcopy(model)
        change(changed)
        torch.save(changed, folder / f"{name}.model")

    save_changed("gaussian", lambda m: m.radial_embedding.add_module("bessel_fn", radial.GaussianBasis(4.0, 5)))
    save_changed("soft", lambda m: m.radial_embedding.add_module("distance_transform", radial.SoftTransform()))
    save_changed("extra_tensor", lambda m: m.products[1].register_buffer("correction", torch.ones(3)))
    save_changed("extra_module", lambda m: m.interactions[0].add_module("norm", torch.nn.LayerNorm(4)))
    save_changed("gelu", lambda m: setattr(m.interactions[0].conv_tp_weights.layer0.act, "f", torch.nn.functional.gelu))
    save_changed("diverged", lambda m: m.products[0].linear.weight.data.fill_(torch.nan))
    small = {"hidden": "2x0e", "max_ell": 1, "correlation": 1, "num_interactions": 1}
    torch.save(build(blocks.RealAgnosticAttResidualInteractionBlock, **small), folder / "attention.model")
    temperature = {"type": "continuous", "per": "graph", "emb_dim": 2, "in_dim": 1}
    torch.save(build(embedding_specs={"elec_temp": temperature}, **small), folder / "heated.model")
    optimiser = torch.optim.Adam(model.parameters())
    torch.save({"model": model.state_dict(), "optimizer": optimiser.state_dict()}, folder / "epoch-1.pt")


def main(folder):
    torch.set_default_dtype(torch.float64)
    for name in VARIANTS:
        write_variant(folder, name)
    write_refused(folder, load(folder / "invariant.model"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
