"""Tables, databases and trajectories, and resuming with them and with the options of screening."""

import csv
import os
from pathlib import Path

import ase.db
import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from ase.constraints import FixAtoms
from batch_helpers import EXACT, assert_same_frame, interrupt, numbered, sheared, with_defaults
from calculator_helpers import water

import freshet
from freshet.cli import main

TEXTS = ["=1+1", "+SUM(A1)", "-2+3", "@cmd", " =x", 'a,"b"\nc', "007", "é", "True"]


@pytest.fixture
def words(small_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    defaults = {"--model": small_model, "--device": "cpu", "--threads": 1, "--dtype": "float64", "-o": "out.xyz"}
    return lambda text: [*with_defaults(text.split(), defaults), "--deterministic"]


def rows(name):
    with open(name, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def screened():
    crystal = sheared()
    crystal.info = {"name": "first", "gap_guess": -1.5, "source": "mine", "@key": 1, "vector": np.arange(3.0)}
    crystal.constraints = FixAtoms([0])
    crystal.arrays["site"] = np.array(list("abcde"))
    return [crystal, water(), Atoms("U")]


def test_a_table_has_a_row_for_each_result(words, small_model):
    ase.io.write("in.xyz", screened())
    assert main(words("relax in.xyz --steps 0 -o out.csv --table more/out.db --plot")) == 3
    assert sorted(os.listdir()) == ["in.xyz", "more", "out.csv", "out.csv.extxyz", "out.png"]
    crystal, molecule, failed = rows("out.csv")
    atoms = freshet.evaluate(ase.io.read("in.xyz", 0), small_model, **EXACT)[0].atoms
    expected = {
        "natoms": 5,
        "steps": 0,
        "energy": atoms.get_potential_energy(),
        "energy_per_atom": atoms.get_potential_energy() / 5,
        "fmax": np.linalg.norm(atoms.get_forces()[1:], axis=1).max(),
        "pressure": -atoms.get_stress()[:3].mean() / units.GPa,
        "volume": atoms.get_volume(),
        "gamma": atoms.cell.angles()[2],
        "gap_guess": -1.5,
        "'@key": 1,
    }
    assert {name: float(crystal[name]) for name in expected} == pytest.approx(expected, abs=1e-9)
    texts = ["in.xyz@0", "O3SrTi", "unconverged", "first", "mine"]
    assert [crystal[name] for name in ("source", "formula", "status", "name", "input_source")] == texts
    assert molecule["volume"] == molecule["name"] == molecule["error"] == failed["energy"] == ""
    assert failed["status"] == "failed" and "U" in failed["error"]

    database = ase.db.connect("more/out.db")
    row = database.get(name="first", freshet_status="unconverged")
    assert_same_frame(atoms, row.toatoms())
    assert row.energy == atoms.get_potential_energy()
    assert (row.gap_guess, row.data["@key"], list(row.data.site)) == (-1.5, 1, list("abcde"))
    assert list(row.constraints[0].index) == [0]
    assert database.get(freshet_status="failed").get("energy") is None


def test_text_stays_text(small_model, tmp_path):
    structures = [Atoms("O", info={"name": text, "id": 2**70, "H2O": 1}) for text in TEXTS]
    results = freshet.evaluate(structures, small_model, **EXACT)
    for name in ("out.csv", "out.db"):
        freshet.write_results(tmp_path / name, results)
    assert [row["name"] for row in rows(tmp_path / "out.csv")] == [f"'{text}" for text in TEXTS[:5]] + TEXTS[5:]
    assert [row.get("name") or row.data.name for row in ase.db.connect(tmp_path / "out.db").select()] == TEXTS
    with pytest.raises(freshet.FreshetError, match="exists already"):
        freshet.write_results(tmp_path / "out.csv", results)
    freshet.write_results(tmp_path / "out.db", results[:1], overwrite=True)
    assert ase.db.connect(tmp_path / "out.db").count() == 1


def test_a_database_takes_what_cannot_be_read_and_is_an_input_in_turn(words):
    ase.io.write("in.xyz", screened())
    Path("bad.xyz").write_text("2\n\nO 0 0 0\n")
    assert main(words("eval in.xyz bad.xyz -o out.db")) == 3
    assert [row.freshet_status for row in ase.db.connect("out.db").select()] == ["evaluated"] * 2 + ["failed"] * 2
    assert main(words("eval out.db")) == 3
    assert ase.io.read("out.xyz", 0).info["name"] == "first"


@pytest.mark.parametrize("name", ["steps.extxyz", "steps.traj", "steps.xyz.gz"])
def test_the_command_writes_the_functions_trajectories(words, small_model, name):
    structures = [sheared(), Atoms("U"), sheared(1)]
    for atoms, pressure in zip(structures, (2, 0, -1.5), strict=True):
        atoms.info["P"] = pressure
    ase.io.write("in.traj", structures)
    assert main(words(f"relax in.traj --cell --constant-shape --pressure-key P --steps 2 --trajectory {name}")) == 3
    options = {"cell": True, "constant_shape": True, "pressure": "P", "steps": 2, "trajectory": True, **EXACT}
    expected = [frame for result in freshet.relax(structures, small_model, **options) for frame in result.trajectory]
    frames = ase.io.read(name, ":")
    for frame, theirs in zip(frames, expected, strict=True):
        assert_same_frame(frame, theirs, 1e-10)
    notes = [(frame.info["freshet_source"], frame.info["freshet_steps"]) for frame in frames]
    assert notes == [(f"in.traj@{place}", step) for place in (0, 2) for step in range(3)]
    assert len(ase.io.read("out.xyz", ":")) == 3


@pytest.mark.parametrize("cut", [0, 1, 700])
def test_every_output_of_a_resumed_run_is_whole(words, capsys, cut):
    ase.io.write("in.xyz", numbered(5))
    command = (
        "relax in.xyz --cell --constant-volume --symmetry --steps 2 -o {0}.xyz --table {0}.csv --trajectory {0}.t.xyz"
    )
    interrupt(words(command.format("out")), after=3)
    assert sorted(os.listdir()) == ["in.xyz", "out.xyz.partial", "out.xyz.partial.json"]
    os.truncate("out.xyz.partial", os.path.getsize("out.xyz.partial") - cut)  # within the last trajectory
    assert main(words(command.format("out"))) == main(words(command.format("whole"))) == 0
    assert f"with {3 - bool(cut)} done" in capsys.readouterr().out
    for ending in ("xyz", "csv", "t.xyz"):
        assert Path(f"out.{ending}").read_bytes() == Path(f"whole.{ending}").read_bytes()


@pytest.mark.parametrize(
    "option", ["--symmetry", "--constant-volume", "--constant-shape", "--pressure-key number", "--trajectory t.xyz"]
)
def test_a_run_is_not_resumed_with_an_option_more_or_less(words, capsys, option):
    ase.io.write("in.xyz", numbered(2))
    plain, other = words("relax in.xyz --cell --steps 1"), words(f"relax in.xyz --cell --steps 1 {option}")
    for first, second in ((plain, other), (other, plain)):
        interrupt([*first, "--overwrite"], after=1)
        assert main(second) == 1
        assert "can't be resumed" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--table out.txt", ".csv or .db"),
        ("--trajectory out.cif", ".extxyz or .traj"),
        ("--trajectory out.xyz", "one file"),
        ("--trajectory in.xyz --overwrite", "also an input"),
        ("--table old.csv", "exists already"),
        ("--constant-volume", "--constant-volume and --constant-shape act only on a cell that relaxes. Add --cell."),
        ("--symprec 0.1", "only with --symmetry"),
    ],
)
def test_refusals_come_before_any_work(words, capsys, options, message):
    ase.io.write("in.xyz", sheared())
    Path("old.csv").touch()
    assert main(words(f"relax in.xyz {options}")) == 1
    assert message in capsys.readouterr().err
    assert sorted(os.listdir()) == ["in.xyz", "old.csv"]
