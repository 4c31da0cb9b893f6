"""The Coulomb operator: its formula, its derivatives, its methods, and the structures that it refuses."""

import itertools
import math
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from ase import Atoms
from backends import EACH_DEVICE, ONE_OF_EACH, REFERENCE, Backend, disordered, load
from electrostatic import SELF_TERMS, SUMS, WAVE_CUTOFF, WIDTH, electrostatic_graph, electrostatic_model, wide_graph

from freshet import ModelError, StructureError, _core
from freshet import graph as g
from freshet.core.devices import nvrtc_libraries
from freshet.core.jobs import Job, feed
from freshet.graph.angular import SYMMETRIC_TENSORS

STATE = g.State(1.0, None)
BOTH_PRECISIONS = EACH_DEVICE + ONE_OF_EACH[1:]
each_sum = pytest.mark.parametrize("kind", SUMS)


def arrays(atoms):
    return atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc


def compute(engine, atoms):
    return engine.compute(*arrays(atoms), state=STATE)


@cache
def reference(kind, conserves=False):
    return REFERENCE.engine(electrostatic_model(kind, conserves))


def slab(repeats=(2, 2, 2)):
    """Its normal lies along no axis, and its second direction is the open one."""
    atoms = disordered(repeats, seed=1, pbc=(1, 0, 1))
    atoms.cell[1] *= 2.5
    return atoms


def cluster():
    atoms = disordered(seed=2, pbc=False)
    atoms.positions[-1] += 12  # beyond the table of the error function
    return atoms


SHAPES = {"crystal": disordered, "slab": slab, "cluster": cluster}


def assert_agree(actual, expected, tolerance):
    for name in ("energies", "forces", "virial"):
        wanted = getattr(expected, name)
        scale = max(1, np.abs(wanted).max(initial=0))
        np.testing.assert_allclose(getattr(actual, name), wanted, rtol=0, atol=tolerance * scale, err_msg=name)


def sources_and_fields(kind, atoms):
    engine, channels = reference(kind), SUMS[kind][1]
    compute(engine, atoms)
    return (engine.read_output(name, len(atoms)).reshape(len(atoms), -1, channels) for name in ("sources", "fields"))


def operators(vectors):
    """D of each vector, which may be complex."""
    squares = np.einsum("ka,mab,kb->km", vectors, SYMMETRIC_TENSORS[1:], vectors)
    return np.hstack([np.ones((len(vectors), 1)), vectors, squares])


@each_sum
@pytest.mark.parametrize("shape", ["crystal", "slab"])
def test_the_periodic_formula(kind, shape):
    atoms = SHAPES[shape]()
    sources, fields = sources_and_fields(kind, atoms)
    size = sources.shape[1]
    waves = np.array([*itertools.product(range(-7, 8), repeat=3)]) @ atoms.cell.reciprocal() * 2 * np.pi
    lengths = np.linalg.norm(waves, axis=1)
    waves, lengths = (each[(lengths > 0) & (lengths <= WAVE_CUTOFF)] for each in (waves, lengths))
    terms = np.exp(1j * waves @ atoms.positions.T)[:, :, None] * operators(1j * waves)[:, None, :size]
    weights = np.exp(-((WIDTH * lengths) ** 2) / 2) / lengths**2
    expected = np.einsum("kim,k,kc->imc", terms, weights, np.einsum("kjn,jnc->kc", terms.conj(), sources)).real
    if shape == "slab" and SUMS[kind][2]:
        normal = atoms.cell.reciprocal()[1] / np.linalg.norm(atoms.cell.reciprocal()[1])
        heights = np.hstack([(atoms.positions @ normal)[:, None], np.tile([*normal, *[0] * 5], (len(atoms), 1))])
        expected += np.einsum("im,jn,jnc->imc", heights[:, :size], heights[:, :size], sources)
    own = SELF_TERMS.repeat([1, 3, 5])[:size, None] * sources
    np.testing.assert_allclose(fields, 4 * np.pi / atoms.get_volume() * expected - own, rtol=0, atol=1e-11)


