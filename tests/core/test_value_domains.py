"""A graph with values of atoms, edges and structures, and with named outputs."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from ase import Atoms
from backends import (
    ALL,
    EACH_DEVICE,
    FAST,
    ONE_OF_EACH,
    REFERENCE,
    Backend,
    assert_repeats,
    assert_same,
    disordered,
    load,
    model_of,
)
from synthetic import (
    ELEMENTS,
    PAIR_CUTOFFS,
    Builder,
    bessel_pairs,
    make_graph,
    natural,
    write_charged_model,
    write_model,
)

from freshet import ModelError, StructureError, _core
from freshet import graph as g
from freshet.cli import main
from freshet.core.devices import nvrtc_libraries
from freshet.core.jobs import Job, feed
from freshet.graph.fix_state import fix_state
from freshet.graph.model_file import deserialise, serialise
from freshet.graph.simplify import simplify

STATE = g.State(-0.7, 2.0)


def arrays(atoms):
    return atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc


def compute(engine, atoms, state=STATE):
    return engine.compute(*arrays(atoms), virials=True, state=state)


@cache
def reference():
    return REFERENCE.engine(model_of("mixed"))


def test_forces_are_the_energy_s_slope():
    atoms = disordered()
    step = np.random.default_rng(0).normal(0, 1e-5, (len(atoms), 3))
    ahead, behind = atoms.copy(), atoms.copy()
    ahead.positions += step
    behind.positions -= step
    change = (compute(reference(), ahead).energy - compute(reference(), behind).energy) / 2
    assert change == pytest.approx(-np.vdot(compute(reference(), atoms).forces, step), rel=1e-6)


@pytest.mark.parametrize("backend", FAST)
def test_every_back_end_agrees_with_the_reference(backend):
    engine, atoms = backend.engine(model_of("mixed")), disordered((3, 2, 2))
    # The second call is a GPU's replay, and the third has the same atoms in another state.
    for state in (STATE, STATE, g.State(1.0, 3.0)):
        assert_same(compute(engine, atoms, state), compute(reference(), atoms, state), backend.tolerance)


@pytest.mark.parametrize("backend", EACH_DEVICE)
def test_a_supercell_of_many_tiles(backend):
    """The model reads a mean over the structure, so each copy of the cell has the cell's results."""
    atoms, copies = disordered(), 11 if backend.device == "cuda" else 4
    expected = compute(reference(), atoms).forces
    forces = compute(backend.engine(model_of("mixed")), atoms.repeat(copies)).forces
    assert np.abs(forces.reshape(-1, *expected.shape) - expected).max() < 5 * backend.tolerance


def test_values_of_edges_and_sums_in_the_schedule_that_saves_memory():
    b, radial = Builder(0), {"envelope": g.PolynomialEnvelope(5), "scale": 0.3}
    b.graph.pair_basis = g.PairBasis(PAIR_CUTOFFS, bessel_pairs(b), [b.rng.normal(0, 0.4, (9, 11))], "silu")
    features = b.gather(b.edge_layer(4, "silu"), 4, 0, 0.5)
    for _ in range(3):
        features = b.gated(natural(4, 0), ["silu"], shared=[features])
        sent = b.linear(natural(200, 0), shared=[features])
        narrow = b.linear(natural(4, 0), shared=[b.convolve(sent, 0, natural(0, 0), **radial)])
        total = b.add(natural(4, 0), g.StructureSum, narrow, domain="structure")
        bounded = b.add(natural(4, 0), g.RmsNorm, total, np.ones(1), 0.1, domain="structure")
        early = b.linear(natural(4, 0), shared=[narrow, b.gather(b.project(narrow), 4, 0, 0.5)])
        features = b.linear(natural(4, 0), shared=[early, b.add(natural(4, 0), g.Broadcast, bounded)])
    b.graph.energy = b.linear(natural(1, 0), shared=[features])
    model, atoms, backend = load(b.graph), disordered((11, 11, 11)), Backend("cpu")
    roomy = backend.engine(model)
    expected = compute(roomy, atoms)
    tight = backend.engine(model, megabytes=int(0.95e-6 * roomy.memory))
    assert_same(compute(tight, atoms), expected, 1e-12)


