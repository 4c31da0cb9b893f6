"""Elements get their matrices when they first occur, and pairs their tables when they first meet. Both are kept."""

import os
import re
import subprocess
import sys
from functools import cache
from unittest import mock

import numpy as np
import pytest
import synthetic
from backends import EACH_DEVICE, ONE_OF_EACH, REFERENCE, assert_repeats, assert_same, compute, disordered, load
from folders import ROOT, SUPPORT
from test_batch_core import run
from test_c_api import PACKAGE
from test_determinism import bits

from freshet import _core
from freshet import graph as g
from freshet.core.devices import nvrtc_libraries
from freshet.graph.model_file import serialise

MANY = list(range(1, 25))
on_fast_devices = pytest.mark.parametrize("backend", EACH_DEVICE)
# Agnesi's transform, and a pair basis.
with_tables_for_pairs = pytest.mark.parametrize("style", ["contract", "edges"])


def pair_network(channels):
    """Nearly all of its memory is the tables, of which each ordered pair has its own."""
    b = synthetic.Builder(0)
    embedding = b.linear(synthetic.natural(channels, 0), biased=True)
    message = b.convolve(embedding, 0, synthetic.natural(0, 0), envelope=g.PolynomialEnvelope(5), scale=0.1)
    b.graph.operators[-1].radial = b.with_elements(b.graph.operators[-1].radial)
    b.graph.energy = b.linear(synthetic.natural(1, 0), shared=[message])
    return b.graph


def graph_of(style, elements=MANY, seed=0):
    cutoffs = np.random.default_rng(seed).uniform(3, synthetic.CUTOFF, (len(elements),) * 2)
    with mock.patch.multiple(synthetic, ELEMENTS=elements, PAIR_CUTOFFS=cutoffs):
        return pair_network(style) if isinstance(style, int) else synthetic.make_graph(style, seed)


@cache
def model_of(style):
    """A number stands for a pair network with so many channels."""
    return load(graph_of(style))


def alloy(*elements):
    atoms = disordered(seed=sum(elements))
    atoms.numbers = np.resize(elements, len(atoms))
    return atoms


def alloys(count, size=3):
    rng = np.random.default_rng(0)
    return [alloy(*rng.choice(MANY, size, replace=False)) for _ in range(count)]


def assert_forces(actual, expected, backend):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=backend.tolerance * max(1, np.abs(expected).max()))


def memory_for(backend, style, structures):
    """With splines, beyond what an engine holds for as many atoms of one element."""
    engines = [backend.engine(model_of(style), deterministic=True) for _ in range(2)]
    run(engines[0], structures)
    run(engines[1], [alloy(1) for _ in structures])
    return engines[0].memory - engines[1].memory


@pytest.mark.parametrize("backend", EACH_DEVICE + ONE_OF_EACH[1:])
@pytest.mark.parametrize("style", synthetic.STYLES)
def test_earlier_compositions_change_no_bit(backend, style):
    engine, reference = backend.engine(model_of(style), deterministic=True), REFERENCE.engine(model_of(style))
    # Elements arrive out of order, and meet again with others while the arrays grow and move.
    structures = [
        alloy(20, 7),
        alloy(3, 20),
        alloy(7, 3, 24),
        alloy(1),
        alloy(12, 1, 7, 20),
        alloy(20, 7),
        alloy(24, 3),
    ]
    for atoms in structures:
        result = compute(engine, atoms)
        assert_forces(result.forces, compute(reference, atoms).forces, backend)
        assert bits(result) == bits(compute(backend.engine(model_of(style), deterministic=True), atoms))


@on_fast_devices
def test_repeated_calls_follow_the_weights_when_they_move(backend):
    """A GPU records the second call on the same atoms, with the weights' addresses, and replays it in the third."""
    engine, reference = backend.engine(model_of("contract")), REFERENCE.engine(model_of("contract"))
    for atoms in [alloy(5, 9), *alloys(3), alloy(5, 9)]:
        expected = compute(reference, atoms)
        for _ in range(3):
            assert_same(compute(engine, atoms), expected, backend.tolerance)


@on_fast_devices
@with_tables_for_pairs
def test_a_second_time_round_adds_and_drops_nothing(backend, style):
    engine, structures = backend.engine(model_of(style), deterministic=True), alloys(12)
    first = [compute(engine, atoms) and engine.memory for atoms in structures]
    assert first == sorted(first)
    assert {compute(engine, atoms) and engine.memory for atoms in structures} == {first[-1]}


@on_fast_devices
def test_the_other_plans_settle_too(backend):
    """The first few sets of elements get a folded layer, and have their splines made when they come again."""
    engine, structures = backend.engine(model_of("contract")), alloys(12, size=2)
    rounds = [[compute(engine, atoms) and engine.memory for atoms in structures] for _ in range(3)]
    assert set(rounds[2]) == {rounds[1][-1]}


@on_fast_devices
def test_a_batch_stores_only_the_pairs_within_its_structures(backend):
    # Each binary has 4 ordered pairs. Together they have all elements, which would make 576.
    binaries = [alloy(*pair) for pair in zip(MANY[::2], MANY[1::2], strict=True)]
    one_pair = memory_for(backend, 512, [alloy(1, 2, 3, 4)]) / 15
    assert 0.7 * 47 < memory_for(backend, 512, binaries) / one_pair < 1.3 * 47


@on_fast_devices
@with_tables_for_pairs
def test_a_batch_of_many_elements_gives_each_structures_own_results(backend, style):
    engine, reference, structures = backend.engine(model_of(style)), REFERENCE.engine(model_of(style)), alloys(16)
    # The second has more new pairs than are fitted in one round.
    for part, atoms in [(structures[:3], 16), (structures, 0)]:
        for outcome, alone in zip(run(engine, part, atoms=atoms), part, strict=True):
            assert_forces(outcome.results.forces, compute(reference, alone).forces, backend)


