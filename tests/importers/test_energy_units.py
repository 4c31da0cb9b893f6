"""A model that records no unit of energy is taken to be in eV only if it looks so, and a user may state the unit."""

import ctypes
import functools
from pathlib import Path

import numpy as np
import pytest
from ase import Atoms
from ase.data import covalent_radii
from backends import REFERENCE, load
from synthetic import Builder, natural

import freshet
import freshet.importers
from freshet import ModelError
from freshet import graph as g
from freshet.cli import main
from freshet.core.energy_units import ENERGY_UNITS
from freshet.graph.model_file import deserialise, serialise
from freshet.importers.assembly import add_sum
from freshet.importers.units import assume_electron_volts, state_energy_unit
from freshet.models.loading import ModelChoice, load_model

KCAL, HARTREE = 1 / ENERGY_UNITS["kcal/mol"], 1 / ENERGY_UNITS["Hartree"]


def forces(core, atoms):
    return REFERENCE.engine(core).compute(atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc).forces


def dimer(element):
    return Atoms([element] * 2, [(0, 0, 0), (2 * covalent_radii[element], 0, 0)])


def pair_potential(element, force, scale, shift):
    """Its force at the bond length is `force`, and that is about its largest."""
    b = Builder(0)
    graph = b.graph
    radial = g.Radial(np.array([0.5]), g.PolynomialEnvelope(2), [np.ones((1, 1))], "identity")
    ones = b.add(natural(1, 0), g.Linear, [], [g.Bias(0, np.ones((1, 1)))])
    graph.energy = b.add(natural(1, 0), g.Convolve, ones, radial, [g.Path(0, np.ones((1, 1, 1)))])
    graph.elements, graph.offsets, graph.energy_scale = [element], np.array([shift], float), scale
    graph.energy = add_sum(graph, [graph.energy], force / np.abs(forces(load(graph), dimer(element))).max())
    assume_electron_volts(graph)
    return graph


@pytest.fixture
def upstream_file(monkeypatch, tmp_path):
    """Makes a file that is imported as a pair potential."""

    def write(*numbers):
        importer = functools.partial(pair_potential, *numbers)
        monkeypatch.setattr(freshet.importers, "Archive", lambda _: None)
        monkeypatch.setattr(freshet.importers, "_import_graph", lambda *_: importer())
        (tmp_path / "my.nequip.zip").write_text(repr(numbers))
        return tmp_path / "my.nequip.zip"

    monkeypatch.setenv("FRESHET_CACHE", str(tmp_path / "cache"))
    return write


# The element, the force, the scale and the shift.
PLAUSIBLE = {
    "a solid": (32, 1, 0.6, -4),
    "a triple bond": (7, 14, 3, -8),
    "all-electron energies": (8, 6, 1.3, -2043),
    "scaled by the spread of total energies": (8, 4, 900, -2043),
    "scaled by the spread of energies per atom": (32, 2, 0.02, -4),
    "a noble gas": (18, 0.02, 0.03, -0.08),
    "untrained": (8, 0.01, 1, 0),
}
IMPLAUSIBLE = {
    "a solid in kcal/mol": ((32, 0.5 * KCAL, 0.6 * KCAL, -4 * KCAL), "its scale is 13.8"),
    "kcal/mol, with weak forces far from its data": ((32, 2, 18, -90), "its scale is 18"),
    "a molecule in kcal/mol, not scaled": ((8, 6 * KCAL, 1, 0), "stretched bonds"),
    "all-electron energies in kcal/mol": ((8, 1, 1, -2043 * KCAL), "shifts an atom's energy by 47,113"),
    "meV": ((32, 1000, 600, -4000), "stretched bonds"),
    "Hartree": ((8, 6 * HARTREE, 1.3 * HARTREE, -75), "its scale is 0.0478"),
}


