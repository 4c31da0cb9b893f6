"""D3 against the dftd3 package, through every front end."""

import json
import pickle
import re
from importlib.resources import files

import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk, fcc111, molecule
from ase.io import read, write
from ase.stress import full_3x3_to_voigt_6_stress
from calculator_helpers import DEVICES, exact, perovskite, water
from dftd3.interface import DispersionModel, RationalDampingParam, ZeroDampingParam
from synthetic import Builder, natural

import freshet
from freshet import FreshetCalculator, ModelError, StructureError, _core
from freshet.cli import main
from freshet.core.devices import nvrtc_libraries
from freshet.graph.model_file import serialise
from freshet.models.dispersion import d3_term
from freshet.models.loading import ModelChoice

DAMPINGS = {"d3bj": RationalDampingParam, "d3zero": ZeroDampingParam}
PBE = {"dispersion": "d3bj", "xc": "pbe"}
# Of the largest entry. C6 is steep in the coordination number, so the CPU's float32 is up to 4e-5 off too.
FLOAT32 = 1e-4
on_each_device = pytest.mark.parametrize("device", DEVICES)
on_each_damping = pytest.mark.parametrize("dispersion", DAMPINGS)


def write_no_model(path, elements):
    """It gives no energy."""
    b = Builder(seed=0)
    b.graph.energy = b.linear(natural(1, 0), biased=True)
    b.graph.operators[0].biases[0].weight = np.zeros((1, 1))
    b.graph.elements, b.graph.offsets = elements, np.zeros(len(elements))
    path.write_bytes(serialise(b.graph))
    return path


@pytest.fixture(scope="module")
def no_model(tmp_path_factory):
    return write_no_model(tmp_path_factory.mktemp("model") / "nothing.freshet", list(range(104, 0, -1)))


def dftd3(atoms, dispersion="d3bj", xc="pbe"):
    model = DispersionModel(atoms.numbers, atoms.positions / units.Bohr, atoms.cell.array / units.Bohr, atoms.pbc)
    raw = model.get_dispersion(DAMPINGS[dispersion](method=xc, atm=False), grad=True)
    results = {"energy": raw["energy"] * units.Hartree, "forces": -raw["gradient"] * units.Hartree / units.Bohr}
    if atoms.pbc.any():
        results["stress"] = full_3x3_to_voigt_6_stress(raw["virial"]) * units.Hartree / atoms.get_volume()
    return results


def assert_results(calculator, atoms, expected, floor=1e-13):
    # The packages' values of the Bohr radius differ in the ninth digit.
    for name, wanted in expected.items():
        tolerance = 1e-7 * np.abs(wanted).max() + floor
        np.testing.assert_allclose(calculator.get_property(name, atoms), wanted, rtol=0, atol=tolerance, err_msg=name)


def rattled(atoms):
    atoms.rattle(0.1, seed=0)
    return atoms


def every_element():
    atoms = rattled(bulk("Cu", "sc", a=2.9).repeat((5, 5, 5)))[:103]
    atoms.numbers = np.random.default_rng(0).permutation(103) + 1
    return Atoms(atoms, pbc=False)


def far_apart():
    atoms = molecule("H2O") + molecule("NH3")
    atoms.positions[3:] += 1e5
    return atoms


STRUCTURES = {
    "molecule": molecule("CH3CONH2"),
    "crystal": perovskite(),
    "primitive": bulk("Ni", a=3.41),
    "dense": rattled(bulk("Cr", a=2.3, cubic=True)),
    "slab": rattled(fcc111("Pt", (2, 1, 3), vacuum=7)),
    "long": rattled(bulk("NaCl", "rocksalt", a=5.6).repeat((1, 1, 22))),
    "every element": every_element(),
    "atom": Atoms("Ar"),
    "far apart": far_apart(),
    "wire": Atoms("CN", [(0, 0, 0), (1.2, 0.1, 0)], cell=[2.6, 60, 60], pbc=True),
}


