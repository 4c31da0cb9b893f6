"""`freshet relax` and `freshet eval`: inputs, outputs and summaries. test_batch_resume.py has the interruptions."""

import gzip
import re
from pathlib import Path

import ase.db
import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms, FixBondLength, FixCartesian
from batch_helpers import EXACT, assert_same_frame, mixture, numbered, sheared, with_defaults
from calculator_helpers import water
from test_structure_files import SAVINGS

import freshet
from freshet.cli import comparison, main
from freshet.io import ase_formats


@pytest.fixture
def command(small_model, tmp_path, monkeypatch):
    """Runs in an empty folder, and returns the status."""
    monkeypatch.chdir(tmp_path)

    defaults = {"--model": small_model, "--device": "cpu", "--threads": 1, "--dtype": "float64", "-o": "out.xyz"}
    return lambda words: main(with_defaults(words.split(), defaults))


def frames(key=None):
    read = ase.io.read("out.xyz", ":")
    return read if key is None else [atoms.info.get(key) for atoms in read]


def test_relax_gives_the_functions_results_in_input_order(command, small_model, capsys):
    structures = mixture()
    structures[2].pbc = True  # a slab takes no pressure
    ase.io.write("in.traj", structures)
    assert command("relax in.traj --cell --steps 4 --fmax 0.01 --optimizer FIRE --pressure -1 --mask 1 1 0 0 0 1") == 0
    options = {"optimizer": "fire", "pressure": -1, "mask": [1, 1, 0, 0, 0, 1], **EXACT}
    expected = freshet.relax(structures, small_model, 0.01, True, 4, **options)
    for frame, result in zip(frames(), expected, strict=True):
        assert_same_frame(frame, result.atoms, 1e-11)
    assert frames("freshet_source") == [f"in.traj@{index}" for index in range(5)]
    assert frames("freshet_steps") == [4, 4, 4, 0, 4]
    assert frames("freshet_status") == ["unconverged"] * 3 + ["converged", "unconverged"]
    printed = capsys.readouterr()
    assert "1 converged, 4 not converged" in printed.out
    assert "5/5" in printed.err
    assert sorted(path.name for path in Path().iterdir()) == ["in.traj", "out.xyz"]


def test_files_and_folders_of_many_formats(command, small_model, monkeypatch, capsys):
    monkeypatch.setattr(ase_formats, "_DATABASE_PAGE", 2)
    structures = numbered(9)
    Path("set/10").mkdir(parents=True)
    ase.io.write("set/2.cif", structures[:2])
    ase.io.write("set/10/POSCAR", structures[2])
    ase.io.write("two.xyz", structures[3:5])
    Path("set/é @1.xyz.gz").write_bytes(gzip.compress(Path("two.xyz").read_bytes()))
    for name in ["set/notes.txt", "set/.hidden.xyz"]:
        Path(name).write_text("Not a structure.")
    for atoms in structures[5:8]:
        ase.db.connect("rows.db").write(atoms, label=f"row {atoms.info['number']}")
    ase.io.write("last.traj", structures[8])
    assert command("eval set rows.db last.traj") == 0
    files = {"set/2.cif": 2, "set/10/POSCAR": 1, "set/é @1.xyz.gz": 2, "rows.db": 3, "last.traj": 1}
    assert frames("freshet_source") == [f"{name}@{index}" for name, count in files.items() for index in range(count)]
    expected = freshet.evaluate(structures, small_model, **EXACT)
    assert [atoms.get_potential_energy() for atoms in frames()] == pytest.approx([r.energy for r in expected], abs=1e-5)
    assert frames("label")[5:8] == ["row 5", "row 6", "row 7"]
    printed = capsys.readouterr().err
    assert "set/notes.txt" in printed
    assert "9/9" in printed


@pytest.mark.parametrize("saving", SAVINGS)
def test_a_resaved_file_gives_the_same_output(command, saving):
    ase.io.write("in.xyz", numbered(3))
    assert command("eval in.xyz --deterministic") == 0
    clean = Path("out.xyz").read_text()
    Path("in.xyz").write_bytes(SAVINGS[saving](Path("in.xyz").read_text()))
    assert command("eval in.xyz --deterministic --overwrite") == 0
    assert Path("out.xyz").read_text() == clean


