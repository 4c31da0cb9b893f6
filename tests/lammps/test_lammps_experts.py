"""UMA's experts and balanced charges are those of the whole system, on any number of ranks."""

import pytest
from fairchem_fixtures import written
from structures import crystal, two_atom_cell


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize(("variant", "head"), [("uma_s_1p2", "omat"), ("fine_tuned", None)])
def test_any_split_gives_the_calculators_results(deck, variant, head, ranks):
    deck.model, deck.head = written(variant, deck.folder), head
    deck.start(crystal())
    deck.record()
    # Only one rank's atoms change, and all must mix their experts again.
    deck.add("set atom 1 type 1\nset atom 2 type 1")
    deck.record("velocity all create 600 1\nfix move all nve\nrun 2")
    deck.start(two_atom_cell())  # a rank has no atom
    deck.record()
    deck.run(ranks)


def test_molecules_need_a_stated_charge_and_spin(deck):
    deck.model = written("esen", deck.folder)
    deck.start(crystal())
    deck.add("run 0")
    deck.launch(ranks=1).assert_one_error("--charge Q --spin S")
