"""Awkward structures and model files, through every front end but LAMMPS, whose tests have their own."""

import ctypes
import shutil
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from backends import disordered
from batch_helpers import slab
from calculator_helpers import DEVICES, water
from electrostatic import write_electrostatic_model
from front_ends import COMMANDS, FUNCTIONS, c_api, calculator, committee, md, md_command, relax
from synthetic import CUTOFF, make_graph, write_model
from test_recognition import FILES
from test_structure_errors import FAULTS

from freshet import FreshetCalculator, FreshetError
from freshet.graph.model_file import serialise

everywhere = pytest.mark.parametrize("front_end", FUNCTIONS + COMMANDS)
# The commands and the C program add nothing that depends on the device.
on_each_device = pytest.mark.parametrize(
    ("front_end", "device"),
    [(each, "cpu") for each in [*FUNCTIONS, *COMMANDS, c_api]]
    + [pytest.param(each, "cuda", marks=pytest.mark.gpu) for each in FUNCTIONS],
)


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def reference(small_model):
    return FreshetCalculator(small_model, device="reference")


def untidy(basis=None, shift=0.0):
    """The structure in another basis or place, and as it was."""
    tidy = disordered((2, 1, 1))
    atoms = tidy.copy()
    atoms.cell = tidy.cell if basis is None else np.array(basis) @ tidy.cell
    atoms.positions += shift
    return atoms, tidy


def pair(*separation):
    return Atoms("OTi", [(0, 0, 0), separation]), None


STRUCTURES = {
    "slab": (slab(), None),
    "no cell": (water(), None),
    "small cell": untidy(),
    "skewed": untidy([[1, 0, 0], [7, 1, 0], [-5, 3, 1]]),
    "left-handed": untidy([[0, 1, 0], [1, 0, 0], [0, 0, 1]]),
    "far outside": untidy(shift=[[40, -7, 0], [-3, 0, 91]] @ disordered((2, 1, 1)).cell.array),
    "shifted by 10,000 A": untidy(shift=1e4),
    "one atom": (Atoms("Ti"), None),
    "no edges": pair(9, 9, 9),
    "last atom alone": (water() + Atoms("Sr", [(20, 0, 0)]), None),
    "at the cutoff": pair(CUTOFF, 0, 0),
    "along the polar axis": pair(0, -1.7, 0),
    "very close": pair(0, 0, 0.02),
}


def assert_as_the_tidy_structure(front_end, device, name, model, reference):
    given, tidy = STRUCTURES[name]
    atoms = given.copy()
    last = front_end(atoms, model, device=device, threads=1)
    assert atoms == given
    np.testing.assert_array_equal(last.cell, given.cell)
    expected = (tidy or given).copy()
    expected.positions += last.positions - given.positions
    expected.calc = reference
    for quantity in ["energy", "energies", "forces"] + ["stress"] * int(given.cell.rank == 3):
        wanted = reference.get_property(quantity, expected)
        tolerance = 2e-5 * max(1, np.abs(wanted).max())
        np.testing.assert_allclose(last.calc.get_property(quantity, last), wanted, rtol=0, atol=tolerance)
    if given.cell.rank < 3:
        with pytest.raises((NotImplementedError, FreshetError)):
            last.get_stress()


@on_each_device
@pytest.mark.parametrize("name", STRUCTURES)
def test_float32_has_the_reference_results_of_the_tidy_structure(front_end, device, name, small_model, reference):
    assert_as_the_tidy_structure(front_end, device, name, small_model, reference)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("front_end", [calculator, relax, md])
def test_the_same_for_a_model_with_values_of_edges(front_end, device):
    model = write_model(Path("edges.freshet"), "edges")
    for name in STRUCTURES:
        assert_as_the_tidy_structure(front_end, device, name, model, FreshetCalculator(model, device="reference"))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("front_end", [calculator, relax, md])
def test_the_same_for_a_model_with_electrostatics(front_end, device):
    model = write_electrostatic_model(Path("charged.freshet"), conserves=True)
    for name in STRUCTURES:
        assert_as_the_tidy_structure(front_end, device, name, model, FreshetCalculator(model, device="reference"))
    for atoms, message in FAULTS.values():
        with pytest.raises(FreshetError, match=message):
            front_end(atoms.copy(), model, device=device, threads=1)


@on_each_device
@pytest.mark.parametrize("name", FAULTS)
def test_a_faulty_structure_is_named(front_end, device, name, small_model):
    atoms, message = FAULTS[name]
    with pytest.raises(FreshetError, match=message):
        front_end(atoms.copy(), small_model, device=device, threads=1)