@each_sum
def test_the_open_formula(kind):
    """Each operator D is taken as a difference over a few points, which for point charges is the definition."""
    atoms = cluster()
    sources, fields = sources_and_fields(kind, atoms)
    charges = SUMS[kind][2].get("point_charges")
    if charges:
        points, stencil = charges.step * np.eye(4)[:, 1:], np.eye(4)
        stencil[1:] = (stencil[1:] - stencil[0]) / charges.step
    else:
        step, axes, offsets = 0.01, np.eye(3), np.array([*itertools.product((-1, 0, 1), repeat=3)])
        rules = np.array([[0, 1, 0], [-0.5 / step, 0, 0.5 / step], np.array([1, -2, 1]) / step**2])

        def derivative(orders):
            return rules[orders.astype(int), offsets + 1].prod(axis=1)

        second = np.einsum("mab,abp->mp", SYMMETRIC_TENSORS[1:], [[derivative(a + b) for b in axes] for a in axes])
        points, stencil = step * offsets, np.vstack([derivative(np.zeros(3)), *map(derivative, axes), second])
    sites = atoms.positions[:, None] + points
    distances = np.linalg.norm(sites[:, :, None, None] - sites, axis=-1)
    kernel = np.vectorize(math.erf)(distances / (2**0.5 * WIDTH)) / (
        distances + (charges.softening if charges else 1e-300)
    )
    kernel *= 1 - np.eye(len(atoms))[:, None, :, None]
    stencil = stencil[: sources.shape[1]]
    expected = np.einsum("mp,ipjq,nq,jnc->imc", stencil, kernel, stencil, sources, optimize=True)
    np.testing.assert_allclose(fields, expected, rtol=0, atol=2e-4 if kind == "quadrupoles" else 1e-11)


@each_sum
@pytest.mark.parametrize("shape", SHAPES)
def test_forces_and_the_virial_are_the_energy_s_slopes(kind, shape):
    atoms, engine, rng = SHAPES[shape](), reference(kind, conserves=True), np.random.default_rng(0)
    results = compute(engine, atoms)

    def change(step, strain):
        energies = []
        for sign in (1, -1):
            moved = atoms.copy()
            moved.set_cell(atoms.cell @ (np.eye(3) + sign * strain), scale_atoms=True)
            moved.positions += sign * step
            energies.append(compute(engine, moved).energy)
        return (energies[0] - energies[1]) / 2

    step, strain = rng.normal(0, 1e-5, (len(atoms), 3)), rng.normal(0, 1e-6, 6)
    assert change(step, np.zeros((3, 3))) == pytest.approx(-np.vdot(results.forces, step), rel=1e-6)
    matrix = strain[[[0, 5, 4], [5, 1, 3], [4, 3, 2]]]
    assert change(0, matrix) == pytest.approx(results.virial @ (strain * [1, 1, 1, 2, 2, 2]), rel=1e-6)


@each_sum
@pytest.mark.parametrize("backend", BOTH_PRECISIONS)
def test_every_back_end_agrees_with_the_reference_alone_and_in_a_batch(backend, kind):
    engine = backend.engine(electrostatic_model(kind, conserves=True))
    structures = [make() for make in SHAPES.values()] + [Atoms(), Atoms("O"), disordered((1, 1, 1))]
    expected = [compute(reference(kind, conserves=True), atoms) for atoms in structures]
    for atoms, wanted in zip(structures, expected, strict=True):
        for _ in range(2):  # the second is a GPU's replay
            assert_agree(compute(engine, atoms), wanted, backend.tolerance)
    jobs = (Job(label, *arrays(atoms), state=STATE) for label, atoms in enumerate(structures))
    endings = list(feed(_core.Batch(engine), jobs))
    assert len(endings) == len(structures)
    for ending in endings:
        assert_agree(ending.values, expected[ending.label], backend.tolerance)


@each_sum
@pytest.mark.parametrize("backend", BOTH_PRECISIONS)
def test_a_supercell_on_a_mesh_has_the_cell_s_direct_sum(backend, kind):
    atoms, copies = (slab(), (9, 1, 9)) if kind == "dipoles" else (disordered(), (5, 6, 5))
    expected, count = compute(reference(kind), atoms), math.prod(copies)
    engine = backend.engine(electrostatic_model(kind))
    for _ in range(2):
        results = compute(engine, atoms.repeat(copies))
        tolerance = backend.tolerance * max(1, np.abs(expected.forces).max())
        assert np.abs(results.forces.reshape(count, -1, 3) - expected.forces).max() < tolerance
        assert results.energy / count == pytest.approx(expected.energy, abs=tolerance)
        np.testing.assert_allclose(results.virial / count, expected.virial, rtol=0, atol=len(atoms) * tolerance)


