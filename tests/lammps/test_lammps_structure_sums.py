"""A model that sums over the whole structure runs on any number of ranks, and has no centroid virial."""

import pytest
from structures import crystal, two_atom_cell
from synthetic import make_graph

from freshet.graph import State
from freshet.graph.fix_state import fix_state
from freshet.graph.model_file import serialise


@pytest.fixture
def started(deck):
    deck.model = deck.folder / "sums.freshet"
    deck.model.write_bytes(serialise(fix_state(make_graph("mixed"), State(0.0, 1.0))))
    deck.start(crystal())
    return deck


@pytest.mark.parametrize("ranks", [1, 3])
def test_any_split_gives_the_calculators_results(started, ranks):
    started.record()
    started.start(two_atom_cell())  # a rank has no atom
    started.record()
    started.run(ranks)


def test_the_centroid_virial_is_refused(started):
    started.add("compute centroid all centroid/stress/atom NULL virial\ncompute total all reduce sum c_centroid[1]")
    started.add("thermo_style custom step c_total\nrun 0")
    started.launch(ranks=1).assert_one_error("sums over the whole structure.*no centroid virial")
