"""`-o` in formats other than extended XYZ: the structure survives, or the command refuses and loses no result."""

import bz2
import gzip
import lzma
import os
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.constraints import FixAtoms, FixBondLength, FixCartesian, FixScaled, FixSymmetry
from ase.io.formats import ioformats
from batch_helpers import assert_same_frame, numbered, sheared, slab, with_defaults
from calculator_helpers import perovskite, water

from freshet.cli import main, structure_work
from freshet.io import output_formats
from freshet.io.output_formats import OutputFormat
from freshet.structures.constraints import fixed_coordinates

POSCAR = """slab
1.0
3.3 0 0
-1.65 2.858 0
0 0 9
Ti O
2 2
Selective dynamics
Direct
0.00 0.00 0.10 F F F
0.35 0.65 0.38 T T F
0.31 0.69 0.19 F F T
0.03 0.01 0.47 T T T
"""
FLAGS = ["FFF", "TTF", "FFT", "TTT"]


@pytest.fixture
def command(small_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    defaults = {"--model": small_model, "--device": "cpu", "--threads": 1, "--dtype": "float64"}
    return lambda words: main(with_defaults(words.split(), defaults))


def flags(text):
    assert "Selective dynamics" in text
    return ["".join(line.split()[3:]) for line in text.splitlines()[9:13]]


def constrained(atoms, *constraints):
    atoms.constraints = list(constraints)
    return atoms


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("CONTCAR", "vasp"),
        ("POSCAR.1", "vasp"),
        ("a.vasp", "vasp"),
        ("postgres.CIF.GZ", "cif"),
        ("CONTCAR.cif", "cif"),
        ("POSCAR.xyz", "extxyz"),
        ("geometry.in", "aims"),
        ("xyz.in", "gpumd"),
    ],
)
def test_the_name_gives_the_format(name, kind):
    assert OutputFormat.of(Path(name)).name == kind


@pytest.mark.parametrize(("ending", "unpack"), [("", bytes), (".gz", gzip.decompress), (".xz", lzma.decompress)])
def test_a_poscar_comes_back_with_its_flags_and_the_results_beside_it(command, capsys, ending, unpack):
    Path("POSCAR").write_text(POSCAR)
    assert command(f"relax POSCAR --steps 3 -o CONTCAR{ending}") == 0
    assert "1 of its structures did not converge" in capsys.readouterr().err
    assert sorted(os.listdir()) == sorted([f"CONTCAR{ending}", f"contcar.extxyz{ending}", "POSCAR"])
    assert flags(unpack(Path(f"CONTCAR{ending}").read_bytes()).decode()) == FLAGS
    results = ase.io.read(f"contcar.extxyz{ending}")
    assert results.info["freshet_status"] == "unconverged"
    assert not np.allclose(results.positions, ase.io.read("POSCAR").positions)
    np.testing.assert_allclose(ase.io.read(f"CONTCAR{ending}").positions, results.positions, atol=1e-12)


def test_extended_xyz_names_the_way_to_vasp(command, capsys):
    Path("POSCAR").write_text(POSCAR)
    assert command("relax POSCAR --steps 1 -o out.xyz") == 0
    assert "-o CONTCAR" in capsys.readouterr().err
    assert command("eval out.xyz -o CONTCAR") == 0
    assert flags(Path("CONTCAR").read_text()) == FLAGS


def test_whole_fixed_atoms_reach_vasp_through_ase(command, capsys):
    Path("POSCAR").write_text(POSCAR.replace("T T F", "T T T").replace("F F T", "F F F"))
    assert command("relax POSCAR --steps 1 -o out.xyz") == 0
    assert "warning" not in capsys.readouterr().err
    ase.io.write("CONTCAR", ase.io.read("out.xyz"))
    assert flags(Path("CONTCAR").read_text()) == ["FFF", "TTT", "FFF", "TTT"]


@pytest.mark.parametrize("rows", [("3.3 0 0", "0 3 0", "0.8 0.5 9"), ("0 0 3.3", "0 3 0", "9 0 0")])
def test_flags_follow_the_cells_vectors(command, rows):
    Path("POSCAR").write_text(POSCAR.replace("3.3 0 0\n-1.65 2.858 0\n0 0 9", "\n".join(rows)))
    assert command("eval POSCAR -o CONTCAR") == 0
    assert flags(Path("CONTCAR").read_text()) == FLAGS


def test_compressed_extended_xyz_is_the_only_file(command):
    ase.io.write("in.xyz", numbered(3))
    assert command("eval in.xyz --deterministic -o out.xyz") == command("eval in.xyz --deterministic -o a.xyz.bz2") == 0
    assert bz2.decompress(Path("a.xyz.bz2").read_bytes()) == Path("out.xyz").read_bytes()
    assert sorted(os.listdir()) == ["a.xyz.bz2", "in.xyz", "out.xyz"]


@pytest.mark.parametrize("name", ["out.cif", "out.cif.gz", "out.db", "out.json", "out.pdb", "out.traj"])
def test_many_frames(command, monkeypatch, name):
    monkeypatch.setattr(output_formats, "_CHECKED_AT_ONCE", 2)
    ase.io.write("in.xyz", [sheared(seed) for seed in range(5)])
    assert command(f"relax in.xyz --cell --steps 1 -o {name}") == 0
    (results,) = Path().glob("out*.extxyz*")
    for ours, theirs in zip(ase.io.read(name, ":"), ase.io.read(results, ":"), strict=True):
        np.testing.assert_allclose(ours.cell.cellpar(), theirs.cell.cellpar(), atol=0.01)
        np.testing.assert_allclose(ours.get_all_distances(mic=True), theirs.get_all_distances(mic=True), atol=0.01)


