"""Every route for halos gives one rank's results. One that does not work is given up by all ranks, and none hangs."""

import dataclasses
import sys
from pathlib import Path

import gpu_emulator
import numpy as np
import pytest
from ase import Atoms
from decks import FORCES, HEAT_FLUX, Deck
from fairchem_fixtures import written
from frames import TOLERANCES, assert_near, calculated
from structures import crystal, slab, triclinic, two_atom_cell

emulated = pytest.mark.skipif(not gpu_emulator.SUPPORTED, reason="needs Linux on x86-64")
# FRESHET_HALO's route, and its name in the log.
NAMES = {
    "ipc": "CUDA IPC",
    "nccl": "NCCL",
    "ranks-a-node=2": "CUDA IPC within nodes and NCCL between them",
    "shared-memory": "the host's shared memory",
    "lammps": "LAMMPS's own messages",
}
MOTION = "velocity all create 600 7 loop geom\nvelocity all set 400 60 0 sum yes units box\nfix motion all nve"
RANK = "${PMI_RANK:-$OMPI_COMM_WORLD_RANK}"
# NCCL lets ranks share a GPU if it takes them for different machines. It then uses its network transport.
APART = ["sh", "-c", f'NCCL_HOSTID=host{RANK} exec "$@"', "sh"]


def routes_in(output):
    return [line.partition(" through ")[2] for line in output.lines_with("^Freshet halos:")]


def use(deck, halo="", **variables):
    deck.lammps = dataclasses.replace(deck.lammps, variables=deck.lammps.variables | variables | {"FRESHET_HALO": halo})


def use_emulator(deck, halo=""):
    deck.device = "cuda"
    use(deck, halo, **gpu_emulator.environment(nccl=True))


def on_rank(rank, assignment):
    """A wrapper that sets a variable for one rank."""
    return ["sh", "-c", f'[ {RANK} != {rank} ] || export {assignment}; exec "$@"', "sh"]


def start_chain(deck):
    deck.start(crystal((6, 1, 1), spacing=2.9), settings="processors * 1 1")


def add_small_systems(deck):
    """An atom that is a ghost many times and from afar; empty ranks; and lists that change as atoms change ranks."""
    deck.start(two_atom_cell())
    deck.add(MOTION)
    with_flux = deck.record(level=HEAT_FLUX)
    deck.start(slab(), settings="processors 1 1 *")
    deck.record()
    deck.start(crystal((8, 1, 2), spacing=2.6, shear=0.1), settings="processors * 1 1")
    deck.record(f"{MOTION}\nrun 2")
    return [with_flux]


def add_all_systems(deck):
    with_flux = add_small_systems(deck)
    deck.start(triclinic())
    deck.add(MOTION)
    with_flux.append(deck.record(level=HEAT_FLUX))
    # The same style then needs far larger buffers, and has other neighbours.
    deck.add("replicate 2 2 1")
    deck.record(level=FORCES)
    atoms = crystal((5, 3, 3), shear=0.1)
    atoms.set_cell(atoms.cell * [[1.5], [1], [1]])
    deck.start(atoms, settings="comm_style tiled")
    deck.add(f"{MOTION}\nbalance 0.9 rcb\nfix balance all balance 2 0.9 rcb")
    with_flux.append(deck.record("run 4", HEAT_FLUX, every=4))
    return with_flux


@pytest.fixture(scope="session")
def one_rank(lammps, tmp_path_factory):
    """The recordings of one CPU rank, by model and systems."""
    known = {}

    def recordings(model, add_systems):
        if (model, add_systems) not in known:
            deck = Deck(lammps, tmp_path_factory.mktemp("one-rank"), model)
            known[model, add_systems] = add_systems(deck)
            deck.run(1)
        return known[model, add_systems]

    return recordings


def check_route(deck, one_rank, add_systems, route, ranks, **options):
    recordings = add_systems(deck)
    output = deck.run(ranks, **options)
    assert set(routes_in(output)) == {NAMES[route]}
    assert not output.lines_with("^WARNING.*Halos")
    for recording, reference in zip(recordings, one_rank(deck.model, add_systems), strict=True):
        for frame, expected in zip(recording.frames, reference.frames, strict=True):
            tolerance = TOLERANCES[deck.dtype] * (5 if deck.dtype == "float32" else 1)
            assert_near(frame.centroid_virials, expected.centroid_virials, tolerance)
            assert_near(frame.heat_flux, expected.heat_flux, tolerance)
    return output


