"""Allegro models written by the real nequip-allegro, with its results. They are generated once and cached."""

import functools
from pathlib import Path

import numpy as np
from nequip_fixtures import NAMES, PAIR_CUTOFFS, SCALED, ZBL, generate_models

OLD_RELEASES = {"0.7": ["nequip==0.14.0", "nequip-allegro==0.7.1"]}

BESSELS = {"_target_": "allegro.nn.TwoBodyBesselScalarEmbed", "num_bessels": 5, "polynomial_cutoff_p": 5}
SPLINES = {"_target_": "allegro.nn.TwoBodySplineScalarEmbed", "num_splines": 6, "spline_span": 4}
NETWORKS = "scalar_embed", "allegro", "readout"


def networks(setting, *values):
    return {f"{name}_mlp_{setting}": value for name, value in zip(NETWORKS, values, strict=True)}


SMALL = {
    "l_max": 1,
    "num_layers": 2,
    "num_scalar_features": 6,
    "num_tensor_features": 3,
    "radial_chemical_embed": BESSELS,
} | networks("hidden_layers_width", 7, 5, 4)
SHORT_RANGED = {"per_edge_type_cutoff": PAIR_CUTOFFS, "pair_potential": ZBL | {"polynomial_cutoff_p": 4}}

# The keys are those of nequip_fixtures.py.
PACKAGES = {
    "parity": {
        "settings": SMALL | SCALED | {"l_max": 2, "num_layers": 3, "parity": True},
        "export": True,
    },
    "degree-3": {
        "settings": SMALL
        | {"l_max": 3, "num_layers": 3, "parity": False, "tp_path_channel_coupling": False}
        | {"radial_chemical_embed": SPLINES, "per_type_energy_scales": 0.7, "per_type_energy_shifts": -3.0},
    },
    "one-layer": {
        "settings": SMALL
        | SHORT_RANGED
        | {"num_layers": 1, "radial_chemical_embed": BESSELS | {"bessel_trainable": True}}
        | {"radial_chemical_embed_dim": 10, "type_names": list(NAMES.values())}
        | networks("hidden_layers_depth", 2, 2, 2)
        | networks("nonlinearity", "gelu", "mish", "gelu"),
        "types": NAMES,
        "export": "from package",
    },
    "pair-cutoffs": {
        "settings": SMALL
        | SCALED
        | SHORT_RANGED
        | {"radial_chemical_embed": SPLINES, "tp_path_channel_coupling": False, "parity": False}
        | {"avg_num_neighbors": {"O": 9.0, "Hf": 14.0, "H": 5.0}, "allegro_mlp_hidden_layers_width": 40},
        "export": True,
    },
    "linear": {
        "settings": SMALL
        | {"weight_individual_irreps": False, "type_names": ["heavy", "light"], "radial_chemical_embed": SPLINES}
        | networks("hidden_layers_depth", 0, 0, 1)
        | {"readout_mlp_nonlinearity": None},
        "types": {"O": "light", "Hf": "heavy", "H": "light"},
    },
    "float32": {
        "settings": SMALL
        | {"model_dtype": "float32", "l_max": 2, "forward_normalize": False}
        | networks("nonlinearity", "tanh", "ssp", "silu"),
        "export": True,
    },
    # Like the published foundation models.
    "release-0.7": {
        "release": "0.7",
        "settings": SMALL | SCALED | {"per_edge_type_cutoff": PAIR_CUTOFFS, "pair_potential": ZBL, "l_max": 2},
    },
}
UNSUPPORTED = {
    "sigmoid": {"settings": SMALL | {"num_layers": 1, "allegro_mlp_nonlinearity": "sigmoid"}, "results": False},
}
VARIANTS = {
    name: variant | {"builder": "allegro.model:AllegroModel"} for name, variant in (PACKAGES | UNSUPPORTED).items()
}


@functools.cache
def generated_folder():
    return generate_models("allegro-models", VARIANTS, OLD_RELEASES, Path(__file__))


def package(variant):
    return generated_folder() / variant / "model.nequip.zip"


def export(variant):
    return generated_folder() / variant / "model.nequip.pth"


def upstream_results(variant):
    return np.load(generated_folder() / variant / "results.npz")
