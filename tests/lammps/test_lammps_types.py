"""Atom types, IDs and styles, and other pair styles beside ours."""

import numpy as np
import pytest
from ase import Atoms
from calculator_helpers import DEVICES
from decks import HEAT_FLUX
from frames import TOLERANCES, assert_near, assert_results, calculated
from structures import crystal

MD = "velocity all create 900 5 loop geom\nvelocity all set 150 0 0 sum yes units box\nfix motion all nve\nrun 8"


def test_types_in_any_order_unused_or_sharing_an_element(deck):
    deck.start(crystal(), elements=["Sr", "H", "Ti", "O"])
    deck.record()
    deck.start(crystal(elements=["O", "Sr"]), elements=["Ti", "Sr", "H", "O"])
    deck.record()
    deck.start(crystal(), elements=["O", "Sr", "O", "H", "O"], types=np.resize([1, 2, 3, 4, 5], 24))
    deck.record()
    assert not deck.run().lines_with("WARNING.*mass")


def test_a_mass_far_from_its_elements_gets_a_warning_but_deuterium_does_not(deck):
    deck.start(crystal(), elements=["H", "O", "Ti", "Sr"])
    deck.add("mass 1 2.014\nmass 2 18\nmass 4 16")
    deck.record()
    (warning,) = deck.run().lines_with("WARNING.*mass")
    assert "Sr" in warning


@pytest.mark.parametrize("ranks", [1, 2])
def test_type_labels_stand_in_for_the_list_of_elements(deck, ranks):
    deck.read(crystal(), ["Sr", "H", "Ti", "O"])
    deck.add(f"labelmap atom 1 Sr 2 H 3 Ti 4 O\npair_style {deck.style}\npair_coeff * * {deck.model}")
    deck.record()
    deck.read(crystal(elements=["O", "X", "Ti"]), ["Ti", "NULL", "O"])
    deck.add(f"labelmap atom 1 Ti 2 NULL 3 O\npair_style hybrid/overlay {deck.style} zero 3")
    deck.add(f"pair_coeff * * freshet {deck.model}\npair_coeff * * zero")
    deck.record()
    assert not deck.run(ranks).lines_with("WARNING.*freshet")


def test_a_list_overrules_the_labels_and_no_label_is_guessed(deck):
    deck.read(crystal(), ["Sr", "H", "Ti", "O"])
    deck.add("labelmap atom 1 Sr 2 Hw 3 Zr 4 O")
    deck.use_freshet()
    deck.record()
    (warning,) = deck.run().lines_with("WARNING.*freshet")
    assert "label Zr" in warning
    deck.add(f"pair_coeff * * {deck.model}")
    deck.launch().assert_one_error("type 2 has no label")


def test_ids_with_gaps_sorting_and_molecular_styles(deck):
    atoms = crystal()
    deck.start(atoms, ids=np.random.default_rng(0).permutation(len(atoms)) * 1000 + 7)
    deck.record(MD, every=4)
    deck.start(atoms, settings="atom_modify sort 1 1.5 map hash")
    deck.record(MD, every=4)
    deck.start(atoms, bonds=[])
    deck.record(MD, every=4)
    deck.start(atoms, bonds=[(1, 2), (2, 4), (9, 13)], settings="special_bonds lj/coul 1 1 1")
    deck.add("bond_style zero\nbond_coeff *")
    deck.record(MD, every=4)
    deck.run()


def test_a_lone_atom_and_atoms_out_of_each_others_reach(deck):
    for positions in ([(1, 1, 1)], [(1, 1, 1), (5, 1, 1)], [(9, 1, 1), (10.5, 1, 1), (1, 9, 9)]):
        deck.start(Atoms(["O"] * len(positions), positions, cell=[20] * 3, pbc=True))
        deck.record()
    deck.add("delete_atoms group all\nrun 0\nprint 'Nothing has energy $(pe)'")
    assert deck.run().lines_with("^Nothing has energy 0$")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("newton", ["on", "off"])
