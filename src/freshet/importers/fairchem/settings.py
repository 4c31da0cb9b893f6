"""The architecture, from a checkpoint's `model_config`. The defaults are those of fairchem-core 2.24."""

from dataclasses import dataclass
from typing import Any

from freshet.errors import ModelError
from freshet.importers.fairchem.configuration import REMEDY, Options

_WITH_EXPERTS = ("eSCNMDMoeBackbone", "escnmd_moe_backbone")
_BACKBONES = (*_WITH_EXPERTS, "eSCNMDBackbone", "escnmd_backbone")
# These only steer training, choose among equal implementations, or belong to options that are refused.
_WITHOUT_EFFECT = (
    *("activation_checkpointing", "always_use_pbc", "cs_emb_grad", "dataset_emb_grad", "edge_chunk_size"),
    *("execution_mode", "grid_resolution", "hessian_vmap", "num_sphere_samples", "otf_graph", "radius_pbc_version"),
    *("regress_forces", "regress_hessian", "regress_stress", "use_cuda_graph_wigner", "use_pbc", "use_pbc_single"),
    "use_quaternion_wigner",
)
_MOST_CHANNELS = 1024


@dataclass(frozen=True)
class Settings:
    elements: int  # the rows of an embedding, from atomic number 0 on
    cutoff: float
    max_neighbors: int  # no limit unless positive
    layers: int
    lmax: int
    mmax: int
    channels: int
    hidden_channels: int
    edge_channels: int
    gaussians: int
    norm: str
    state_embedding: str
    datasets: dict[str, str] | None  # whose embedding each data set uses, if there are any
    charge_channels: range
    spin_channels: range
    experts: int
    routes_by_composition: bool
    counts_extra_atom: bool
    supports_single_atoms: bool
    heads: dict[str, Any]


def read_settings(config: object) -> Settings:
    model = Options(config, "model_config")
    model.kind("_target_", "HydraModel")
    backbone = Options(model.get("backbone"), "backbone")
    has_experts = backbone.kind("model", *_BACKBONES) in _WITH_EXPERTS
    for name, default in (("direct_forces", True), ("direct_stress", False)):
        if backbone.flag(name, default):
            raise ModelError(
                f"The model has {name} = True: it predicts them apart from the energy, which it then does not "
                "conserve. Freshet runs only conserving models, such as esen-sm-conserving-all-omol."
            )
    model.choice("pass_through_head_outputs", False, True)
    model.choice("finetune_config", None, None)
    model.ignore("otf_graph", "freeze_backbone")
    backbone.choice("distance_function", "gaussian", "gaussian")
    backbone.choice("act_type", "gate", "gate")
    backbone.choice("ff_type", "grid", "spectral")
    backbone.ignore(*_WITHOUT_EFFECT)

    identity = model.get("model_id")
    experts, by_composition = _read_experts(backbone, identity) if has_experts else (0, False)
    lmax = backbone.integer("lmax", 2, 1, 4)
    channels = backbone.integer("sphere_channels", 128, 1, _MOST_CHANNELS)
    datasets = backbone.mapping("dataset_list") if backbone.flag("use_dataset_embedding", True) else None
    backbone.ignore("dataset_list", "dataset_mapping")
    settings = Settings(
        elements=backbone.integer("max_num_elements", 100, 2, 1000),
        cutoff=backbone.number("cutoff", 5.0),
        max_neighbors=backbone.integer("max_neighbors", 300, -1, 1_000_000_000),
        layers=backbone.integer("num_layers", 2, 1, 100),
        lmax=lmax,
        mmax=backbone.integer("mmax", 2, 0, lmax),
        channels=channels,
        hidden_channels=backbone.integer("hidden_channels", 128, 1, _MOST_CHANNELS),
        edge_channels=backbone.integer("edge_channels", 128, 1, _MOST_CHANNELS),
        gaussians=backbone.integer("num_distance_basis", 512, 2, 4096),
        norm=backbone.choice("norm_type", "rms_norm_sh", "rms_norm_sh", "layer_norm_sh", "layer_norm"),
        state_embedding=backbone.choice("chg_spin_emb_type", "pos_emb", "rand_emb", "pos_emb"),
        datasets=datasets,
        charge_channels=_read_channels(backbone, "charge_balanced_channels", channels),
        spin_channels=_read_channels(backbone, "spin_balanced_channels", channels),
        experts=experts,
        routes_by_composition=by_composition,
        # This one release was trained with a zero among the terms of the composition's mean.
        counts_extra_atom=identity == "UMA-S-1.2",
        supports_single_atoms=model.flag("supports_single_atoms", False),
        heads=model.get("heads"),
    )
    model.require_all_read()
    backbone.require_all_read()
    return settings


def _read_experts(backbone: Options, identity: object) -> tuple[int, bool]:
    """Their number, and whether the composition helps to choose them. The weights show which maps have experts."""
    experts, version = backbone.integer("num_experts", 8, 0, 1024), backbone.get("model_version", 1.0)
    if experts and version not in (1.1, "1.1") and not (isinstance(identity, str) and identity.strip()):
        raise ModelError(
            f"It has no model_id, and model_version = {version!r}, so it is UMA 1.0, which fairchem itself no longer "
            "runs. Use UMA 1.1 or later."
        )
    backbone.choice("moe_expert_coefficient_norm", "softmax", "softmax")
    backbone.choice("moe_type", "so2", "so2", "so2m0")
    backbone.choice("moe_single", False, False)
    backbone.ignore("moe_dropout", "composition_dropout", "moe_layer_type", "layers_moe", "use_global_embedding")
    return experts, backbone.flag("use_composition_embedding", False)


def _read_channels(backbone: Options, name: str, channels: int) -> range:
    listed = sorted(backbone.get(name) or [])
    span = range(listed[0], listed[0] + len(listed)) if listed else range(0)
    if list(span) != listed or span.start < 0 or span.stop > channels:
        raise ModelError(f"The checkpoint's {name} = {listed} are not consecutive channels of the model. {REMEDY}")
    return span
