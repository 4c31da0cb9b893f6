"""The pair style under the LAMMPS commands that move, change, add or redistribute atoms."""

import itertools

import numpy as np
import pytest
from calculator_helpers import DEVICES
from decks import TOTALS
from frames import TOLERANCES, assert_near, assert_results, calculated, read_frames
from structures import cluster, crystal, slab, triclinic

MD = "velocity all create 900 5\nfix motion all nve\nrun 8"


@pytest.fixture(params=DEVICES)
def deck(deck, request):
    deck.device = request.param
    return deck


def test_units_real(deck):
    deck.start(triclinic(), units="real")
    deck.record(MD, every=4)
    deck.run()


def test_respa_and_wider_ghost_shells(deck):
    for setting in ("run_style respa 2 2", "comm_modify cutoff 12 vel yes"):
        deck.start(crystal())
        deck.record(f"{setting}\n{MD}", every=4)
    deck.run()


def test_shrink_wrapped_boxes(deck):
    deck.start(cluster(), boundary="s s s")
    growing = deck.record(MD, every=4)
    deck.start(slab(), boundary="p p m")
    deck.record(MD, every=4)
    deck.run()
    assert growing.frames[0].atoms.get_volume() != growing.frames[-1].atoms.get_volume()


def test_minimize_and_box_relax(deck):
    recordings = []
    for setup in ("min_style cg", "min_style fire", "fix cell all box/relax tri 0 vmax 0.02"):
        deck.start(triclinic())
        recordings.append(deck.record(f"{setup}\nminimize 0 0 5 20"))
    deck.run()
    for recording in recordings:
        assert recording.frames[-1].results["energy"] < recording.frames[0].results["energy"] - 1e-3
    first, *_, last = recordings[-1].frames
    assert np.abs(last.atoms.cell - first.atoms.cell).max() > 0.01


def test_npt(deck):
    deck.start(triclinic())
    barostat = deck.record("velocity all create 600 5\nfix bath all npt temp 600 600 0.1 tri 0 0 0.1\nrun 12", every=3)
    deck.run()
    assert np.abs(barostat.frames[-1].atoms.cell - barostat.frames[0].atoms.cell).max() > 1e-3


def test_a_box_that_is_crushed_or_flips(deck):
    deck.start(crystal())
    crushed = deck.record("fix press all deform 1 x scale 0.7 y scale 0.7 z scale 0.7\nrun 24", TOTALS, check=False)
    deck.start(triclinic())
    sheared = deck.record("fix shear all deform 1 xy delta 2.5\nrun 24", TOTALS, check=False)
    deck.run()
    # fix deform acts after a step's forces, so those belong to the box of the dump before.
    for recording in (crushed, sheared):
        for before, frame in itertools.pairwise(recording.frames):
            assert_results(frame, calculated(before.atoms, deck.model))
    assert crushed.frames[-1].atoms.get_volume() < 0.4 * crushed.frames[0].atoms.get_volume()
    assert sheared.frames[0].atoms.cell[1, 0] > 0 > sheared.frames[-1].atoms.cell[1, 0]


@pytest.mark.parametrize("ranks", [2, 3])
def test_balance_with_bricks_and_tiles(deck, ranks):
    recordings = []
    for layout, method in [("brick", "shift z 10 1.0"), ("tiled", "rcb")]:
        deck.start(slab(), boundary="p p p", settings="processors 1 1 *")
        deck.add(f"comm_style {layout}\nvelocity all set 20 0 200 units box\nfix motion all nve")
        recordings.append(deck.record(f"fix share all balance 2 1.0 {method}\nrun 8"))
    deck.run(ranks)
    for recording in recordings:
        assert set(recording.frames[-1].ranks) == set(range(ranks))


