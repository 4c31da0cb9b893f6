"""Write small MACE models with electrostatics, dipoles and polarizabilities, and mace-torch's results for them.

Runs in MACE's environment. The latent Ewald models need the `les` package, which is not on PyPI and is not free, so
they and their results are kept in tests/data. To make them again, put `les` on the path and give "les" as a second
argument.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(sys.argv[1]) / "packages"))

import contextlib
import lzma
from unittest import mock

import numpy as np
import torch
from ase import Atoms
from generate_mace import DENSITY, DENSITY_RESIDUAL, NON_LINEAR, PLAIN, build, load
from mace import modules
from mace.calculators import MACECalculator
from mace.modules import blocks, extensions
from mace_weights import enliven, structures

# isort: split
from e3nn import nn, o3

# As in MACE-POLAR-1.
POLAR_1_FIELDS = {
    "atomic_multipoles_max_l": 1,
    "atomic_multipoles_smearing_width": 1.5,
    "field_feature_max_l": 1,
    "field_feature_widths": [1.5, 3.0],
    "field_feature_norms": [20.0, 20.0, 0.5, 0.5],
    "num_recursion_steps": 2,
    "kspace_cutoff_factor": 1.0,
    "include_electrostatic_self_interaction": True,
    "add_local_electron_energy": True,
}


def build_as(kind, **changes):
    def make(scale, shift, **settings):
        if kind is modules.AtomicDielectricMACE:
            return kind(**settings | {"atomic_energies": None})
        return kind(atomic_inter_scale=scale, atomic_inter_shift=shift, **settings)

    with mock.patch.object(modules, "ScaleShiftMACE", make):
        return build(**{"correlation": 2} | changes)


def polar(**changes):
    return build_as(extensions.PolarMACE, **changes)


def latent(les, **changes):
    small = {"max_ell": 1, "correlation": 1, "hidden": "2x0e+2x1o"}
    arguments = {"use_atomwise": False, "kappa_scale": 0.02, "alpha_scale": 0.03, "output_scale": 0.3} | les
    return build_as(extensions.MACELES, les_arguments=arguments, **small | changes)


def with_own_tables(model):
    """In place of those from `les`, which would be saved with the model."""
    model.les.fixed_charges.charge_dict = {1: 1, 8: -2, 14: 2.5}
    model.les.atomic_alpha.alpha_dict = {1: 3.0, 8: 6.0, 14: 20.0}
    return model


def build_published_polar():
    """With the settings of MACE-POLAR-1, and e3nn's gate."""
    with mock.patch.object(blocks, "GatedEquivariantBlock", lambda layout, **parts: nn.Gate(**parts)):
        return polar(
            first=NON_LINEAR,
            later=NON_LINEAR,
            use_agnostic_product=True,
            **POLAR_1_FIELDS,
            pair_repulsion=True,
        )


def in_single_precision(variant):
    def build_single():
        torch.set_default_dtype(torch.float32)
        model = variant()
        torch.set_default_dtype(torch.float64)
        return model.double()

    return build_single


FREE = {
    "polar_published": in_single_precision(build_published_polar),
    "polar_charges": lambda: polar(hidden="4x0e", heads=["pbe", "Default"], field_si=True),
    "polar_fields": lambda: polar(
        field_feature_max_l=1, field_feature_widths=[0.8, 1.1, 2.0], add_local_electron_energy=True, num_interactions=1
    ),
    "polar_dipoles": lambda: polar(
        first=DENSITY, later=DENSITY_RESIDUAL, hidden="2x0e+2x1o+2x2e", atomic_multipoles_max_l=1, field_si=True
    ),
    "polar_fixed": lambda: polar(num_recursion_steps=0, atomic_multipoles_max_l=1, add_local_electron_energy=True),
    "dielectric": lambda: build_as(
        modules.AtomicDielectricMACE,
        first=PLAIN,
        hidden="3x0e+3x1o+3x2e",
        MLP_irreps=o3.Irreps("3x0e+2x1o+2x2e"),
        num_interactions=3,
    ),
}
_INDUCED = {"use_induced_charge": True, "use_induced_dipole": True}
_TENSORS = {"use_quad": True, "use_anisotropic_polarizability": True, **_INDUCED}
LATENT = {
    "les_heads": lambda: latent(
        {"sigma": 0.8, "dl": 1.5, "remove_self_interaction": False, "epsilon_factor": 1.8}, heads=["pbe", "Default"]
    ),
    "les_induced": lambda: with_own_tables(
        latent(
            {"make_alpha_positive": True, "make_kappa_positive": True, **_INDUCED}
            | {"use_fixed_atomic_charges": True, "use_atomic_alpha": True},
            pair_repulsion=True,
        )
    ),
    "les_tensors": lambda: latent(
        {"use_dipole": True, "make_alpha_positive": True, "remove_self_interaction": False, **_TENSORS},
        hidden="2x0e+2x1o+2x2e",
        max_ell=2,
    ),
    "les_mixed": lambda: latent({"alpha_1o_nonlinear_readout": True, "alpha_irreps": "1o", **_TENSORS}),
}


