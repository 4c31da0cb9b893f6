"""`freshet verify`, against the real upstream packages."""

import json
import re
import sys
from pathlib import Path

import allegro_fixtures
import ase.io
import mace_fixtures
import nequip_fixtures
import nequix_fixtures
import numpy as np
import pytest
import sevennet_fixtures
from ase import Atoms
from ase.constraints import FixAtoms
from test_mace_parity import models as mace_models  # noqa: F401
from upstream import environments

from freshet import FreshetCalculator
from freshet.cli import main, verify
from freshet.cli.verify.agreement import Results, differences

# Starting upstream takes seconds. So one file of each family runs it every time, and these run it once and are cached.
FILES = {
    "mace chosen head": "mace heads.model --head pbe --dtype float64",
    "mace compiled": "mace density_compiled.model --dtype float64",
    "mace exported head": "mace heads.model-lammps.pt --dtype float64",
    "mace old export": "mace old.model-lammps.pt",
    "sevennet export": "sevennet like-sevennet-0/deployed_serial.pt",
    "sevennet old export": "sevennet sevenn-0.9/deployed_serial.pt",
    "nequip export": "nequip float32/model.nequip.pth --types O=oxide,Hf=metal,H=hydride",
    "nequip old export": "nequip release-0.6/deployed.pth --dtype float64",
    "nequip old package": "nequip release-0.14/model.nequip.zip --dtype float64",
    "nequip kilocalories": "nequip kilocalories/model.nequip.zip --types O=1,Hf=2,H=3",
    "allegro package": "allegro pair-cutoffs/model.nequip.zip --dtype float64",
    "allegro export": "allegro float32/model.nequip.pth",
}


@pytest.fixture
def arguments(request):
    """From a family, one of its generated files and options, to the command's words."""

    def expand(text):
        family, file, *rest = text.split()
        fixtures = {"sevennet": sevennet_fixtures, "nequip": nequip_fixtures, "allegro": allegro_fixtures}
        folder = request.getfixturevalue("mace_models") if family == "mace" else fixtures[family].generated_folder()
        python = environments.interpreter("mace" if family == "mace" else "sevenn")
        return ["verify", str(folder / file), *rest, "--python", str(python), "--device=cpu"]

    return expand