@pytest.mark.parametrize("numbers", PLAUSIBLE.values(), ids=PLAUSIBLE)
def test_a_model_in_electron_volts_loads(upstream_file, numbers):
    assert np.abs(forces(load_model(upstream_file(*numbers)).core, dimer(numbers[0]))).max() == pytest.approx(
        numbers[1]
    )


@pytest.mark.parametrize(("numbers", "evidence"), IMPLAUSIBLE.values(), ids=IMPLAUSIBLE)
def test_any_other_is_refused_until_its_unit_is_stated(upstream_file, numbers, evidence):
    path = upstream_file(*numbers)
    for unit in ("eV", "kcal/mol"):
        core = ModelChoice(path, energy_unit=unit).load().core
        assert np.abs(forces(core, dimer(numbers[0]))).max() == pytest.approx(numbers[1] * ENERGY_UNITS[unit])
        with pytest.raises(ModelError, match=rf"my\.nequip\.zip.*{evidence}.*energy_unit=.*--energy-unit"):
            load_model(path)


def test_the_commands_refuse_it_too(upstream_file, tmp_path, capsys):
    """LAMMPS loads a model through `freshet convert`."""
    path = str(upstream_file(32, 20, 14, -90))
    for words in (["convert", path, "-o", str(tmp_path / "out.freshet")], ["info", path]):
        assert (main(words), "--energy-unit" in capsys.readouterr().err) == (1, True)
        assert main([*words, "--energy-unit", "kcal/mol"]) == 0
    assert "stated to be kcal/mol" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "electron_volts"),
    [("EV", 1), ("meV", 1e-3), ("kcal / mol", 0.0433641), ("kj/mol", 0.0103643), ("Ha", 27.2114), ("Ry", 13.6057)],
)
def test_each_unit(upstream_file, text, electron_volts):
    graph = deserialise(load_model(upstream_file(8, 1, 1, -3), energy_unit=text).content)
    assert graph.offsets[0] == pytest.approx(-3 * electron_volts, rel=1e-5)


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"energy_unit": "kcal"}, ModelError, "one of eV, meV, kcal/mol"),
        ({"energy_unit": 0.043}, TypeError, "a unit's name"),
        *(({"types": types}, TypeError, "'O': 'oxide'") for types in (["O"], "O=oxide", True, {}, {"O": 1}, {8: "a"})),
    ],
)
def test_a_malformed_statement(small_model, keywords, error, message):
    for make in (ModelChoice, load_model):
        with pytest.raises(error, match=message):
            make(small_model, **keywords)


def test_a_choice_keeps_and_records_what_was_stated():
    types = {"O": "oxide", "H": "hydride"}
    choice = ModelChoice("my.nequip.zip", types=types, energy_unit="KCAL/MOL")
    same = ModelChoice("my.nequip.zip", types=types, energy_unit="kcal/mol")
    types.clear()
    assert len({choice, same, ModelChoice("my.nequip.zip", energy_unit="kcal/mol")}) == 2
    assert choice.parameters("float32").items() >= {"types": "H=hydride,O=oxide", "energy_unit": "kcal/mol"}.items()


def core_assumes_the_unit(graph):
    library = ctypes.CDLL(str(next(Path(freshet.__file__).parent.glob("libfreshet.*"))))
    content, model = serialise(graph), ctypes.c_void_p()
    assert library.freshet_model_load(content, ctypes.c_size_t(len(content)), ctypes.byref(model)) == 0
    assumed = library.freshet_model_unit_is_assumed(model)
    library.freshet_model_free(model)
    return bool(assumed)


def test_the_core_reads_the_field_or_else_the_note_of_older_files():
    graph = pair_potential(8, 1, 1, 0)
    graph.about = {}
    assert core_assumes_the_unit(graph)
    state_energy_unit(graph, "eV")
    assert not core_assumes_the_unit(graph)
    graph.about = {"unit": "assumed to be eV"}
    assert core_assumes_the_unit(graph)
