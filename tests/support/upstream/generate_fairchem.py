"""Write small UMA and eSEN checkpoints, and fairchem's results for them in float64.

Runs in fairchem's environment, on a folder. What it writes is kept in tests/data/fairchem, which spares every test run
that install. tests/long makes them again, and compares. The options start from those of the released models, in
configs/uma/training_release of fairchem's repository.

Given a file and a number of experts in place of the folder, it writes one model of UMA-S's size, for benchmarks/uma.py.
"""

import json
import lzma
import sys
import tempfile
from copy import deepcopy
from pathlib import Path

import hydra
import numpy as np
import torch
from ase import Atoms
from ase.build import bulk, molecule
from fairchem.core import FAIRChemCalculator
from fairchem.core.units.mlip_unit import load_predict_unit
from fairchem.core.units.mlip_unit.api.inference import InferenceSettings, MLIPInferenceCheckpoint
from omegaconf import OmegaConf

MODULES = "fairchem.core.models.uma"
EFS_HEAD = f"{MODULES}.escn_md.MLP_EFS_Head"
DATASETS = ["oc20", "omol", "omat", "odac", "omc"]
MAPPING = {"omol": "omol", "omat": "omat", "oc20_subset": "oc20", "oc20": "oc20"}

WITHOUT_EXPERTS = {
    "model": f"{MODULES}.escn_md.eSCNMDBackbone",
    "max_num_elements": 100,
    "sphere_channels": 128,
    "lmax": 2,
    "mmax": 2,
    "otf_graph": False,
    "max_neighbors": 300,
    "use_pbc": True,
    "use_pbc_single": True,
    "cutoff": 6,
    "edge_channels": 128,
    "distance_function": "gaussian",
    "num_distance_basis": 64,
    "regress_forces": True,
    "regress_stress": True,
    "direct_forces": False,
    "num_layers": 4,
    "hidden_channels": 128,
    "norm_type": "rms_norm_sh",
    "act_type": "gate",
    "ff_type": "spectral",
    "chg_spin_emb_type": "rand_emb",
    "cs_emb_grad": True,
}
EXPERTS = {
    "model": f"{MODULES}.escn_moe.eSCNMDMoeBackbone",
    "moe_dropout": 0.05,
    "moe_layer_type": "pytorch",
    "num_experts": 32,
    "use_composition_embedding": True,
    "use_global_embedding": False,
}
UMA_S = WITHOUT_EXPERTS | EXPERTS | {"dataset_list": DATASETS, "model_version": 1.1}
UMA_M = UMA_S | {"lmax": 4, "num_distance_basis": 128, "num_layers": 10}

SHARED_HEAD = {
    "module": f"{MODULES}.escn_moe.DatasetSpecificSingleHeadWrapper",
    "head_cls": EFS_HEAD,
    "head_kwargs": {"wrap_property": False},
    "dataset_names": DATASETS,
}
HEAD_BY_DATASET = {
    "module": f"{MODULES}.escn_moe.DatasetSpecificMoEWrapper",
    "head_cls": EFS_HEAD,
    "head_kwargs": {"wrap_property": False},
    "dataset_mapping": MAPPING,
}
PLAIN_HEAD = {"module": EFS_HEAD}

SMALL = {"max_num_elements": 40, "sphere_channels": 6, "hidden_channels": 5, "edge_channels": 7, "num_layers": 2}
FEW = SMALL | {"num_experts": 3}
MAPPED = WITHOUT_EXPERTS | EXPERTS | FEW | {"dataset_mapping": MAPPING}
ESEN = WITHOUT_EXPERTS | SMALL | {"use_dataset_embedding": False, "cutoff": 4.5, "num_distance_basis": 20}

# The backbone, the head, the tasks, and the model's other options.
VARIANTS = {
    "uma_s_1p1": (UMA_S | FEW | {"num_layers": 4}, SHARED_HEAD, ["omat", "omol"], {}),
    "uma_m_1p1": (UMA_M | FEW | {"num_layers": 3, "cutoff": 4.5}, SHARED_HEAD, ["omat"], {}),
    "uma_s_1p2": (
        MAPPED | {"charge_balanced_channels": [0, 1, 2]},
        HEAD_BY_DATASET,
        ["omol", "oc20_subset", "omat"],
        {"model_id": "UMA-S-1.2", "supports_single_atoms": True},
    ),
    "some_experts": (
        MAPPED
        | {"charge_balanced_channels": [1], "spin_balanced_channels": [5, 4], "cutoff": 4.5}
        | {"layers_moe": [1], "moe_type": "so2m0", "use_composition_embedding": False},
        HEAD_BY_DATASET,
        ["omol"],
        {"model_id": "UMA-S-1.2.1"},
    ),
    "fine_tuned": (UMA_S | FEW | {"lmax": 3, "mmax": 1, "cutoff": 4.5}, PLAIN_HEAD, ["omc"], {}),
    "esen": (ESEN | {"regress_stress": False}, PLAIN_HEAD, ["omol"], {}),
    "esen_wide": (ESEN | {"sphere_channels": 36, "hidden_channels": 34, "num_layers": 1}, PLAIN_HEAD, ["oc25"], {}),
    "esen_l1": (ESEN | {"lmax": 1, "mmax": 1, "norm_type": "layer_norm"}, PLAIN_HEAD, ["omol"], {}),
    "esen_m0": (ESEN | {"mmax": 0, "chg_spin_emb_type": "pos_emb"}, PLAIN_HEAD, ["omol"], {}),
    "esen_l4_m4": (ESEN | {"lmax": 4, "mmax": 4, "norm_type": "layer_norm_sh"}, PLAIN_HEAD, ["odac"], {}),
    "one_expert": (UMA_S | SMALL | {"num_experts": 1, "lmax": 1, "mmax": 1, "cutoff": 4.5}, SHARED_HEAD, ["oc20"], {}),
}


