"""Decks that are run with `-k on -sf kk` give the results of plain ones.

No package has a LAMMPS with Kokkos's host back end, so FRESHET_TEST_KOKKOS_LMP names one that was built from source,
with MPI and the PLUGIN package. A host build keeps one copy of each array, so it can't show a missing copy to or from a
GPU. To get two in 4 Jul 2026, set NEED_TRANSFORM to 1 in its kokkos_type.h.
"""

import os

import pytest
from decks import HEAT_FLUX, Deck
from frames import TOLERANCES, assert_near
from launch import lammps_at
from structures import crystal, slab, triclinic, two_atom_cell
from test_lammps_committees import assert_deviations, record_deviations

KOKKOS = ["-k", "on", "-sf", "kk"]
PACKAGE_SETTINGS = {
    "host defaults": "",
    "GPU defaults": "neigh full newton off comm device sort device atom/map device",
    "half lists on the device": "neigh half newton on comm device sort device",
}
MOTION = "velocity all create 600 7\nvelocity all set 210 30 0 sum yes units box"
SPLIT = "processors * 1 1\natom_modify sort 2 2.0 map yes"


@pytest.fixture(scope="module")
def lammps():
    if not (program := os.environ.get("FRESHET_TEST_KOKKOS_LMP")):
        pytest.skip("needs FRESHET_TEST_KOKKOS_LMP")
    return lammps_at(program)


def switches(settings):
    return KOKKOS + (["-pk", "kokkos", *PACKAGE_SETTINGS[settings].split()] if PACKAGE_SETTINGS[settings] else [])


def record_everything(deck):
    recordings = {}
    for name, atoms in {"triclinic": triclinic(), "tiny": two_atom_cell()}.items():
        deck.start(atoms)
        recordings[name] = deck.record(level=HEAT_FLUX)
    deck.start(slab(), settings="processors 1 1 *")
    recordings["empty rank"] = deck.record(f"{MOTION}\nfix motion all nve\nrun 2")
    for name, commands in {
        "nve": "fix motion all nve\nrun 9",
        "npt": "fix motion all npt temp 600 600 0.1 aniso 0 0 1\nrun 6",
        "fix on the host": "fix motion all move linear NULL NULL 3\nrun 6",
        "tiles": "comm_style tiled\nbalance 0.5 rcb\nfix motion all nve\nrun 6",
        "evaporate": "region box block INF INF INF INF INF INF\nfix gone all evaporate 2 1 box 5\nrun 6",
        "minimize": "minimize 0 0 3 30",
        "box/relax": "fix relax all box/relax iso 0\nminimize 0 0 3 30",
        "respa": "run_style respa 2 2\nfix motion all move linear NULL NULL 3\nrun 3",
    }.items():
        deck.start(crystal(), settings=SPLIT)
        recordings[name] = deck.record(f"{MOTION}\n{commands}", every=3)
    for hybrid in (f"overlay {deck.style} lj/cut 5", f"overlay lj/cut 5 {deck.style}"):
        deck.read(crystal(), settings=SPLIT)
        deck.add(f"pair_style hybrid/{hybrid}")
        deck.add(f"pair_coeff * * freshet {deck.coefficients}\npair_coeff * * lj/cut 0.01 2")
        recordings[hybrid] = deck.record(f"{MOTION}\nfix motion all nve\nrun 6", every=3, check=False)
    return recordings


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("settings", PACKAGE_SETTINGS)
def test_results_are_those_without_kokkos(deck, settings, ranks):
    (deck.folder / "plain").mkdir()
    plain = Deck(deck.lammps, deck.folder / "plain", deck.model)
    expected, actual = record_everything(plain), record_everything(deck)
    plain.run(1)
    assert deck.run(ranks, arguments=switches(settings)).lines_with("KOKKOS mode")
    for name in set(expected) - {"evaporate"}:  # it picks atoms by their order in memory
        for ours, theirs in zip(actual[name].frames, expected[name].frames, strict=True):
            for quantity, values in theirs.results.items():
                assert_near(ours.results[quantity], values, TOLERANCES["float64"], f"{quantity} of {name}")
    for name in ("triclinic", "tiny"):
        assert_near(actual[name].frames[0].centroid_virials, expected[name].frames[0].centroid_virials, 1e-9, name)


@pytest.mark.parametrize("settings", PACKAGE_SETTINGS)
def test_a_committee_with_dispersion(deck, synthetic_models, settings):
    deck.model = (synthetic_models["gate"], synthetic_models["edges"])
    deck.start(crystal(), settings=SPLIT)
    recording = record_deviations(deck, f"{MOTION}\nfix motion all nve\nrun 6", every=3)
    deck.model, deck.dispersion = synthetic_models["gate"], ("d3bj", "pbe")
    deck.start(crystal((4, 2, 2)), settings=SPLIT)
    deck.record(f"{MOTION}\nfix motion all nve\nrun 3", every=3)
    deck.run(2, arguments=switches(settings))
    assert_deviations(recording)


def test_a_setting_that_would_hide_neighbours_is_still_refused(deck):
    deck.start(crystal())
    deck.add("neigh_modify exclude type 1 2\nrun 0")
    deck.launch(arguments=switches("GPU defaults")).assert_one_error("neigh_modify exclude")