def charged_layers():
    """As in MACE-OMOL, the state reaches every layer, and the first layer's values are the widest."""
    b, radial = Builder(0), {"envelope": g.PolynomialEnvelope(5), "scale": 0.3}
    state = b.add(
        natural(6, 0),
        g.ChargeAndSpin,
        g.Response(*b.rng.normal(size=(2, 3)), b.rng.normal(size=(3, 6)), np.zeros(6)),
        None,
    )
    features = b.linear(natural(6, 0), shared=[state], biased=True)
    for channels in (1500, 8):
        message = b.convolve(features, 0, natural(0, 0), **radial)
        wide = b.gated(natural(channels, 0), ["silu"], shared=[message, features])
        features = b.linear(natural(6, 0), shared=[wide, state])
    b.graph.energy = b.linear(natural(1, 0), shared=[features])
    return b.graph


@pytest.mark.parametrize("backend", EACH_DEVICE)
def test_reading_the_state_costs_a_large_structure_little_memory(backend):
    graph, atoms, state = charged_layers(), disordered(), g.State(-0.7, None)
    expected = compute(REFERENCE.engine(load(graph)), atoms, state)
    engines = [backend.engine(load(each)) for each in (graph, fix_state(graph, state))]
    for engine in engines:
        assert_repeats(compute(engine, atoms.repeat(13), state), expected, 5 * backend.tolerance)
    assert engines[0].memory < 1.25 * engines[1].memory


@pytest.mark.parametrize("backend", ALL)
def test_a_sum_over_the_structure_is_its_formula(backend):
    b = Builder(0)
    own = b.linear(natural(1, 0), biased=True)
    total = b.add(natural(1, 0), g.StructureSum, own, domain="structure")
    b.graph.energy = b.add(natural(1, 0), g.Broadcast, total)
    atoms = disordered((4, 3, 3))
    elements = np.searchsorted(ELEMENTS, atoms.numbers)
    expected = b.graph.operators[0].biases[0].weight[elements].sum() + b.graph.offsets[elements]
    np.testing.assert_allclose(compute(backend.engine(load(b.graph)), atoms).energies, expected, 0, backend.tolerance)


@pytest.mark.parametrize("backend", ONE_OF_EACH)
def test_each_structure_of_a_batch_has_its_own_sums_and_state(backend):
    structures = [disordered(), Atoms("O"), Atoms(), disordered((2, 2, 1), 1, False), disordered(), disordered()]
    states = [STATE, g.State(0.0, 3.0), STATE, g.State(2.0, 1.0), g.State(0.0, 4.0), g.State(0.0, 1.0)]
    jobs = [Job(label, *arrays(atoms), state=states[label]) for label, atoms in enumerate(structures)]
    endings = {ending.label: ending for ending in feed(_core.Batch(backend.engine(model_of("mixed"))), jobs)}
    assert "spin is 4" in endings.pop(4).error
    assert len(endings) == 5
    for label, ending in endings.items():
        alone = compute(reference(), structures[label], states[label])
        np.testing.assert_allclose(ending.values.energies, alone.energies, 0, backend.tolerance)
        np.testing.assert_allclose(ending.values.forces, alone.forces, 0, backend.tolerance)


@pytest.mark.parametrize("backend", EACH_DEVICE)
def test_deterministic_sums_do_not_depend_on_the_threads_or_the_batch(backend):
    atoms = disordered((3, 3, 3))
    alone = compute(backend.engine(model_of("mixed"), threads=1, deterministic=True), atoms)
    batch = _core.Batch(backend.engine(model_of("mixed"), threads=3, deterministic=True))
    jobs = [Job(label, *arrays(each), state=STATE) for label, each in enumerate([disordered(seed=1), atoms])]
    (ending,) = (ending for ending in feed(batch, jobs) if ending.label == 1)
    assert np.array_equal(ending.values.forces, alone.forces)


def test_a_member_of_a_committee_sees_a_new_state_though_its_leader_reads_none():
    engines, atoms = [REFERENCE.engine(model_of(style)) for style in ("gate", "mixed")], disordered()
    for state in (STATE, g.State(1.0, 3.0)):
        assert_same(
            _core.compute_committee(engines, *arrays(atoms), virials=True, state=state)[1],
            compute(reference(), atoms, state),
            1e-12,
        )


@pytest.mark.parametrize("backend", EACH_DEVICE)
def test_the_list_is_kept_for_a_model_that_reads_only_the_charge(backend, tmp_path):
    model = _core.Model(write_charged_model(tmp_path / "model.freshet", spin=False).read_bytes())
    engine, atoms = backend.engine(model), disordered()
    for _ in range(3):
        compute(engine, atoms, g.State(1.0, None))
    assert engine.list_builds == 1


