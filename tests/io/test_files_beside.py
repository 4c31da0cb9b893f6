"""A batch notices changes in the files that a reader takes from beside its input."""

import hashlib
import json
from pathlib import Path

import pytest
from test_structure_contents import OUTCAR, POSCAR, SELECTIVE

from freshet.cli import main
from freshet.errors import FreshetError
from freshet.io.inputs import Inputs
from freshet.io.journal import Journal

VASP_4 = POSCAR.replace("O H\n1 1\n", "1 1\n")
POTCAR = "TITEL = PAW_PBE O 08Apr2002\nTITEL = PAW_PBE H 15Jun2001\n"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(files):
    for name, text in files.items():
        Path(name).write_text(text)


@pytest.mark.parametrize(
    ("files", "name", "text"),
    [
        ({"OUTCAR": OUTCAR, "CONTCAR": SELECTIVE}, "CONTCAR", SELECTIVE.replace("f f f", "T T T")),
        ({"OUTCAR": OUTCAR, "CONTCAR": SELECTIVE}, "CONTCAR", ""),
        ({"OUTCAR": OUTCAR}, "POSCAR", SELECTIVE),
        ({"OUTCAR": OUTCAR, "CONTCAR": VASP_4, "POTCAR": POTCAR}, "POTCAR", POTCAR.replace(" O ", " Ti ")),
        ({"POSCAR": VASP_4, "POTCAR": POTCAR}, "POTCAR", POTCAR.replace(" O ", " Ti ")),
    ],
    ids=["changed", "emptied", "added", "the POTCAR of a CONTCAR", "VASP 4"],
)
def test_a_change_stops_the_run(files, name, text):
    write(files)
    before = Inputs([*files][:1], [])
    assert [str(atoms.symbols) for _, atoms in before.structures(())] == ["OH"]
    write({name: text})
    with pytest.raises(FreshetError, match=f"{name}, which is read with"):
        next(before.structures(()))
    after = Inputs([*files][:1], [])
    assert after.fingerprint() == before.fingerprint()
    assert after.fingerprint_beside() != before.fingerprint_beside()


def test_a_poscar_with_symbols_does_not_depend_on_its_potcar():
    write({"POSCAR": POSCAR, "POTCAR": POTCAR})
    inputs = Inputs(["POSCAR"], [])
    write({"POTCAR": "other"})
    assert len(list(inputs.structures(()))) == 1
    assert inputs.fingerprint_beside() == hashlib.sha256().hexdigest()


def test_resuming_needs_the_same_files_unless_the_journal_is_older(small_model, monkeypatch, capsys):
    def interrupt(*_given):
        raise KeyboardInterrupt

    write({"OUTCAR": OUTCAR, "CONTCAR": SELECTIVE})
    arguments = ["eval", "OUTCAR", "-o=out.xyz", f"--model={small_model}", "--device=cpu"]
    with monkeypatch.context() as patch:
        patch.setattr(Journal, "finish", interrupt)
        assert main(arguments) == 130
    write({"CONTCAR": POSCAR})
    assert main(arguments) == 1
    assert "another CONTCAR" in capsys.readouterr().err
    description = json.loads(Path("out.xyz.partial.json").read_text())
    del description["run"]["beside"]
    write({"out.xyz.partial.json": json.dumps(description)})
    assert main(arguments) == 0
    assert "with 1 done" in capsys.readouterr().out
