"""A rank fits the tables for the elements that it owns, with all that it sees."""

import numpy as np
import pytest
from calculator_helpers import DEVICES
from structures import ELEMENTS, crystal


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("style", ["contract", "edges"])
def test_an_element_that_a_rank_first_sees_as_ghosts_and_later_owns(deck, synthetic_models, style, device):
    deck.model, deck.device = synthetic_models[style], device
    atoms = crystal((6, 2, 2))
    along = atoms.get_scaled_positions()[:, 0]
    atoms.symbols = np.where((along > 0.55) & (along < 0.75), ELEMENTS[0], ELEMENTS[1])
    deck.start(atoms, settings="processors * 1 1")
    flight = deck.record("velocity all set -300 0 0 units box\nfix motion all nve\nrun 12", every=4)
    deck.run(2)
    first, last = (
        set(frame.ranks[frame.atoms.symbols == ELEMENTS[0]]) for frame in (flight.frames[0], flight.frames[-1])
    )
    assert first == {1}
    assert 0 in last
