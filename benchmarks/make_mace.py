"""Write a model of MACE-MPA-0's or MH-1's size with seeded weights, for timing. Runs where mace-torch is installed."""

import argparse
import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch
from ase import Atoms
from ase.data import atomic_numbers
from mace import modules  # before e3nn, whose import it makes work on recent torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "support" / "upstream"))


def perovskite(elements: list[int]) -> Atoms:
    """Rattled SrTiO3's sites, filled from the three lightest elements if the model lacks its own."""
    oxygen, titanium, strontium = (8, 22, 38) if {8, 22, 38} <= set(elements) else np.resize(elements, 3)
    sites = [(0, 0, 0), (0.5, 0.5, 0.5), (0.5, 0.5, 0), (0.5, 0, 0.5), (0, 0.5, 0.5)]
    atoms = Atoms([strontium, titanium, oxygen, oxygen, oxygen], scaled_positions=sites, cell=[3.905] * 3, pbc=True)
    atoms = atoms.repeat((2, 2, 1))
    atoms.rattle(0.1, seed=0)
    return atoms


def with_electrostatics(kind: str, **settings):
    """The first needs the package les, and the second graph-longrange. That one has MACE-POLAR-1's fields."""
    from generate_mace_electric import POLAR_1_FIELDS
    from mace.modules import extensions

    if kind == "les":
        return extensions.MACELES(les_arguments={"use_atomwise": False}, **settings)
    return extensions.PolarMACE(**POLAR_1_FIELDS, **settings)


def main() -> None:
    from e3nn import o3
    from mace_weights import enliven, set_force_scale

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the *.model file to write")
    parser.add_argument("--elements", nargs="+", default=["O", "Ti", "Sr"], metavar="SYMBOL", help="or all, for 89")
    parser.add_argument("--large", action="store_true", help="MH-1's blocks and widths")
    parser.add_argument("--electrostatics", choices=["les", "polar"], help="MACELES or PolarMACE")
    arguments = parser.parse_args()
    if arguments.elements == ["all"]:
        elements = [*range(1, 84), *range(89, 95)]  # those of the Materials Project
    else:
        elements = sorted({atomic_numbers[symbol] for symbol in arguments.elements})
    torch.set_default_dtype(torch.float64)
    layers = {
        "interaction_cls_first": modules.RealAgnosticDensityInteractionBlock,
        "interaction_cls": modules.RealAgnosticDensityResidualInteractionBlock,
        "hidden_irreps": o3.Irreps("128x0e+128x1o"),
    }
    if arguments.large:
        layers = {
            "interaction_cls_first": modules.RealAgnosticResidualNonLinearInteractionBlock,
            "interaction_cls": modules.RealAgnosticResidualNonLinearInteractionBlock,
            "hidden_irreps": o3.Irreps("512x0e+512x1o"),
            "edge_irreps": o3.Irreps("128x0e+128x1o"),
            "use_edge_irreps_first": True,
            "use_agnostic_product": True,
            "apply_cutoff": False,
            "radial_MLP": [128, 128, 128],
        }
    kind = arguments.electrostatics
    model = (partial(with_electrostatics, kind) if kind else modules.ScaleShiftMACE)(
        **layers,
        r_max=6.0,
        num_bessel=10,
        num_polynomial_cutoff=5,
        max_ell=3,
        num_interactions=2,
        num_elements=len(elements),
        MLP_irreps=o3.Irreps("16x0e"),
        atomic_energies=-np.sqrt(elements),
        avg_num_neighbors=62.0,
        atomic_numbers=elements,
        correlation=3,
        gate=torch.nn.functional.silu,
        pair_repulsion=True,
        distance_transform="Agnesi",
        use_reduced_cg=False,
        atomic_inter_scale=1.0,
        atomic_inter_shift=0.0,
    )
    atoms = perovskite(elements)
    enliven(model, [atoms], seed=0)
    if kind == "polar":
        from generate_mace_electric import tame

        tame(model)
    set_force_scale(model, atoms, 1.0)
    torch.save(model, arguments.output)


if __name__ == "__main__":
    main()