@on_fast_devices
def test_replicas_of_new_elements_move_as_with_a_fresh_engine(backend):
    def positions(engine):
        dynamics = _core.Dynamics(engine, timestep=0.02)
        for atoms in (alloy(2, 17), alloy(9, 4)):
            arrays = (atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc)
            dynamics.add(*arrays, masses=np.full(8, 20.0), momenta=np.ones((8, 3)))
        for until, between in [(4, alloy(1, 2, 3, 21, 22)), (8, alloy(17))]:
            dynamics.run(until)
            compute(engine, between)
        return [frame.positions for frame in dynamics.frames()]

    used = backend.engine(model_of("contract"))
    compute(used, alloy(17, 23))
    expected = positions(REFERENCE.engine(model_of("contract")))
    np.testing.assert_allclose(positions(used), expected, rtol=0, atol=backend.tolerance)


@on_fast_devices
def test_a_committee_and_a_mean_whose_members_met_other_elements_first(backend):
    models = [model_of("contract"), load(graph_of("edges", MANY[::-1], seed=1))]
    engines, mean = [backend.engine(model) for model in models], backend.engine(models)
    compute(engines[1], alloy(11, 2))
    for atoms in [alloy(2, 6), alloy(19, 11, 2), alloy(6, 19), alloy(2, 6)]:
        expected = [compute(REFERENCE.engine(model), atoms) for model in models]
        arrays = (atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc)
        for actual, wanted in zip(_core.compute_committee(engines, *arrays, virials=True), expected, strict=True):
            assert_same(actual, wanted, backend.tolerance)
        assert_same(compute(mean, atoms), compute(REFERENCE.engine(models), atoms), backend.tolerance)


@on_fast_devices
def test_kept_tables_stay_within_the_memory_limit(backend):
    roomy, structures = backend.engine(model_of(512), deterministic=True), alloys(25)
    expected = [bits(compute(roomy, atoms)) for atoms in structures]
    megabytes = roomy.memory // 4_000_000
    cramped = backend.engine(model_of(512), deterministic=True, megabytes=megabytes)
    for atoms, wanted in zip(structures, expected, strict=True):
        assert bits(compute(cramped, atoms)) == wanted
        assert cramped.memory <= megabytes * 1e6


@on_fast_devices
def test_kept_tables_give_way_to_a_structure_that_only_just_fits(backend):
    atoms = alloy(3, 8).repeat(10)
    with pytest.raises(MemoryError) as raised:
        compute(backend.engine(model_of(128), megabytes=1), atoms)
    megabytes = int(re.search(r"need (\d+) MB", str(raised.value))[1]) + 1
    engine = backend.engine(model_of(128), megabytes=megabytes)
    for earlier in [*alloys(8), alloy(8, 3, 5)]:
        compute(engine, earlier)
    assert_repeats(compute(engine, atoms), compute(REFERENCE.engine(model_of(128)), alloy(3, 8)), backend.tolerance)
    assert engine.memory <= megabytes * 1e6


@on_fast_devices
def test_too_many_pairs_are_named_as_the_cause_and_a_batch_shrinks(backend):
    engine, everything = backend.engine(model_of(512), deterministic=True, megabytes=70), disordered((3, 3, 3))
    everything.numbers = np.resize(MANY, 27)
    with pytest.raises(MemoryError, match="radial tables for 576 pairs of elements need at least"):
        compute(engine, everything)
    outcomes = run(engine, [alloy(4, 5), everything, alloy(6, 7)])
    assert [outcome.error is None for outcome in outcomes] == [True, False, True]


@pytest.fixture(scope="module")
def counted_polls(tmp_path_factory):
    source, program = SUPPORT / "counted_polls.cpp", tmp_path_factory.mktemp("polls") / "program"
    flags = ["-std=c++17", "-I", PACKAGE / "include", "-L", PACKAGE, "-lfreshet", f"-Wl,-rpath,{PACKAGE}"]
    subprocess.run([os.environ.get("CXX", "c++"), source, "-o", program, *flags], check=True)
    return program


@pytest.mark.parametrize("device", [pytest.param(0, id="cpu"), pytest.param(1, id="cuda", marks=pytest.mark.gpu)])
@with_tables_for_pairs
def test_fitting_happens_once_and_can_be_interrupted_anywhere(counted_polls, tmp_path, device, style):
    (tmp_path / "model").write_bytes(serialise(graph_of(style)))
    output = subprocess.check_output([counted_polls, tmp_path / "model", str(device), *nvrtc_libraries()])
    first, again, same_atoms, interrupts, wrong_results = map(int, output.split())
    assert first > same_atoms + 50
    assert again == same_atoms
    assert interrupts > 10
    assert wrong_results == 0


def test_the_benchmark_runs(small_model):
    script = ROOT / "benchmarks" / "compositions.py"
    command = [sys.executable, script, small_model, "--device", "cpu", "--count", "3"]
    assert subprocess.check_output(command, text=True).splitlines()[-1].startswith("second time round")


def test_the_benchmark_of_all_pairs_runs(small_model, tmp_path):
    scripts, wide = ROOT / "benchmarks", tmp_path / "wide.freshet"
    subprocess.run([sys.executable, scripts / "more_elements.py", small_model, wide], check=True)
    command = [sys.executable, scripts / "compositions.py", wide, "--device", "cpu", "--all-pairs"]
    assert subprocess.check_output(command, text=True).startswith("89 elements, 66 cells")
