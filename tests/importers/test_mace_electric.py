"""MACE with latent Ewald summation, PolarMACE and AtomicDielectricMACE, against mace-torch."""

import lzma
from functools import cache

import numpy as np
import pytest
from ase import Atoms
from folders import DATA
from mace_fixtures import FLOAT32, FLOAT64, generated

from freshet import FreshetCalculator, ModelError
from freshet.importers import mace
from freshet.importers.archive import Archive

LATENT = ["les_heads", "les_induced", "les_tensors", "les_mixed"]
POLAR = ["polar_published", "polar_charges", "polar_fields", "polar_dipoles", "polar_fixed"]
_GIVEN = ("numbers", "positions", "cell", "pbc")


@cache
def folder_of(variant):
    return (
        DATA / "latent_ewald" if variant in LATENT else generated("generate_mace_electric.py", "graph-longrange==0.4.4")
    )


def content_of(variant):
    path = folder_of(variant) / f"{variant}.model"
    return lzma.decompress(path.with_suffix(".model.xz").read_bytes()) if variant in LATENT else path.read_bytes()


def references(variant):
    stored = np.load(folder_of(variant) / f"{variant}.npz")
    for index in range(3):
        results = {key[2:]: stored[key] for key in stored if key.startswith(f"{index}.")}
        info = {key: results.pop(key).item() for key in ("charge", "spin") if key in results}
        yield Atoms(**{key: results.pop(key) for key in _GIVEN}, info=info), results


@pytest.mark.parametrize(
    "variant", [*LATENT, *(pytest.param(each, marks=pytest.mark.upstream) for each in [*POLAR, "dielectric"])]
)
@pytest.mark.parametrize(
    ("device", "dtype"),
    [
        ("reference", "float64"),
        ("cpu", "float32"),
        *(pytest.param("cuda", dtype, marks=pytest.mark.gpu) for dtype in ("float32", "float64")),
    ],
)
def test_every_property_agrees(variant, device, dtype, tmp_path):
    (tmp_path / "mace.model").write_bytes(content_of(variant))
    calculator = FreshetCalculator(tmp_path / "mace.model", device=device, dtype=dtype)
    tolerances, relative = (FLOAT32, 2e-5) if dtype == "float32" else (FLOAT64, 1e-7)
    for atoms, expected in references(variant):
        for name, value in expected.items():
            tolerance = tolerances.get(name, tolerances["forces"]) + relative * np.abs(value).max()
            if name == "energy":
                tolerance = tolerances["energies"] * len(atoms)
            np.testing.assert_allclose(
                calculator.get_property(name, atoms), value, rtol=0, atol=tolerance, err_msg=name
            )


@pytest.mark.upstream
@pytest.mark.parametrize(
    ("variant", "path", "changes", "message"),
    [
        ("les_heads", "les.ewald", {"sigma_sq_half": 2.0}, "les.ewald.*two different widths"),
        ("les_heads", "les", {"extra": np.ones(3)}, "not understood: les.extra"),
        ("les_induced", "les.fixed_charges", {"charge_dict": {1: 1}}, "no entry for element 8"),
        ("polar_fields", "", {"field_feature_max_l": 2}, "beyond l = 1"),
        ("polar_fields", "lr_source_maps.0", {"zero_charges": True}, "sets zero_charges"),
        ("dielectric", "", {"use_polarizability": False}, "sets use_polarizability"),
    ],
)
def test_what_is_not_run_is_refused_by_name(variant, path, changes, message):
    archive = Archive(content_of(variant))
    module = archive.data
    for name in filter(None, path.split(".")):
        module = module.attributes[name]
    module.state.update(changes)
    with pytest.raises(ModelError, match=message):
        mace.import_graph(archive, None)
