"""The plugin in a LAMMPS other than the one that it was installed with."""

import os
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from decks import Deck
from launch import Lammps, freshet_command
from other_builds import conda_forge_environment, wheel_environment
from stress.lengths import LONG
from structures import crystal
from test_lammps_committees import assert_deviations, record_deviations
from test_lammps_heat_flux import check_heat_flux
from test_lammps_ranks import run_hard_geometries

long = pytest.mark.skipif(not LONG, reason="needs FRESHET_LONG_TESTS")


@pytest.fixture(autouse=True)
def no_compiler(monkeypatch, tmp_path):
    """So that only the package's own pair styles can serve, unless a test says otherwise."""
    monkeypatch.setenv("FRESHET_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("CXX", "false")


def lammps_in(environment, plugin, **variables):
    mpirun = environment / "bin" / "mpirun"
    return Lammps(environment / "bin" / "lmp", mpirun if mpirun.exists() else None, plugin, variables)


def lammps_of_2024(plugin):
    """Its std::string has the layout from before C++11, so no pair style in the package fits."""
    environment = wheel_environment("2024.8.29.3.0")
    return lammps_in(environment, plugin, LD_LIBRARY_PATH=environment / "lib")


def packaged(deck, layout):
    path = deck.lammps.plugin.with_name(f"pair_freshet-{layout}.so")
    if not path.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs a build with FRESHET_LAMMPS_LAYOUTS")
    return path


def check_results(lammps, folder, models, ranks=3):
    run_hard_geometries(Deck(lammps, folder, models["gate"]), ranks)
    check_heat_flux(Deck(lammps, folder, models["gate"]), "gate", ranks)
    committee = Deck(lammps, folder, (models["gate"], models["edges"]))
    committee.start(crystal())
    recording = record_deviations(committee)
    committee.run(ranks)
    assert_deviations(recording)


def one_step(deck, name):
    (deck.folder / name).mkdir()
    job = Deck(deck.lammps, deck.folder / name, deck.model)
    job.start(crystal())
    job.record()
    return job


def counting_compiler(folder, monkeypatch, command):
    """Returns the file that gets a line for each call."""
    calls, script = folder / "calls", folder / "compiler"
    script.write_text(f'#!/bin/sh\necho "$*" >> {shlex.quote(str(calls))}\n{command}\n')
    script.chmod(0o755)
    monkeypatch.setenv("CXX", shlex.quote(str(script)))
    return calls


def test_the_same_binary_runs_in_conda_forges_lammps_with_open_mpi(deck, synthetic_models):
    check_results(lammps_in(conda_forge_environment(), deck.lammps.plugin), deck.folder, synthetic_models)


def test_an_update_with_the_same_version_number_but_other_classes(deck, synthetic_models):
    packaged(deck, "20250722-update2")
    check_results(lammps_in(wheel_environment("2025.7.22.2.0"), deck.lammps.plugin), deck.folder, synthetic_models)


@long
@pytest.mark.parametrize(
    ("layout", "build", "ranks"),
    [("20250722-update6", "lammps=2025.07.22=cpu*mpi_openmpi_6", 3), ("20240829", "lammps=2024.08.29=cpu*nompi_9", 1)],
)
def test_conda_forges_other_layouts(deck, synthetic_models, layout, build, ranks):
    packaged(deck, layout)
    check_results(lammps_in(conda_forge_environment(build), deck.lammps.plugin), deck.folder, synthetic_models, ranks)


def test_a_pair_style_for_another_layout_never_runs(deck):
    package = deck.folder / "package"
    package.mkdir()
    shutil.copy(deck.lammps.plugin, package)
    for core in deck.lammps.plugin.parent.glob("libfreshet.*"):
        (package / core.name).symlink_to(core)
    for layout in ("20250722-update2", "20250722-update6"):
        (package / f"pair_freshet-{layout}.so").symlink_to(packaged(deck, layout))
    deck.read(crystal())
    # PyPI's `lmp` has loaded the installed plugin.
    deck.add(f'plugin clear\nplugin load "{package}/freshetplugin.so"')
    deck.use_freshet()
    deck.add("run 0")
    deck.launch().assert_one_error("update2.so .* Pair differs.*update6.so .* Pair differs.*lammps-plugin --build")


def test_jobs_that_start_together_compile_one_pair_style(deck, synthetic_models, monkeypatch):
    deck.lammps = lammps_of_2024(deck.lammps.plugin)
    calls = counting_compiler(deck.folder, monkeypatch, 'exec c++ "$@"')
    monkeypatch.setenv("CXXFLAGS", "-O0")
    jobs = [one_step(deck, name) for name in ("first", "second")]
    with ThreadPoolExecutor() as pool:
        outputs = list(pool.map(Deck.run, jobs))
    assert sum(len(output.lines_with("Compiling one")) for output in outputs) == 1

    check_results(deck.lammps, deck.folder, synthetic_models)
    (package,) = deck.lammps.program.parents[1].glob("lib/*/site-packages/lammps")
    assert freshet_command("lammps-plugin", "--build", package) == str(deck.lammps.plugin)
    assert calls.read_text().count(" -shared ") == 1


def test_a_failed_compilation_is_reported_once_and_not_held_against_later_jobs(deck, monkeypatch):
    deck.lammps = lammps_of_2024(deck.lammps.plugin)
    for complaint in ("first", "second"):
        counting_compiler(deck.folder, monkeypatch, f"echo {complaint} complaint >&2; sleep 1; exit 1")
        output = one_step(deck, complaint).launch(3)
        output.assert_one_error(f"20240829.*{complaint} complaint.*freshet lammps-plugin --build")
        assert len(output.lines_with("Compiling one")) < 3


@long
def test_a_rank_that_alone_finds_no_pair_style_stops_the_job(deck, monkeypatch):
    deck.lammps = lammps_of_2024(deck.lammps.plugin)
    monkeypatch.setenv("CXX", "c++ -O0")
    one_step(deck, "compiles").run(1)
    other_node = ["sh", "-c", '[ "$PMI_RANK" = 0 ] || export FRESHET_CACHE=other CXX=false; exec "$@"', "sh"]
    output = one_step(deck, "differs").launch(2, wrapper=other_node)
    assert output.status != 0
    assert output.lines_with("^ERROR.*no pair style that fits")
