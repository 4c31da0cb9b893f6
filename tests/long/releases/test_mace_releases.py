"""Files from the real commands of each mace-torch release, against the release that wrote them."""

import hashlib
import shutil

import ase.io
import pytest
from folders import SUPPORT
from mace_fixtures import EXACT, FLOAT32, FLOAT64, assert_matches
from upstream import environments

from freshet import FreshetCalculator
from freshet.cli import main

SCRIPTS = [SUPPORT / "upstream" / name for name in ("train_mace.py", "mace_weights.py")]

E0S = "{1:-3.1,6:-6.4,8:-5.2,14:-4.3}"
FEWER_E0S = E0S.replace("6:-6.4,", "")  # later releases fail on an element that the data lack
SMALL = f"--E0s={FEWER_E0S} --num_channels=4 --max_L=1 --r_max=4.3"
FOUNDATION = f"{SMALL} --E0s={E0S} --train_file=large.xyz --ema --loss=huber --save_cpu"
RESIDUAL = "--model=ScaleShiftMACE --interaction_first=RealAgnosticResidualInteractionBlock"
AGNESI = "--pair_repulsion --distance_transform=Agnesi"
DENSITY = (
    "--interaction_first=RealAgnosticDensityInteractionBlock --interaction=RealAgnosticDensityResidualInteractionBlock"
)
NON_LINEAR = (
    "--model=ScaleShiftMACE --interaction_first=RealAgnosticResidualNonLinearInteractionBlock --apply_cutoff=False "
    "--interaction=RealAgnosticResidualNonLinearInteractionBlock"
)
HEADS = "--heads=" + repr(
    {name: {"train_file": f"{size}.xyz", "E0s": E0S} for name, size in [("pbe", "large"), ("scan", "small")]}
).replace(" ", "")
STATES = "--embedding_specs=" + repr(
    {
        "total_spin": {"type": "categorical", "per": "graph", "in_dim": 1, "emb_dim": 4, "num_classes": 5, "offset": 0},
        "total_charge": {
            "type": "categorical",
            "per": "graph",
            "in_dim": 1,
            "emb_dim": 4,
            "num_classes": 5,
            "offset": 2,
        },
    }
).replace(" ", "")
TUNED = f"--E0s={FEWER_E0S} --foundation_model=../foundation.model --lr=0.002"
ALONE = f"{TUNED} --multiheads_finetuning=False"
REPLAY = f"{TUNED} --E0s={E0S} --pt_train_file=large.xyz"

# Those named after a foundation model have the layers of its published training command.
RECIPES = {
    "defaults": f"{SMALL} --swa --start_swa=1 --max_num_epochs=3 --ema",
    "float32": f"{SMALL} --default_dtype=float32 --max_ell=2 --max_L=2 --scaling=no_scaling --gate=tanh",
    "deep": f"{SMALL} --max_ell=1 --num_interactions=3 --correlation=2 --gate=None --radial_MLP=[8] --E0s=average",
    "shallow": f"{SMALL} --max_ell=2 --num_interactions=1 --max_L=0 --gate=abs --num_cutoff_basis=6",
    "mp-0a": f"{FOUNDATION} {RESIDUAL} --num_radial_basis=10",
    "mp-0b": f"{FOUNDATION} {AGNESI} --max_L=0",
    "mpa-0": f"{FOUNDATION} {AGNESI} {DENSITY} --num_radial_basis=10",
    "omat-0": f"{FOUNDATION} {AGNESI} {DENSITY} --max_ell=2 --mean=0.0 --std=0.2 "
    "--atomic_numbers=[14,1,8,6] --default_dtype=float32",
    "mh-1": f"{FOUNDATION} {AGNESI} {NON_LINEAR} {HEADS} --max_ell=2 --edge_irreps=2x0e+2x1o "
    "--use_agnostic_product=True --default_dtype=float32",
    "omol": f"{FOUNDATION} {NON_LINEAR} {STATES} --max_ell=2 --max_L=2 --num_interactions=3 --correlation=2 "
    "--edge_irreps=2x0e+2x1o+2x2e --use_embedding_readout=True",
    "heads": f"{SMALL} {HEADS} {RESIDUAL} --max_ell=2",
    "so3": f"--E0s={FEWER_E0S} --r_max=4.3 --hidden_irreps=4x0e+4x1e --max_ell=2 --use_so3=True "
    "--use_last_readout_only=True",
    "tuned": f"{TUNED} --E0s={E0S}",
    "alone": ALONE,
    "alone-float32": f"{ALONE} --default_dtype=float32",
    "all-elements": f"{ALONE} --E0s={E0S} --foundation_model_elements=True",
    "replay": REPLAY,
    "lora": f"{REPLAY} --lora=True",
    "frozen": f"{ALONE} --freeze=5",
    "exported": "",
}

