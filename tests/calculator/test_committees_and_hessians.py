import copy

import numpy as np
import pytest
from ase import Atoms
from ase.io import read, write
from ase.vibrations import Vibrations
from backends import (
    EACH_DEVICE,
    ONE_OF_EACH,
    REFERENCE,
    Backend,
    assert_repeats,
    assert_same,
    compute,
    disordered,
    load,
    model_of,
)
from calculator_helpers import DEVICES, assert_close, exact, perovskite, water
from synthetic import STYLES, make_graph, write_model

from freshet import FreshetCalculator, StructureError, _core


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    folder = tmp_path_factory.mktemp("committee")
    return [write_model(folder / f"{style}.freshet", style, seed) for seed, style in enumerate(STYLES)]


def test_a_committee_gives_the_mean_and_spread_of_its_members(members, tmp_path):
    atoms, committee = perovskite(), copy.deepcopy(exact(members))
    for name in ("energy", "forces", "stress", "energies", "stresses"):
        values = np.array([exact(member).get_property(name, atoms) for member in members])
        assert_close(committee.get_property(name, atoms), values.mean(axis=0))
        if name in ("energy", "forces", "stress"):
            assert_close(committee.get_property(f"{name}_comm", atoms), values)
            assert_close(committee.results[f"{name}_var"], np.mean((values - values.mean(axis=0)) ** 2, axis=0))
    atoms.calc = committee
    for file in (tmp_path / "out.traj", tmp_path / "out.db", tmp_path / "out.extxyz"):
        write(file, atoms)
        assert read(file).get_potential_energy() == pytest.approx(atoms.get_potential_energy())


def test_a_committees_errors(members):
    with pytest.raises(ValueError, match="at least one"):
        exact([])
    with pytest.raises(StructureError, match="no volume"):
        exact(members).get_property("stress_var", water())
    assert "energy_var" not in exact(members[0]).implemented_properties


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("atoms", [water(), perovskite((1, 1, 1))], ids=["molecule", "crystal"])
def test_the_hessian_is_exact_from_a_float32_calculator(small_model, tmp_path, device, atoms):
    hessian = FreshetCalculator(small_model, device).get_hessian(atoms)
    assert hessian.shape == (3 * len(atoms), len(atoms), 3)
    atoms = Atoms(atoms, calculator=exact(small_model, "reference"))
    vibrations = Vibrations(atoms, name=tmp_path / "vibrations", delta=1e-3, nfree=4)
    vibrations.run()
    expected = vibrations.get_vibrations().get_hessian_2d()
    np.testing.assert_allclose(hessian.reshape(expected.shape), expected, rtol=0, atol=1e-6 * np.abs(expected).max())


def test_a_committee_has_a_hessian_for_each_member(members):
    committee = exact(members)
    committee.get_forces(water())
    assert_close(committee.get_hessian(), [exact(member).get_hessian(water()) for member in members])
    with pytest.raises(StructureError, match="same place"):
        committee.get_hessian(Atoms("H2"))


def unlike_members():
    """They differ in their elements, in the order of those, and in their cutoffs. The second has the longest."""
    graphs = [make_graph(style) for style in ("contract", "gate", "contract")]
    for graph, cutoff, elements in zip(
        graphs, (3.2, 4.6, 4.0), ([38, 1, 22, 8], [1, 8, 22, 38], [22, 8, 6, 1]), strict=True
    ):
        graph.cutoff, graph.elements = cutoff, elements
    return [load(graph) for graph in graphs]


def compute_together(engines, atoms):
    return _core.compute_committee(engines, atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc, virials=True)


def without_strontium(repeats, seed=0):
    atoms = disordered(repeats, seed)
    atoms.numbers[atoms.numbers == 38] = 8
    return atoms


@pytest.mark.parametrize("backend", ONE_OF_EACH)
def test_members_share_the_list_of_the_longest_cutoff(backend):
    models = unlike_members()
    engines, alone = ([backend.engine(model) for model in models] for _ in range(2))

    def check(atoms):
        for results, engine in zip(compute_together(engines, atoms), alone, strict=True):
            assert_same(results, compute(engine, atoms), backend.tolerance)
        return [engine.list_builds for engine in engines]

    atoms = without_strontium((2, 2, 1))
    for step in range(3):  # a GPU replays the later ones
        atoms.rattle(0.01, seed=step)
        assert check(atoms) == [0, 1, 0]
    atoms.set_cell(0.8 * atoms.cell, scale_atoms=True)  # the list grows
    assert check(atoms) == [0, 2, 0]
    assert check(without_strontium((3, 1, 2), seed=1)) == [0, 3, 0]
    # Each engine can still work by itself in between, and after a failure.
    for engine in engines:
        compute(engine, water())
    check(atoms)
    with pytest.raises(StructureError, match="Sr, which the model lacks"):
        compute_together(engines, perovskite((1, 1, 1)))
    check(atoms)
    check(water())
    check(Atoms())


@pytest.mark.parametrize("backend", EACH_DEVICE)
def test_a_large_committee_shares_the_order_of_atoms_and_the_tiles(backend):
    engines = [backend.engine(model) for model in unlike_members()[:2]]
    cell = disordered((2, 2, 2))
    expected = compute_together(engines, cell)
    copies = 11 if backend.device == "cuda" else 4
    for results, of_cell in zip(compute_together(engines, cell.repeat(copies)), expected, strict=True):
        assert_repeats(results, of_cell, 20 * backend.tolerance)


def test_engines_that_cannot_share_a_list_are_refused():
    single, double = (Backend("cpu", dtype).engine(model_of("gate")) for dtype in ("float32", "float64"))
    for engines in ([], [single, single], [single, double], [double, REFERENCE.engine(model_of("gate"))]):
        with pytest.raises(ValueError, match="A committee needs"):
            compute_together(engines, water())
