"""Trainings like those of NequIP's and Allegro's tutorials and published models, for a spread of their releases."""

from ase.data import chemical_symbols
from trainings import CUTOFF, DATA, ELEMENTS, File, Release, Training, amended

PACKAGE, EXPORT, CHECKPOINT = "model.nequip.zip", "model.nequip.pth", "run/last.ckpt"
PAIR_CUTOFFS = {"H": 2.6, "O": {"H": 3.0, "O": 3.5, "Pt": CUTOFF}, "Pt": 3.8}
MANY_ELEMENTS = chemical_symbols[1:84]


def statistic(name):
    return f"${{training_data_stats:{name}}}"


def common_model(elements=ELEMENTS, units="metal"):
    return {
        "seed": 1,
        "model_dtype": "float32",
        "type_names": elements,
        "r_max": CUTOFF,
        "avg_num_neighbors": statistic("num_neighbors_mean"),
        "per_type_energy_scales": statistic("per_type_forces_rms" if elements is ELEMENTS else "forces_rms"),
        "per_type_energy_shifts": statistic("per_atom_energy_mean"),
        "pair_potential": {"_target_": "nequip.nn.pair_potential.ZBL", "units": units, "chemical_species": elements},
    }


def nequip(**changes):
    sizes = {"num_layers": 3, "l_max": 1, "parity": True, "num_features": 4, "radial_mlp_width": 8}
    return common_model() | {"_target_": "nequip.model.NequIPGNNModel", "radial_mlp_depth": 2} | sizes | changes


def allegro(**changes):
    model = common_model() | {"_target_": "allegro.model.AllegroModel", "l_max": 1, "num_layers": 2, "parity": True}
    model |= {"num_scalar_features": 8, "num_tensor_features": 4, "radial_chemical_embed_dim": 8}
    model |= {f"{name}_mlp_hidden_layers_width": 8 for name in ("scalar_embed", "allegro", "readout")}
    return model | {"radial_chemical_embed": {"_target_": "allegro.nn.TwoBodyBesselScalarEmbed"}} | changes


def first_allegro(**changes):
    """Release 0.4 had other settings."""
    model = common_model() | {"_target_": "allegro.model.AllegroModel", "l_max": 1, "num_layers": 2}
    model |= {"parity_setting": "o3_full", "num_scalar_features": 8, "num_tensor_features": 4}
    model |= {"allegro_mlp_hidden_layers_width": 8, "readout_mlp_hidden_layers_depth": 1}
    model |= {"readout_mlp_hidden_layers_width": 8, "readout_mlp_nonlinearity": None, "tp_path_channel_coupling": False}
    embedding = {"_target_": "allegro.nn.TwoBodyBesselScalarEmbed", "two_body_embedding_dim": 8}
    return model | {"scalar_embed": embedding | {"two_body_mlp_hidden_layers_width": 8}} | changes


def training(name, minor, model, *, elements=ELEMENTS, is_double=None, target="ase", source=CHECKPOINT):
    """`minor` is that of nequip's version."""
    mapper = {"model_type_names" if minor >= 16 else "chemical_symbols": elements}
    loader = {"_target_": "torch.utils.data.DataLoader", "batch_size": 3}
    settings = {
        "run": ["train"],
        "data": {
            "_target_": "nequip.data.datamodule.ASEDataModule",
            "seed": 1,
            "split_dataset": {"file_path": DATA, "train": 0.75, "val": 0.25},
            "transforms": [
                {"_target_": "nequip.data.transforms.ChemicalSpeciesToAtomTypeMapper"} | mapper,
                {"_target_": "nequip.data.transforms.NeighborListTransform", "r_max": CUTOFF},
            ],
            "train_dataloader": loader,
            "val_dataloader": loader,
            "stats_manager": {"_target_": "nequip.data.CommonDataStatisticsManager", "type_names": elements},
        },
        "trainer": {
            "_target_": "lightning.Trainer",
            "accelerator": "cpu",
            "max_epochs": 2,
            "logger": False,
            "enable_progress_bar": False,
            "callbacks": [
                {"_target_": "lightning.pytorch.callbacks.ModelCheckpoint", "dirpath": "run", "save_last": True}
            ],
        },
        # With large steps and a slow average, the averaged weights are far from the first ones and from the last.
        "training_module": {
            "_target_": "nequip.train.EMALightningModule",
            "ema_decay": 0.9,
            "loss": {"_target_": "nequip.train.EnergyForceLoss"},
            "val_metrics": {"_target_": "nequip.train.EnergyForceMetrics"},
            "optimizer": {"_target_": "torch.optim.Adam", "lr": 0.1},
            "model": model,
        },
    }
    if minor < 14:
        settings["global_options"] = {"allow_tf32": False}
    package = "nequip-package build {} {}" if minor >= 9 else "nequip-package --ckpt-path {} --output-path {}"
    export = "nequip-compile {} {}" if minor >= 9 else "nequip-compile --input-path {} --output-path {}"
    commands = [
        "nequip-train -cp {folder} -cn input.yaml",
        package.format(CHECKPOINT, PACKAGE),
        export.format(source, EXPORT) + f" --mode torchscript --device cpu --target {target}",
    ]
    if is_double is None:
        is_double = model["model_dtype"] == "float64"
    return Training(name, settings, commands, [File(path, path, is_double) for path in (PACKAGE, EXPORT)])


def tutorials(minor, make_allegro=allegro):
    trained = {"per_type_energy_scales_trainable": True, "per_type_energy_shifts_trainable": True}
    double = trained | {"model_dtype": "float64", "per_edge_type_cutoff": PAIR_CUTOFFS, "l_max": 2}
    return [
        training("nequip", minor, nequip()),
        training(
            "nequip-float64", minor, nequip(**double, bessel_trainable=True), target="pair_nequip", source=PACKAGE
        ),
        training("allegro", minor, make_allegro(), target="pair_allegro"),
        training("allegro-float64", minor, make_allegro(**double, num_layers=3), source=PACKAGE),
    ]


