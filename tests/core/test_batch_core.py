"""The core's batches: each structure goes as it would alone, and as in ASE."""

import numpy as np
import pytest
from ase import Atoms
from ase.constraints import FixAtoms, FixCartesian
from ase.filters import FrechetCellFilter
from ase.optimize import FIRE
from backends import ALL, EACH_DEVICE, ONE_OF_EACH, REFERENCE, Backend, compute, disordered, model_of, shared_engine

from freshet import FreshetCalculator, _core


def mixture():
    slab = disordered((2, 2, 1), seed=3, pbc=(True, True, False))
    far_away = disordered((1, 2, 1), seed=4)
    far_away.positions += 1000
    crystals = [disordered(repeats, seed) for seed, repeats in enumerate([(1, 1, 1), (2, 2, 2), (4, 3, 3), (1, 1, 2)])]
    return [*crystals, slab, disordered(seed=5, pbc=False), Atoms(), Atoms("H"), far_away, crystals[1].copy()]


def run(engine, structures, each=(), **options):
    batch = _core.Batch(engine, **options)
    for label, atoms in enumerate(structures):
        batch.add(label, atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc, **dict(each))
    outcomes = []
    while ended := batch.advance():
        outcomes += ended
    assert sorted(outcome.label for outcome in outcomes) == list(range(len(structures)))
    return sorted(outcomes, key=lambda outcome: outcome.label)


def assert_as_alone(outcome, atoms, tolerance, style="contract"):
    assert outcome.error is None
    expected = compute(shared_engine(REFERENCE, style), atoms)
    for name in ("energy", "energies", "forces", "virial"):
        wanted = getattr(expected, name)
        scale = max(1, np.abs(wanted).max(initial=0))
        np.testing.assert_allclose(getattr(outcome.results, name), wanted, rtol=0, atol=tolerance * scale, err_msg=name)


@pytest.mark.parametrize("backend", ALL)
@pytest.mark.parametrize("style", ["contract", "gate"])
def test_any_order_and_any_batch_size_give_each_structures_own_results(backend, style):
    rng, structures = np.random.default_rng(0), mixture()
    for most_atoms in (0, 20, 1):
        structures = [structures[i] for i in rng.permutation(len(structures))]
        for outcome, atoms in zip(
            run(shared_engine(backend, style), structures, atoms=most_atoms), structures, strict=True
        ):
            assert_as_alone(outcome, atoms, backend.tolerance, style)


@pytest.mark.parametrize("backend", ONE_OF_EACH)
def test_the_same_elements_cut_into_other_structures(backend):
    engine, atoms = shared_engine(backend, "contract"), disordered()
    for cut in (3, 5, 8):
        parts = [atoms[:cut], atoms[cut:]]
        for outcome, part in zip(run(engine, parts), parts, strict=True):
            assert_as_alone(outcome, part, backend.tolerance)
    np.testing.assert_allclose(compute(engine, atoms).forces, run(engine, [atoms])[0].results.forces, atol=1e-10)


@pytest.mark.parametrize("backend", EACH_DEVICE)
def test_deterministic_results_do_not_depend_on_the_company(backend):
    engine, structures = backend.engine(model_of("gate"), deterministic=True), mixture()
    options = {"each": {"relax_cell": True}, "steps": 5}
    together = run(engine, structures[:4], **options)
    for outcome, atoms in zip(together, structures, strict=False):
        (alone,) = run(engine, [atoms], **options)
        np.testing.assert_array_equal(outcome.positions, alone.positions)
        np.testing.assert_array_equal(outcome.results.virial, alone.results.virial)


@pytest.mark.parametrize("backend", ONE_OF_EACH)
def test_each_bad_structure_fails_alone_with_its_own_atom_numbers(backend):
    unknown, doubled, infinite, collapsed, crowded, flat = (disordered(seed=seed) for seed in range(6))
    unknown.numbers[2] = 92
    doubled.positions[6] = doubled.positions[1] + doubled.cell[0]
    infinite.positions[4, 1] = np.nan
    collapsed.set_cell(collapsed.cell / 1000, scale_atoms=True)
    crowded.set_cell(crowded.cell / 6, scale_atoms=True)
    flat.cell[2] = 0
    bad = {
        "Atom 2 is U": unknown,
        "Atoms 1 and 6 are at the same place": doubled,
        "position of atom 4": infinite,
        "A thick": collapsed,
        "more than 4096 neighbours": crowded,
        "Direction 2 is periodic": flat,
    }
    good = mixture()[: len(bad)]
    outcomes = run(
        shared_engine(backend, "contract"), [atoms for pair in zip(good, bad.values(), strict=True) for atoms in pair]
    )
    for outcome, atoms in zip(outcomes[::2], good, strict=True):
        assert_as_alone(outcome, atoms, backend.tolerance)
    for outcome, cause in zip(outcomes[1::2], bad, strict=True):
        assert cause in outcome.error
        assert outcome.results is None


