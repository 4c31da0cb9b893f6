"""MACE models with cuEquivariance's layers, against mace-torch running those same layers."""

import pytest
from mace_fixtures import assert_every_tensor_matters, assert_matches, generated, on_every_backend, references

from freshet import FreshetCalculator, ModelError
from freshet.importers import mace
from freshet.importers.archive import Archive

pytestmark = pytest.mark.upstream

FILES = ["cueq.model", "cueq_fused.model", "cueq_partly.model"]


@pytest.fixture(scope="module")
def models():
    return generated("generate_mace_cueq.py", "cuequivariance-torch==0.14.0")


@on_every_backend
@pytest.mark.parametrize("file", FILES)
def test_results_match_mace_torch(models, file, device, dtype, tolerances):
    calculator = FreshetCalculator(models / file, device=device, dtype=dtype)
    for reference in references(models, file, "Default"):
        assert_matches(calculator, reference, tolerances)


@pytest.mark.parametrize("file", FILES)
def test_perturbing_any_one_tensor_fails_parity(models, file):
    frames = references(models, file, "Default")
    assert_every_tensor_matters(models / file, None, frames, has_density=file != "cueq_partly.model")


def test_layers_that_disagree_on_the_layout_are_refused(models):
    with pytest.raises(ModelError, match=r"interactions\.0\.conv_tp \(TensorProduct\) does not have the layout ir_mul"):
        FreshetCalculator(models / "cueq_scrambled.model")


def test_a_layer_without_its_descriptor_is_refused_with_the_way_out(models):
    archive = Archive((models / "cueq.model").read_bytes())
    archive.data.attributes["node_embedding"].attributes["linear"].attributes["f"].arguments = ()
    with pytest.raises(ModelError, match=r"node_embedding\.linear \(Linear\).*descriptor.*mace_cueq_to_e3nn"):
        mace.import_graph(archive, None)