def test_failures_keep_their_places_and_set_the_status(command, capsys):
    good = "2\n\nH 0 0 0\nH 0 0 1\n"
    bad = ["1\n\nU 0 0 0\n", "3" + good[1:], "1" + good[1:], good.replace("0 1", "0 x")]
    Path("in.xyz").write_text("\n".join(frame + good for frame in bad))
    Path("empty.cif").touch()
    ase.io.write("cut.xyz.gz", numbered(400))
    Path("cut.xyz.gz").write_bytes(Path("cut.xyz.gz").read_bytes()[:-500])
    assert command("eval in.xyz empty.cif cut.xyz.gz") == 3
    statuses, errors = frames("freshet_status"), [error for error in frames("freshet_error") if error]
    assert statuses[:10] == ["failed", "evaluated"] * 4 + ["failed", "evaluated"]
    causes = ["U", "announces 3 atoms", "line 21 should", "'x'", "empty", "rest of the file was not read"]
    printed = capsys.readouterr()
    for error, cause in zip(errors, causes, strict=True):
        assert cause in error
        assert error in printed.err
    assert "6 failed" in printed.out
    assert (frames()[0].get_chemical_formula(), frames()[0].calc) == ("U", None)


def test_whatever_is_attached_to_a_structure_reaches_the_output(command):
    texts = ["007", "T", "", 'a "b" \\ c', "two\nlines", "x=y", "{é}", "1, 2", "_JSON 1"]
    atoms = sheared()
    atoms.info = {f"text {index}": text for index, text in enumerate(texts)}
    atoms.info |= {"tiny": 1e-30, "flag": False, "nested": {"a": [1, None]}, "ragged": [[1], [2, 3]], "pbc": "mine"}
    atoms.set_masses([1e-12, 2, 3, 4, 5])
    atoms.constraints = [FixAtoms([0]), FixCartesian([1], (0, 1, 0)), FixBondLength(2, 3)]
    atoms.calc = SinglePointCalculator(atoms, energy=1.5, born_effective_charges=np.ones((5, 3, 3)))
    ase.io.write("in.traj", atoms)
    assert command("eval in.traj") == 0
    (frame,) = frames()
    assert [frame.info[f"text {index}"] for index in range(len(texts))] == texts
    assert all(frame.info[key] == atoms.info[key] for key in ["tiny", "flag", "nested"])
    assert (frame.info["ragged"], frame.info["input_pbc"], frame.info["input_energy"]) == ("[[1], [2, 3]]", "mine", 1.5)
    assert frame.info["input_born_effective_charges"].shape == (5, 3, 3)
    assert frame.get_masses()[0] == 1e-12
    assert np.argwhere(frame.get_forces() == 0).tolist() == [[0, 0], [0, 1], [0, 2], [1, 1]]
    assert frame.info["constraints"][0]["name"] == "FixBondLengths"


def test_text_in_an_xyz_file_stays_as_it_was_typed(command):
    columns = "Properties=species:S:1:pos:R:3:site:S:1"
    Path("in.xyz").write_text(
        f"1\n{columns} id=007 formula=InF run=1e3 uid=12\nH 0 0 0 01\n1\nlowest energy, isn't it\nH 0 0 0\n"
    )
    assert command("eval in.xyz") == 0
    assert "id=007 formula=InF run=1e3 uid=12" in Path("out.xyz").read_text()
    assert frames()[0].arrays["site"][0] == "01"
    assert frames("comment")[1] == "lowest energy, isn't it"


def test_an_output_can_be_the_next_input(command, capsys):
    atoms = water()
    atoms.calc = SinglePointCalculator(atoms, energy=123.0)
    ase.io.write("in.xyz", atoms)
    assert command("relax in.xyz --steps 1 -o first.xyz") == 0
    assert command("eval first.xyz --energy-key input_energy") == 0
    (frame,) = frames()
    assert frame.info["input_input_energy"] == 123
    assert (frame.info["input_freshet_source"], frame.info["freshet_source"]) == ("in.xyz@0", "first.xyz@0")
    assert "freshet_steps" not in frame.info
    assert figures(capsys)["energy"][0] == pytest.approx(1000 * (123 - frame.get_potential_energy()) / 3, abs=1e-3)


def figures(capsys):
    rows = re.findall(r"^(energy|forces|stress)((?: +[0-9.]+){3})", capsys.readouterr().out, re.MULTILINE)
    return {name: list(map(float, numbers.split())) for name, numbers in rows}


