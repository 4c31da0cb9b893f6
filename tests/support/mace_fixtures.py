"""What the comparisons with mace-torch share."""

import functools
import re
from pathlib import Path

import ase.io
import numpy as np
import pytest
from upstream import environments

from freshet import _core
from freshet.graph import State
from freshet.graph.model_file import serialise
from freshet.graph.simplify import simplify
from freshet.importers import mace
from freshet.importers.archive import Archive, StandIn

# In eV an atom, eV/A and eV/A^3. The reference back end is exact; the fast ones tabulate the radial networks.
EXACT = {"energies": 1e-10, "forces": 1e-9, "stress": 1e-10}
FLOAT64 = {"energies": 1e-7, "forces": 1e-6, "stress": 1e-7}
FLOAT32 = {"energies": 2e-5, "forces": 2e-4, "stress": 2e-5}

on_every_backend = pytest.mark.parametrize(
    ("device", "dtype", "tolerances"),
    [
        pytest.param("reference", "float64", EXACT, id="reference"),
        pytest.param("cpu", "float64", FLOAT64, id="cpu-float64"),
        pytest.param("cpu", "float32", FLOAT32, id="cpu-float32"),
        pytest.param("cuda", "float64", FLOAT64, id="cuda-float64", marks=pytest.mark.gpu),
        pytest.param("cuda", "float32", FLOAT32, id="cuda-float32", marks=pytest.mark.gpu),
    ],
)


def parity_models():
    """The folder that generate_mace.py fills, kept for as long as that stays the same."""
    scripts = [Path(__file__).parent / "upstream" / name for name in ("generate_mace.py", "mace_weights.py")]
    generate = functools.partial(environments.run, "mace", scripts[0])
    return environments.cached("mace-models", "mace", scripts, generate)


def generated(script, *packages):
    """The cached folder that a script built on generate_mace.py fills. Packages go into a subfolder of it."""
    recipe = [Path(__file__).parent / "upstream" / name for name in (script, "generate_mace.py", "mace_weights.py")]

    def generate(folder):
        if packages:
            environments.run("mace", "-m", "pip", "install", "--no-deps", "--target", folder / "packages", *packages)
        environments.run("mace", recipe[0], folder)

    name = re.sub(r"\W+", "-", " ".join([recipe[0].stem.removeprefix("generate_"), *packages]))
    return environments.cached(name, "mace", recipe, generate)


def references(models, file, head):
    variant = re.match(r"(.*?)(_compiled)?\.model", file)[1]
    return ase.io.read(models / f"{variant}.{head}.traj", ":")


def assert_matches(calculator, reference, tolerances):
    atoms, expected = reference.copy(), reference.calc.results
    energy = calculator.get_potential_energy(atoms)
    assert energy == pytest.approx(expected["energy"], rel=0, abs=tolerances["energies"] * len(atoms))
    for name in tolerances.keys() & expected.keys():
        result = calculator.get_property(name, atoms)
        np.testing.assert_allclose(result, expected[name], rtol=0, atol=tolerances[name], err_msg=name)


def tensors(module, path=""):
    """Each floating-point tensor below a saved module: its path, and the dictionary and key that hold it."""
    state = module.state or {}
    for holder in (state, *(state.get(group, {}) for group in ("_parameters", "_buffers", "_modules"))):
        for key, item in holder.items():
            if isinstance(item, np.ndarray) and item.dtype.kind == "f" and item.any():
                yield f"{path}{key}", holder, key
            elif isinstance(item, StandIn) and "training" in item.attributes:
                yield from tensors(item, f"{path}{key}.")


def passes_parity(archive, head, frames):
    """At the loosest tolerances that any back end is held to."""
    engine = _core.Engine(_core.Model(serialise(simplify(mace.import_graph(archive, head)))), "reference")
    for atoms in frames:
        state = State(atoms.info.get("charge"), atoms.info.get("spin"))
        results = engine.compute(atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc, state=state)
        for name in ("energies", "forces"):
            if np.abs(getattr(results, name) - atoms.calc.results[name]).max() > FLOAT32[name]:
                return False
    return True


def assert_every_tensor_matters(path, head, frames, has_density):
    archive = Archive(path.read_bytes())
    assert passes_parity(archive, head, frames)
    # mace-torch never reads these either. The cutoffs must agree with each other, which has its own test.
    unused = r"output_mask$|r_max$|pair_repulsion_fn\.cutoff\." + "|avg_num_neighbors$" * has_density
    checked, unnoticed = 0, []
    for name, holder, key in tensors(archive.data):
        if not re.search(unused, name):
            original = holder[key]
            holder[key] = original * 1.05
            if passes_parity(archive, head, frames):
                unnoticed.append(name)
            holder[key] = original
            checked += 1
    assert checked >= 20
    assert not unnoticed