@pytest.mark.parametrize("name", FAULTS)
def test_a_faulty_structure_is_named_with_dispersion_and_for_a_hessian(name, small_model):
    atoms, message = FAULTS[name]
    corrected = FreshetCalculator(small_model, device="cpu", threads=1, dispersion="d3bj", xc="pbe")
    for ask in (corrected.get_forces, corrected.get_hessian):
        with pytest.raises(FreshetError, match=message):
            ask(atoms)


@pytest.mark.parametrize("front_end", [*FUNCTIONS, c_api])
def test_no_atoms(front_end, small_model):
    last = front_end(Atoms(), small_model, device="cpu")
    assert (last.get_potential_energy(), last.get_forces().shape) == (0, (0, 3))


@pytest.mark.parametrize("front_end", COMMANDS)
def test_a_file_with_no_atoms_is_taken_for_a_mistake(front_end, small_model):
    with pytest.raises(FreshetError, match="holds no atoms"):
        front_end(Atoms(), small_model, device="cpu")


@pytest.mark.parametrize("front_end", [*FUNCTIONS, *COMMANDS, c_api])
def test_float64_on_a_float32_file_has_its_precision(front_end):
    graph = make_graph()
    for term in (term for operator in graph.operators for term in getattr(operator, "terms", [])):
        term.weight = np.float32(term.weight)
    Path("single.freshet").write_bytes(serialise(graph))
    last = front_end(water(), "single.freshet", device="cpu", dtype="float64")
    expected = FreshetCalculator("single.freshet", device="reference").get_forces(last.copy())
    # An XYZ file has eight decimals.
    np.testing.assert_allclose(last.get_forces(), expected, rtol=0, atol=3e-7 if front_end in COMMANDS else 1e-8)


@pytest.mark.parametrize("front_end", FUNCTIONS)
@pytest.mark.parametrize("layout", [np.asfortranarray, np.float32, lambda array: np.repeat(array, 2, 0)[::2]])
def test_positions_in_any_layout(front_end, layout, small_model):
    plain = disordered()
    plain.positions = np.float32(plain.positions)
    other = plain.copy()
    other.arrays["positions"] = layout(plain.positions)
    first, second = (front_end(atoms, small_model, device="cpu", threads=1) for atoms in (plain, other))
    np.testing.assert_array_equal(second.positions, first.positions)
    np.testing.assert_array_equal(second.get_forces(), first.get_forces())


@everywhere
def test_results_that_came_with_the_input_are_kept_apart_from_ours(front_end, small_model, reference):
    atoms = water()
    atoms.calc = SinglePointCalculator(atoms, energy=123.0, forces=np.ones((3, 3)))
    last = front_end(atoms, small_model, device="cpu", dtype="float64")
    assert last.get_potential_energy() == pytest.approx(reference.get_potential_energy(last.copy()), abs=1e-7)
    if front_end not in (calculator, committee):  # which replace the input's calculator, as ASE has it
        first = ase.io.read("md.traj", 0) if front_end is md_command else last
        assert first.info["input_energy"] == 123
        np.testing.assert_array_equal((first.arrays | first.info)["input_forces"], np.ones((3, 3)))


@everywhere
@pytest.mark.parametrize("name", ["lfs", "html", "checkpoint", "pt2", "half"])
def test_a_file_in_place_of_a_model(front_end, name):
    content, message = FILES.get(name) or (FILES["checkpoint"][0][:99], "half a download")
    Path("my.model").write_bytes(content)
    with pytest.raises(FreshetError, match=rf"my\.model.*{message}"):
        front_end(water(), "my.model")


@pytest.mark.parametrize("name", ["empty", "lfs", "html", "xml", "checkpoint"])
def test_a_file_in_place_of_a_model_in_c(name):
    content, message = FILES[name]
    Path("my.freshet").write_bytes(content)
    with pytest.raises(FreshetError, match="freshet convert" if name == "checkpoint" else message):
        c_api(water(), "my.freshet")


@everywhere
def test_a_model_under_any_name_and_then_another_in_its_place(front_end, small_model, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for source in (small_model, write_model(tmp_path / "other.freshet", "gate")):
        shutil.copy(source, "mon modèle.pt")
        last = front_end(water(), Path("~/mon modèle.pt"), device="cpu")
        expected = FreshetCalculator(source, device="reference").get_potential_energy(last.copy())
        assert last.get_potential_energy() == pytest.approx(expected, abs=1e-4)


@pytest.mark.gpu
def test_another_librarys_cuda_context_stays_current(small_model):
    cuda, theirs, current = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
    assert cuda.cuInit(0) == cuda.cuCtxCreate_v2(ctypes.byref(theirs), 0, 0) == 0
    try:
        for front_end in FUNCTIONS:
            front_end(water(), small_model, device="cuda")
            assert cuda.cuCtxGetCurrent(ctypes.byref(current)) == 0
            assert current.value == theirs.value
    finally:
        cuda.cuCtxDestroy_v2(theirs)