def task_configs(datasets, is_prefixed, with_stress, random):
    for dataset in datasets:
        normalizer = {
            "_target_": "fairchem.core.modules.normalization.normalizer.Normalizer",
            "mean": 0.0,
            "rmsd": round(random.uniform(1, 2), 3),
        }
        references = {
            "_target_": "fairchem.core.modules.normalization.element_references.ElementReferences",
            "element_references": {"_target_": "torch.DoubleTensor", "_args_": [random.uniform(-9, 0, 100).tolist()]},
        }
        for name, shape in [("energy", [1]), ("forces", [3]), *[("stress", [1, 9])] * with_stress]:
            yield {
                "_target_": "fairchem.core.units.mlip_unit.mlip_unit.Task",
                "name": f"{dataset}_{name}" if is_prefixed else name,
                "level": "atom" if name == "forces" else "system",
                "property": name,
                "out_spec": {"dim": shape, "dtype": "float32"},
                "datasets": [dataset],
                "normalizer": normalizer,
                "metrics": ["mae"],
                **({"element_references": references} if name == "energy" else {}),
            }


def enliven(model, random):
    """A new model's element embeddings, gains and biases are too plain to show a fault. Short numbers compress well."""
    for name, parameter in model.named_parameters():
        values = random.normal(size=parameter.shape)
        if name.endswith("bias"):
            values *= 0.3
        elif "affine_weight" in name or (parameter.ndim == 1 and name.endswith("weight")):
            values = 1 + 0.3 * values
        elif not any(word in name for word in ("_embedding.weight", "_emb.", "_emb_dict", ".W")):
            values *= (2 if "routing" in name else 1) / np.sqrt(parameter.shape[-1])
        parameter.data = torch.tensor(np.round(128 * values) / 128, dtype=torch.float32)


def write_checkpoint(path, backbone, head, datasets, options, seed=0):
    random = np.random.default_rng(seed)
    config = {
        "_target_": "fairchem.core.models.base.HydraModel",
        "backbone": backbone,
        "heads": {"energyandforcehead": head},
        "pass_through_head_outputs": True,
        **options,
    }
    model = hydra.utils.instantiate(deepcopy(config))
    enliven(model, random)
    averaged = torch.optim.swa_utils.AveragedModel(model).state_dict()
    unused = {name: torch.zeros_like(tensor) for name, tensor in model.state_dict().items()}
    tasks = list(task_configs(datasets, head is not PLAIN_HEAD, backbone["regress_stress"], random))
    torch.save(MLIPInferenceCheckpoint(config, unused, averaged, OmegaConf.create(tasks) if seed % 2 else tasks), path)


def structures(dataset, takes_lone_atoms):
    crystal = bulk("MgO", "rocksalt", a=4.6).repeat((2, 1, 1))
    crystal.numbers[2] = 38
    swapped = crystal.copy()
    swapped.numbers[0] = 8
    slab = Atoms("SiOH", [[0, 0, 0], [1.1, 1.2, 0.7], [1.3, 1.4, 1.7]], cell=[3.4, 3.9, 20], pbc=[True, True, False])
    ethanol = molecule("CH3CH2OH")
    for seed, atoms in enumerate([crystal, swapped, slab, ethanol]):
        atoms.rattle(0.1, seed=seed)
    # Edges along the polar axis, either way, and across it.
    upright = Atoms("COH2", [[0, 0, 0], [0, 1.2, 0], [1, 0, 0], [0, 0, -1.1]])
    ion = ethanol.copy()
    ion.info = {"charge": -1, "spin": 2}
    if dataset == "omol":
        slab.info["spin"] = 2
    return [crystal, swapped, slab, ethanol, upright, ion, *[Atoms("Ne")] * takes_lone_atoms]


def record(path, datasets, takes_lone_atoms):
    unit = load_predict_unit(str(path), InferenceSettings(base_precision_dtype=torch.float64), device="cpu")
    for dataset in datasets:
        calculator = FAIRChemCalculator(unit, task_name=dataset)
        for atoms in structures(dataset, takes_lone_atoms):
            given = {key: getattr(atoms, key).tolist() for key in ("numbers", "positions", "pbc")}
            given |= {"cell": atoms.cell.array.tolist(), "info": dict(atoms.info)}
            names = ["energy", "forces", *["stress"] * bool(atoms.pbc.all())]
            results = {name: np.asarray(calculator.get_property(name, atoms)).tolist() for name in names}
            yield {"head": dataset, "atoms": given, "results": results}


def main(folder):
    for seed, (name, (backbone, head, datasets, options)) in enumerate(VARIANTS.items()):
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "model.pt")
            write_checkpoint(path, backbone, head, datasets, options, seed)
            cases = list(record(path, datasets, options.get("supports_single_atoms", False)))
            (folder / f"{name}.pt.xz").write_bytes(lzma.compress(path.read_bytes()))
        (folder / f"{name}.json.xz").write_bytes(lzma.compress(json.dumps(cases).encode()))


if __name__ == "__main__":
    if len(sys.argv) > 2:
        write_checkpoint(sys.argv[1], UMA_S | {"num_experts": int(sys.argv[2])}, SHARED_HEAD, ["omat"], {})
    else:
        main(Path(sys.argv[1]))