def foundations(minor):
    """Models of most elements, which are then fine-tuned as their users do."""
    cutoffs = {symbol: 3.0 + index % 5 / 4 for index, symbol in enumerate(MANY_ELEMENTS)}
    large = common_model(MANY_ELEMENTS) | {"per_edge_type_cutoff": cutoffs, "l_max": 3, "parity": False}
    large["per_type_energy_shifts"] = {symbol: -index / 10 for index, symbol in enumerate(MANY_ELEMENTS)}
    widths = {"num_features": [4, 3, 2, 2], "type_embed_num_features": 5} if minor >= 16 else {}
    models = {
        "nequip": nequip(**large, **widths, radial_mlp_depth=1),
        "allegro": allegro(**large, num_layers=3),
    }
    modifier = {"modifier": "modify_PerTypeScaleShift", "shifts": {"O": -4.0, "H": -1.5}, "scales": {"Pt": 1.3}}
    found = []
    for name, model in models.items():
        found.append(training(f"{name}-large", minor, model, elements=MANY_ELEMENTS, source=PACKAGE))
        start = {"_target_": "nequip.model.ModelFromPackage", "package_path": f"../{name}-large/{PACKAGE}"}
        if name == "allegro":
            start = {"_target_": "nequip.model.ModelFromCheckpoint", "checkpoint_path": f"../{name}-large/{CHECKPOINT}"}
        tuned = {
            "_target_": "nequip.model.modify",
            "modifiers": [modifier | {"shifts_trainable": True}],
            "model": start,
        }
        found.append(training(f"{name}-tuned", minor, tuned, elements=MANY_ELEMENTS, is_double=False))
    return found


def deployed(name, is_double=False, **changes):
    """With nequip 0.5 and 0.6."""
    settings = {"root": "run", "run_name": "model", "seed": 1, "dataset_seed": 1, "device": "cpu", "wandb": False}
    settings |= {"dataset": "ase", "dataset_file_name": DATA, "chemical_symbols": ELEMENTS, "n_train": 9, "n_val": 3}
    settings |= {"r_max": CUTOFF, "num_layers": 3, "l_max": 2, "parity": True, "num_features": 4}
    settings |= {"invariant_layers": 2, "invariant_neurons": 8, "avg_num_neighbors": "auto", "use_sc": True}
    settings |= {"batch_size": 3, "max_epochs": 2, "learning_rate": 0.05, "use_ema": True, "ema_decay": 0.9}
    settings |= {"loss_coeffs": {"forces": 1, "total_energy": [1, "PerAtomMSELoss"]}}
    commands = ["nequip-train input.yaml", "nequip-deploy build --train-dir run/model deployed.pth"]
    return Training(name, amended(settings, changes), commands, [File("deployed.pth", "deployed.pth", is_double)])


WITH_STRESS = ["SimpleIrrepsConfig", "EnergyModel", "PerSpeciesRescale", "StressForceOutput", "RescaleEnergyEtc"]
OLD_OPTIONS = {
    "default_dtype": "float64",
    "model_builders": WITH_STRESS,
    "resnet": True,
    "nonlinearity_scalars": {"e": "ssp", "o": "tanh"},
    "nonlinearity_gates": {"e": "ssp", "o": "abs"},
    "per_species_rescale_scales": "dataset_per_species_forces_rms",
    "per_species_rescale_shifts": [-4.0, -6.0, -1.5],
    "per_species_rescale_arguments_in_dataset_units": True,
    "per_species_rescale_shifts_trainable": True,
    "per_species_rescale_scales_trainable": True,
}
OLD_ZBL = {
    "model_builders": [*WITH_STRESS[:3], "PairPotentialTerm", *WITH_STRESS[3:]],
    "pair_style": "ZBL",
    "units": "metal",
}


def release(nequip, allegro, e3nn, trainings):
    return Release("2.8.0", [f"nequip=={nequip}", f"nequip-allegro=={allegro}", f"e3nn=={e3nn}"], trainings)


RELEASES = {
    "nequip-0.5.6": Release(
        "1.13.1", ["nequip==0.5.6", "e3nn==0.4.4"], [deployed("nequip"), deployed("options", True, **OLD_OPTIONS)]
    ),
    "nequip-0.6.2": Release(
        "1.13.1",
        ["nequip==0.6.2", "e3nn==0.5.1"],
        [deployed("nequip"), deployed("options", True, **OLD_OPTIONS | OLD_ZBL, model_dtype="float64")],
    ),
    "nequip-0.7.0": release("0.7.0", "0.4.0", "0.5.6", tutorials(7, first_allegro)),
    "nequip-0.7.1": release("0.7.1", "0.5.1", "0.5.6", tutorials(7)),
    "nequip-0.9.1": release("0.9.1", "0.6.0", "0.5.6", tutorials(9)),
    "nequip-0.11.1": release("0.11.1", "0.6.3", "0.5.6", tutorials(11)),
    "nequip-0.14.0": release("0.14.0", "0.7.1", "0.5.6", tutorials(14) + foundations(14)),
    "nequip-0.15.0": release("0.15.0", "0.7.1", "0.5.6", foundations(15)),
    "nequip-0.16.2": release("0.16.2", "0.8.0", "0.5.9", tutorials(16) + foundations(16)),
    "nequip-0.17.1": release("0.17.1", "0.8.2", "0.6.0", tutorials(17)),
    "nequip-0.19.1": release("0.19.1", "0.8.3", "0.6.0", tutorials(19) + foundations(19)),
}