def frames():
    """A crystal, an ion, and a slab."""
    crystal, molecule = structures()
    slab = Atoms(crystal.numbers, crystal.positions, cell=[(3.4, 0.2, 0), (0.6, 4.1, 0), (1, 0, 9.3)], pbc=(1, 1, 0))
    for atoms, charge, spin in ((crystal, 0, 1), (molecule, -1, 3), (slab, 1, 2)):
        atoms.info.update(charge=charge, spin=spin)
    return [crystal, molecule, slab]


def tame(model):
    """Keep the charges small, and the sums of the weights that restore the total charge away from zero."""
    for readout in [model.fukui_source_map, *(each.readout for each in model.field_dependent_charges_maps)]:
        readout.linear_2.weight.data *= 0.05
        readout.linear_2.bias.data[-2:] = 1
    for source in model.lr_source_maps:
        source.linear.weight.data *= 0.05


def results_of(name, model, atoms):
    kind = {"polar": "PolarMACE", "dielectric": "DipolePolarizabilityMACE", "les": "MACE"}[name.split("_")[0]]
    calculator = MACECalculator(models=model, device="cpu", default_dtype="float64", model_type=kind)
    outputs = {}
    hook = model.register_forward_hook(lambda _module, _inputs, output: outputs.update(output))
    calculator.compute_bec = kind == "MACE"
    calculator.calculate(atoms.copy())
    hook.remove()
    wanted = ["energy", "forces", "charges", "dipole", "polarizability", *["stress"] * bool(atoms.pbc.all())]
    results = {key: calculator.results[key] for key in wanted if key in calculator.results}
    if kind == "MACE":
        results["charges"] = outputs["latent_charges"].detach().numpy().ravel()
    # Upstream repeats a slab's charges for these too, and takes a dielectric crystal as a cluster.
    if kind == "MACE" and atoms.pbc.all() == atoms.pbc.any():
        results["born_effective_charges"] = calculator.results["bec"].reshape(len(atoms), -1, 3, 3).sum(axis=1)
    elif name == "dielectric" and not atoms.pbc.any():
        results["born_effective_charges"] = calculator.get_dielectric_derivatives(atoms)[0].transpose(1, 0, 2)
    return results


def write_variant(folder, name, variant):
    with contextlib.redirect_stdout(None):
        model = variant()
    # Two updates would blow up on a structure that is denser than the one they are scaled on.
    enliven(model, structures()[:1] if name == "polar_published" else structures()[1:], seed=3)
    if name.startswith("polar"):
        tame(model)
    if name == "polar_published":
        model.float()
    path = folder / f"{name}.model"
    torch.save(model, path)
    arrays = {}
    for index, atoms in enumerate(frames()):
        given = {"numbers": atoms.numbers, "positions": atoms.positions, "cell": atoms.cell.array, "pbc": atoms.pbc}
        given |= {} if name.startswith("les") else atoms.info
        arrays |= {
            f"{index}.{key}": value for key, value in (given | results_of(name, load(path).double(), atoms)).items()
        }
    np.savez_compressed(folder / f"{name}.npz", **arrays)
    if name.startswith("les"):
        path.with_suffix(".model.xz").write_bytes(lzma.compress(path.read_bytes()))
        path.unlink()


def main(folder, which="free"):
    torch.set_default_dtype(torch.float64)
    for name, variant in (LATENT if which == "les" else FREE).items():
        write_variant(Path(folder), name, variant)


if __name__ == "__main__":
    main(*sys.argv[1:])
