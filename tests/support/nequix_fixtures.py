"""Nequix models written by the real nequix, with its results. They are generated once and cached."""

import functools
import json
import sys
from pathlib import Path

import ase.io
import numpy as np
import pytest
from sevennet_fixtures import structures
from upstream import environments

GENERATOR = Path(__file__).parent / "upstream" / "generate_nequix.py"

BASE = {
    "atomic_numbers": [1, 8, 72],
    "atom_energies": {"1": 5.0, "8": 6.0, "72": 7.0},  # not those among the weights, which upstream uses
    "cutoff": 4.0,
    "hidden_irreps": "6x0e + 4x1o + 3x2e + 2x3o",
    "lmax": 3,
    "n_layers": 3,
    "radial_basis_size": 8,
    "radial_mlp_size": 6,
    "radial_mlp_layers": 2,
    "radial_polynomial_p": 6.0,
    "mlp_init_scale": 4.0,
    "index_weights": False,
    "layer_norm": True,
    "shift": -0.3,
    "scale": 0.8,
    "avg_n_neighbors": 12.0,
}
VARIANTS = {
    "like-published": BASE,
    "no-norm": BASE
    | {"layer_norm": False, "index_weights": True, "hidden_irreps": "5x0e+3x1o", "lmax": 2, "n_layers": 4}
    | {"atomic_numbers": [72, 1, 8], "radial_mlp_layers": 1, "radial_polynomial_p": 2.5, "radial_basis_size": 5},
    "degree-4": BASE
    | {"index_weights": True, "hidden_irreps": "19x0e + 2x2e + 4e", "lmax": 4, "radial_mlp_layers": 0, "cutoff": 4.5},
    "one-layer": BASE | {"n_layers": 1, "lmax": 1, "hidden_irreps": "4x0e + 4x1e", "radial_mlp_layers": 3},
}


@functools.cache
def generated_folder():
    if sys.version_info < (3, 11):
        pytest.skip("the pinned JAX needs Python 3.11")

    def generate(folder):
        ase.io.write(folder / "structures.traj", structures())
        (folder / "variants.json").write_text(json.dumps(VARIANTS))
        environments.run("nequix", GENERATOR, folder)

    recipe = [GENERATOR, Path(__file__), Path(__file__).with_name("sevennet_fixtures.py")]
    return environments.cached("nequix-models", "nequix", recipe, generate)


def model(variant):
    return generated_folder() / f"{variant}.nqx"


def upstream_results(variant):
    return np.load(generated_folder() / f"{variant}.npz")
