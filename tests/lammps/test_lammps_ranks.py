"""However the box is split among ranks, the results are the calculator's."""

import allegro_fixtures
import nequix_fixtures
import numpy as np
import pytest
from calculator_helpers import DEVICES
from decks import FORCES, HEAT_FLUX, TOTALS
from frames import TOLERANCES, assert_near
from structures import ELEMENTS, crystal, slab, triclinic, two_atom_cell
from synthetic import STYLES

RANKS = [1, 2, 3, 4]
# At 1 fs a step, everything moves by more than the lattice's spacing in 12 steps.
DRIFT = "velocity all create 600 7\nvelocity all set 210 30 0 sum yes units box\nfix motion all nve\nrun 12"


def run_hard_geometries(deck, ranks, elements=ELEMENTS):
    for atoms in (triclinic(elements), two_atom_cell(elements)):
        deck.start(atoms)
        deck.record()
    deck.start(slab(elements), settings="processors 1 1 *")
    column = deck.record()
    deck.start(crystal(elements=elements), settings="processors * 1 1")
    drift = deck.record(DRIFT, every=3)
    output = deck.run(ranks)
    assert set(column.frames[0].ranks) == {0}
    assert set(drift.frames[0].ranks) == set(range(ranks))
    assert ranks == 1 or (drift.frames[0].ranks != drift.frames[-1].ranks).any()
    return output


@pytest.mark.parametrize("ranks", RANKS)
@pytest.mark.parametrize("style", STYLES)
def test_synthetic_models(deck, synthetic_models, style, ranks):
    deck.model = synthetic_models[style]
    run_hard_geometries(deck, ranks)


@pytest.mark.upstream
@pytest.mark.parametrize("ranks", RANKS)
def test_sevennet_0(deck, ranks):
    deck.model = "7net-0"
    run_hard_geometries(deck, ranks)


@pytest.mark.upstream
@pytest.mark.parametrize("ranks", RANKS)
def test_mace(deck, mace_models, ranks):
    deck.model = mace_models / "density.model-lammps.pt"
    run_hard_geometries(deck, ranks, ("H", "O", "Si"))


@pytest.mark.upstream
@pytest.mark.parametrize("device", DEVICES)
def test_allegro(deck, device):
    deck.model, deck.device = allegro_fixtures.export("pair-cutoffs"), device
    run_hard_geometries(deck, 3, ("H", "O", "Hf"))


@pytest.mark.upstream
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("ranks", [1, 3])
def test_nequix(deck, device, ranks):
    deck.model, deck.device = nequix_fixtures.model("like-published"), device
    run_hard_geometries(deck, ranks, ("H", "O", "Hf"))


@pytest.mark.parametrize("ranks", [1, 3])
def test_float32(deck, ranks):
    deck.dtype = "float32"
    run_hard_geometries(deck, ranks)


@pytest.mark.gpu
@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("style", STYLES)
def test_ranks_that_share_a_gpu_give_the_cpus_results(deck, synthetic_models, style, dtype, ranks):
    deck.model, deck.device, deck.dtype = synthetic_models[style], "cuda", dtype
    assert run_hard_geometries(deck, ranks).lines_with(r"^Freshet on cuda")


@pytest.mark.gpu
def test_each_rank_may_be_shown_its_own_gpu(deck):
    deck.device = "cuda"
    deck.start(crystal())
    deck.record()
    deck.run(2, wrapper=["env", "CUDA_VISIBLE_DEVICES=0"])


@pytest.mark.parametrize("device", DEVICES)
def test_steps_that_ask_for_less_get_the_same_forces(deck, device):
    deck.device = device
    for level in (FORCES, TOTALS):
        deck.start(crystal())
        deck.record(DRIFT, level)
    deck.run()


def test_ranks_split_along_several_axes_pass_corners_on(deck):
    for grid in ("2 2 1", "1 2 2"):
        deck.start(crystal((4, 4, 4), shear=0.2), settings=f"processors {grid}")
        deck.record(DRIFT, every=6)
    deck.run(4)


@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_every_newton_setting_gives_the_same_results(deck, ranks):
    systems = [(two_atom_cell(), ""), (slab(), ""), (crystal((4, 3, 3), shear=0.2), "comm_style tiled")]
    recordings = {}
    for newton in ("on", "off", "off on", "on off"):
        for number, (atoms, layout) in enumerate(systems):
            deck.start(atoms, settings=f"newton {newton}\n{layout}")
            deck.add("velocity all create 600 7\nfix motion all nve")
            deck.record()
            recordings[newton, number] = deck.record("run 2", HEAT_FLUX, every=2)
    deck.run(ranks)
    for (_, number), recording in recordings.items():
        expected = recordings["on", number].frames[-1].centroid_virials
        assert_near(recording.frames[-1].centroid_virials, expected, TOLERANCES["float64"])


def test_a_rank_that_empties_and_one_that_fills(deck):
    deck.start(slab(), boundary="p p p", settings="processors 1 1 *")
    flight = deck.record("velocity all set 0 0 700 units box\nfix motion all nve\nrun 26", every=2)
    deck.run()
    assert set(flight.frames[0].ranks) == {0}
    assert set(flight.frames[-1].ranks) == {1}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("skin", [0, 3])
def test_any_skin_loses_no_pair(deck, skin, device):
    """Atoms fly at each other from beyond the cutoff, with LAMMPS rebuilding as rarely as it may."""
    atoms = crystal((6, 2, 2), spacing=3.4)
    deck.device = device
    deck.start(atoms)
    deck.add(f"neighbor {skin} bin\nvariable speed atom 60*cos(2.4*id)\nvelocity all set v_speed 0 0 units box")
    flight = deck.record("fix motion all move linear NULL NULL NULL\nrun 24", FORCES)
    deck.run()
    assert np.abs(flight.frames[-1].atoms.positions - flight.frames[0].atoms.positions).max() > 1.3
