"""The Allegro importer against nequip-allegro itself, on generated models where every tensor matters."""

import numpy as np
import pytest
from allegro_fixtures import PACKAGES, export, package, upstream_results
from calculator_helpers import DEVICES
from sevennet_fixtures import structures
from test_nequip_parity import BACK_ENDS, assert_parity, find_idle_tensors, tolerances

import freshet
from freshet import FreshetCalculator
from freshet.cli import main

pytestmark = pytest.mark.upstream

FILES = [
    *((package, variant) for variant in PACKAGES),
    *((export, variant) for variant in PACKAGES if PACKAGES[variant].get("export")),
]


@pytest.mark.parametrize(("device", "dtype"), BACK_ENDS)
@pytest.mark.parametrize(("file", "variant"), FILES)
def test_parity(file, variant, device, dtype):
    assert_parity(file(variant), upstream_results(variant), device, dtype, tolerances(variant, dtype))


@pytest.mark.parametrize(("file", "variant"), FILES)
def test_every_tensor_matters(file, variant, tmp_path, monkeypatch):
    tensors, idle = find_idle_tensors(file(variant), upstream_results(variant), tmp_path, monkeypatch)
    assert len(tensors) > 20
    assert any(path.endswith("w3j") for path in tensors)
    assert not idle


@pytest.mark.parametrize("device", DEVICES)
def test_batches_and_dynamics(device):
    model, expected = package("pair-cutoffs"), upstream_results("pair-cutoffs")
    settings = {"device": device, "dtype": "float64"}
    for index, result in enumerate(freshet.evaluate(structures(), model, **settings)):
        np.testing.assert_allclose(result.atoms.get_forces(), expected[f"forces {index}"], rtol=0, atol=1e-6)
    moved = freshet.md(structures()[0], model, 20, temperature=600, **settings)
    assert np.abs(moved.positions - structures()[0].positions).max() > 0.1
    forces = FreshetCalculator(model, device="reference").get_forces(moved)
    np.testing.assert_allclose(moved.get_forces(), forces, rtol=0, atol=1e-6)


def test_info(capsys):
    assert main(["info", str(export("parity"))]) == 0
    report = " ".join(capsys.readouterr().out.split())
    for words in ("family Allegro", "source TorchScript", "3: H O Hf", "3 Project", "version 3"):
        assert words in report
