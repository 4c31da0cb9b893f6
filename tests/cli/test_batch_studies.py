"""`freshet neb`, `freshet phonons` and `freshet elastic`."""

import csv
import os
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import units
from ase.build import bulk
from batch_helpers import EXACT, assert_same_frame, interrupt, vacancy_hop, with_defaults, write_soft_spheres

import freshet
from freshet.cli import main


@pytest.fixture
def spheres(tmp_path):
    return write_soft_spheres(tmp_path / "spheres.freshet")


@pytest.fixture
def words(spheres, tmp_path, monkeypatch):
    (tmp_path / "run").mkdir()
    monkeypatch.chdir(tmp_path / "run")
    defaults = {"--model": spheres, "--device": "cpu", "--threads": 1, "--dtype": "float64", "-o": "out.xyz"}
    return lambda text: [*with_defaults(text.split(), defaults), "--deterministic"]


def rows(name="out.csv"):
    with open(name, newline="") as file:
        return list(csv.DictReader(file))


def crystals():
    return [bulk("Ar", "fcc", a=3.7), bulk("Si"), bulk("Ar", "sc", a=2.4), bulk("Ne", "hcp", a=2.6)]


def test_neb_takes_files_of_paths_and_files_of_ends(words, spheres, capsys):
    paths = [vacancy_hop(1), vacancy_hop(2), vacancy_hop(3)]
    ase.io.write("$a$.traj", paths[0])
    for name, end in zip(["POSCAR", "last.traj"], paths[1], strict=True):
        ase.io.write(name, end)
    Path("bad.xyz").write_text("1\n\nAr 0 0 0\n2\n\nAr 0 0 1\n")
    ase.io.write("c.traj", paths[2])
    assert main(words("neb $a$.traj POSCAR last.traj bad.xyz c.traj --images 5 --table out.csv --plot")) == 3
    expected = freshet.neb(paths, spheres, images=5, **EXACT)
    table = rows()
    assert [row["source"] for row in table] == ["$a$.traj@0", "POSCAR@0", "bad.xyz@0", "c.traj@0"]
    assert "bad.xyz@1" in table.pop(2)["error"]
    frames = [frame for frame in ase.io.read("out.xyz", ":") if frame.calc]
    for place, (row, result) in enumerate(zip(table, expected, strict=True)):
        assert float(row["barrier"]) == pytest.approx(result.barrier, abs=1e-9)
        assert float(row["reverse_barrier"]) == pytest.approx(result.barrier - result.energies[-1], abs=1e-9)
        assert int(row["image"]) == result.energies.argmax()
        for frame, image in zip(frames[5 * place : 5 * place + 5], result.images, strict=True):
            assert_same_frame(frame, image)
    assert f"c.traj@0: barrier {expected[2].barrier:.4f} eV" in capsys.readouterr().out
    assert Path("out.png").stat().st_size

    # The output is an input of as many paths, which are converged.
    assert main(words("neb out.xyz -o again.csv")) == 3
    assert [row["steps"] for row in rows("again.csv")] == ["0", "0", "", "0"]


def test_neb_cuts_a_file_into_paths_and_resumes(words, capsys):
    ase.io.write("ends.xyz", [end for impurity in (1, 2, 3) for end in vacancy_hop(impurity)])
    assert main(words("neb ends.xyz --frames 4")) == main(words("neb ends.xyz --frames 2 -o CONTCAR")) == 1
    refusals = capsys.readouterr().err
    assert "paths of 4" in refusals and "only one structure" in refusals
    command = "neb ends.xyz --frames 2 --images 3"
    interrupt(words(command), after=2)
    assert main(words(f"{command} --no-climb")) == 1
    assert main(words(command)) == main(words(f"{command} -o whole.xyz")) == 0
    assert "with 2 done" in capsys.readouterr().out
    assert Path("out.xyz").read_bytes() == Path("whole.xyz").read_bytes()
    assert len(ase.io.read("out.xyz", ":")) == 9


def test_neb_does_not_take_several_paths_for_one(words, spheres):
    first, last = vacancy_hop()
    moved, middle = [end.copy() for end in (first, last)], first.copy()
    for end in moved:
        end.translate([1.85, 1.85, 0])
    middle.positions = (first.positions + last.positions) / 2
    ase.io.write("pairs.traj", [first, last, *moved])
    ase.io.write("alloys.traj", [first, middle, last, *vacancy_hop(1)])
    assert main(words("neb pairs.traj alloys.traj -o out.csv")) == 3
    assert ["--frames 2" in row["error"] for row in rows()] == [True, True]
    assert main(words("neb pairs.traj --frames 4 --steps 0 --no-relax-ends")) == 0
    [steps] = freshet.neb([first, middle, last] * 2, spheres)
    assert "Image 3 is the first end again" in steps.error


