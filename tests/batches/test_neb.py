"""Bands take the steps of ASE's, however their paths are given."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.constraints import FixAtoms, FixBondLength, FixCartesian
from ase.mep import NEB
from ase.optimize import BFGS, FIRE
from batch_helpers import EXACT, assert_same_frame, vacancy_hop
from calculator_helpers import exact, water
from synthetic import write_charged_model

import freshet
from freshet.batches import workflows


def straight(ends, count=5):
    images = [ends[0].copy() for _ in range(count - 1)] + [ends[1].copy()]
    NEB(images, method="improvedtangent").interpolate(mic=True, apply_constraint=False)
    return images


def in_ase(images, model, optimizer=FIRE, fmax=0.05, steps=500, **options):
    images = [image.copy() for image in images]
    for image in images:
        image.calc = exact(model)
    run = optimizer(NEB(images, method="improvedtangent", **{"climb": True, **options}), logfile=None)
    run.run(fmax, steps)
    return images, run.nsteps


def barrier(ends, model, **options):
    [result] = freshet.neb([ends], model, **{"images": 5, **EXACT, **options})
    assert result.error is None and result.converged
    return result.barrier


@pytest.mark.parametrize(("climb", "spring"), [(True, 0.1), (False, 2.0)])
def test_every_step_is_that_of_ase(spheres, climb, spring):
    held = vacancy_hop(4)
    for end in held:
        end.constraints = [FixAtoms([5, 6]), FixCartesian([1], (True, False, True))]
    ends = [vacancy_hop(4), held, vacancy_hop(4, cubic=False)]
    relaxed = [[result.atoms for result in freshet.relax(pair, spheres, **EXACT)] for pair in ends]
    paths = list(map(straight, relaxed, (6, 4, 5)))
    results = freshet.neb(paths, spheres, climb=climb, spring=spring, relax_ends=False, **EXACT)
    for path, result in zip(paths, results, strict=True):
        images, steps = in_ase(path, spheres, climb=climb, k=spring)
        assert (result.error, result.converged, result.steps) == (None, True, steps)
        assert steps > 5
        energies = np.array([image.get_potential_energy() for image in images])
        np.testing.assert_allclose(result.energies, energies - energies[0], atol=1e-8)
        assert result.barrier == result.energies.max() > 0.01
        for ours, theirs in zip(result.images, images, strict=True):
            np.testing.assert_allclose(ours.positions, theirs.positions, atol=1e-8)
            np.testing.assert_allclose(ours.get_forces(), theirs.get_forces(), atol=1e-7)
    assert_same_frame(paths[0][2], straight(relaxed[0], 6)[2], 0)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_two_ends_are_relaxed_and_give_the_barrier_of_ase(spheres, device):
    ends = vacancy_hop(1)
    ends[0].info = {"name": "hop", "REF_energy": 1.0}
    [result] = freshet.neb(ends, spheres, fmax=0.01, device=device)
    assert [image.info for image in result.images[:2]] == [{"name": "hop", "input_REF_energy": 1.0}, {"name": "hop"}]
    assert len(result.images) == 7
    for end in ends:
        end.calc = exact(spheres)
        BFGS(end, logfile=None).run(1e-3)
    images, _ = in_ase(straight(ends, 4), spheres, fmax=0.005)
    energies = [image.get_potential_energy() for image in images]
    assert result.barrier == pytest.approx(max(energies) - energies[0], abs=1e-3)


def test_images_are_kept_as_ends_but_not_in_silence(spheres):
    path = straight(vacancy_hop())
    with pytest.warns(UserWarning, match="no minimum"):
        [kept] = freshet.neb([path], spheres, fmax=0.01, steps=2, **EXACT)
    assert (kept.images[0].positions == path[0].positions).all()
    assert (kept.converged, kept.steps, kept.error) == (False, 2, None)
    assert barrier(path, spheres, relax_ends=True) == pytest.approx(barrier(vacancy_hop(), spheres), abs=5e-3)


@pytest.mark.parametrize("cubic", [True, False])
@pytest.mark.parametrize("count", [2, 5])
def test_atoms_take_the_short_way_through_the_cells_faces(spheres, cubic, count):
    path = vacancy_hop(1, cubic) if count == 2 else straight(vacancy_hop(1, cubic), count)
    expected = barrier(path, spheres, relax_ends=True)
    for seed, image in enumerate(path):
        image.positions += np.random.default_rng(seed).integers(-2, 3, (len(image), 3)) @ image.cell
    assert barrier(path, spheres, relax_ends=True) == pytest.approx(expected, abs=1e-7)


def test_a_hop_of_half_a_cell_keeps_its_direction(spheres):
    for shift in (2.6, -2.6):
        first = Atoms("Ar", cell=[2.6, 4.0, 9.0], pbc=True).repeat((2, 1, 1)) + Atoms("Ne", [(1.3, 0, 2)])
        last = first.copy()
        last.positions[2, 0] += shift
        [result] = freshet.neb([first, last], spheres, steps=0, **EXACT)
        assert result.images[3].positions[2, 0] == pytest.approx(1.3 + shift / 2)


def test_ends_that_are_numbered_differently_are_refused_or_renumbered(spheres):
    first, last = bulk("Ar", "fcc", a=3.7, cubic=True).repeat(2), bulk("Ar", "fcc", a=3.7, cubic=True).repeat(2)
    del first[0], last[3]
    assert "3 atoms change places, although 1 would do" in freshet.neb([first, last], spheres)[0].error
    assert barrier([first, last], spheres, reorder=True) == pytest.approx(barrier(vacancy_hop(), spheres), abs=1e-6)
    [concerted] = freshet.neb([first, last], spheres, steps=0, reorder=False, **EXACT)
    assert (concerted.images[-1].positions == last.positions).all()


def test_atoms_that_swap_places_pass_each_other(spheres):
    first = bulk("Ar", "fcc", a=3.7, cubic=True).repeat((1, 2, 2))
    last = first.copy()
    last.positions[[0, 1]] = first.positions[[1, 0]]
    [result] = freshet.neb([first, last], spheres, steps=0, images=5, **EXACT)
    assert result.error is None
    assert result.images[2].get_distance(0, 1) > 1.5


def test_a_bond_that_turns_keeps_its_length(small_model):
    first = Atoms("OH", [(0, 0, 0), (1, 0, 0)], constraint=FixAtoms([0]))
    last = Atoms("OH", [(0, 0, 0), (-0.6, 0.8, 0)])
    [result] = freshet.neb([first, last], small_model, steps=0, **EXACT)
    assert [image.get_distance(0, 1) for image in result.images] == pytest.approx([1] * 7, abs=0.03)


def spoiled(change):
    ends = vacancy_hop(3)
    change(*ends)
    return ends


def test_one_bad_path_fails_alone(spheres):
    clashing = straight(vacancy_hop())
    clashing[2].positions[0] = clashing[2].positions[1]
    foreign = [Atoms("O", [(x, 0, 0)]) for x in (0, 1)]
    paths = {
        "need the same atoms": spoiled(lambda _, last: last.pop()),
        "another order": spoiled(lambda _, last: last.set_atomic_numbers(last.numbers[::-1])),
        "one cell": spoiled(lambda _, last: last.set_cell(last.cell * 1.01)),
        "cell or pbc": spoiled(lambda _, last: last.set_pbc(False)),
        "not finite": spoiled(lambda _, last: last.translate([np.nan, 0, 0])),
        "not independent": spoiled(lambda *ends: [end.set_cell([7, 7, 0]) for end in ends]),
        "Atom 0 is fixed": spoiled(lambda first, _: first.set_constraint(FixAtoms([0]))),
        "fix different atoms": spoiled(
            lambda *ends: [end.set_constraint(FixAtoms([i + 1])) for i, end in enumerate(ends)]
        ),
        "FixBondLength": spoiled(lambda first, _: first.set_constraint(FixBondLength(1, 2))),
        "Nothing moves": spoiled(lambda first, last: last.set_positions(first.positions + first.cell[0])),
        "relax to one structure": spoiled(
            lambda first, last: last.set_positions(first.positions + 0.3 * np.eye(31, 3))
        ),
        "no input for the charge": spoiled(lambda first, _: first.info.update(charge=1)),
        "its two ends, but": vacancy_hop()[:1],
        "not a NoneType": None,
        "This is a str": ["POSCAR", "CONTCAR"],
        "no atoms": [Atoms(), Atoms()],
        "In step 0, image 2 failed": clashing,
        "The first end failed": foreign,
    }
    *results, good = freshet.neb(iter([*paths.values(), vacancy_hop()]), spheres, 0.005, relax_ends=True, **EXACT)
    for message, result in zip(paths, results, strict=True):
        assert message in result.error
        assert (result.barrier, result.energies, result.converged) == (None, None, False)
    assert good.barrier == pytest.approx(barrier(vacancy_hop(), spheres, fmax=0.005, images=7), abs=1e-8)
    assert freshet.neb([], spheres) == []


def test_the_charge_is_that_of_all_images(tmp_path):
    model, ends = write_charged_model(tmp_path / "charged.freshet"), [water(), water()]
    ends[1].positions[1] += 0.3
    ends[0].info = {"charge": 1, "spin": 2}
    assert "differ in their charge" in freshet.neb(ends, model)[0].error
    ends[1].info = ends[0].info
    [result] = freshet.neb(ends, model, steps=0, **EXACT)
    assert result.images[3].get_potential_energy() == pytest.approx(exact(model).get_potential_energy(result.images[3]))


def test_what_is_done_is_kept_if_the_device_fails(spheres, monkeypatch):
    def failing(batch):
        if not next(turns, False):
            raise freshet.DeviceError("It is gone.")
        return advance(batch)

    advance, turns = workflows.advance, iter([True] * 4)
    monkeypatch.setattr(workflows, "advance", failing)
    lone = [Atoms("Ar", [(x, 0, 0)]) for x in (0, 1)]
    done, stopped = freshet.neb([lone, straight(vacancy_hop())], spheres, relax_ends=False)
    assert done.barrier == 0
    assert "It is gone" in stopped.error


@pytest.mark.parametrize("options", [{"images": 2}, {"spring": 0}, {"fmax": -1}, {"climb": "no"}, {"reorder": 1}])
def test_bad_arguments_raise(spheres, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        freshet.neb(vacancy_hop(), spheres, **options)