@pytest.mark.parametrize("ranks", [2, 3, 4, 8])
@pytest.mark.parametrize("route", ["shared-memory", "lammps"])
def test_routes_between_cpus(deck, one_rank, route, ranks):
    use(deck, route)
    check_route(deck, one_rank, add_all_systems, route, ranks)


@pytest.mark.parametrize(("route", "ranks"), [("shared-memory", 1), ("shared-memory", 3), ("lammps", 1)])
def test_a_rank_may_send_its_own_images(deck, one_rank, route, ranks):
    use(deck, f"{route},images")
    assert min(check_route(deck, one_rank, add_small_systems, route, ranks).halo_bytes) > 0


@emulated
@pytest.mark.parametrize(("route", "ranks"), [("ipc", 2), ("nccl", 3), ("ranks-a-node=2", 4)])
def test_routes_between_emulated_gpus(deck, one_rank, route, ranks):
    use_emulator(deck, f"{route},overlap")
    check_route(deck, one_rank, add_small_systems, route, ranks)


@emulated
def test_kept_values_of_edges_are_found_while_ranks_overlap(deck):
    """The exports and the other atoms then have tiles of their own."""
    use_emulator(deck, "ipc,overlap")
    deck.model = written("fine_tuned", deck.folder)
    chain = Atoms("CO" * 16, [[1.5 * i, 10 + 0.3 * (i % 3), 10] for i in range(32)], cell=[48, 20, 20], pbc=True)
    deck.start(chain, settings="processors * 1 1")
    deck.record(level=FORCES)
    deck.run(2)


def use_gpu(deck, route, words=""):
    if "NCCL" in NAMES[route] and not any(Path(folder, "nvidia/nccl").exists() for folder in sys.path):
        pytest.skip("needs NCCL: pip install nvidia-nccl-cu12")
    deck.device = "cuda"
    use(deck, f"{route},{words}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE=1)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("route", "ranks", "style", "dtype", "words"),
    [
        ("ipc", 1, "gate", "float32", "images,overlap"),
        ("ipc", 2, "contract", "float32", "overlap"),
        ("ipc", 3, "exotic", "float64", "overlap"),
        ("ipc", 4, "gate", "float64", ""),
        ("ipc", 8, "gate", "float64", "overlap"),
        ("nccl", 1, "gate", "float64", "images,overlap"),
        ("nccl", 2, "gate", "float64", "overlap"),
        ("nccl", 3, "gate", "float32", ""),
        ("ranks-a-node=2", 4, "gate", "float64", "overlap"),
        ("ranks-a-node=2", 8, "gate", "float64", "overlap"),
        ("shared-memory", 3, "gate", "float64", ""),
        ("lammps", 2, "gate", "float64", ""),
    ],
)
def test_routes_between_ranks_on_gpus(deck, one_rank, synthetic_models, route, ranks, style, dtype, words):
    deck.model, deck.dtype = synthetic_models[style], dtype
    use_gpu(deck, route, words)
    check_route(deck, one_rank, add_all_systems, route, ranks, wrapper=APART)


@pytest.mark.gpu
@pytest.mark.parametrize(("route", "ranks"), [("ipc", 2), ("nccl", 2), ("ranks-a-node=2", 4)])
def test_ranks_that_are_large_enough_to_overlap(deck, route, ranks):
    cell, copies = crystal((4, 4, 4)), (4 * ranks, 10, 10)
    deck.dtype = "float32"
    use_gpu(deck, route)
    deck.start(cell)
    deck.add("replicate {} {} {}".format(*copies))
    recording = deck.record("run 3", FORCES, every=3, check=False)
    assert routes_in(deck.run(ranks, wrapper=APART)) == [NAMES[route]]
    expected = np.tile(calculated(cell, deck.model)["forces"], (np.prod(copies), 1))
    for frame in recording.frames:
        assert_near(frame.results["forces"], expected, TOLERANCES["float32"])


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("wrapper", "cause"),
    [
        pytest.param(["env", "NCCL_MULTI_RANK_GPU_ENABLE=0", "CUDA_VISIBLE_DEVICES=0"], "NCCL failed", id="one GPU"),
        pytest.param([*APART, *on_rank(1, "NCCL_SOCKET_IFNAME=absent")], "On rank 1: NCCL failed", id="no network"),
    ],
)
def test_all_ranks_leave_an_nccl_that_does_not_start(deck, wrapper, cause):
    use_gpu(deck, "ranks-a-node=2", "timeout=8")
    start_chain(deck)
    deck.record()
    output = deck.run(3, wrapper=wrapper)
    assert routes_in(output) == [NAMES["lammps"]]
    assert output.lines_with(f"^WARNING.*Halos can't go through .*{cause}")