@cache
def droplet(kind, shape):
    """With its results from the sum over pairs."""
    atoms = disordered(shape, seed=3, pbc=False)
    atoms.positions += (1e4, -70, 0)
    return atoms, compute(REFERENCE.engine(load(wide_graph(kind))), atoms)


@pytest.mark.parametrize(
    ("kind", "shape"), [("charges", (17, 18, 16)), ("dipoles", (40, 1, 45)), ("quadrupoles", (7, 7, 50))]
)
@pytest.mark.parametrize("backend", BOTH_PRECISIONS)
def test_a_large_open_structure_on_a_mesh_has_its_pairs_sum(backend, kind, shape):
    engine, (atoms, expected) = backend.engine(load(wide_graph(kind))), droplet(kind, shape)
    for _ in range(2):
        assert_agree(compute(engine, atoms), expected, backend.tolerance)
    jobs = (Job(label, *arrays(each), state=STATE) for label, each in enumerate([cluster(), atoms, slab()]))
    (ending,) = (each for each in feed(_core.Batch(engine, atoms=10_000), jobs) if each.label == 1)
    assert_agree(ending.values, expected, backend.tolerance)


@pytest.mark.parametrize("backend", EACH_DEVICE)
def test_only_a_compact_open_structure_gets_a_mesh(backend):
    model, (compact, _) = load(wide_graph("charges")), droplet("charges", (17, 18, 16))
    sparse = compact.copy()
    sparse.positions[-1] += 1e5
    engines = [backend.engine(model) for _ in range(2)]
    compute(engines[0], compact)
    assert_agree(compute(engines[1], sparse), compute(REFERENCE.engine(model), sparse), backend.tolerance)
    assert engines[1].memory < engines[0].memory


@pytest.mark.parametrize("backend", EACH_DEVICE)
def test_a_sum_of_another_s_fields_on_a_mesh(backend):
    graph = electrostatic_graph("charges")
    fields = graph.outputs["fields"]
    graph.outputs["twice"] = twice = graph.add_value(graph.values[fields])
    graph.operators.append(g.Coulomb(twice, fields, WIDTH, WAVE_CUTOFF, SELF_TERMS[:1]))
    model, atoms = load(graph), disordered()
    expected = REFERENCE.engine(model).compute_output("twice", *arrays(atoms))
    found = backend.engine(model).compute_output("twice", *arrays(atoms.repeat((5, 6, 5))))
    assert np.abs(found.reshape(150, -1, 1) - expected).max() < backend.tolerance


@pytest.mark.parametrize("backend", EACH_DEVICE)
def test_deterministic_results_have_the_same_bits(backend):
    structures = [disordered((11, 10, 10)), slab(), cluster()]
    engines = [backend.engine(electrostatic_model("dipoles"), threads, deterministic=True) for threads in (1, 3)]
    jobs = (Job(label, *arrays(atoms)) for label, atoms in enumerate(structures))
    for ending in feed(_core.Batch(engines[1], atoms=2000), jobs):
        alone = compute(engines[0], structures[ending.label])
        assert_agree(ending.values, alone, 0)
        if ending.label == 0:
            assert_agree(alone, compute(Backend("cpu").engine(electrostatic_model("dipoles")), structures[0]), 2e-5)


@pytest.mark.parametrize("backend", EACH_DEVICE)
def test_equivalent_cells_give_the_same_results(backend):
    engine, atoms = backend.engine(electrostatic_model("quadrupoles")), disordered()
    expected = compute(reference("quadrupoles"), atoms)
    left_handed, skewed, unwrapped, shifted = (atoms.copy() for _ in range(4))
    left_handed.set_cell(atoms.cell[[1, 0, 2]])
    skewed.set_cell([[1, 0, 0], [7, 1, 0], [-3, 5, 1]] @ atoms.cell.array)
    unwrapped.positions += np.random.default_rng(0).integers(-40, 40, (len(atoms), 3)) @ atoms.cell
    shifted.positions += 1e4
    for other in (left_handed, skewed, unwrapped, shifted):
        assert_agree(compute(engine, other), expected, backend.tolerance)
    far = cluster()
    far.positions += 1e4
    assert_agree(compute(engine, far), compute(reference("quadrupoles"), cluster()), backend.tolerance)


