"""The awkward structures and files of test_hard_inputs.py that no other LAMMPS test has."""

import dataclasses
import shutil

import numpy as np
import pytest
from ase import Atoms
from decks import FORCES
from frames import TOLERANCES, assert_near, calculated
from structures import crystal, two_atom_cell
from test_recognition import FILES


def test_close_pairs_a_skewed_box_and_a_far_origin_in_float32(deck):
    deck.dtype = "float32"
    for separation in (0.02, 1.7):
        deck.start(Atoms("OTi", [(1, 1, 1), (1, 1 + separation, 1)], cell=[12] * 3, pbc=True))
        deck.record()
    tidy, skewed = two_atom_cell(), two_atom_cell()
    skewed.cell[1] += 3 * skewed.cell[0]
    deck.start(skewed)
    from_skewed = deck.record(level=FORCES, check=False)
    deck.start(crystal())
    deck.add("change_box all x delta 1e4 1e4 y delta -1e4 -1e4 z delta 1e4 1e4 remap units box")
    from_afar = deck.record(level=FORCES, check=False)
    deck.run()
    assert np.abs(from_afar.frames[0].atoms.positions).min() > 9000
    for recording, atoms in ((from_skewed, tidy), (from_afar, crystal())):
        expected = calculated(atoms, deck.model)["forces"]
        assert_near(recording.frames[0].results["forces"], expected, TOLERANCES["float32"])


def test_a_path_with_a_tilde_spaces_and_accents(deck):
    deck.lammps = dataclasses.replace(deck.lammps, variables={"HOME": deck.folder})
    shutil.copy(deck.model, deck.folder / "mon modèle.pt")
    deck.read(crystal())
    deck.add(f"pair_style {deck.style}\npair_coeff * * ${{model}} {' '.join(deck.elements)}")
    deck.record()
    deck.run(1, arguments=["-var", "model", '"~/mon modèle.pt"'])
    deck.add(f'pair_coeff * * "~/mon modèle.pt" {" ".join(deck.elements)}')
    deck.launch(1, arguments=["-var", "model", deck.model]).assert_one_error("not ASCII.*-var model")


@pytest.mark.parametrize(
    ("atoms", "message"),
    [
        pytest.param(Atoms("H", cell=[0.01] * 3, pbc=True), "only 0.01 A thick", id="tiny box"),
        pytest.param(Atoms("H", cell=[0.1] * 3, pbc=True).repeat(12), "only 1.2 A thick", id="fractions"),
        pytest.param(Atoms("H", cell=[0.38] * 3, pbc=True).repeat(3), "more than 4096 neighbours", id="collapsed"),
    ],
)
def test_a_box_that_is_far_too_small(deck, atoms, message):
    deck.start(atoms)
    deck.add("run 0")
    # The first box would give LAMMPS 700 million ghosts.
    deck.launch(1, wrapper=["sh", "-c", 'ulimit -v 4000000; exec "$0" "$@"']).assert_one_error(message)


def test_atoms_that_meet_through_a_periodic_image(deck):
    deck.start(Atoms("OTi", [(0, 1, 1), (6, 1, 1)], cell=[12] * 3, pbc=True), ids=[5, 8])
    deck.add("neigh_modify once yes\nrun 0\nset atom 8 x 12\nrun 0")
    deck.launch().assert_one_error("Atoms 5 and 8 are at the same place")


def test_a_position_that_overflows_between_neighbour_lists(deck):
    deck.start(crystal(), ids=range(101, 125))
    deck.add("set atom 107 vx 1e308\ntimestep 10\nneigh_modify once yes\nfix motion all nve\nrun 1")
    deck.launch(1).assert_one_error("atom 107 .*not finite")


@pytest.mark.parametrize("name", ["lfs", "checkpoint", "pt2"])
def test_a_file_in_place_of_a_model(deck, name):
    content, message = FILES[name]
    deck.model = deck.folder / "my.model"
    deck.model.write_bytes(content)
    deck.start(crystal())
    deck.launch(1).assert_one_error(rf"my\.model.*{message}")