def test_hybrid_and_overlay_give_the_sum_of_their_styles(deck, newton, ranks, device):
    """The other style's cutoff is twice ours. Its share comes from a run of its own."""
    deck.device = device
    mixture, other, coefficients = crystal(elements=["O", "X", "Ti"]), "lj/cut 8.0", "0.02 2.0"
    cases = [
        ("hybrid", mixture, ["1 2", "2 2*3"]),
        ("hybrid/overlay", mixture, ["* *"]),
        ("hybrid/overlay", crystal(elements=["O", "Sr", "Ti"]), ["* *"]),
    ]
    recordings = []
    for hybrid, atoms, pairs in cases:
        elements = ["O", "NULL" if "X" in atoms.symbols else "Sr", "Ti"]
        deck.read(atoms, elements, settings=f"newton {newton}")
        deck.add(f"pair_style {hybrid} {deck.style} {other}\npair_coeff * * freshet {deck.coefficients}")
        deck.add("\n".join(f"pair_coeff {pair} lj/cut {coefficients}" for pair in pairs))
        both = deck.record(MD, every=8, check=False)
        deck.add(f"pair_style {other}\npair_coeff * * 0 1")
        deck.add("\n".join(f"pair_coeff {pair} {coefficients}" for pair in pairs))
        recordings.append((both, deck.record(check=False)))
    deck.run(ranks)
    for both, alone in recordings:
        ours, theirs = calculated(both.frames[-1].atoms, deck.model), alone.frames[0].results
        assert np.abs(theirs["forces"]).max() > 0.01
        assert_results(both.frames[-1], {name: ours[name] + theirs[name] for name in ours})


def test_two_models_share_a_box_or_are_blended(deck, synthetic_models):
    atoms, first, second = crystal(), synthetic_models["gate"], synthetic_models["contract"]
    deck.read(atoms, ["H", "O", "Sr", "Ti"])
    deck.add(f"""
        pair_style hybrid/overlay {deck.style} {deck.style}
        pair_coeff * * freshet 1 {first} H O Sr Ti
        pair_coeff * * freshet 2 {second} NULL O NULL Ti
    """)
    overlaid = deck.record(check=False)
    deck.add(f"""
        pair_style hybrid/scaled 0.25 {deck.style} 0.75 {deck.style}
        pair_coeff * * freshet 1 {first} H O Sr Ti
        pair_coeff * * freshet 2 {second} NULL O NULL Ti
    """)
    blended = deck.record(check=False)
    deck.run()
    part = atoms.copy()
    part.numbers[np.isin(part.numbers, [1, 38])] = 0
    one, two = calculated(atoms, first), calculated(part, second)
    assert_results(overlaid.frames[0], {name: one[name] + two[name] for name in one})
    assert_results(blended.frames[0], {name: 0.25 * one[name] + 0.75 * two[name] for name in one})


@pytest.mark.parametrize("device", DEVICES)
def test_null_types_on_tiles_give_the_centroid_virials_of_one_rank(deck, device):
    deck.device = device
    deck.read(crystal((4, 3, 3), ["O", "X", "Ti"], shear=0.3), ["O", "NULL", "Ti"])
    deck.add(f"pair_style hybrid/overlay {deck.style} lj/cut 2")
    deck.add(f"pair_coeff * * freshet {deck.coefficients}\npair_coeff * * lj/cut 0 1")
    deck.add("comm_style tiled\nfix share all balance 2 0.9 rcb")
    recording = deck.record(MD, HEAT_FLUX, every=4)
    deck.run(1)
    alone = recording.frames
    deck.run(3)
    assert set(recording.frames[-1].ranks) == {0, 1, 2}
    for frame, expected in zip(recording.frames, alone, strict=True):
        assert_near(frame.centroid_virials, expected.centroid_virials, TOLERANCES["float64"])


def test_a_longer_cutoff_beside_ours_changes_neither_the_halo_nor_the_heat_flux(deck):
    atoms = crystal((16, 2, 2))
    deck.start(atoms)
    alone = deck.record("run 2", HEAT_FLUX)
    deck.read(atoms)
    deck.add(f"pair_style hybrid/overlay {deck.style} lj/cut 9.0")
    deck.add(f"pair_coeff * * freshet {deck.coefficients}\npair_coeff * * lj/cut 0 1")
    overlaid = deck.record("run 2", HEAT_FLUX)
    first, second = deck.run().halo_bytes
    assert first == second > 0
    assert_near(overlaid.frames[0].centroid_virials, alone.frames[0].centroid_virials, TOLERANCES["float64"])
