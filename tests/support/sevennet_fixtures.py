"""SevenNet models written by the real sevenn, with its results. They are generated once and cached."""

import functools
import json
import tempfile
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms
from upstream import environments

GENERATOR = Path(__file__).parent / "upstream" / "generate_sevennet.py"
OLD_GENERATOR = GENERATOR.with_name("generate_old_sevennet.py")
OLD_PACKAGES = ["sevenn==0.9.3.post1", "e3nn==0.4.4"]
XPLOR = {"cutoff_function_name": "XPLOR", "cutoff_on": 3.1}
LIKE_SEVENNET_0 = {
    "is_parity": False,
    "lmax": 2,
    "irreps_manual": ["6x0e", "6x0e+4x1e+2x2e", "5x0e+3x1e+2x2e", "6x0e"],
    "cutoff_function": XPLOR,
    "self_connection_type": "linear",
}
TWO_LAYERS = {"num_convolution_layer": 2}
OMNI_HEADS = [
    *("omat24", "mpa", "omol25_low", "omol25_high", "matpes_pbe", "matpes_r2scan", "mp_r2scan"),
    *("oc20", "oc22", "spice", "qcml", "odac23", "pet_mad"),
]


def with_heads(*heads):
    """The settings that MF-ompa and Omni share."""
    return {
        "lmax": 3,
        "cutoff_function": XPLOR,
        "use_modality": True,
        "_modal_map": {head: index for index, head in enumerate(heads)},
        "_number_of_modalities": len(heads),
        "use_modal_self_inter_intro": True,
        "use_modal_self_inter_outro": True,
        "use_modal_output_block": True,
        "use_modal_wise_shift": True,
        "use_modal_wise_scale": False,
        "shift": 0.0,
    }


# "settings" go into sevenn's configuration. The export is of the last head.
GENERATED = {
    "like-sevennet-0": {"settings": LIKE_SEVENNET_0},
    "old-layout": {"settings": LIKE_SEVENNET_0 | {"_normalize_sph": False}, "layout": "old"},
    # sevenn's defaults: parity, a polynomial cutoff, and a self-connection for each element.
    "parity": {"settings": {"num_convolution_layer": 4, "channel": 3, "shift": 0.0, "scale": 1.0}},
    "degree-3": {
        "settings": {
            "is_parity": False,
            "lmax": 3,
            "irreps_manual": ["2x0e", "3x0e+3x1e+2x2e+1x3e", "3x0e+4x1e+4x2e+3x3e", "4x0e"],
            "cutoff_function": {"cutoff_function_name": "poly_cut", "poly_cut_p_value": 5},
            "self_connection_type": ["linear", "nequip", "linear"],
        },
    },
    "biases": {
        "settings": {
            "use_bias_in_linear": True,
            "lmax_edge": 2,
            "act_radial": "ssp",
            "act_scalar": {"e": "ssp", "o": "abs"},
            "weight_nn_hidden_neurons": [16, 4],
            "radial_basis": {"radial_basis_name": "bessel", "bessel_basis_num": 4, "trainable_coeff": False},
            # Nothing can reach the first layer's 0o and 1e.
            "irreps_manual": ["3x0e", "4x0e+2x0o+2x1o+3x1e", "2x0o+3x0e+2x1o+2x1e", "3x0e+2x1o", "5x0e"],
            "num_convolution_layer": 4,
        },
    },
    "relu-readout": {
        "settings": TWO_LAYERS
        | {"readout_as_fcn": True, "readout_fcn_hidden_neurons": [7, 5], "act_radial": "sigmoid"},
        "parallel": True,
    },
    "whole-table": {
        "settings": TWO_LAYERS
        | {"readout_as_fcn": True, "readout_fcn_activation": "tanh", "weight_nn_hidden_neurons": []},
        "elements": list(range(119)),
    },
    "fidelities": {
        "settings": TWO_LAYERS
        | {
            "use_modality": True,
            "_modal_map": {"r2scan": 0, "pbe": 1},
            "_number_of_modalities": 2,
            "use_modal_node_embedding": True,
            "use_modal_self_inter_intro": True,
            "use_modal_self_inter_outro": True,
            "use_modal_output_block": True,
            "use_modal_wise_shift": True,
            "use_modal_wise_scale": True,
            "shift": 0.0,
            "scale": 1.0,
        },
        "heads": ["r2scan", "pbe"],
    },
    # sevenn's preset for MF-ompa, with few channels.
    "like-mf-ompa": {
        "settings": with_heads("omat24", "mp r2scan", "mpa")
        | {
            "num_convolution_layer": 5,
            "irreps_manual": [
                "3x0e",
                "3x0e+2x1o+1x2e+1x3o",
                "3x0e+2x1o+2x1e+1x2o+1x2e+1x3o+1x3e",
                "3x0o+3x0e+2x1o+2x1e+1x2o+1x2e+1x3o+1x3e",
                "3x0e+2x1o+1x2e+1x3o",
                "3x0e",
            ],
        },
        "heads": ["mp r2scan"],
        "export": False,
    },
    # Omni-i12's settings on Matbench Discovery, with few channels, and two of its ten alike inner layers.
    "like-omni": {
        "settings": with_heads(*OMNI_HEADS)
        | {"num_convolution_layer": 4, "irreps_manual": ["3x0e", *["3x0e+2x1o+2x2e+1x3o"] * 3, "3x0e"]},
        "heads": ["matpes_r2scan"],
        "export": False,
    },
    "accelerated": {"settings": LIKE_SEVENNET_0, "layout": "accelerated", "export": False},
}
PUBLISHED = {
    "7net-0": {"published": "7net-0"},
    "7net-0_22may2024": {"published": "7net-0_22may2024", "export": False},
    "7net-l3i5": {"published": "7net-l3i5", "export": False},
    "7net-mf-0": {"published": "7net-mf-0", "heads": ["R2SCAN", "PBE"], "export": False},
}
UNSUPPORTED = {"elu-radial": {"settings": {"num_convolution_layer": 1, "act_radial": "elu"}}}
# As in exports from 2023, the last layer has tensors that the readout ignores.
UNREAD = {"unread": {"settings": TWO_LAYERS | {"lmax": 2, "irreps_manual": ["3x0e", *["3x0e+2x1o+1x2e"] * 2]}}}
VARIANTS = GENERATED | PUBLISHED | UNSUPPORTED | UNREAD


