"""What Freshet can't run of a UMA or eSEN checkpoint is refused by name."""

import numpy as np
import pytest
from fairchem_fixtures import content_of, graph_of

from freshet import ModelError
from freshet.importers import fairchem, import_model
from freshet.importers.archive import Archive

_GONE = object()
_BACKBONE, _HEAD = "model_config/backbone", "model_config/heads/energyandforcehead"
CHANGES = [
    ("", "optimizer", {}, "has 'optimizer'"),
    ("", "ema_state_dict", None, "no ema_state_dict"),
    ("model_config", "_target_", "fairchem.core.models.base.HydraModelV2", "HydraModelV2"),
    ("model_config", "novel", 1, "model_config has novel = 1, an option that Freshet doesn't know"),
    ("model_config", "model_id", _GONE, "UMA 1.0"),
    ("model_config", "pass_through_head_outputs", False, "pass_through_head_outputs = False"),
    ("model_config", "finetune_config", {"override": {}}, "finetune_config"),
    (_BACKBONE, "model", "fairchem.core.models.allscaip.AllScAIPBackbone", "AllScAIPBackbone"),
    (_BACKBONE, "model", "mine.eSCNMDMoeBackbone", "mine.eSCNMDMoeBackbone"),
    (_BACKBONE, "novel", True, "backbone has novel = True"),
    (_BACKBONE, "direct_forces", True, "direct_forces = True.*conserving"),
    (_BACKBONE, "direct_forces", _GONE, "direct_forces = True"),
    (_BACKBONE, "direct_stress", True, "direct_stress = True"),
    (_BACKBONE, "act_type", "s2", "act_type = 's2'"),
    (_BACKBONE, "ff_type", _GONE, "ff_type = 'grid'"),
    (_BACKBONE, "chg_spin_emb_type", "lin_emb", "lin_emb"),
    (_BACKBONE, "moe_type", "all", "moe_type = 'all'"),
    (_BACKBONE, "moe_expert_coefficient_norm", "pnorm", "pnorm"),
    (_BACKBONE, "lmax", 6, "lmax = 6"),
    (_BACKBONE, "cutoff", "${cutoff_radius}", "cutoff = .*not a finite number"),
    (_BACKBONE, "sphere_channels", 10**9, "sphere_channels"),
    (_BACKBONE, "hidden_channels", 6, "fc_m0.weights' has the shape"),
    (_BACKBONE, "num_layers", 3, "lacks the tensor 'blocks.2"),
    (_BACKBONE, "num_layers", 1, "has the tensor 'blocks.1"),
    (_BACKBONE, "charge_balanced_channels", [0, 2], "not consecutive"),
    (_BACKBONE, "dataset_list", ["omol"], "either that or a dataset_mapping"),
    (_HEAD, "head_cls", "fairchem.core.models.uma.escn_md.Linear_Force_Head", "Linear_Force_Head"),
    (f"{_HEAD}/head_kwargs", "reduce", "mean", "reduce = 'mean'"),
    ("tasks_config/0", "novel", 2, "task 'omol_energy' has novel = 2"),
    ("tasks_config/0", "name", "omat_energy", "does not name one head's energy"),
    ("tasks_config/0/normalizer", "mean", 0.5, "mean = 0.5"),
    ("tasks_config/1/normalizer", "rmsd", 7.0, "7 for the forces"),
    ("tasks_config/0/element_references", "_target_", "fairchem.LinearReferences", "LinearReferences"),
    ("ema_state_dict", "module.backbone.novel.weight", np.ones(3), "has the tensor 'novel.weight'"),
]


@pytest.mark.parametrize(("path", "key", "value", "message"), CHANGES, ids=[change[1] for change in CHANGES])
def test_what_is_not_run_is_refused_by_name(path, key, value, message):
    archive = Archive(content_of("some_experts" if key == "model_id" else "uma_s_1p2"))
    parts = holder = archive.data.state
    parts["tasks_config"] = fairchem.plain(parts["tasks_config"])
    for name in filter(None, path.split("/")):
        holder = holder[int(name) if name.isdigit() else name]
    holder.pop(key) if value is _GONE else holder.update({key: value})
    with pytest.raises(ModelError, match=message):
        fairchem.import_graph(archive, "omol")


@pytest.mark.parametrize(("head", "message"), [(None, "several tasks"), ("OMat", "no task 'OMat'")])
def test_the_task_must_be_one_of_the_models(head, message):
    with pytest.raises(ModelError, match=f"{message}.*head=: 'omat', 'omol'"):
        graph_of("uma_s_1p1", head)


def test_half_a_download():
    with pytest.raises(ModelError, match="half a download"):
        import_model(content_of("esen")[:20_000], "esen.pt", None)