def test_cpus_choose_shared_memory_within_a_node(deck):
    """The precision changes between the runs, and with it the size of the rows."""
    deck.dtype = "auto"
    start_chain(deck)
    deck.add(f"{MOTION}\nrun 2")
    deck.record()
    assert routes_in(deck.run(3)) == [NAMES["shared-memory"]]
    use(deck, "ranks-a-node=2")
    output = deck.run(3)
    assert routes_in(output) == [NAMES["lammps"]]
    assert not output.lines_with("^WARNING.*Halos")


def test_a_model_that_exchanges_nothing_needs_no_route(deck, synthetic_models):
    deck.model = synthetic_models["edges"]
    start_chain(deck)
    deck.record()
    assert routes_in(deck.run()) == []


@emulated
@pytest.mark.parametrize(
    ("halo", "fault", "route", "cause"),
    [
        ("", "ipc-refused", "nccl", "On rank 1: CUDA IPC failed.*peer access"),
        ("", "ipc-loses-data", "nccl", "pattern from rank 1 arrived damaged"),
        ("ranks-a-node=2", "nccl-old", "lammps", "On rank 1: NCCL is (older|release)"),
        ("ranks-a-node=2,timeout=1", "nccl-refused", "lammps", "On rank 1: NCCL failed"),
        ("ranks-a-node=1,timeout=1", "nccl-mute", "lammps", "NCCL did not answer within 1 s"),
    ],
)
def test_a_fault_of_one_rank_makes_all_fall_back(deck, halo, fault, route, cause):
    use_emulator(deck, halo)
    start_chain(deck)
    deck.record()
    output = deck.run(3, wrapper=on_rank(1, f"FRESHET_EMULATED_FAULT={fault}"))
    assert routes_in(output) == [NAMES[route]]
    assert len(output.lines_with(f"^WARNING.*Halos can't go through .*{cause}.*{NAMES[route]} instead")) == 1


@emulated
def test_gpus_without_peer_access_or_nccl_go_through_shared_memory(deck):
    use_emulator(deck)
    start_chain(deck)
    deck.record()
    faults = ["env", "FRESHET_EMULATED_FAULT=ipc-refused", *on_rank(1, "FRESHET_EMULATED_FAULT=nccl-old")]
    assert routes_in(deck.run(wrapper=faults)) == [NAMES["shared-memory"]]


@emulated
def test_one_rank_without_a_gpu_takes_all_to_the_cpus_route(deck):
    use_emulator(deck)
    deck.device = "auto"
    start_chain(deck)
    deck.record()
    assert routes_in(deck.run(wrapper=on_rank(1, "CUDA_VISIBLE_DEVICES="))) == [NAMES["shared-memory"]]


@emulated
@pytest.mark.parametrize(("dtype", "command"), [("float64", "run 100"), ("auto", "minimize 0 0 100 100")])
def test_a_network_that_breaks_in_a_run_stops_the_job(deck, dtype, command):
    """Where float32 may stand in, ranks tell each other of failures. But one that waits for rows does not listen."""
    use_emulator(deck, "nccl")
    deck.dtype = dtype
    start_chain(deck)
    deck.add(command)
    output = deck.launch(wrapper=on_rank(1, "FRESHET_EMULATED_FAULT=nccl-breaks"))
    assert output.lines_with("^ +Step")
    output.assert_one_error("on proc 1.*NCCL failed: remote process")


def test_a_rank_that_fails_in_a_step_ends_those_that_wait_for_its_rows(deck):
    atoms = crystal((6, 1, 1), spacing=2.9)
    atoms.positions[:2] = [(1, 1, 1), (3, 1, 1)]
    deck.start(atoms, settings="processors * 1 1")
    deck.add("group first id 1\nvariable x equal (step>1)*2\nvariable none equal 0")
    deck.add("fix onto_second first move variable v_x v_none v_none NULL NULL NULL units box\nrun 5")
    deck.launch(3).assert_one_error("on proc 0.*Atoms 1 and 2 are at the same place")


@pytest.mark.parametrize(
    ("halo", "wrapper", "message"),
    [
        ("ipc", [], "can't go through CUDA IPC. Not all ranks have a GPU.*unset FRESHET_HALO"),
        ("fast", [], "FRESHET_HALO can't have 'fast'"),
        ("", on_rank(1, "FRESHET_HALO=lammps"), "different values of FRESHET_HALO"),
    ],
)
def test_a_wrong_setting_stops_all_ranks(deck, halo, wrapper, message):
    use(deck, halo)
    start_chain(deck)
    deck.add("run 0")
    deck.launch(wrapper=wrapper).assert_one_error(message)