def structures():
    """A skewed crystal that is thinner than the cutoff, and a cluster with a lone atom."""
    random = np.random.default_rng(7)
    grid = np.indices((2, 2, 2)).reshape(3, -1).T
    cell = [[4.3, 0.2, 0.0], [0.9, 4.5, 0.3], [-0.4, 0.6, 3.8]]
    crystal = Atoms("HfOHOOHfOH", scaled_positions=grid / 2 + random.normal(0, 0.04, (8, 3)), cell=cell, pbc=True)
    positions = np.vstack([1.9 * grid[:5] + random.normal(0, 0.15, (5, 3)), [9.0, 9.0, 9.0]])
    return [crystal, Atoms("OHfHOHO", positions, cell=[18, 18, 18], pbc=True)]


@functools.cache
def generated_folder():
    """Has a folder for each variant."""

    def generate(folder):
        ase.io.write(folder / "structures.traj", structures())
        (folder / "variants.json").write_text(json.dumps(VARIANTS))
        environments.run("sevenn", GENERATOR, folder, folder / "structures.traj", folder / "variants.json")
        _generate_with_old_packages(folder / "sevenn-0.9", folder / "structures.traj")

    recipe = [GENERATOR, OLD_GENERATOR, GENERATOR.with_name("e3nn_weights.py"), Path(__file__)]
    return environments.cached("sevennet-models", "sevenn", recipe, generate)


def _generate_with_old_packages(folder, structures):
    """They go in front of the environment's own, which spares a second torch."""
    with tempfile.TemporaryDirectory() as packages:
        environments.run("sevenn", "-m", "pip", "install", "--no-deps", "--target", packages, *OLD_PACKAGES)
        environments.run("sevenn", OLD_GENERATOR, packages, folder, structures)


def checkpoint(variant):
    return generated_folder() / variant / "checkpoint.pth"


def export(variant):
    return generated_folder() / variant / "deployed_serial.pt"


def upstream_results(variant, head=None):
    return np.load(generated_folder() / variant / f"results-{head}.npz")
