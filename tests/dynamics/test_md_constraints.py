"""ASE's constraints in molecular dynamics. test_md_ensembles.py has their statistics."""

import itertools
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from ase.constraints import FixAtoms, FixBondLengths, FixCartesian, FixCom, FixedLine, FixedPlane, Hookean
from ase.md.verlet import VelocityVerlet
from calculator_helpers import DEVICES, assert_close, exact
from md_helpers import (
    KINETIC,
    POTENTIAL,
    RUNS,
    TEMPERATURE,
    argon,
    constrained,
    frames,
    log,
    rigid_waters,
    sheared,
    write_pair_model,
)

import freshet
from freshet.cli import main
from freshet.io.xyz_writer import frame_text

on_each_device = pytest.mark.parametrize("device", DEVICES)
METHANE = np.array([(0, 0, 0), (1, 1, 1), (1, -1, -1), (-1, 1, -1), (-1, -1, 1)]) * 0.63


@pytest.fixture
def md(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_pair_model("pair.freshet", 1)

    def run(atoms, steps=20, **options):
        common = {"temperature": 900, "timestep": 2, "seed": 1, "device": "cpu", "dtype": "float64", "threads": 1}
        return freshet.md(atoms, "pair.freshet", steps, **common | options)

    return run


def lengths(atoms):
    pairs = np.concatenate([each.pairs for each in atoms.constraints if isinstance(each, FixBondLengths)])
    return np.array([atoms.get_distance(*pair, mic=True) for pair in pairs])


def skewed():
    """Rounding its fractional coordinates would give the wrong image."""
    atoms = sheared(Atoms(argon(5.8), cell=[6.6] * 3))
    atoms.cell[1] += 3 * atoms.cell[0]
    atoms.positions[5] += atoms.cell[1] - 2 * atoms.cell[2]
    return atoms


@on_each_device
@pytest.mark.parametrize(
    "atoms",
    [
        constrained(argon(5.5), FixedLine([0, -1], (1, 2, 3)), FixedPlane([2, 3], (1, -1, 2)), FixAtoms([5])),
        constrained(argon(5.5), Hookean(0, (1, 1, 1), 2, 0.5), FixCom()),
        constrained(skewed(), Hookean(0, 5, 2, 1.0), Hookean(5, 3, 1, 9.0), Hookean(-1, (30, -20, 9), 1, 0.2)),
        constrained(argon(5.5), Hookean(1, (0, 0, 2, -5), 3), Hookean(0, (0, 0, 1, -5), 3), FixAtoms([7])),
        constrained(rigid_waters(3.5, 1), Hookean(1, (2, 2, 2), 0.2, 0.5)),
        constrained(
            Atoms(argon(5.8), cell=[6.6] * 3)[:6],
            FixBondLengths([(0, 1), (1, 3), (3, 2), (0, 4)]),
            FixedLine(5, (1, 1, 0)),
        ),
        constrained(
            Atoms(argon(5.8), cell=[6.6] * 3), FixBondLengths([(0, 1), (1, 3), (3, 2), (0, 4), (4, 5), (6, 7)])
        ),
    ],
    ids=["lines and planes", "centre", "springs", "walls", "water", "chain", "longer chain"],
)
def test_steps_and_energies_are_ases(md, device, atoms):
    start = md(atoms, 0)
    last = md(start, 6, temperature=None, device=device, output="md")
    assert_close(last.get_forces(apply_constraint=False), exact("pair.freshet").get_forces(last))
    start.calc = exact("pair.freshet")
    VelocityVerlet(start, 2 * units.fs).run(6)
    np.testing.assert_allclose(last.positions, start.positions, atol=1e-8)
    np.testing.assert_allclose(last.get_momenta(), start.get_momenta(), atol=1e-7)
    for energy in (last.get_potential_energy(), frames()[-1].get_potential_energy(), log()[-1, POTENTIAL]):
        assert energy == pytest.approx(start.get_potential_energy(), abs=1e-6)


@on_each_device
@pytest.mark.parametrize("ensemble", ["nve", "nvt", "langevin"])
def test_constraints_that_share_atoms_all_hold(md, device, ensemble):
    start = RUNS["everything"][0]
    last = md(start, 60, ensemble=ensemble, device=device)
    moved = last.positions - start.positions
    assert np.abs(moved).max() > 0.1
    np.testing.assert_allclose(lengths(last), lengths(start), rtol=1e-9)
    held = [moved[0], np.cross(moved[1:3], (1, 2, 3)), moved[3:5] @ (1, -1, 2), moved[4, 0], moved.mean(axis=0)]
    assert max(np.abs(each).max() for each in held) < 1e-10


@on_each_device
def test_water_keeps_its_shape_and_its_centre_under_a_barostat(md, device):
    start, options = RUNS["water in npt"]
    last = md(start, 60, device=device, **options)
    assert abs(last.get_volume() / start.get_volume() - 1) > 0.01
    np.testing.assert_allclose(lengths(last), lengths(start), rtol=1e-9)
    assert_close(last.get_center_of_mass(), start.get_center_of_mass())


@pytest.mark.parametrize(
    ("atoms", "freedom"),
    [
        (rigid_waters(), 45),
        (constrained(rigid_waters(), FixCom()), 45),
        (constrained(rigid_waters(), FixAtoms([0, 1, 2, 3])), 39),
        (constrained(rigid_waters(), FixAtoms([0, 1, 2]), FixCom()), 39),
        (constrained(rigid_waters(), FixBondLengths([(1, 0)])), 45),
        (Atoms("Ar5", METHANE, constraint=FixBondLengths(list(itertools.combinations(range(5), 2)))), 3),
        (constrained(argon(), FixedLine([0, 1], (1, 1, 0))), 19),
        (constrained(argon(), FixedLine([0], (1, 1, 0)), FixedLine([1], (1, 0, 0))), 20),
        (constrained(argon(), FixedPlane([0], (1, 1, 0)), FixCartesian([0], (0, 0, 1))), 21),
        (constrained(argon(), Hookean(0, 1, 1, 1)), 21),
        (constrained(argon(), Hookean(0, (1, 1, 0, -9), 1)), 22),
        (constrained(argon(), Hookean(0, (1, 1, 0), 1, 1)), 24),
        (constrained(argon(), FixedPlane(range(8), (1, 1, 1)), FixCom()), 14),
    ],
)
def test_the_temperature_counts_each_independent_constraint_once(md, atoms, freedom):
    last = md(atoms, 10, ensemble="langevin", output="md")
    assert log()[0, TEMPERATURE] == 900
    np.testing.assert_allclose(2 * log()[:, KINETIC] / (units.kB * log()[:, TEMPERATURE]), freedom, rtol=1e-4)
    assert np.abs(last.positions - atoms.positions).max() > 0.01


def test_given_lengths_and_momenta_are_brought_to_the_constraints(md):
    atoms = rigid_waters(5.0, 1)
    atoms.constraints[0].bondlengths = [1.0, 1.0, 1.6]
    atoms.arrays["momenta"] = np.random.default_rng(0).normal(0, 0.1, (3, 3))
    first = md(constrained(atoms, FixCom()), 0, temperature=None)
    assert_close(lengths(first), [1.0, 1.0, 1.6])
    assert_close(first.get_center_of_mass(), atoms.get_center_of_mass())
    momenta = atoms.get_momenta()
    for constraint in first.constraints:
        constraint.adjust_momenta(first, momenta)
    assert_close(first.get_momenta(), momenta)


@on_each_device
def test_a_molecule_that_spins_too_fast_for_its_bonds_breaks_down(md, device):
    speed = 0.7 / (2 * units.fs)
    pair = Atoms("Ar2", [(0, 0, 0), (1, 0, 0)], velocities=[(0, speed, 0), (0, -speed, 0)])
    with pytest.raises(freshet.StructureError, match=r"step 1\. The fixed bonds can't keep"):
        md(constrained(pair, FixBondLengths([(0, 1)])), temperature=None, device=device)


def straight():
    return Atoms("Ar3", [(0, 0, 0), (1, 1, 0), (2, 2, 0)], constraint=FixBondLengths([(0, 1), (1, 2), (0, 2)]))


def endless():
    return Atoms(
        "Ar3", [(0, 0, 0), (1.5, 1, 0), (3, 0, 1)], cell=[4.5] * 3, pbc=True, constraint=straight().constraints
    )


@pytest.mark.parametrize(
    ("atoms", "cause"),
    [
        (constrained(argon(), FixBondLengths([(0, 8)])), "not among the structure's 8"),
        (constrained(argon(), FixBondLengths([(1, -7)])), "two different atoms"),
        (constrained(argon(), FixBondLengths([(0, 1)], bondlengths=[1, 2])), "1 pairs and 2 lengths"),
        (constrained(argon(), FixBondLengths([(0, 1), (1, 3), (0, 3)], bondlengths=[1, 1, 5])), "can't be brought"),
        (straight(), "exactly straight"),
        (endless(), "its own periodic image"),
        (constrained(argon(), FixedLine([9], (1, 0, 0))), "not among"),
        (constrained(argon(), Hookean(0, 1, 1)), "needs the length rt"),
        (constrained(argon(), Hookean(0, 0, 1, 1)), "to itself"),
        (constrained(argon(), Hookean(0, (0, 0, 0, 1), 1)), "no normal"),
        (constrained(argon(), Hookean(0, 1, np.nan, 1)), "not finite"),
        (Atoms(rigid_waters(), masses=[16, 0, 1] * 8), "Atom 1 needs a positive mass"),
    ],
)
def test_a_constraint_that_cannot_hold_is_refused_with_its_cause(md, atoms, cause):
    with pytest.raises(freshet.StructureError, match=cause):
        md(atoms, ensemble="npt")


def command(structure, *options):
    common = ["--model", "pair.freshet", "--device", "cpu", "--dtype", "float64", "--seed", "1", "--timestep", "2"]
    return main(["md", structure, *common, "--ensemble", "nvt", "--temperature", "900", "--steps", "20", *options])


@pytest.mark.parametrize("name", ["in.traj", "in.json", "in.db", "in.xyz"])
def test_constraints_pass_through_the_commands_files(md, name):
    start = RUNS["everything"][0]
    if name == "in.xyz":  # as the batch commands write it; ASE would drop most of them
        Path(name).write_text(frame_text(start, {}))
    else:
        ase.io.write(name, start)
    assert command(name) == command("md.traj", "-o", "more") == 0
    assert_close(frames("more")[-1].positions, md(md(start, ensemble="nvt"), ensemble="nvt").positions)
    assert len(frames("more")[-1].constraints) >= len(start.constraints)


def test_a_description_that_is_no_constraint_is_refused(md, capsys):
    Path("in.xyz").write_text(frame_text(RUNS["springs"][0], {}).replace("a1", "first"))
    assert command("in.xyz") == 1
    assert "can't make the Hookean" in capsys.readouterr().err


def test_a_supercell_has_the_constraints_of_each_copy(md):
    springs = [Hookean(0, 4, 2, 0.5), Hookean(1, (1, 1, 1), 2, 0.5), Hookean(2, (1, 1, 0, 1), 2)]
    cell = md(constrained(rigid_waters(), *springs, FixedLine(5, (1, 2, 3)), FixCom()), 0, output="cell")
    assert command("cell.traj", "--repeat", "2", "1", "3") == 0
    assert frames()[0].get_potential_energy() == pytest.approx(6 * cell.get_potential_energy())
    assert_close(lengths(frames()[-1]), np.tile(lengths(cell), 6))