@pytest.mark.parametrize("ranks", [1, 2])
def test_atom_swap_accepts_only_what_lowers_the_calculators_energy(deck, ranks):
    """Its trials change types without a new neighbour list, and at this temperature only their energies decide."""
    deck.start(crystal())
    swaps = deck.record("fix swap all atom/swap 1 1 11 0.001 ke no types 1 3\nrun 12")
    deck.run(ranks)
    changes = np.diff([frame.results["energy"] for frame in swaps.frames])
    assert changes.max() < 1e-8
    assert (changes < -1e-3).any()
    assert (changes > -1e-8).any()


def test_atoms_are_deposited_and_evaporate(deck):
    deck.start(slab()[slab().numbers != 22], elements=["H", "O", "Sr", "Ti"], settings="processors * 1 1")
    deck.add("region above block EDGE EDGE EDGE EDGE 7.5 10 units box\nfix motion all nve")
    growth = deck.record("fix rain all deposit 3 4 2 17 region above near 1.8 vz -20 -10 units box\nrun 7")
    deck.add("unfix rain\nregion whole block EDGE EDGE EDGE EDGE EDGE EDGE")
    loss = deck.record("fix loss all evaporate 2 2 whole 5\nrun 4")
    deck.run()
    assert growth.frames[-1].atoms.symbols.count("Ti") == 3
    assert len(loss.frames[-1].atoms) == len(growth.frames[-1].atoms) - 4


def test_edits_between_runs(deck):
    deck.start(crystal())
    deck.record()
    for edit in (
        "set atom 3*9 type 2",
        "displace_atoms all random 0.3 0.3 0.3 4 units box",
        "group gone id 1 24\ndelete_atoms group gone",
        "replicate 1 2 1",
        "change_box all boundary f p p",
    ):
        deck.add(edit)
        deck.record()
    deck.add("velocity all create 300 5\nfix motion all nve")
    deck.record("run 2\nrun 2 pre no post no")
    deck.run()


def test_rerun_and_read_restart(deck):
    deck.start(triclinic())
    deck.add("dump trajectory all custom 4 trajectory.dump id x y z\ndump_modify trajectory format float %.17g")
    original = deck.record(MD, every=4)
    deck.add("undump trajectory\nwrite_restart state.restart")
    continued = deck.record("run 4", every=4)
    deck.start(triclinic())
    replayed = deck.record("rerun trajectory.dump dump x y z", every=4)
    deck.clear()
    deck.add("read_restart state.restart")
    deck.use_freshet()
    resumed = deck.record("fix motion all nve\nrun 4", every=4)
    deck.run()
    for first, second in [(original, replayed), (continued, resumed)]:
        for expected, frame in zip(first.frames, second.frames, strict=True):
            assert_results(frame, expected.results)


@pytest.mark.parametrize("partitions", ["3x1", "2x2"])
def test_neb_on_partitions(deck, partitions):
    replicas, ranks_each = map(int, partitions.split("x"))
    atoms = crystal()
    x, y, z = atoms.positions[0] + (0.9, 0.3, 0)
    (deck.folder / "final.txt").write_text(f"1\n1 {x} {y} {z}\n")
    deck.start(atoms, settings="atom_modify map yes")
    deck.add(f"""
        variable replica world {" ".join(map(str, range(replicas)))}
        fix band all neb 1.0
        min_style quickmin
        neb 0 0 4 4 2 final final.txt
        unfix band
        run 0
        write_dump all custom replica-${{replica}}.dump id type x y z fx fy fz modify sort id format float %.17g
    """)
    output = deck.run(replicas * ranks_each, arguments=["-partition", partitions])
    # The last line of NEB's table ends in a reaction coordinate and an energy for each replica.
    energies = output.lines_with(r"^\s*8\s")[-1].split()[-2 * replicas + 1 :: 2]
    assert len(set(energies)) == replicas
    for replica, energy in enumerate(energies):
        (frame,) = read_frames(deck.folder / f"replica-{replica}.dump", deck.elements, "metal")
        expected = calculated(frame.atoms, deck.model)
        assert_results(frame, expected)
        assert_near(float(energy), expected["energy"], 10 * TOLERANCES["float64"])  # printed to eight figures