@on_each_device
@on_each_damping
@pytest.mark.parametrize("name", STRUCTURES)
def test_results_equal_those_of_dftd3(no_model, name, dispersion, device):
    atoms, expected = STRUCTURES[name], dftd3(STRUCTURES[name], dispersion)
    assert_results(FreshetCalculator(no_model, device, "float64", dispersion=dispersion, xc="pbe"), atoms, expected)


@on_each_damping
@pytest.mark.parametrize(
    ("device", "instruction_set"),
    [*(("cpu", name) for name in _core.instruction_sets()), pytest.param("cuda", "", marks=pytest.mark.gpu)],
)
def test_each_instruction_set_and_precision(no_model, monkeypatch, dispersion, device, instruction_set):
    monkeypatch.setenv("FRESHET_ISA", instruction_set)
    far_away = perovskite()
    far_away.positions += 10_000
    for dtype, floor in (("float32", 3e-6), ("float64", 1e-13)):
        calculator = FreshetCalculator(no_model, device, dtype, dispersion=dispersion, xc="pbe")
        assert_results(calculator, far_away, dftd3(perovskite(), dispersion), floor)
        touching = Atoms("CsCs", [(0, 0, 0), (0, 0, 1e-3)])
        assert_results(calculator, touching, dftd3(touching, dispersion), floor)
        assert_results(calculator, far_apart(), dftd3(far_apart(), dispersion), floor)


def dftd3_knows(dispersion, xc):
    try:
        DAMPINGS[dispersion](method=xc)
    except RuntimeError:
        return False
    return True


@on_each_damping
def test_no_functional_of_dftd3_is_missing(dispersion):
    """The package can't list the names that it computes with, and its table lacks some of them."""
    ours = json.loads(files("freshet.models.dispersion").joinpath("functionals.json").read_text())
    listed = re.findall(
        r'^\[parameter\."?([^]"]+)', files("dftd3").joinpath("parameters.toml").read_text(), re.MULTILINE
    )
    unlisted = ["revPBE0", "M06-HF", "HCTH120", "BOP", "PBE38", "B3LYP-G", "DM21", "Slater-Dirac-exchange"]
    candidates = {*listed, *unlisted, *ours["bj"], *ours["zero"], *ours["aliases"]}
    known = [xc for xc in candidates if dftd3_knows(dispersion, xc)]
    assert len(known) > 90
    for xc in known:
        assert d3_term([1], dispersion, xc).weights.any()


@on_each_damping
def test_every_functional_has_the_parameters_of_dftd3(tmp_path, dispersion):
    table = json.loads(files("freshet.models.dispersion").joinpath("functionals.json").read_text())
    names = table[dispersion.removeprefix("d3")]
    atoms = Atoms("OHTiSr", [(0, 0, 0), (1, 0, 0), (0, 2.5, 0), (0, 0, 4.5)])
    model = write_no_model(tmp_path / "nothing.freshet", atoms.numbers.tolist())
    aliases = {alias: name for alias, name in table["aliases"].items() if name in names}
    # dftd3 knows some only by their aliases.
    for xc in [*aliases, *(name for name in names if dftd3_knows(dispersion, name) or name not in aliases.values())]:
        energy = exact(model, threads=1, dispersion=dispersion, xc=xc.upper()).get_potential_energy(atoms)
        assert energy == pytest.approx(dftd3(atoms, dispersion, xc)["energy"], rel=1e-6), xc


@on_each_device
def test_an_untidy_cell_gives_the_tidy_ones_results_as_atoms_move(no_model, device):
    calculator, tidy = FreshetCalculator(no_model, device, "float64", **PBE), perovskite()
    for _ in range(2):
        atoms = tidy.copy()
        atoms.cell = np.array([[1, 0, 0], [7, -1, 0], [3, 5, 1]]) @ tidy.cell
        atoms.positions[::2] += 40 * tidy.cell[0]
        assert_results(calculator, atoms, dftd3(tidy))
        tidy.positions -= 0.1


