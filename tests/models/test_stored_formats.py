"""Files that earlier releases wrote. Never write these again: users hold files like them. See also restart_v1."""

import shutil
from pathlib import Path

import ase.io
import numpy as np
import pytest
from batch_helpers import assert_same_frame
from folders import DATA

from freshet import FreshetCalculator, ModelError
from freshet.cli import main
from freshet.graph import model_file
from freshet.io import journal
from freshet.models.loading import load_model

STORED = DATA / "stored_formats"
MODELS = sorted(STORED.glob("*.freshet"))
NEWEST = model_file.NEWEST_VERSION
RELAX = "relax in.xyz --model version-1.freshet --device cpu --dtype float64 --steps 3 --cell -o out.xyz"


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_a_stored_model_gives_the_results_that_its_release_gave(path, device):
    atoms = ase.io.read(path.with_suffix(".traj"))
    calculator = FreshetCalculator(path, device=device, dtype="float64")
    if not load_model(path).states:
        atoms.info = {}  # the release ignored a charge and spin that such a model can't read
    for name in ("energy", "forces", "stress"):
        np.testing.assert_allclose(calculator.get_property(name, atoms), atoms.calc.results[name], rtol=0, atol=1e-8)


def test_every_version_has_a_stored_model():
    assert {model_file.read_outline(path.read_bytes())["version"] for path in MODELS} == set(range(1, NEWEST + 1))


@pytest.mark.parametrize("version", [NEWEST + 1, 10, 21])
@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_a_later_version_says_to_upgrade_whatever_follows_its_number(path, version, tmp_path, capsys):
    start = b'{"__metadata__":{"format":"freshet","version":"%d"' % version
    content = path.read_bytes()
    for header in (
        start + content[content.index(b',"crc32"') : 8 + int.from_bytes(content[:8], "little")],
        start + b"}?",
    ):
        later = tmp_path / "later.freshet"
        later.write_bytes(len(header).to_bytes(8, "little") + header)
        with pytest.raises(ModelError, match=rf"later\.freshet.*version {version}\b.*Upgrade Freshet"):
            FreshetCalculator(later)
        assert main(["info", str(later)]) == 1
        assert "Upgrade Freshet" in capsys.readouterr().err


@pytest.fixture
def unfinished_run(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "run"))


def test_a_stored_journal_of_version_1_is_resumed(unfinished_run, capsys):
    """The same run, left alone, wrote finished.xyz."""
    assert main(RELAX.split()) == 0
    assert "with 2 done" in capsys.readouterr().out
    for ours, theirs in zip(ase.io.read("out.xyz", ":"), ase.io.read("finished.xyz", ":"), strict=True):
        assert_same_frame(ours, theirs)


def test_a_stored_result_of_a_structure_that_is_read_otherwise_now_is_computed_again(unfinished_run, capsys):
    """The first release read some files as other crystals. Here its record is given another element."""
    path = Path("out.xyz.partial")
    with path.open("rb") as file:
        first, rest = journal._read_record(file), file.read()
    wrong = first._replace(frame=first.frame.replace(b"\nH ", b"\nO "))
    assert wrong != first
    mark = f"\nfreshet_record={wrong.label}:{wrong.status}:{wrong.checksum():08x} ".encode()
    path.write_bytes(wrong.frame.replace(b"\n", mark, 1) + rest)
    assert main(RELAX.split()) == 0
    assert "with 1 done" in capsys.readouterr().out
    for ours, theirs in zip(ase.io.read("out.xyz", ":"), ase.io.read("finished.xyz", ":"), strict=True):
        assert_same_frame(ours, theirs)


def test_a_later_journal_says_to_upgrade_and_is_kept(unfinished_run, capsys):
    description = Path("out.xyz.partial.json")
    description.write_text(description.read_text().replace('"version": 1', '"version": 2'))
    assert main(RELAX.split()) == 1
    assert "upgrade" in capsys.readouterr().err
    assert Path("out.xyz.partial").read_bytes() == (STORED / "out.xyz.partial").read_bytes()
