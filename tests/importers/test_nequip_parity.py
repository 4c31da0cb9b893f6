"""The NequIP importer against nequip itself, on generated models where every tensor matters."""

import functools
import re

import numpy as np
import pytest
from nequip_fixtures import DEPLOYED, NAMES, PACKAGES, export, package, upstream_results
from sevennet_fixtures import structures
from test_sevennet_parity import FLOAT32, FLOAT64, disagreements

from freshet import FreshetCalculator, _core
from freshet.cli import main
from freshet.core.energy_units import require_electron_volts
from freshet.errors import ModelError, StructureError
from freshet.graph.model_file import serialise
from freshet.importers import e3nn_layers, nequip
from freshet.importers.archive import Archive, StandIn
from freshet.models.loading import ModelChoice

pytestmark = pytest.mark.upstream

FILES = [
    *((package, variant) for variant in PACKAGES),
    *((export, variant) for variant in DEPLOYED),
    (export, "pair-cutoffs"),
]
BACK_ENDS = [
    ("reference", "float64"),
    ("cpu", "float64"),
    ("cpu", "float32"),
    pytest.param("cuda", "float64", marks=pytest.mark.gpu),
    pytest.param("cuda", "float32", marks=pytest.mark.gpu),
]


def assert_parity(path, expected, device, dtype, tolerance):
    assert np.abs(expected["forces 0"]).max() > 0.1
    assert not disagreements(FreshetCalculator(path, device=device, dtype=dtype), expected, tolerance)


def tolerances(variant, dtype):
    return FLOAT32 if "float32" in (variant, dtype) else FLOAT64


@pytest.mark.parametrize(("device", "dtype"), BACK_ENDS)
@pytest.mark.parametrize(("file", "variant"), FILES)
def test_parity(file, variant, device, dtype):
    assert_parity(file(variant), upstream_results(variant), device, dtype, tolerances(variant, dtype))


def test_an_export_with_named_types_runs_once_they_are_stated(tmp_path):
    with pytest.raises(ModelError, match=r"oxide, metal, hydride, and doesn't say which element.*--types"):
        FreshetCalculator(export("float32"))
    types = ",".join(f"{element}={NAMES[element]}" for element in ("H", "O", "Hf"))
    assert main(["convert", str(export("float32")), "--types", types, "-o", str(tmp_path / "model.freshet")]) == 0
    calculator = FreshetCalculator(tmp_path / "model.freshet", device="cpu")
    assert not disagreements(calculator, upstream_results("float32"), FLOAT32)


def test_stated_types_reach_the_descriptors():
    model = ModelChoice(export("float32"), types=NAMES).load()
    assert model.upstream_graph().elements == model.core.elements == [8, 72, 1]


def test_a_model_scaled_to_kilocalories_is_refused():
    archive = Archive(package("parity").read_bytes())
    models = archive.packaged("model/eager_model.pkl")
    archive.packaged = lambda _: models
    assert nequip.import_graph(archive, None).energy_scale == pytest.approx(0.8)
    for entries, key, _ in tensors_in(models):
        if key in ("scales", "shifts"):
            entries[key] = 23.06 * entries[key]
    graph = nequip.import_graph(archive, None)
    with pytest.raises(ModelError, match="energy_unit="):
        require_electron_volts(graph, _core.Model(serialise(graph)), "model")


def test_a_stated_unit_is_converted_and_a_known_one_cannot_be_stated(tmp_path, capsys):
    def convert(variant):
        return main(["convert", str(package(variant)), "--energy-unit", "kcal/mol", "-o", str(tmp_path / variant)])

    assert (convert("parity"), convert("kilocalories")) == (0, 1)
    assert "unit of energy is known" in capsys.readouterr().err
    calculator, atoms = FreshetCalculator(tmp_path / "parity", "reference"), structures()[0]
    for name in ("energies", "forces"):
        expected = upstream_results("parity")[f"{name} 0"] * 0.0433641
        np.testing.assert_allclose(calculator.get_property(name, atoms), expected, rtol=1e-6, atol=1e-9)


def tensors_in(owner, path=""):
    """Every tensor of a saved module, as the dictionary that holds it, its key there, and its path."""
    entries = (owner.state or next(iter(owner.arguments), None)) if isinstance(owner, StandIn) else owner
    for key, item in list(entries.items()) if isinstance(entries, dict) else ():
        if isinstance(item, np.ndarray):
            # e3nn never reads its masks.
            if item.size and key != "output_mask":
                yield entries, key, f"{path}.{key}"
        elif key == "_compiled_main_left_right" and isinstance(item, tuple):  # a pickle with coupling tensors
            yield from tensors_in(e3nn_layers.unpickle_alone(item[1]), f"{path}.{key}")
        elif isinstance(item, StandIn | dict):
            yield from tensors_in(item, f"{path}.{key}")


def find_idle_tensors(file, expected, tmp_path, monkeypatch):
    """The paths of all tensors, and of those that can change by 5% without failing the comparison."""
    archive = Archive(file.read_bytes())
    saved = archive.data or archive.packaged("model/eager_model.pkl")
    monkeypatch.setattr(archive, "packaged", lambda _: saved)
    monkeypatch.setattr(e3nn_layers, "unpickle_alone", functools.cache(e3nn_layers.unpickle_alone))

    def passes():
        try:
            (tmp_path / "model.freshet").write_bytes(serialise(nequip.import_graph(archive, None)))
            calculator = FreshetCalculator(tmp_path / "model.freshet", device="reference")
            return not disagreements(calculator, expected, FLOAT32)
        except (ModelError, StructureError):  # the second, once ZBL's atomic numbers are those of other elements
            return False

    assert passes()
    tensors, idle = list(tensors_in(saved)), []
    for entries, key, path in tensors:
        original, entries[key] = entries[key], np.asarray(1.05 * entries[key])
        if passes():
            idle.append(path)
        entries[key] = original
    return [path for *_, path in tensors], idle


@pytest.mark.parametrize(("file", "variant"), FILES)
def test_every_tensor_matters(file, variant, tmp_path, monkeypatch):
    tensors, idle = find_idle_tensors(file(variant), upstream_results(variant), tmp_path, monkeypatch)
    assert len(tensors) > 12
    if variant in ("parity", "degree-4", "pair-cutoffs", "release-0.6"):  # with paths between tensors
        assert any("_w3j_1_1_" in path for path in tensors)
    # Release 0.6 computes tensors in its last layer, and then reads only the scalars.
    assert not [path for path in idle if variant != "release-0.6" or not re.search(r"layer2_convnet.*_w3j_", path)]
