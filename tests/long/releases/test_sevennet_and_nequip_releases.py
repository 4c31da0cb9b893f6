"""Files from the real commands of many SevenNet, NequIP and Allegro releases, against the release that wrote them."""

import dataclasses
import json
import shutil
from pathlib import Path

import ase.io
import nequip_trainings
import numpy as np
import pytest
import sevennet_fixtures
import sevennet_trainings
from ase.calculators.emt import EMT
from test_sevennet_parity import FLOAT32, FLOAT64
from upstream import environments

from freshet import FreshetCalculator

RELEASES = sevennet_trainings.RELEASES | nequip_trainings.RELEASES
SCRIPT = Path(__file__).with_name("train_sevennet_or_nequip.py")
SHARED = "opt-einsum-fx sympy tqdm pyyaml requests braceexpand scikit-learn pandas torch-runstats torch-ema"
# For each version of torch: its Python, and what the releases that use it need.
ENVIRONMENTS = {
    "1.13.1": ("3.10", "numpy<1.24 ase==3.22.1 setuptools<70"),
    "2.4.1": ("3.11", "numpy<2 ase==3.23.0 torch_geometric==2.6.1 matscipy<1.2"),
    "2.8.0": ("3.11", "ase torch_geometric matscipy lmdb hydra-core lightning<2.6.2 torchmetrics ninja"),
}


def structures():
    """Of elements that ASE's EMT can label."""
    found = sevennet_fixtures.structures()
    for structure in found:
        structure.symbols[structure.symbols == "Hf"] = "Pt"
    return found


def labelled_structures():
    for seed in range(12):
        structure = structures()[0]
        structure.symbols[seed % 8] = "H"
        structure.rattle(0.1, seed)
        structure.calc = EMT()
        structure.get_stress()
        yield structure


def interpreter(torch):
    """conda-forge has small CPU builds of old torch releases."""
    folder, (version, packages) = environments.cache_folder() / f"torch-{torch}", ENVIRONMENTS[torch]
    creation = ["micromamba", "create", "--yes", "--prefix", folder, "--channel", "conda-forge"]
    creation += [f"python={version}", f"pytorch={torch}=cpu*", "pip"]
    return environments.installed(folder, creation, f"{SHARED} {packages}".split())


def trained(name):
    """Has a folder for each training. Not `environments.cached`, since checkpoints refer to files by their path."""
    folder, release = environments.cache_folder() / "releases" / name, RELEASES[name]
    python, packages = interpreter(release.torch), folder / "packages"
    environments.call(python, "-m", "pip", "install", "--upgrade", "--no-deps", "--target", packages, *release.packages)
    ase.io.write(folder / "structures.traj", structures())
    ase.io.write(folder / "data.extxyz", list(labelled_structures()))
    unfinished = []
    for training in release.trainings:
        plan, text = folder / training.name / "training.json", json.dumps(dataclasses.asdict(training))
        if len(list(plan.parent.glob("results-*"))) < len(training.files) or plan.read_text() != text:
            shutil.rmtree(plan.parent, ignore_errors=True)
            plan.parent.mkdir()
            plan.write_text(text)
            unfinished.append(training.name)
    if unfinished:
        environments.call(python, SCRIPT, folder, *unfinished)
    return folder


def assert_matches(folder, file, results):
    assert results.exists(), f"upstream failed: see {folder / 'log'}"
    expected = np.load(results)
    assert np.abs(expected["forces 0"]).max() > 0.1
    head = file.head if file.path == file.reference else None  # an export's is fixed
    for dtype in ("float64", "float32"):
        calculator = FreshetCalculator(folder / file.path, "cpu", dtype, head=head)
        tolerances = FLOAT64 if file.is_double and dtype == "float64" else FLOAT32
        for index, structure in enumerate(structures()):
            for name, tolerance in tolerances.items():
                if name != "stress" or f"stress {index}" in expected:  # an old export may compute none
                    error = np.abs(calculator.get_property(name, structure) - expected[f"{name} {index}"]).max()
                    scale = len(structure) if name == "energy" else 1
                    assert error <= tolerance * scale, f"{name} of {folder / file.path} in {dtype}"


@pytest.mark.skipif(not shutil.which("micromamba"), reason="needs micromamba")
@pytest.mark.parametrize("name", RELEASES)
def test_every_file_matches_the_release_that_wrote_it(name):
    folder = trained(name)
    for training in RELEASES[name].trainings:
        for index, file in enumerate(training.files):
            assert_matches(folder / training.name, file, folder / training.name / f"results-{index}.npz")
