"""Insertions, deletions and scaled potentials, against the calculator's energies."""

import numpy as np
import pytest
from ase import Atoms, units
from decks import HEAT_FLUX
from frames import TOLERANCES, assert_near, assert_results, calculated
from structures import crystal

SITE, SIDE = np.array([6.9, 2.3, 2.3]), 1e-5  # A; the site is on the border between two ranks
REGION = "region site block " + " ".join(f"{x - SIDE / 2} {x + SIDE / 2}" for x in SITE) + " units box"
HOST = crystal(elements=["O", "Ti"])
FILLED = HOST + Atoms("H", [SITE])
ELEMENTS = ["O", "Ti", "H"]
DIMER = "Dimer\n\n2 atoms\n\nCoords\n\n1 0 0 0\n2 0.9 0 0\n\nTypes\n\n1 3\n2 3\n"


def energy(atoms, deck):
    return calculated(atoms, deck.model)["energy"]


def half_filling(insertion, mass, volume, temperature):
    """The chemical potential at which a site of this volume is as often full as empty."""
    wavelength = 1e10 * units._hplanck / np.sqrt(2 * np.pi * mass * units._amu * units._k * temperature)
    return insertion + units.kB * temperature * np.log(wavelength**3 / volume)


@pytest.mark.parametrize("ranks", [1, 2])
def test_widom_gives_the_energy_of_insertion(deck, ranks):
    deck.start(HOST, elements=ELEMENTS)
    deck.add(f"{REGION}\nfix probe all widom 1 3 3 7 5000 region site\nthermo_style custom step f_probe[1]")
    deck.record("run 1")
    deck.add("print 'Result: $(f_probe[1]:%.12g)'")
    (result,) = deck.run(ranks).printed("Result")
    assert_near(result, energy(FILLED, deck) - energy(HOST, deck), 1e-4)


@pytest.mark.parametrize("ranks", [1, 2])
def test_gcmc_fills_and_empties_a_site_at_the_right_chemical_potential(deck, ranks):
    threshold = half_filling(energy(FILLED, deck) - energy(HOST, deck), 1.008, SIDE**3, 200)
    recordings = []
    for start in (HOST, FILLED):
        for shift, end in ((0.15, FILLED), (-0.15, HOST)):
            deck.start(start, elements=ELEMENTS)
            deck.add(f"{REGION}\ngroup gas type 3")
            deck.add(f"fix bath gas gcmc 1 12 0 3 7 200 {threshold + shift} 0 region site overlap_cutoff 0.3")
            recordings.append((end, deck.record("run 1")))
    deck.run(ranks)
    for end, recording in recordings:
        assert len(recording.frames[-1].atoms) == len(end)


def test_molecules_are_inserted_and_deleted_whole(deck):
    """Far from the host, a molecule's energy is its own. LAMMPS allows these moves on one rank only."""
    (deck.folder / "dimer.txt").write_text(DIMER)
    host = crystal((2, 2, 2), ["O", "Ti"])
    host.cell = [100, 100, 100]
    own = energy(Atoms("H2", [(0, 0, 0), (0.9, 0, 0)], cell=[20] * 3), deck)
    threshold = half_filling(own, 2.016, host.get_volume(), 200)
    deck.start(host, elements=ELEMENTS, bonds=[])
    deck.add("neighbor 0.4 nsq")
    deck.add("molecule dimer dimer.txt\ngroup gas type 3")
    deck.add("fix probe gas widom 1 2 0 7 5000 mol dimer\nthermo_style custom step f_probe[1]\nrun 1")
    deck.add("print 'Result: $(f_probe[1]:%.12g)'\nthermo_style one\nunfix probe")
    recordings = []
    for shift in (-0.15, 0.15, 0.15, -0.15):
        deck.add(f"fix bath gas gcmc 1 16 0 0 7 200 {threshold + shift} 0 mol dimer max 2")
        recordings.append(deck.record("run 1"))
        deck.add("unfix bath")
    (result,) = deck.run(1).printed("Result")
    assert_near(result, own, 1e-8)
    assert [len(recording.frames[-1].atoms) - len(host) for recording in recordings] == [0, 2, 2, 0]


@pytest.mark.parametrize("ranks", [1, 2])
def test_fix_adapt_scales_every_result(deck, ranks):
    deck.add("variable factor equal 1-0.25*step")
    recordings = []
    for atoms, elements, style, ours, fix, factor in [
        (HOST, ["O", "Ti"], "", "* *", "adapt", 1),
        (HOST, ["O", "Ti"], "hybrid/scaled 0.5", "* *", "adapt", 0.5),
        (crystal(elements=["O", "Ti", "X"]), ["O", "Ti", "NULL"], "hybrid/overlay", "1*2 1*2", "adapt", 1),
        (HOST, ["O", "Ti"], "", "* *", "adapt/fep", 1),
    ]:
        deck.read(atoms, elements)
        deck.add(f"pair_style {style} {deck.style} {'zero 3' * ('NULL' in elements)}")
        deck.add(f"pair_coeff * * {'freshet' * bool(style)} {deck.coefficients}")
        deck.add("pair_coeff * * zero" * ("NULL" in elements))
        deck.add(f"fix ramp all {fix} 1 pair freshet scale {ours} v_factor reset yes")
        ramp = deck.record("run 4", HEAT_FLUX, check=False)
        deck.add("unfix ramp")
        recordings.append((factor, ramp, deck.record(check=False)))
    deck.run(ranks)
    for factor, ramp, afterwards in recordings:
        whole = calculated(ramp.frames[0].atoms, deck.model)
        for frame in ramp.frames:
            scale = 1 - 0.25 * frame.step
            assert_results(frame, {name: factor * scale * value for name, value in whole.items()})
            assert_near(frame.centroid_virials, scale * ramp.frames[0].centroid_virials, TOLERANCES["float64"])
        assert_results(afterwards.frames[0], {name: factor * value for name, value in whole.items()})


def test_compute_fep_perturbs_the_scale(deck):
    deck.start(HOST)
    deck.add("variable change equal 0.01\ncompute fep all fep 300 pair freshet scale * * v_change")
    deck.add("thermo_style custom step c_fep[1]\nrun 0\nprint 'Result: $(c_fep[1]:%.12g)'")
    (result,) = deck.run().printed("Result")
    assert_near(result, 0.01 * energy(HOST, deck), TOLERANCES["float64"])


def test_a_scale_for_only_some_types_is_refused(deck):
    deck.start(HOST)
    deck.add("variable factor equal 0.5\nfix ramp all adapt 1 pair freshet scale 1 1 v_factor\nrun 0")
    deck.launch().assert_one_error("scale.*one factor.*hybrid/scaled")