def test_a_cell_that_collapses_keeps_its_last_good_state():
    atoms = disordered((1, 1, 2))
    options = {"each": {"relax_cell": True}, "steps": 500, "pressure": 1e3}
    (outcome,) = run(shared_engine(Backend("cpu"), "gate"), [atoms], **options)
    assert outcome.error.startswith(f"In step {outcome.steps + 1}: ")
    assert "collapsed" in outcome.error
    assert 0 < np.linalg.det(outcome.cell) < atoms.get_volume() / 10
    assert np.isfinite(outcome.results.energy)


@pytest.mark.parametrize("backend", EACH_DEVICE)
def test_the_batch_shrinks_to_the_memory_and_what_can_never_fit_fails_alone(backend):
    cell = disordered()
    structures = [cell] * 400 + [cell.repeat(12)] + [cell] * 5
    outcomes = run(backend.engine(model_of("gate"), megabytes=12), structures, atoms=20_000)
    assert "Out of memory for 13824 atoms" in outcomes.pop(400).error
    for outcome in outcomes[::27]:
        assert_as_alone(outcome, cell, backend.tolerance, "gate")
    assert not any(outcome.error for outcome in outcomes)


def test_a_structure_that_ends_makes_room_at_once():
    batch = _core.Batch(shared_engine(Backend("cpu"), "gate"), steps=3, fmax=1e-9, atoms=9)
    atoms = Atoms("H8", [(1.5 * place, 0, 0) for place in range(8)])
    for label, each in enumerate([Atoms("H"), atoms, Atoms("O")]):
        assert batch.has_room == (label < 2)
        batch.add(label, each.numbers, each.positions, each.cell.array, each.pbc)
    assert [[(outcome.label, outcome.steps) for outcome in batch.advance()] for _ in range(4)] == [
        [(0, 0)],
        [(2, 0)],
        [(1, 3)],
        [],
    ]
    assert batch.atom_steps == 2 + 4 * len(atoms)


# Strains in xy and yz make one in xz, which the mask then removes.
OPEN_MASK = np.array([[1, 1, 0], [1, 0, 1], [0, 1, 1]])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("constrained", [False, True])
@pytest.mark.parametrize("cell", [None, {}, {"pressure": 0.05, "mask": OPEN_MASK}], ids=["fixed", "free", "masked"])
def test_fire_follows_ase_step_for_step(small_model, device, constrained, cell):
    start, fixed = disordered(), np.zeros((8, 3), bool)
    if constrained:
        start.constraints = [FixAtoms([0, 3]), FixCartesian([5], [True, False, True])]
        fixed[[0, 3]] = fixed[5, [0, 2]] = True
    atoms = start.copy()
    atoms.calc = FreshetCalculator(small_model, "cpu", "float64", threads=1)
    moving = (
        atoms if cell is None else FrechetCellFilter(atoms, cell.get("mask"), scalar_pressure=cell.get("pressure", 0))
    )
    engine = FreshetCalculator(small_model, device, "float64", threads=1)._engines(True)[0]
    each = {"relax_cell": cell is not None, "fixed": fixed}
    for steps, _ in enumerate(FIRE(moving, logfile=None).irun(fmax=1e-9, steps=40)):
        if steps in (1, 2, 10, 40):
            _, outcome = run(
                engine, [disordered(seed=1), start], each, optimizer="fire", steps=steps, fmax=1e-9, **cell or {}
            )
            np.testing.assert_allclose(outcome.positions, atoms.positions, rtol=0, atol=1e-9)
            np.testing.assert_allclose(outcome.cell, atoms.cell, rtol=0, atol=1e-9)
    assert steps == 40
    assert np.abs(atoms.positions - start.positions).max() > 0.1
