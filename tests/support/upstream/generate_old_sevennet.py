"""Writes a checkpoint and an export with sevenn 0.9 and e3nn 0.4, and what the export computes.

generate_old_sevennet.py PACKAGES FOLDER STRUCTURES

Such an export starts from positions and ends with forces. Its paths are in another order, some with the other sign.
"""

import copy
import sys
import warnings
from pathlib import Path

import ase.io
import numpy as np
import torch
from ase.neighborlist import neighbor_list

TYPES = {8: 0, 72: 1, 1: 2}
SETTINGS = {
    "version": "0.9.3",
    "_model_type": "E3_equivariant_model",
    "dtype": "single",
    "_type_map": TYPES,
    "_number_of_species": len(TYPES),
    "cutoff": 4.0,
    "cutoff_function": {"cutoff_function_name": "XPLOR", "cutoff_on": 3.1},
    "channel": 3,
    "lmax": 2,
    "num_convolution_layer": 4,
    "weight_nn_hidden_neurons": [6],
    "conv_denominator": 0.7,
    "use_species_wise_shift_scale": True,
    "shift": [0.3, -0.8, 0.5],
    "scale": [0.6, 1.0, 0.8],
    "is_train_stress": True,
    "_is_trace_stress": True,
}


def compute(export, structure):
    receivers, senders, shifts = neighbor_list("ijS", structure, SETTINGS["cutoff"])
    floats = {
        "pos": structure.positions,
        "cell_lattice_vectors": structure.cell.array,
        "pbc_shift": shifts,
        "cell_volume": structure.get_volume(),
    }
    integers = {
        "x": [TYPES[number] for number in structure.numbers],
        "edge_index": np.stack([receivers, senders]),
        "batch": [0] * len(structure),
    }
    data = {key: torch.tensor(item, dtype=torch.float32) for key, item in floats.items()}
    data["pos"].requires_grad_()
    data = export(data | {key: torch.tensor(item) for key, item in integers.items()})
    results = {
        "energy": data["inferred_total_energy"],
        "energies": data["atomic_energy"].ravel(),
        "forces": data["inferred_force"],
        "stress": -data["inferred_stress"][[0, 1, 2, 4, 5, 3]],
    }
    return {name: result.detach().numpy() for name, result in results.items()}


def main(packages, folder, structures):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.serialization.add_safe_globals([slice])  # which e3nn 0.4 keeps in its table of constants
    sys.path.insert(0, packages)
    from sevenn._const import DEFAULT_E3_EQUIVARIANT_MODEL_CONFIG
    from sevenn.model_build import build_E3_equivariant_model
    from sevenn.scripts.deploy import deploy

    torch.manual_seed(1)
    folder = Path(folder)
    folder.mkdir()
    configuration = DEFAULT_E3_EQUIVARIANT_MODEL_CONFIG | SETTINGS
    state = build_E3_equivariant_model(copy.deepcopy(configuration)).state_dict()
    torch.save({"config": configuration, "model_state_dict": state}, folder / "checkpoint.pth")
    deploy(state, configuration, str(folder / "deployed_serial.pt"))
    export = torch.jit.load(folder / "deployed_serial.pt")
    results = {}
    with torch.jit.optimized_execution(False):
        for index, structure in enumerate(ase.io.read(structures, ":")):
            results |= {f"{name} {index}": result for name, result in compute(export, structure).items()}
    np.savez(folder / "results-None.npz", **results)


if __name__ == "__main__":
    main(*sys.argv[1:])
