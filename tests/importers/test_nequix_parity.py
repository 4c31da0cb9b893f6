"""The Nequix importer against nequix itself, on generated models where every tensor matters."""

import numpy as np
import pytest
from calculator_helpers import DEVICES
from nequix_fixtures import VARIANTS, model, upstream_results
from nqx_files import joined, split
from sevennet_fixtures import structures
from test_sevennet_parity import FLOAT64, disagreements, on_each_back_end

import freshet
from freshet import FreshetCalculator
from freshet.cli import main
from freshet.graph.model_file import serialise
from freshet.importers import import_model

pytestmark = pytest.mark.upstream


@on_each_back_end
@pytest.mark.parametrize("variant", VARIANTS)
def test_parity(variant, device, dtype, tolerances):
    expected = upstream_results(variant)
    assert np.abs(expected["forces 0"]).max() > 0.1
    assert not disagreements(FreshetCalculator(model(variant), device=device, dtype=dtype), expected, tolerances)


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_tensor_matters(variant, tmp_path):
    config, arrays = split(model(variant).read_bytes())
    expected = dict(upstream_results(variant))

    def passes(arrays):
        (tmp_path / "model.freshet").write_bytes(serialise(import_model(joined(config, arrays), variant, None)))
        return not disagreements(FreshetCalculator(tmp_path / "model.freshet", device="reference"), expected, FLOAT64)

    assert passes(arrays)
    for index, array in enumerate(arrays):
        assert not passes([*arrays[:index], 1.05 * array, *arrays[index + 1 :]]), f"array {index} changes nothing"


@pytest.mark.parametrize("device", DEVICES)
def test_a_batch(device):
    expected = upstream_results("like-published")
    results = list(freshet.evaluate(structures() * 2, model("like-published"), device=device, dtype="float64"))
    assert len(results) == 4
    for index, result in enumerate(results):
        for name in ("energy", "forces", "stress"):
            assert np.abs(result.atoms.calc.results[name] - expected[f"{name} {index % 2}"]).max() < FLOAT64[name]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("variant", VARIANTS)
def test_descriptors_are_upstreams_features(variant, device):
    calculator = FreshetCalculator(model(variant), device=device, dtype="float64")
    for index, atoms in enumerate(structures()):
        found = calculator.get_descriptors(atoms, invariants_only=False)
        np.testing.assert_allclose(found, upstream_results(variant)[f"features {index}"], rtol=0, atol=1e-6)


def test_info_under_any_file_name(tmp_path, capsys):
    (tmp_path / "mon modèle").write_bytes(model("like-published").read_bytes())
    assert main(["info", str(tmp_path / "mon modèle")]) == 0
    report = capsys.readouterr().out
    assert all(words in report for words in ("Nequix", "3: H O Hf", "3 RmsNorm"))