def test_a_trajectory_keeps_results_failures_and_every_constraint(command, capsys):
    crystal = perovskite()
    structures = [
        constrained(sheared(), FixAtoms([0]), FixBondLength(2, 3), FixScaled([1], (0, 1, 0))),
        Atoms("U"),
        constrained(crystal, FixSymmetry(crystal)),
    ]
    ase.io.write("in.traj", structures)
    Path("empty.cif").touch()
    assert command("eval in.traj empty.cif -o out.traj") == 3
    frames = ase.io.read("out.traj", ":")
    assert [atoms.info["freshet_status"] for atoms in frames] == ["evaluated", "failed"] * 2
    kinds = [sorted(type(each).__name__ for each in atoms.constraints) for atoms in frames]
    assert kinds == [["FixAtoms", "FixBondLengths", "FixScaled"], [], ["FixSymmetry"], []]
    assert_same_frame(frames[0], ase.io.read("out.traj.extxyz", 0))
    assert "only describe" not in capsys.readouterr().err
    assert command("eval in.traj -o out.xyz") == 3
    assert "only describe" in capsys.readouterr().err


def mirrored():
    atoms = sheared()
    atoms.set_cell(atoms.cell * np.array([1, 1, -1]), scale_atoms=True)
    return atoms


@pytest.mark.parametrize(
    ("structures", "name", "cause"),
    [
        (numbered(2), "CONTCAR", "only one structure"),
        ([slab()], "CONTCAR", "periodicity (pbc T T F)"),
        ([water()], "CONTCAR", "can't write"),
        ([constrained(sheared(), FixCartesian([0], (0, 0, 1)))], "CONTCAR", "constraints (FixCartesian)"),
        ([constrained(sheared(), FixBondLength(0, 1))], "CONTCAR", "constraints (FixBondLengths)"),
        ([*numbered(4), constrained(sheared(), FixAtoms([0]))], "out.cif", "constraints (FixAtoms) of in.traj@4"),
        ([mirrored()], "out.cif", "left-handed"),
        ([sheared(), Atoms()], "out.cif", "in.traj@1 fails"),
        ([sheared(), sheared()[::-1]], "out.pdb", "elements or their order of in.traj@1"),
    ],
)
def test_a_loss_is_refused_before_anything_is_computed(command, monkeypatch, capsys, structures, name, cause):
    monkeypatch.setattr(output_formats, "_CHECKED_AT_ONCE", 2)
    monkeypatch.setattr(structure_work, "make_runner", None)
    ase.io.write("in.traj", structures)
    assert command(f"relax in.traj -o {name}") == 1
    assert cause in capsys.readouterr().err
    assert os.listdir() == ["in.traj"]


def test_a_failure_is_never_written_as_a_result_and_the_others_are_kept(command, capsys):
    structures = numbered(3)
    structures[1].numbers[0] = 92
    ase.io.write("in.traj", structures)
    assert command("relax in.traj --steps 1 -o out.cif") == 1
    last = capsys.readouterr().err.splitlines()[-1]
    assert all(words in last for words in ["in.traj@1 fails", "all are in out.cif.extxyz"])
    assert sorted(os.listdir()) == ["in.traj", "out.cif.extxyz"]
    assert [atoms.calc is None for atoms in ase.io.read("out.cif.extxyz", ":")] == [False, True, False]


def test_a_cell_that_shears_away_from_its_fixed_axes_is_refused_with_the_result_kept(command, capsys):
    ase.io.write("in.traj", constrained(perovskite(), FixCartesian([0], (0, 0, 1))))
    assert command("relax in.traj --cell --steps 3 -o CONTCAR") == 1
    assert "constraints (FixCartesian)" in capsys.readouterr().err
    assert sorted(os.listdir()) == ["contcar.extxyz", "in.traj"]
    assert ase.io.read("contcar.extxyz").info["freshet_steps"] == 3


def test_the_file_of_results_is_protected_too(command, capsys):
    ase.io.write("out.cif.extxyz", sheared())
    ase.io.write("in.xyz", sheared())
    assert command("eval in.xyz -o out.cif") == command("eval out.cif.extxyz -o out.cif --overwrite") == 1
    assert "also an input" in capsys.readouterr().err
    assert ase.io.read("out.cif.extxyz").calc is None


# ASE's reader of CASTEP cells looks for that program.
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", sorted(set(ioformats) - {"castep-cell"}))
def test_every_format_keeps_a_crystal_with_a_fixed_atom_or_is_refused(command, kind):
    atoms = constrained(sheared(), FixAtoms([1]))
    ase.io.write("in.traj", atoms)
    name = Path(f"out.{kind}")
    if command(f"eval in.traj -o {name}") == 1:
        assert os.listdir() == ["in.traj"]
        assert kind not in ("vasp", "aims", "traj", "db", "extxyz")
        return
    copy = ase.io.read(name, format=OutputFormat.of(name).name)
    assert (list(copy.numbers), list(copy.pbc)) == (list(atoms.numbers), [True] * 3)
    np.testing.assert_allclose(copy.get_all_distances(mic=True), atoms.get_all_distances(mic=True), atol=0.02)
    assert (fixed_coordinates(copy.constraints, copy) == fixed_coordinates(atoms.constraints, atoms)).all()