def test_the_keys_of_an_earlier_run_do_not_pass_for_new_results(words):
    ase.io.write("in.traj", crystals()[0])
    assert main(words("elastic in.traj --no-relax")) == main(words("eval out.xyz -o out.csv")) == 0
    [row] = rows()
    assert "c11" not in row and float(row["input_freshet_c11"]) > 0


def test_phonons_are_judged_at_the_zone_boundary_and_ignore_the_files_of_others(words, spheres):
    phonopy = pytest.importorskip("phonopy")
    ase.io.write("in.traj", simple := bulk("Ar", "sc", a=2.4))
    Path("FORCE_CONSTANTS").write_text("1 8\n" + "".join(f"1 {atom}\n" + "0 0 0\n" * 3 for atom in range(1, 9)))
    assert main(words("phonons in.traj --no-relax --supercell 2 2 2 -o out.csv")) == 0
    for phonons in (
        phonopy.load(rows()[0]["phonopy"]),
        freshet.phonons(simple, spheres, relax=False, supercell=[2] * 3),
    ):
        phonons.run_mesh([4, 4, 4], is_gamma_center=True)
        assert float(rows()[0]["min_frequency"]) == pytest.approx(phonons.mesh.frequencies.min(), abs=1e-6)


def test_elastic_writes_the_functions_constants_and_resumes(words, spheres, capsys):
    ase.io.write("in.traj", crystals())
    command = "elastic in.traj --pressure 10 -o out.csv --plot"
    interrupt(words(command), after=2)
    assert main(words(f"{command} --no-relax-ions")) == 1
    assert main(words(command)) == 3
    for row, result in zip(rows(), freshet.elastic(crystals(), spheres, pressure=10), strict=True):
        assert (row["error"] or None, row["stable"] == "True") == (result.error, result.stable)
        if result.stable:
            found = [float(row[name]) for name in ("c12", "c66", "shear_modulus", "pressure")]
            assert found == pytest.approx([*result.tensor[[0, 5], [1, 5]], result.shear_modulus, 10], abs=0.01)
    assert "in.traj@2: not stable" in capsys.readouterr().out
    assert Path("out.png").stat().st_size


def test_phonons_writes_files_for_phonopy_and_resumes(words, spheres, capsys):
    phonopy = pytest.importorskip("phonopy")
    ase.io.write("in.traj", crystals())
    command = "phonons in.traj --no-cell --supercell 2 2 2 --temperature 5000 -o out.csv"
    interrupt(words(command), after=3)
    recorded = ase.io.read("out.csv.partial", ":", format="extxyz")
    os.remove(next(frame.info["freshet_phonopy"] for frame in recorded if frame.calc))
    assert main(words(f"{command} --plot")) == 3
    assert sorted(os.listdir("out.csv.phonopy")) == ["0.yaml", "2.yaml", "3.yaml"]
    assert Path("out.png").stat().st_size
    cubic, failed, simple, hexagonal = rows()
    assert failed["status"] == "failed"
    assert (simple["stable"], simple["free_energy"]) == ("False", "") and float(simple["min_frequency"]) < -1
    for row, atoms in ((cubic, crystals()[0]), (hexagonal, crystals()[3])):
        stored, expected = phonopy.load(row["phonopy"]), freshet.phonons(atoms, spheres, cell=False, supercell=[2] * 3)
        np.testing.assert_allclose(stored.primitive.cell, atoms.cell, atol=1e-9)
        np.testing.assert_allclose(stored.force_constants, expected.force_constants, atol=1e-4)
        # At this temperature the modes are classical.
        thermal, entropy = 5000 * units.kB, float(row["entropy"])
        assert float(row["heat_capacity"]) == pytest.approx(3, abs=0.01)
        assert float(row["free_energy"]) + thermal * entropy == pytest.approx(3 * thermal, rel=0.002)

    for name in ("out.csv", "out.csv.extxyz"):
        os.remove(name)
    assert main(words(command)) == 1
    assert "out.csv.phonopy exists already" in capsys.readouterr().err
    ase.io.write("in.traj", crystals()[:1])
    assert main(words(f"{command} --overwrite")) == 0
    assert os.listdir("out.csv.phonopy") == ["0.yaml"]
