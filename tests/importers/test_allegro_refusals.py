"""Allegro models that can't be run exactly are refused, naming the layer."""

import nequip_fixtures
import numpy as np
import pytest
from allegro_fixtures import export, package
from sevennet_fixtures import structures
from test_nequip_refusals import layers_of

from freshet import FreshetCalculator
from freshet.errors import ModelError
from freshet.importers import import_model, nequip
from freshet.importers.archive import Archive

pytestmark = pytest.mark.upstream


def test_an_activation_that_lets_edges_count_beyond_their_cutoff():
    with pytest.raises(
        ModelError, match=r"Allegro model's .*allegro\.latents\.0\.mlp\.1 \(Sigmoid\) is not a supported"
    ):
        import_model(package("sigmoid").read_bytes(), "model", None)


@pytest.mark.parametrize(
    ("variant", "path", "changes", "message"),
    [
        ("parity", "allegro.tps.1", {"extra": np.ones(2)}, r"not understood: .*tps\.1\.extra"),
        ("parity", "allegro.latents.0.mlp.0", {"bias": np.ones(5)}, r"not understood: .*latents\.0\.mlp\.0\.bias"),
        ("parity", "allegro", {"_n_scalar_outs": [1, 2, 1]}, r"allegro \(Allegro_Module\) reads more than one scalar"),
        ("parity", "allegro", {"scalar_in_field": "edge_attrs"}, "allegro.*sets scalar_in_field"),
        ("parity", "tensor_embed.sh", {"_ls_list": [0, 2]}, r"tensor_embed\.sh.*has the degrees \[0, 2\]"),
        ("parity", "tensor_embed.sh", {"normalize": False}, r"tensor_embed\.sh.*is not normalised"),
        ("parity", "edge_eng_sum", {"reduce": "mean"}, "edge_eng_sum.*sets reduce to 'mean'"),
        ("parity", "edge_eng_sum.norm_module", {"norm_const": np.ones((1, 1))}, "edge_eng_sum.*numbers of neighbours"),
        ("one-layer", "edge_readout.mlp_module.mlp.1", {"approximate": "tanh"}, r"mlp\.1 \(GELU\) sets approximate"),
        ("pair-cutoffs", "radial_chemical_embed.spline", {"_const": 1.0}, "spline.*do not end at zero"),
    ],
)
def test_a_changed_layer_is_named(variant, path, changes, message):
    archive = Archive(export(variant).read_bytes())
    state = layers_of(archive)
    for name in path.split("."):
        state = state[name].state
    state |= changes
    with pytest.raises(ModelError, match=message):
        nequip.import_graph(archive, None)


def test_the_first_architecture_is_told_by_its_first_layer():
    archive = Archive(export("parity").read_bytes())
    layers, old = layers_of(archive), Archive(nequip_fixtures.export("release-0.6").read_bytes())
    while "one_hot" not in (state := old.data.state):
        old.data = state.get("func") or state["model"]
    layers["edge_norm"] = state["one_hot"]
    with pytest.raises(ModelError, match=r"architecture that Allegro had before release 0\.4"):
        nequip.import_graph(archive, None)


def test_there_are_no_descriptors():
    with pytest.raises(ModelError, match="no node features"):
        FreshetCalculator(package("linear"), device="cpu").get_descriptors(structures()[0])