# "RELEASE RECIPE", and after "<" the run whose model it starts from.
RUNS = [
    *(f"0.3.3 {recipe}" for recipe in ("defaults", "float32", "deep", "shallow", "mp-0a")),
    "0.3.4 defaults",
    "0.3.5 mp-0b",
    "0.3.5 tuned < 0.3.3 mp-0a",
    "0.3.6 float32",
    "0.3.6 tuned < 0.3.5 mp-0b",
    "0.3.7 heads",
    "0.3.7 mpa-0",
    "0.3.7 replay < 0.3.3 mp-0a",
    "0.3.8 replay < 0.3.5 mp-0b",
    "0.3.9 omat-0",
    "0.3.9 alone < 0.3.3 mp-0a",
    "0.3.10 defaults",
    "0.3.10 all-elements < 0.3.7 mpa-0",
    "0.3.10 exported < 0.3.3 mp-0a",
    "0.3.11 heads",
    "0.3.12 alone-float32 < 0.3.9 omat-0",
    "0.3.13 float32",
    "0.3.13 replay < 0.3.7 mpa-0",
    *(f"0.3.14 {recipe}" for recipe in ("mh-1", "shallow")),
    "0.3.15 omol",
    "0.3.15 lora < 0.3.5 mp-0b",
    "0.3.16 alone < 0.3.15 omol",
    "0.3.16 frozen < 0.3.9 omat-0",
    "0.3.16 mh-1",
    "0.3.17 defaults",
    "0.3.17 so3",
    "0.3.17 lora < 0.3.3 mp-0a",
    "0.3.17 alone < 0.3.14 mh-1",
    "0.3.17 exported < 0.3.5 mp-0b",
    "0.3.17 exported < 0.3.14 mh-1",
]


def installed(release):
    def install(folder):
        environments.run("mace", "-m", "pip", "install", "--no-deps", "--target", folder, f"mace-torch=={release}")

    return environments.cached(f"mace-torch-{release}", "mace", [], install)


def written_by(run):
    """The folder of a run's files and results."""
    own, _, earlier = run.partition(" < ")
    release, recipe = own.split()
    start = written_by(earlier) / "trained.model" if earlier else None
    options = RECIPES[recipe].split()

    def generate(folder):
        (folder / "run").mkdir()
        if start:
            shutil.copy(start, folder / ("foundation.model" if options else "run/trained.model"))
        environments.run("mace", SCRIPTS[0], installed(release), folder / "run", *options)

    digest = hashlib.sha256(repr((options, start)).encode()).hexdigest()[:8]
    return environments.cached(f"mace-{release}-{recipe}-{digest}", "mace", SCRIPTS, generate) / "run"


def results_in(folder):
    """Each file, one of its heads, and the release's results."""
    for path in sorted(folder.glob("*.traj")):
        file, _, head = path.stem.rpartition(".")
        yield folder / file, head, ase.io.read(path, ":")


@pytest.mark.parametrize("run", RUNS)
def test_every_file_matches_the_release_that_wrote_it(run):
    results = list(results_in(written_by(run)))
    names = {file.name for file, _, _ in results}
    assert "trained.model" in names
    assert "trained.model-lammps.pt" in names or "omol" in run or "mh-1" in run
    for file, head, frames in results:
        for device, dtype, tolerances in [
            ("reference", "float64", EXACT),
            ("cpu", "float64", FLOAT64),
            ("cpu", "float32", FLOAT32),
        ]:
            calculator = FreshetCalculator(file, device=device, dtype=dtype, head=head)
            for atoms in frames:
                atoms.info.update(charge=0, spin=1)  # mace-torch's defaults
                assert_matches(calculator, atoms, tolerances)


@pytest.mark.parametrize("run", ["0.3.3 defaults", "0.3.6 float32", "0.3.11 heads", "0.3.13 float32"])
def test_verify_runs_the_exports_of_old_releases(run):
    exports = {file: head for file, head, _ in results_in(written_by(run)) if file.name != "trained.model"}
    assert exports
    for file, head in exports.items():
        assert main(["verify", str(file), "--head", head, "--python", str(environments.interpreter("mace"))]) == 0