@pytest.fixture(autouse=True)
def keep_bytecode(monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # or upstream would compile torch in every test


@pytest.fixture
def cached_upstream(monkeypatch):
    ask = verify.upstream_results

    def remembered(python, family, model, *rest):
        def generate(folder):
            (folder / "results.json").write_text(json.dumps(ask(python, family, model, *rest)))

        recipe = [model, Path(__file__), *sorted(Path(verify.__file__).parent.glob("*.py"))]
        folder = environments.cached("verify", "mace" if family == "MACE" else "sevenn", recipe, generate)
        return Results(*json.loads((folder / "results.json").read_text()))

    monkeypatch.setattr(verify, "upstream_results", remembered)


def assert_agreement(report, *quantities):
    rows = re.findall(
        r"^(energy|forces|stress|charges|dipole|polarizability) +(\S+) +(\S+) +(\S+)", report, re.MULTILINE
    )
    assert [name for name, *_ in rows] == list(quantities or ["energy", "forces", "stress"])
    for _, size, difference, allowed in rows:
        assert float(difference) <= float(allowed) < abs(float(size))
    assert "runs code from that file" in report.splitlines()[0]


@pytest.mark.upstream
def test_mace_on_a_charged_molecule(tmp_path, capsys):
    Atoms("OH2", [(0, 0, 0), (1, 0, 0), (0, 1.1, 0)], info={"charge": 1, "spin": 2}).write(tmp_path / "ion.xyz")
    model = mace_fixtures.generated("generate_mace_charged.py") / "omol.model"
    words = [model, tmp_path / "ion.xyz", "--python", environments.interpreter("mace"), "--dtype=float64"]
    assert main(["verify", *map(str, words), "--device=cpu"]) == 0
    report = capsys.readouterr().out
    assert_agreement(report, "energy", "forces")
    assert "mace-torch 0.3.17, cpu, float64" in report


@pytest.mark.upstream
def test_mace_with_dipoles_and_no_energy(capsys):
    model = mace_fixtures.generated("generate_mace_electric.py", "graph-longrange==0.4.4") / "dielectric.model"
    assert main(["verify", str(model), "--python", str(environments.interpreter("mace")), "--device=cpu"]) == 0
    assert_agreement(capsys.readouterr().out, "charges", "dipole", "polarizability")


@pytest.mark.upstream
def test_sevennet_by_name_on_a_constrained_molecule(tmp_path, capsys):
    atoms = sevennet_fixtures.structures()[1]
    atoms.cell, atoms.pbc, atoms.constraints = np.zeros(3), False, [FixAtoms(range(6))]
    ase.io.write(tmp_path / "cluster.traj", atoms)
    environment = str(environments.interpreter("sevenn").parents[1])
    words = ["7net-mf-0", str(tmp_path / "cluster.traj"), "--head=PBE", "--python", environment, "--device=cpu"]
    assert main(["verify", *words]) == 0
    report = capsys.readouterr().out
    assert_agreement(report, "energy", "forces")
    assert "sevenn 0.13.0, cpu, float64" in report


@pytest.mark.upstream
def test_nequip_under_any_file_name(arguments, tmp_path, capsys):
    words = arguments("nequip pair-cutoffs/model.nequip.zip --dtype float64")
    (tmp_path / "mon modèle").write_bytes(Path(words[1]).read_bytes())
    assert main(["verify", str(tmp_path / "mon modèle"), *words[2:]]) == 0
    report = capsys.readouterr().out
    assert_agreement(report)
    assert "nequip 0.19.1, cpu, float64" in report


@pytest.mark.upstream
def test_nequix_on_a_slab(tmp_path, capsys):
    atoms = sevennet_fixtures.structures()[0]
    atoms.pbc[2] = False
    atoms.write(tmp_path / "slab.traj")
    words = [nequix_fixtures.model("one-layer"), tmp_path / "slab.traj", "--python", environments.interpreter("nequix")]
    assert main(["verify", *map(str, words), "--device=cpu", "--dtype=float64"]) == 0
    report = capsys.readouterr().out
    assert_agreement(report, "energy", "forces")
    assert "nequix 0.4.5, cpu, float64" in report


@pytest.mark.upstream
@pytest.mark.parametrize("text", FILES.values(), ids=FILES)
def test_each_kind_of_file(arguments, cached_upstream, capsys, text):
    assert main(arguments(text)) == 0
    assert_agreement(capsys.readouterr().out)


@pytest.mark.upstream
@pytest.mark.parametrize(("quantity", "factor"), [("energy", 1.001), ("forces", 1.001), ("stress", np.nan)])
def test_a_difference_fails_and_is_named(arguments, cached_upstream, monkeypatch, capsys, quantity, factor):
    honest = FreshetCalculator.get_property
    monkeypatch.setattr(
        FreshetCalculator,
        "get_property",
        lambda self, name, atoms: honest(self, name, atoms) * (factor if name == quantity else 1),
    )
    assert main(arguments(FILES["mace old export"])) == 1
    printed = capsys.readouterr()
    assert f"differ in {quantity}, so" in printed.err
    assert "agrees" not in printed.out


def test_huge_forces_on_one_side_do_not_widen_the_tolerance():
    calm, wild = (Results("", True, {"energy": energy, "forces": [force]}) for energy, force in [(0, 1), (1, 1e9)])
    for pair in ((calm, wild), (wild, calm)):
        assert all(row.difference > row.allowed for row in differences(*pair, 1))


@pytest.mark.upstream
def test_a_python_that_cannot_run_upstream_is_never_a_success(arguments, tmp_path, capsys):
    scripts = {
        "crashing": "echo 'No kernel image' >&2; exit 7",
        "silent": "",
        "bare": f'exec "{sys.executable}" -S "$@"',
    }
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    messages = {"crashing": "status 7.*No kernel image", "silent": "Nothing was compared", "absent": "is neither"}
    for name, message in (messages | {"bare": "no module torch.*mace-torch"}).items():
        assert main([*arguments("mace old.model")[:2], "--python", str(tmp_path / name), "--device=cpu"]) == 1
        assert re.search(message, capsys.readouterr().err, re.DOTALL)


@pytest.mark.upstream
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mace heads.model --head pbe0", "no head 'pbe0'"),
        ("mace old.model example:HfO2", "Hf"),
        ("mace old.model absent.xyz", "no file absent.xyz"),
        ("mace extra_module.model", "LayerNorm"),
    ],
)
def test_upstream_is_not_started_for_what_freshet_refuses(arguments, capsys, text, message):
    assert main(arguments(text)) == 1
    printed = capsys.readouterr()
    assert (message in printed.err, printed.out) == (True, "")


def test_a_converted_model_has_no_upstream(small_model, capsys):
    assert main(["verify", str(small_model)]) == 1
    assert "the file that it was made from" in capsys.readouterr().err