def test_atoms_shares_sum_to_the_totals_and_do_not_depend_on_threads(no_model):
    atoms, (one, three) = perovskite((3, 3, 2)), (exact(no_model, threads=n, **PBE) for n in (1, 3))
    for part, total in (("stresses", "stress"), ("energies", "energy")):
        np.testing.assert_array_equal(one.get_property(part, atoms), three.get_property(part, atoms))
        np.testing.assert_allclose(one.results[part].sum(axis=0), one.results[total], atol=1e-13)


@on_each_device
def test_it_adds_to_the_model_in_the_calculator_in_batches_and_in_md(small_model, device):
    def assert_sum(calculator, atoms):
        sums = {name: exact(small_model).get_property(name, atoms) + d3 for name, d3 in dftd3(atoms).items()}
        assert_results(calculator, atoms, sums)

    structures, options = [perovskite(), water(), perovskite((1, 1, 1))], {"device": device, "dtype": "float64", **PBE}
    assert_sum(pickle.loads(pickle.dumps(FreshetCalculator(small_model, **options))), structures[0])
    results = freshet.evaluate(structures, small_model, **options)
    results += freshet.relax(structures, small_model, cell=True, steps=3, **options)
    for atoms in [result.atoms for result in results] + freshet.md(structures, small_model, 3, **options):
        assert_sum(atoms.calc, atoms)


def random_structure(rng, most_atoms):
    """Up to four elements on a rattled, sheared lattice, periodic in any of its directions."""
    repeats = rng.integers(1, round(most_atoms ** (1 / 3)) + 1, 3)
    lattice = rng.uniform(2.3, 4) * np.eye(3) + rng.normal(0, 0.2, (3, 3))
    sites = np.array(list(np.ndindex(*repeats))) @ lattice
    numbers = rng.choice(rng.integers(1, 104, rng.integers(1, 5)), len(sites))
    positions = sites + rng.normal(0, 0.2, sites.shape)
    return Atoms(numbers, positions, cell=np.diag(repeats) @ lattice, pbc=rng.random(3) < 0.7)


def assert_same_as_on_the_cpu(calculator, on_cpu, atoms, tolerance):
    for name in ("energies", "forces", "stresses", "stress"):
        wanted = on_cpu.get_property(name, atoms)
        error = tolerance * max(np.abs(wanted).max(), 1 if name == "forces" else 0.01)
        np.testing.assert_allclose(calculator.get_property(name, atoms), wanted, rtol=0, atol=error, err_msg=name)


@pytest.mark.gpu
@on_each_damping
@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", FLOAT32), ("float64", 1e-11)])
def test_a_gpu_follows_the_cpu_as_atoms_and_cells_move(no_model, dispersion, deterministic, dtype, tolerance):
    options, rng = {"dispersion": dispersion, "xc": "pbe"}, np.random.default_rng(0)
    on_gpu = FreshetCalculator(no_model, "cuda", dtype, deterministic=deterministic, **options)
    on_cpu = exact(no_model, **options)
    for most_atoms in (1, 8, 8, 64, 64, 500, 500, 8000):
        atoms = random_structure(rng, most_atoms)
        for distance in (0, 0.01, 0.02, 0.1, 0.01):
            atoms.set_cell(atoms.cell @ (np.eye(3) + rng.normal(0, distance / 10, (3, 3))), scale_atoms=True)
            atoms.positions += rng.normal(0, distance, (len(atoms), 3)) + distance
            assert_same_as_on_the_cpu(on_gpu, on_cpu, atoms, tolerance)


@pytest.mark.gpu
def test_a_large_crystal_on_a_gpu_repeats_its_cell(no_model):
    cell, on_gpu = perovskite((1, 1, 1)), FreshetCalculator(no_model, "cuda", "float64", **PBE)
    for name in ("energies", "forces"):
        wanted = exact(no_model, **PBE).get_property(name, cell)
        repeated = on_gpu.get_property(name, cell.repeat((30, 28, 26))).reshape(-1, *wanted.shape)
        assert np.abs(repeated - wanted).max() < 1e-11


