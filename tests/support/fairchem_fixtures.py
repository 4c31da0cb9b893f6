"""Small UMA and eSEN checkpoints with fairchem's results, which upstream/generate_fairchem.py has written."""

import json
import lzma
from functools import cache

import numpy as np
from ase import Atoms
from folders import DATA
from mace_fixtures import EXACT, FLOAT32

from freshet.importers import import_model

FOLDER = DATA / "fairchem"
VARIANTS = sorted(path.name.removesuffix(".pt.xz") for path in FOLDER.glob("*.pt.xz"))


@cache
def content_of(variant):
    return lzma.decompress((FOLDER / f"{variant}.pt.xz").read_bytes())


def written(variant, folder):
    path = folder / f"{variant}.pt"
    path.write_bytes(content_of(variant))
    return path


def graph_of(variant, head=None):
    return import_model(content_of(variant), variant, head)


def cases(variant, head=None, folder=FOLDER):
    """Each has a head, a structure and upstream's results. The first two are crystals of different composition."""
    stored = json.loads(lzma.decompress((folder / f"{variant}.json.xz").read_bytes()))
    return [(each["head"], Atoms(**each["atoms"]), each["results"]) for each in stored if head in (None, each["head"])]


def heads_of(variant):
    return list(dict.fromkeys(head for head, _, _ in cases(variant)))


def assert_agrees(calculator, atoms, expected, dtype="float64"):
    """No spline stands in for any function, so float64 is exact."""
    tolerances = FLOAT32 if dtype == "float32" else EXACT
    for name, value in expected.items():
        tolerance = tolerances["energies"] * len(atoms) if name == "energy" else tolerances[name]
        np.testing.assert_allclose(calculator.get_property(name, atoms), value, rtol=0, atol=tolerance, err_msg=name)
