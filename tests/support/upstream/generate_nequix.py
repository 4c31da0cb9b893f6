"""Writes small seeded Nequix models with nequix itself, and its results in float64.

generate_nequix.py FOLDER

FOLDER has variants.json and structures.traj, and gets VARIANT.nqx and VARIANT.npz.
"""

import inspect
import json
import os
import sys
from pathlib import Path

os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"  # each function runs once

import ase.io
import equinox as eqx
import jax
import jraph
import numpy as np
from ase.stress import full_3x3_to_voigt_6_stress
from nequix.data import atomic_numbers_to_indices, dict_to_graphstuple, preprocess_graph
from nequix.model import Nequix, NequixConvolution, save_model

jax.config.update("jax_enable_x64", True)


def seeded_model(config):
    """Its weights are float32, and large enough that every one matters."""
    random = np.random.default_rng(0)

    def fill(path, leaf):
        name, values = jax.tree_util.keystr(path), random.normal(size=leaf.shape)
        if "affine_weight" in name:
            values = 2 + 0.4 * values
        elif "radial_mlp" in name:
            values *= 2.5 / np.sqrt(leaf.shape[0])
        # With no norm, the features would fade from layer to layer.
        return (values * (1 if config["layer_norm"] else 1.35)).astype(np.float32)

    # Upstream's own initialisation would compile a kernel for each shape.
    keywords = {key: config[key] for key in inspect.signature(Nequix).parameters if key in config}
    keywords |= {"n_species": len(config["atomic_numbers"]), "atom_energies": None}
    return jax.tree_util.tree_map_with_path(fill, eqx.filter_eval_shape(Nequix, jax.random.key(0), **keywords))


def batch_of(structures, config):
    graphs = []
    for atoms in structures:
        graph = preprocess_graph(atoms, atomic_numbers_to_indices(config["atomic_numbers"]), config["cutoff"], False)
        graphs.append(dict_to_graphstuple(graph | {"positions": atoms.positions, "cell": atoms.cell.array}))
    batch = jraph.batch_np(graphs)
    return jraph.pad_with_graphs(batch, batch.n_node.sum() + 1, batch.n_edge.sum() + 1, len(graphs) + 1)


@eqx.filter_jit
def evaluate(model, batch, vectors):
    """Upstream returns neither the atoms' energies nor the layers' features, so a second pass notes them."""
    results, features, convolve = model(batch), [], NequixConvolution.__call__

    def noting(*arguments):
        features.append(convolve(*arguments))
        return features[-1]

    NequixConvolution.__call__ = noting
    energies = model.node_energies(vectors, batch.nodes["species"], batch.senders, batch.receivers)
    NequixConvolution.__call__ = convolve
    return *results, energies[:, 0], jax.numpy.hstack([layer.array for layer in features])


def results_of(model, structures, config):
    batch = batch_of(structures, config)
    positions, cells = batch.nodes["positions"], batch.globals["cell"].repeat(batch.n_edge, axis=0)
    vectors = positions[batch.senders] - positions[batch.receivers] + (batch.edges["shifts"][:, None] @ cells)[:, 0]
    in_double = jax.tree.map(lambda leaf: leaf.astype(np.float64), model)
    energy, forces, stress, energies, features = map(np.array, evaluate(in_double, batch, vectors))
    results = {}
    for index, rows in enumerate(np.split(np.arange(len(positions)), np.cumsum(batch.n_node))[: len(structures)]):
        found = {"energy": energy[index], "stress": full_3x3_to_voigt_6_stress(stress[index])}
        found |= {"forces": forces[rows], "energies": energies[rows], "features": features[rows]}
        results |= {f"{name} {index}": value for name, value in found.items()}
    return results


def main(folder):
    structures = ase.io.read(folder / "structures.traj", ":")
    for name, config in json.loads((folder / "variants.json").read_text()).items():
        model = seeded_model(config)
        save_model(folder / f"{name}.nqx", model, config)
        np.savez(folder / f"{name}.npz", **results_of(model, structures, config))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