@pytest.mark.gpu
def test_deterministic_bits_on_a_gpu_depend_neither_on_the_batch_nor_on_earlier_calls(no_model):
    rng, options = np.random.default_rng(1), {"device": "cuda", "deterministic": True, **PBE}
    structures = [random_structure(rng, 100) for _ in range(60)]
    alone, on_cpu = FreshetCalculator(no_model, **options), exact(no_model, **PBE)
    for atoms, result in zip(structures, freshet.evaluate(structures, no_model, **options), strict=True):
        assert_same_as_on_the_cpu(alone, on_cpu, atoms, FLOAT32)
        for name, value in result.atoms.calc.results.items():
            np.testing.assert_array_equal(value, alone.get_property(name, atoms), err_msg=name)


@pytest.mark.gpu
@pytest.mark.parametrize("ensemble", ["nve", "npt"])
def test_md_on_a_gpu_follows_the_cpu_through_several_lists(no_model, ensemble):
    replicas = [perovskite(), perovskite((1, 1, 1))]
    options = {"ensemble": ensemble, "temperature": 3000, "seed": 0, "dtype": "float64", **PBE}
    on_gpu, on_cpu = (freshet.md(replicas, no_model, 40, device=device, **options) for device in ("cuda", "cpu"))
    for start, atoms, expected in zip(replicas, on_gpu, on_cpu, strict=True):
        assert np.abs(atoms.positions - start.positions).max() > 0.5
        np.testing.assert_allclose(atoms.positions, expected.positions, rtol=0, atol=1e-9)
        assert_results(atoms.calc, atoms, dftd3(atoms))


@on_each_device
def test_each_member_of_a_committee_adds_it(no_model, small_model, device):
    committee, atoms = FreshetCalculator([small_model, no_model], device, "float64", **PBE), perovskite((1, 1, 1))
    for distance in (0.01, 0.6):
        atoms.positions += distance
        mean = {name: exact(small_model).get_property(name, atoms) / 2 + d3 for name, d3 in dftd3(atoms).items()}
        assert_results(committee, atoms, mean)


@pytest.mark.skipif(not nvrtc_libraries(), reason="needs the [cuda] extra")
@pytest.mark.parametrize(("dispersion", "float64"), [("d3bj", False), ("d3zero", True)])
def test_the_gpus_kernels_compile(no_model, tmp_path, dispersion, float64):
    model = ModelChoice(no_model, dispersion=dispersion, xc="pbe").load().core
    options = {"float64": float64, "deterministic": float64, "kernel_cache": str(tmp_path)}
    _core.compile_kernels(model, 90, nvrtc=nvrtc_libraries(), **options)
    binaries = [entry.read_bytes() for entry in tmp_path.iterdir()]
    # Within the model's kernels, and alone for a domain.
    assert sum(b".text.d3_energy" in binary for binary in binaries) == 2
    assert sum(b".text.d3_moment" in binary for binary in binaries) == 1


def test_the_commands(small_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("in.xyz", water())
    common = ["in.xyz", "--model", str(small_model), "--dtype", "float64", "--dispersion", "d3zero", "--xc", "PBE-sol"]
    assert main(["eval", *common, "-o", "out.xyz"]) == main(["md", *common, "--steps", "0"]) == 0
    expected = exact(small_model).get_potential_energy(water()) + dftd3(water(), "d3zero", "pbesol")["energy"]
    for name in ("out.xyz", "md.traj"):
        assert read(name).get_potential_energy() == pytest.approx(expected, rel=0, abs=1e-9)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dispersion": True, "xc": "pbe"}, "must be 'd3bj' or 'd3zero'"),
        ({"dispersion": "d3bj"}, "needs xc"),
        ({"xc": "pbe"}, "Add dispersion"),
        ({"dispersion": "d3bj", "xc": "r2scna"}, "nearest names are r2scan"),
    ],
)
def test_bad_choices(small_model, options, cause):
    with pytest.raises(ModelError, match=cause):
        exact(small_model, **options)


def test_an_element_without_parameters(no_model):
    with pytest.raises(StructureError, match="Atom 1 is Rf, for which D3 has no parameters"):
        exact(no_model, **PBE).get_forces(Atoms("HRf", [(0, 0, 0), (2, 0, 0)]))