@pytest.mark.parametrize("backend", EACH_DEVICE)
@pytest.mark.parametrize("styles", [("gate", "mixed"), ("mixed", "gate")])
def test_a_mean_sees_a_new_state_after_repeated_calls(backend, styles):
    models, atoms = list(map(model_of, styles)), disordered()
    engine = backend.engine(models)
    for state in [STATE] * 3 + [g.State(1.0, 3.0)] * 3 + [STATE]:
        expected = np.mean([compute(REFERENCE.engine(model), atoms, state).forces for model in models], axis=0)
        np.testing.assert_allclose(compute(engine, atoms, state).forces, expected, 0, backend.tolerance)


@pytest.mark.parametrize("backend", EACH_DEVICE)
def test_replicas_keep_their_states_while_the_engine_serves_another(backend):
    engine, atoms, states = backend.engine(model_of("mixed")), disordered(), [STATE, g.State(1.0, 3.0), STATE]
    dynamics = _core.Dynamics(engine, timestep=0.05)
    for state in states:
        dynamics.add(*arrays(atoms), masses=np.full(len(atoms), 20.0), momenta=0 * atoms.positions, state=state)
    for until in (6, 12):
        dynamics.run(until)
        for frame, state in zip(dynamics.frames(), states, strict=True):
            atoms.positions = frame.positions
            expected = compute(reference(), atoms, state).forces
            np.testing.assert_allclose(frame.results.forces, expected, 0, backend.tolerance)
        compute(engine, atoms, g.State(2.0, 1.0))


@pytest.mark.parametrize("backend", EACH_DEVICE)
def test_a_named_output_follows_the_state(backend):
    graph, atoms = make_graph("mixed"), disordered()
    graph.outputs = {"features": graph.energy}
    engine, offsets = backend.engine(load(graph)), graph.offsets[np.searchsorted(ELEMENTS, atoms.numbers)]
    for state in [STATE] * 3 + [g.State(1.0, 3.0)]:
        rows = engine.compute_output("features", *arrays(atoms), state=state)
        np.testing.assert_allclose(
            rows[:, 0] + offsets, compute(reference(), atoms, state).energies, 0, backend.tolerance
        )


@pytest.mark.parametrize("state", [None, g.State(np.nan, 1.0), g.State(0.0, 1.5), g.State(0.0, 0.0), g.State(0, None)])
def test_a_state_that_the_model_lacks_is_refused(state):
    with pytest.raises(StructureError, match=r"charge|spin"):
        compute(reference(), disordered(), state)


def test_simplifying_fixing_and_storing_change_no_result():
    graph, atoms = make_graph("mixed"), disordered()
    assert serialise(deserialise(serialise(graph))) == serialise(graph)
    for changed in (simplify(graph), fix_state(graph, STATE)):
        assert_same(compute(REFERENCE.engine(load(changed)), atoms), compute(reference(), atoms), 1e-12)


@pytest.mark.parametrize("backend", ONE_OF_EACH)
def test_a_named_output_beside_the_energy(backend):
    graph, atoms = make_graph("mixed"), disordered()
    graph.outputs["readout"] = graph.energy
    engine = backend.engine(load(simplify(graph)))
    expected = compute(reference(), atoms)
    assert_same(compute(engine, atoms), expected, backend.tolerance)
    rows = engine.compute_output("readout", *arrays(atoms), state=STATE)
    offsets = graph.offsets[np.searchsorted(ELEMENTS, atoms.numbers)]
    np.testing.assert_allclose(rows[:, 0] + offsets, expected.energies, 0, backend.tolerance)


@pytest.mark.parametrize("kind", [g.StructureSum, g.Broadcast, g.Normalise, g.RmsNorm])
def test_an_input_of_another_domain_is_refused_with_its_fault(kind):
    graph = make_graph("mixed")
    index, operator = next(each for each in enumerate(graph.operators) if isinstance(each[1], kind))
    other = next(value for value in range(index) if graph.domains[value] != graph.domains[operator.input])
    graph.operators[index] = replace(operator, input=other)
    with pytest.raises(ModelError, match="damaged") as caught:
        load(graph)
    assert caught.value.fault == "values of atoms, edges and structures are mixed up"


@pytest.mark.skipif(not nvrtc_libraries(), reason="needs the [cuda] extra")
def test_the_gpu_kernels_compile():
    assert _core.compile_kernels(model_of("mixed"), 90, nvrtc=nvrtc_libraries()) > 0


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_plan_shows_where_data_crosses_tiles(device, tmp_path, capsys):
    assert main(["info", str(write_model(tmp_path / "mixed.freshet", "mixed")), "--plan", "--device", device]) == 0
    plan = capsys.readouterr().out
    for phrase in ("pass 2", "Convolve adjoint", "(sum over each structure:", "(fetch from other", "a tile's edges"):
        assert phrase in plan
