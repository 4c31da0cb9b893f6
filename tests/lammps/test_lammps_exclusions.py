"""Bonds and exclusions among another style's atoms, and atoms that are hidden from the model."""

import numpy as np
import pytest
from frames import assert_results, calculated
from structures import crystal

MD = "velocity all create 900 5\nfix motion all nve\nrun 6"
BONDS = "bond_style harmonic\nbond_coeff * 2 2.2"

pytestmark = pytest.mark.parametrize("ranks", [1, 2])


def with_a_chain():
    """Atoms 1, 2, 4, 3 and 7 are neighbours in turn. All but the last are NULL, so the last bond is a link."""
    atoms = crystal(elements=["O", "Ti"])
    atoms.numbers[:4] = 0
    return atoms, [(1, 2), (2, 4), (4, 3), (3, 7)]


def use_hybrid(deck):
    deck.add(f"pair_style hybrid {deck.style} lj/cut 5\npair_coeff * * freshet {deck.coefficients}")
    deck.add("pair_coeff * 3 lj/cut 0.02 2")


def test_ml_mm_gives_the_sum_of_the_model_and_the_force_field(deck, ranks):
    atoms, bonds = with_a_chain()
    recordings = []
    for settings in (
        "",
        "special_bonds lj/coul 0 0 0.5",
        "newton off\nspecial_bonds amber",
        "neigh_modify exclude type 3 3 exclude type 1 3",
        "group chain type 3\ngroup rest type 1 2\nneigh_modify exclude group chain rest exclude molecule/intra chain",
    ):
        before, after = ("", settings) if "exclude" in settings else (settings, "")
        deck.read(atoms, ["O", "Ti", "NULL"], bonds=bonds, settings=before)
        use_hybrid(deck)
        deck.add(f"{BONDS}\n{after}")
        both = deck.record(MD, every=6, check=False)
        deck.add("pair_style lj/cut 5\npair_coeff * * 0 1\npair_coeff * 3 0.02 2")
        recordings.append((both, deck.record(check=False)))
    deck.run(ranks)
    for both, alone in recordings:
        ours, theirs = calculated(both.frames[-1].atoms, deck.model), alone.frames[0].results
        assert_results(both.frames[-1], {name: ours[name] + theirs[name] for name in ours})


def test_special_bonds_that_reach_two_of_the_models_atoms_are_refused(deck, ranks):
    """Atoms 7 and 23 are both bonded to the NULL atom 3."""
    atoms, bonds = with_a_chain()
    deck.read(atoms, ["O", "Ti", "NULL"], bonds=[*bonds, (3, 23)], settings="special_bonds lj/coul 0 1 1")
    use_hybrid(deck)
    deck.add(f"{BONDS}\nrun 0\nspecial_bonds lj/coul 0.5 0.5 0.5")
    deck.add("pair_modify pair freshet special lj/coul 1 1 1\nrun 0")
    deck.add("pair_modify pair freshet special lj/coul 1 0.5 1\nrun 0")
    output = deck.launch(ranks)
    assert len(output.lines_with("^Loop time")) == 2
    output.assert_one_error("atoms (7 and 23|23 and 7) are 1-3 neighbours.*special_bonds")


def test_atoms_that_are_excluded_from_all_others_have_no_energy(deck, ranks):
    atoms = crystal()
    by_group, by_type = np.isin(np.arange(1, 25), [2, 12, 13, 24]), atoms.numbers == 8
    recordings = []
    for hidden, rule in [
        (by_group, "exclude group gone all"),
        (by_group, "exclude group all gone exclude group gone gone"),
        (by_type, "exclude type 1 2 exclude type 2 2 exclude type 3 2 exclude type 2 4"),
    ]:
        deck.start(atoms, elements=["H", "O", "Ti", "Sr"])
        deck.add(f"group gone id 2 12 13 24\nneigh_modify {rule}")
        recordings.append((hidden, deck.record(MD, every=3, check=False)))
        deck.add("neigh_modify exclude none")
        deck.record()
    deck.run(ranks)
    for hidden, recording in recordings:
        for frame in recording.frames:
            frame.atoms.numbers[hidden] = 0
            assert_results(frame, calculated(frame.atoms, deck.model))
