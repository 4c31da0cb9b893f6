"""The plugin in a LAMMPS other than the one that it was installed with."""

from decks import Deck
from launch import Lammps, freshet_command
from other_builds import conda_forge_environment, wheel_environment
from structures import crystal
from test_lammps_heat_flux import check_heat_flux
from test_lammps_ranks import run_hard_geometries


def lammps_in(environment, plugin, **variables):
    return Lammps(environment / "bin" / "lmp", environment / "bin" / "mpirun", plugin, variables)


def check_on_three_ranks(lammps, folder, model):
    run_hard_geometries(Deck(lammps, folder, model), 3)
    check_heat_flux(Deck(lammps, folder, model), "gate", 3)


def test_the_same_binary_runs_in_conda_forges_lammps_with_open_mpi(deck):
    check_on_three_ranks(lammps_in(conda_forge_environment(), deck.lammps.plugin), deck.folder, deck.model)


def test_an_older_release_is_refused_until_the_pair_style_is_built_for_it(deck, monkeypatch):
    environment = wheel_environment("2024.8.29.3.0")
    monkeypatch.setenv("FRESHET_CACHE", str(deck.folder / "cache"))
    deck.lammps = lammps_in(environment, deck.lammps.plugin, LD_LIBRARY_PATH=environment / "lib")
    deck.start(crystal())
    deck.add("run 0")
    deck.launch().assert_one_error("20240829.*freshet lammps-plugin --build")

    (package,) = environment.glob("lib/*/site-packages/lammps")
    assert freshet_command("lammps-plugin", "--build", package) == str(deck.lammps.plugin)
    check_on_three_ranks(deck.lammps, deck.folder, deck.model)


def test_an_update_with_the_same_version_number_but_other_classes_is_refused(deck):
    deck.lammps = lammps_in(wheel_environment("2025.7.22.2.0"), deck.lammps.plugin)
    deck.start(crystal())
    deck.add("run 0")
    deck.launch().assert_one_error("20250722.*freshet lammps-plugin --build")
