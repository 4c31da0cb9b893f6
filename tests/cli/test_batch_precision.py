"""A resumed batch goes on in the precision that it really began in, and never mixes two."""

import json
from pathlib import Path

import ase.io
import pytest
from batch_helpers import interrupt, sheared
from electrostatic import write_electrostatic_model

from freshet.cli import main
from freshet.models.potential import Potential

DESCRIPTION, PARTIAL = Path("out.xyz.partial.json"), Path("out.xyz.partial")


@pytest.fixture(params=["a tight fmax", "chained Coulomb sums"])
def command(request, small_model, tmp_path, monkeypatch):
    """For which "auto" is float64."""
    monkeypatch.chdir(tmp_path)
    structures = [sheared(seed) for seed in range(4)]
    structures[0].numbers[0] = 92
    ase.io.write("in.xyz", structures)
    words = ["in.xyz", "--device=cpu", "--threads=1", "--deterministic"]
    if request.param == "a tight fmax":
        return ["relax", *words, f"--model={small_model}", "--steps=2", "--fmax=1e-4"]
    return ["eval", *words, f"--model={write_electrostatic_model(Path('responds.freshet'), responds=True)}"]


def begin(command, dtype, first_release=False):
    interrupt([*command, "-o=out.xyz", f"--dtype={dtype}"], 2)
    if first_release:
        stored = json.loads(DESCRIPTION.read_text())
        del stored["automatic_dtype"], stored["run"]["types"]
        DESCRIPTION.write_text(json.dumps(stored))


def assert_goes_on(command, given, used, capsys):
    assert main([*command, "-o=out.xyz", f"--dtype={given}"]) == 3
    assert "Resuming" in capsys.readouterr().out
    assert main([*command, "-o=whole.xyz", f"--dtype={used}"]) == 3
    assert Path("out.xyz").read_bytes() == Path("whole.xyz").read_bytes()


@pytest.mark.parametrize(
    ("first", "used", "refused", "accepted"),
    [
        ("auto", "float64", ["float32"], "auto"),
        ("auto", "float64", [], "float64"),
        ("float64", "float64", ["float32"], "auto"),
        ("float32", "float32", ["auto", "float64"], "float32"),
    ],
)
def test_only_the_precision_that_was_used_resumes(command, capsys, first, used, refused, accepted):
    begin(command, first)
    kept = PARTIAL.read_bytes()
    for dtype in refused:
        assert main([*command, "-o=out.xyz", f"--dtype={dtype}"]) == 1
        assert f'started with dtype "{used}"' in capsys.readouterr().err
        assert PARTIAL.read_bytes() == kept
    assert_goes_on(command, accepted, used, capsys)


def test_a_run_of_the_first_release_stays_in_float32(command, capsys):
    begin(command, "float32", first_release=True)
    interrupt([*command, "-o=out.xyz"], after=1)
    assert_goes_on(command, "auto", "float32", capsys)


def test_a_journal_of_another_run_does_not_choose_the_precision(command):
    begin(command, "float32", first_release=True)
    ase.io.write("in.xyz", sheared(7))
    assert main([*command, "-o=out.xyz", "--overwrite"]) == main([*command, "-o=whole.xyz", "--dtype=float64"]) == 0
    assert Path("out.xyz").read_bytes() == Path("whole.xyz").read_bytes()


def test_auto_keeps_its_meaning_when_the_rule_changes(command, capsys, monkeypatch):
    begin(command, "auto")
    monkeypatch.setattr(Potential, "resolve_dtype", lambda _, settings, __: type(settings)(dtype="float32"))
    assert_goes_on(command, "auto", "float64", capsys)
