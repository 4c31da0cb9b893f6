"""NequIP models written by the real nequip, with its results. They are generated once and cached."""

import functools
import json
import tempfile
from pathlib import Path

import ase.io
import numpy as np
from sevennet_fixtures import structures
from upstream import environments

GENERATOR = Path(__file__).parent / "upstream" / "generate_nequip.py"
OLD_RELEASES = {"0.14": ["nequip==0.14.0"], "0.6": ["nequip==0.6.2", "e3nn==0.4.4", "torch-runstats", "torch-ema"]}

SCALED = {
    "per_type_energy_scales": {"O": 0.6, "Hf": 1.1, "H": 0.8},
    "per_type_energy_shifts": {"O": -2043.7, "Hf": -9.9, "H": -13.6},
}
SMALL = {"num_layers": 2, "l_max": 1, "num_features": 3, "radial_mlp_width": 6}
ZBL = {"_target_": "nequip.nn.pair_potential.ZBL", "units": "metal", "chemical_species": ["O", "Hf", "H"]}
# The centre's type comes first, and a pair need not have one cutoff both ways.
PAIR_CUTOFFS = {"H": 1.95, "O": {"H": 3.0, "O": 3.5}}
NAMES = {"O": "oxide", "Hf": "metal", "H": "hydride"}

# "settings" go to nequip's model builder. "types" is the map from elements to type names that results are computed
# with, and that the training configuration states unless "stated" is false.
PACKAGES = {
    "parity": {"settings": SMALL | SCALED | {"num_layers": 4, "parity": True, "radial_mlp_depth": 2}},
    "degree-4": {
        "settings": SMALL
        | {"num_layers": 3, "l_max": 4, "parity": False, "num_features": [3, 2, 2, 1, 1], "type_embed_num_features": 5}
        | {"per_type_energy_scales": 0.7, "per_type_energy_shifts": -3.0},
    },
    "pair-cutoffs": {
        "settings": SMALL
        | SCALED
        | {
            "l_max": 2,
            "num_layers": 3,
            "parity": False,
            "per_edge_type_cutoff": PAIR_CUTOFFS,
            "pair_potential": ZBL | {"polynomial_cutoff_p": 4},
            "avg_num_neighbors": {"O": 9.0, "Hf": 14.0, "H": 5.0},
            "bessel_trainable": True,
            "num_bessels": 5,
        },
        "export": True,
    },
    "options": {
        "settings": SMALL
        | {
            "num_layers": 5,
            "num_features": 2,
            "radial_mlp_depth": 0,
            "learnable_shift": True,
            "convnet_resnet": True,
            "convnet_nonlinearity_scalars": {"e": "ssp", "o": "tanh"},
            "convnet_nonlinearity_gates": {"e": "tanh", "o": "abs"},
            "readout_mlp_hidden_layers_depth": 2,
            "readout_mlp_hidden_layers_width": 4,
            "readout_mlp_nonlinearity": "ssp",
        },
    },
    "float32": {
        "settings": SMALL
        | {"model_dtype": "float32", "type_names": list(NAMES.values()), "convnet_sc": False}
        | {"convnet_nonlinearity_scalars": {"e": "ssp", "o": "tanh"}}
        | {"readout_mlp_hidden_layers_depth": 1, "readout_mlp_nonlinearity": None},
        "types": NAMES,
        "export": "from package",
    },
    "kilocalories": {
        "settings": SMALL
        | {"type_names": ["1", "2", "3"], "pair_potential": ZBL | {"units": "real"}, "per_type_energy_shifts": -70.0},
        "types": {"O": "1", "Hf": "2", "H": "3"},
        "stated": False,
        "electronvolts": 14.399645 / 332.06371,
    },
    "shared-type": {
        "settings": SMALL | {"type_names": ["heavy", "light"]},
        "types": {"O": "light", "Hf": "heavy", "H": "light"},
    },
    # Like the published foundation models.
    "release-0.14": {
        "release": "0.14",
        "settings": SMALL | SCALED | {"parity": False, "per_edge_type_cutoff": PAIR_CUTOFFS, "pair_potential": ZBL},
    },
}
DEPLOYED = {
    "release-0.6": {
        "release": "0.6",
        "settings": {
            "model_builders": [
                *("SimpleIrrepsConfig", "EnergyModel", "PerSpeciesRescale", "PairPotentialTerm"),
                *("StressForceOutput", "RescaleEnergyEtc"),
            ],
            "num_layers": 3,
            "l_max": 2,
            "parity": False,
            "num_features": 3,
            "invariant_layers": 2,
            "invariant_neurons": 6,
            "nonlinearity_scalars": {"e": "ssp", "o": "tanh"},
            "per_species_rescale_scales": [0.6, 1.1, 0.8],
            "per_species_rescale_shifts": [-2043.7, -9.9, -13.6],
            "global_rescale_scale": 1.7,
            "pair_style": "ZBL",
            "units": "metal",
        },
    },
}
ONE_LAYER = SMALL | {"num_layers": 1}
UNSUPPORTED = {
    "norm": {"settings": ONE_LAYER | {"convnet_nonlinearity_type": "norm"}},
    "lennard-jones": {
        "settings": ONE_LAYER
        | {"pair_potential": {"_target_": "nequip.nn.pair_potential.LennardJones", "lj_sigma": 1.0, "lj_epsilon": 0.1}}
    },
    "gelu": {"settings": ONE_LAYER | {"readout_mlp_hidden_layers_depth": 1, "readout_mlp_nonlinearity": "gelu"}},
}
VARIANTS = PACKAGES | DEPLOYED | {name: variant | {"results": False} for name, variant in UNSUPPORTED.items()}


def generate_models(name, variants, old_releases, *recipe):
    """Has a folder for each variant."""

    def generate(folder):
        ase.io.write(folder / "structures.traj", structures())
        (folder / "variants.json").write_text(json.dumps(variants))
        with tempfile.TemporaryDirectory() as releases:
            for release, packages in old_releases.items():
                options = "--no-deps", "--no-compile", "--target", Path(releases) / release
                environments.run("sevenn", "-m", "pip", "install", *options, *packages)
            environments.run("sevenn", GENERATOR, folder, releases)

    recipe = [*recipe, GENERATOR, GENERATOR.with_name("e3nn_weights.py"), Path(__file__)]
    recipe.append(Path(__file__).with_name("sevennet_fixtures.py"))
    return environments.cached(name, "sevenn", recipe, generate)


@functools.cache
def generated_folder():
    return generate_models("nequip-models", VARIANTS, OLD_RELEASES)


def package(variant):
    return generated_folder() / variant / "model.nequip.zip"


def export(variant):
    return generated_folder() / variant / ("deployed.pth" if variant in DEPLOYED else "model.nequip.pth")


def upstream_results(variant):
    return np.load(generated_folder() / variant / "results.npz")
