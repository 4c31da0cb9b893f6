"""Models with Coulomb sums give the calculator's results, however the box is split among ranks."""

import pytest
from calculator_helpers import DEVICES
from decks import TOTALS
from electrostatic import electrostatic_graph, write_electrostatic_model
from frames import assert_near, calculated
from structures import cluster, crystal, slab, two_atom_cell

from freshet.graph import State
from freshet.graph.fix_state import fix_state
from freshet.graph.model_file import serialise

NPT = "velocity all create 600 7\nfix bath all npt temp 600 600 0.1 tri 0 0 0.1\nrun 6"


@pytest.fixture
def charged(deck):
    deck.model = deck.folder / "charged.freshet"
    deck.model.write_bytes(serialise(fix_state(electrostatic_graph("dipoles", conserves=True), State(1.0, None))))
    return deck


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("ranks", [1, 3])
def test_any_split_gives_the_calculators_results(charged, ranks, device):
    deck = charged
    deck.device = device
    deck.start(two_atom_cell(), units="real")  # a rank has no atom
    deck.record(level=TOTALS)
    sheet = slab()
    sheet.center(vacuum=4, axis=2)
    deck.start(sheet, settings="newton off\nprocessors 1 1 *")
    deck.record(level=TOTALS)
    deck.start(cluster(), boundary="s s s", settings="comm_style tiled")
    deck.record("balance 1 rcb\nrun 0", TOTALS)
    deck.start(crystal(shear=0.1))
    deck.add("compute own all pe/atom")
    steps = deck.record(NPT, TOTALS, every=3, columns=["c_own"])
    deck.run(ranks)
    last = steps.frames[-1]
    assert_near(last.columns["c_own"], calculated(last.atoms, deck.model)["energies"], 1e-8)
    assert steps.frames[0].atoms.get_volume() != steps.frames[-1].atoms.get_volume()


def test_the_mesh_and_a_committee_in_float32(deck):
    kinds = ("charges", "quadrupoles")
    deck.model = tuple(write_electrostatic_model(deck.folder / f"{kind}.freshet", kind) for kind in kinds)
    deck.dtype = "float32"
    deck.start(crystal((7, 6, 6)))
    deck.record(level=TOTALS)
    deck.run()


@pytest.mark.parametrize(
    ("boundary", "commands", "message"),
    [
        ("p p s", "", "its vacuum must be fixed"),
        ("p p p", "fix strain all numdiff/virial 1 1e-6", "strains the atoms but not the box"),
        ("p p p", "compute each all stress/atom NULL virial", "no stress or virial of its own"),
        ("p p p", "compute each all centroid/stress/atom NULL virial", "no centroid virial or heat flux"),
    ],
)
def test_what_would_be_wrong_is_refused(charged, boundary, commands, message):
    charged.start(crystal(), boundary=boundary)
    charged.add(commands)
    if "compute" in commands:
        charged.add("compute total all reduce sum c_each[1]\nthermo_style custom step c_total")
    charged.add("run 0")
    charged.launch().assert_one_error(message)


def test_dynamics_with_chained_sums_is_in_float64_in_a_long_box(deck):
    deck.model, deck.dtype = write_electrostatic_model(deck.folder / "responds.freshet", responds=True), "auto"
    deck.start(two_atom_cell())
    deck.add("fix motion all nve\nrun 1\nchange_box all z final 0 33\nrun 1")
    short, long = deck.run().lines_with("^Freshet precision: ")
    assert "float32" in short and "float64" in long


@pytest.mark.parametrize("device", DEVICES)
def test_meshes_that_change_while_a_rank_is_empty(deck, device):
    deck.model, deck.device = write_electrostatic_model(deck.folder / "charges.freshet", "charges"), device
    block = crystal((7, 7, 4))
    block.cell[2] *= 2
    deck.start(block, settings="processors 1 1 *")
    steps = deck.record("fix press all nph x 3e5 3e5 0.03 ptemp 300\nrun 9", TOTALS, every=3)
    deck.start(crystal((13, 13, 8)), boundary="s s s")
    deck.record(level=TOTALS)
    deck.run(3)
    first, last = (steps.frames[index].atoms.cell[0, 0] for index in (0, -1))
    assert last < 0.9 * first