@pytest.mark.parametrize("backend", ONE_OF_EACH[1:])
def test_a_cell_that_changes_while_the_list_holds(backend):
    engine, atoms = backend.engine(electrostatic_model("dipoles")), slab()
    for factors in ([1, 1, 1], [1, 1, 1], [1, 1.01, 1], [1, 1.7, 1], [1.01, 1, 1.01]):
        atoms.set_cell(atoms.cell * np.array(factors)[:, None])
        assert_agree(compute(engine, atoms), compute(reference("dipoles"), atoms), backend.tolerance)
    assert engine.list_builds == 1


def test_waves_on_the_cutoff_count_however_the_cell_is_turned():
    atoms = disordered()
    atoms.set_cell([4, 4, 6], scale_atoms=True)
    energy = compute(reference("charges"), atoms).energy
    for angle in range(10, 90, 10):
        atoms.rotate(angle, (1, 2, 3), rotate_cell=True)
        assert compute(reference("charges"), atoms).energy == pytest.approx(energy, abs=1e-10)


@pytest.mark.parametrize("backend", ONE_OF_EACH)
def test_the_gradient_of_an_output(backend):
    atoms, rng, model = slab(), np.random.default_rng(0), electrostatic_model("dipoles", conserves=True)
    engine = backend.engine(model.for_gradients("multipoles"))
    weights, step = rng.normal(size=(len(atoms), 4)), rng.normal(0, 1e-5, (len(atoms), 3))
    numbers, positions, *box = arrays(atoms)
    ahead, behind = (
        engine.compute_output("multipoles", numbers, positions + d, *box, state=STATE) for d in (step, -step)
    )
    gradient = engine.compute_gradient(weights, *arrays(atoms), state=STATE)
    assert np.vdot(gradient, step) == pytest.approx(np.vdot(weights, ahead - behind) / 2, rel=1e-6)
    with pytest.raises(ModelError, match="no energy"):
        compute(engine, atoms)
    with pytest.raises(ModelError, match="no output 'fields' with one channel"):
        model.for_gradients("fields")


def changed(atoms, **changes):
    for name, value in changes.items():
        setattr(atoms, name, value)
    return atoms


@pytest.mark.parametrize("backend", ONE_OF_EACH)
@pytest.mark.parametrize(
    ("atoms", "message"),
    [
        (changed(slab(), pbc=(1, 0, 0)), "not defined for a wire"),
        (changed(slab(), cell=slab().cell * [[1], [0], [1]]), "no volume.*vacuum"),
        (changed(slab(), cell=slab().cell * [[1], [0.1], [1]]), "reach further than cell vector 1"),
        (changed(slab(), positions=slab().positions + 100), "far outside its cell"),
        (changed(disordered(), cell=[9e3] * 3), "too large for the model's sum"),
    ],
)
def test_structures_that_have_no_such_sum(backend, atoms, message):
    engine = backend.engine(electrostatic_model("dipoles"))
    with pytest.raises(StructureError, match=message):
        compute(engine, atoms)
    assert_agree(compute(engine, slab()), compute(reference("dipoles"), slab()), backend.tolerance)


def test_atoms_have_no_virials_and_outputs_need_a_computation():
    engine, atoms = Backend("cpu").engine(electrostatic_model("charges")), disordered()
    with pytest.raises(ModelError, match="no stress or virial of its own"):
        engine.compute(*arrays(atoms), virials=True)
    with pytest.raises(ValueError, match="Compute them first"):
        engine.read_output("charges", len(atoms))
    compute(engine, atoms)
    with pytest.raises(ValueError, match="Compute them first"):
        engine.read_output("charges", len(atoms) - 1)


@pytest.mark.parametrize(
    "changes",
    [
        {"width": 0.0},
        {"wave_cutoff": -1.0},
        {"self_terms": np.zeros(2)},
        {"point_charges": g.PointCharges(0.1, 0.0)},
        {"input": 0},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_malformed_fields(changes):
    graph = electrostatic_graph("quadrupoles")
    graph.operators = [replace(each, **changes) if isinstance(each, g.Coulomb) else each for each in graph.operators]
    with pytest.raises(ModelError, match="damaged"):
        load(graph)


@pytest.mark.skipif(not nvrtc_libraries(), reason="needs the [cuda] extra")
@pytest.mark.parametrize(
    ("kind", "options"), [("charges", {"deterministic": True}), ("dipoles", {}), ("quadrupoles", {"float64": True})]
)
def test_the_gpu_s_kernels_compile(kind, options):
    model = electrostatic_model(kind, conserves=kind == "dipoles")
    assert _core.compile_kernels(model, 75, nvrtc=nvrtc_libraries(), **options) > 100_000
