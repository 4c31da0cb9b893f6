"""Write small MACE models with cuEquivariance's layers, and their results.

Runs in MACE's environment, and needs cuequivariance-torch in the subfolder `packages`.
"""

import sys
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(sys.argv[1], "packages")))  # before MACE looks for it

import torch
from generate_mace import DENSITY_RESIDUAL, NON_LINEAR, PLAIN, build, load, structures, write_results
from mace.modules import wrapper_ops
from mace_weights import enliven


def config(layout="ir_mul", **choices):
    return wrapper_ops.CuEquivarianceConfig(True, layout, group="O3_e3nn", **choices or {"optimize_all": True})


def build_fused():
    """As training on a GPU saves it. The descriptor is the same, but here cuEquivariance runs it without its kernel."""

    def fuse(layer, polynomial):
        with mock.patch.object(layer, "method", "uniform_1d"):
            return wrapper_ops.CueqConvFusionWrapper(layer, polynomial)

    with mock.patch.object(wrapper_ops, "with_cueq_conv_fusion", fuse):
        fused = config(optimize_all=True, conv_fusion=True)
        return build(NON_LINEAR, NON_LINEAR, cueq_config=fused, use_reduced_cg=True, correlation=2, apply_cutoff=False)


VARIANTS = {
    "cueq": lambda: build(PLAIN, DENSITY_RESIDUAL, cueq_config=config()),
    "cueq_fused": build_fused,
    "cueq_partly": lambda: build(
        cueq_config=config("mul_ir", optimize_linear=True, optimize_symmetric=True), max_ell=1, correlation=2
    ),
}


def main(folder):
    torch.set_default_dtype(torch.float64)
    for name, variant in VARIANTS.items():
        model = variant()
        enliven(model, structures(), seed=2)
        torch.save(model, folder / f"{name}.model")
        write_results(folder / f"{name}.Default.traj", load(folder / f"{name}.model"), "Default")
    scrambled = build(cueq_config=config(optimize_linear=True), max_ell=1, correlation=1, num_interactions=1)
    torch.save(scrambled, folder / "cueq_scrambled.model")


if __name__ == "__main__":
    # The search for the best order of each product takes minutes, and changes no result.
    with mock.patch("opt_einsum_fx.optimize_einsums_full", lambda model, example_inputs: model):
        main(Path(sys.argv[1]))