@pytest.mark.parametrize("prefix", ["", "REF_", "dft_"])
def test_errors_against_references(command, small_model, capsys, prefix):
    structures = [result.atoms for result in freshet.evaluate(numbered(3), small_model, **EXACT)]
    for atoms, shift in zip(structures, [0.001, -0.007, np.nan], strict=True):
        values, atoms.calc = atoms.calc.results, None
        atoms.info[f"{prefix}energy"] = values["energy"] + shift * len(atoms)
        atoms.info[f"{prefix}stress"] = values["stress"] + 0.5 * units.GPa
        atoms.arrays[f"{prefix}forces"] = values["forces"] + [0.03, 0, 0]
        atoms.constraints = FixAtoms([0])
    ase.io.write("in.xyz", structures)
    keys = "--energy-key dft_energy --forces-key dft_forces --stress-key dft_stress" * (prefix == "dft_")
    assert command(f"eval in.xyz {keys}") == 0
    expected = {"energy": [4, 5, 7], "forces": [10, 30 / 3**0.5, 30], "stress": [500] * 3}
    assert figures(capsys) == {name: pytest.approx(row, abs=0.01) for name, row in expected.items()}


def test_the_plot(command, capsys):
    ase.io.write("bare.xyz", water())
    assert command("eval bare.xyz --plot --energy-key dft") == 1
    assert "under the key dft" in capsys.readouterr().out
    assert command("eval out.xyz -o again.xyz --plot") == 0
    assert Path("again.png").read_bytes().startswith(b"\x89PNG")
    assert command("eval out.xyz -o third.xyz --plot again.png") == 1
    assert not Path("third.xyz").exists()


def test_the_plots_sample_is_bounded_even_and_holds_the_worst_point(monkeypatch):
    monkeypatch.setattr(comparison, "_SAMPLE", 200)
    errors = comparison.Errors("forces")
    for values in np.arange(10_000.0).reshape(-1, 10):
        errors.add("forces", values, values + 5 * (values == 17), len(values), 1)
    reference, ours = errors.sample()
    assert len(reference) == 200
    assert (ours - reference).max() == 5
    assert reference.mean() == pytest.approx(5000, abs=800)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("eval in.xyz -o old.xyz", "--overwrite"),
        ("eval in.xyz -o in.xyz --overwrite", "also an input"),
        ("eval . -o old.xyz --overwrite", "also an input"),
        ("eval in.xyz -o out.txt", "shows no format"),
        ("eval in.xyz -o out.png", "shows no format"),
        ("eval in.xyz -o POSCAR.zip", "end in .gz"),
        ("eval in.xyz -o out.data", "LAMMPS or for RuNNer"),
        ("eval in.xyz --types H=hydrogen", "Leave --types out"),
        ("relax in.xyz --energy-unit eV", "Leave --energy-unit out"),
        ("eval in.xyz --tls-cert in.xyz", "Add --scheduler"),
        ("eval in.xyz --scheduler=", "needs an address"),
        ("eval in.xyz --scheduler tls://127.0.0.1:1", "uses TLS. Add --tls-ca-file"),
        ("eval in.xyz --scheduler 127.0.0.1:1 --tls-cert in.xyz", "does not use TLS"),
        ("eval in.xyz --scheduler tls://127.0.0.1:1 --tls-cert absent.pem", "no file absent.pem"),
        ("eval in.xyz --scheduler tls://127.0.0.1:1 --tls-cert in.xyz --tls-ca-file in.xyz", "PEM"),
        ("eval in.xyz absent.xyz", "no file or folder absent.xyz"),
        ("eval in.xyz notes.txt", "format of notes.txt is unknown"),
        ("eval empty", "holds no structure files"),
        ("eval in.xyz --plot plot.doc", "--plot needs"),
        ("eval in.xyz --device gpu", "--device must be"),
        ("relax in.xyz --pressure 1", "Add --cell"),
        ("relax in.xyz --cell --pressure nan", "--pressure must be"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(command, capsys, words, message):
    Path("empty").mkdir()
    Path("notes.txt").write_text("Not a structure.")
    for name in ["in.xyz", "old.xyz"]:
        ase.io.write(name, Atoms("H"))
    before = {path: path.is_file() and path.read_bytes() for path in Path().iterdir()}
    assert command(words) == 1
    assert message in capsys.readouterr().err
    assert {path: path.is_file() and path.read_bytes() for path in Path().iterdir()} == before
