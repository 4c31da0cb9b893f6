"""A POSCAR's mixed flags, which ASE reads as FixScaled, apply exactly where they fix Cartesian coordinates."""

import itertools

import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk
from ase.cell import Cell
from ase.constraints import FixCartesian, FixScaled, FixSymmetry
from ase.filters import FrechetCellFilter
from ase.md.verlet import VelocityVerlet
from ase.optimize import FIRE
from batch_helpers import EXACT
from calculator_helpers import exact

import freshet
from freshet.cli import main
from freshet.structures.constraints import fixed_coordinates

pytestmark = pytest.mark.filterwarnings("ignore:.*OLD_ERROR_HANDLING")

MASKS = list(itertools.product([False, True], repeat=3))
HEXAGONAL = Cell.new([3.3, 3.3, 9, 90, 90, 120]).array
TILTED = HEXAGONAL + np.array([[0, 0, 0], [0, 0, 0], [0.8, 0, 0]])
# Each with the number of masks that apply, of which two are all free and all fixed.
CELLS = {
    "orthorhombic": (np.diag([3.0, -4, 5]), 8),
    "hexagonal": (HEXAGONAL, 4),
    "monoclinic": (Cell.new([3, 4, 5, 90, 100, 90]).array, 4),
    "tilted": (TILTED, 2),
    "slightly tilted": (HEXAGONAL + (TILTED - HEXAGONAL) / 1000, 2),
    "fcc": (bulk("Sr").cell.array, 2),
    "turned about z": (np.array([[3.0, 4, 0], [-4, 3, 0], [0, 0, 5]]), 4),
    "a and c swapped": (np.diag([3.0, 4, 5])[::-1], 8),
    "axes cycled": (np.diag([3.0, 4, 5])[[1, 2, 0]], 2),
    "none": (np.zeros((3, 3)), 8),
}
POSCAR = """slab
1.0
{cell}
Ti O
2 2
Selective dynamics
Direct
0.00 0.00 0.10 F F F
0.35 0.65 0.38 T T F
0.31 0.69 0.19 F F T
0.03 0.01 0.47 T T T
"""
HELD = np.array([[1, 1, 1], [0, 0, 1], [1, 1, 0], [0, 0, 0]], bool)


@pytest.fixture
def poscar(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(cell=HEXAGONAL):
        (tmp_path / "POSCAR").write_text(POSCAR.format(cell="\n".join(" ".join(map(str, row)) for row in cell)))
        return ase.io.read("POSCAR")

    return write


def effect(constraint, atoms):
    move, force = np.array([[0.3, -0.5, 0.7]]), np.array([[1.1, 1.3, -1.7]])
    constraint.adjust_positions(atoms, move)
    constraint.adjust_forces(atoms, force)
    return np.array([move, force])


@pytest.mark.parametrize(("cell", "count"), CELLS.values(), ids=CELLS)
def test_it_applies_exactly_where_ase_acts_as_on_cartesian_axes(cell, count):
    atoms, applied = Atoms("O", cell=cell), 0
    for mask in MASKS:
        scaled = FixScaled([0], mask)
        alike = [axes for axes in MASKS if np.allclose(effect(scaled, atoms), effect(FixCartesian([0], axes), atoms))]
        if alike:
            fixed = fixed_coordinates([scaled], atoms)
            assert alike == [(False,) * 3 if fixed is None else tuple(fixed[0])]
            applied += 1
        else:
            with pytest.raises(freshet.StructureError, match=r"FixScaled.*not the same as fixing x, y or z"):
                fixed_coordinates([scaled], atoms)
    assert applied == count


def test_rounding_in_the_cell_does_not_count(poscar):
    atoms = poscar(HEXAGONAL + 1e-8)
    assert (fixed_coordinates(atoms.constraints, atoms) == HELD).all()


def assert_relaxes_as_in_ase(atoms, model, cell, mask=None):
    (result,) = freshet.relax(atoms, model, 1e-6, cell, 4, optimizer="fire", mask=mask, **EXACT)
    assert (result.error, result.steps) == (None, 4)
    atoms.calc = exact(model, threads=1)
    FIRE(FrechetCellFilter(atoms, mask) if cell else atoms, logfile=None).run(fmax=1e-6, steps=4)
    np.testing.assert_allclose(result.atoms.positions, atoms.positions, atol=1e-7)
    np.testing.assert_allclose(result.atoms.cell, atoms.cell, atol=1e-7)


@pytest.mark.parametrize("mask", [None, [1, 1, 0, 0, 0, 1], [1, 1, 1, 0, 0, 0]])
def test_a_hexagonal_slab_relaxes_as_in_ase(small_model, poscar, mask):
    assert_relaxes_as_in_ase(poscar(), small_model, mask is not None, mask)


@pytest.mark.parametrize("mask", [None, [1, 1, 0, 1, 0, 0], [0, 0, 0, 0, 1, 0], [[1, 0, 0], [0, 1, 0], [1, 0, 1]]])
def test_a_cell_that_may_shear_the_fixed_directions_is_refused(small_model, poscar, mask):
    (result,) = freshet.relax(poscar(), small_model, cell=True, mask=mask, **EXACT)
    assert all(words in result.error for words in ["FixScaled", "T T F", "mask"])


def test_symmetry_may_hold_the_shears(small_model):
    hexagonal, monoclinic = (bulk("TiO", "wurtzite", a=3.3, c=5.2, u=0.36) for _ in range(2))
    monoclinic.positions[1::2, 1] += 0.1
    for atoms in (hexagonal, monoclinic):
        atoms.constraints = [FixSymmetry(atoms), FixScaled([0, 2], (False, False, True))]
    assert_relaxes_as_in_ase(hexagonal, small_model, cell=True)
    monoclinic.positions[1, 1] += 0.1
    monoclinic.constraints[0] = FixSymmetry(monoclinic)
    assert "shear" in freshet.relax(monoclinic, small_model, cell=True, **EXACT)[0].error


def test_dynamics_are_ases(small_model, poscar):
    atoms = poscar()
    atoms.set_momenta(np.random.default_rng(0).normal(size=(4, 3)))
    last = freshet.md(atoms, small_model, steps=5, timestep=0.5, **EXACT)
    atoms.calc = exact(small_model, threads=1)
    VelocityVerlet(atoms, 0.5 * units.fs).run(5)
    np.testing.assert_allclose(last.positions, atoms.positions, atol=1e-9)
    np.testing.assert_allclose(last.get_momenta(), atoms.get_momenta(), atol=1e-9)


def command(words, model):
    return main([*words.split(), "--model", str(model), "--device=cpu", "--threads=1"])


def test_the_commands_hold_the_coordinates_and_record_them(small_model, poscar):
    start = poscar()
    assert command("relax POSCAR --steps 3 -o out.xyz", small_model) == 0
    relaxed = ase.io.read("out.xyz")
    assert ((relaxed.positions == start.positions) == HELD).all()
    assert (fixed_coordinates(relaxed.constraints, relaxed) == HELD).all()
    assert "constraints" not in relaxed.info

    assert command("md POSCAR --steps 3 --repeat 2 1 1 --ensemble langevin --temperature 300", small_model) == 0
    first, last = ase.io.read("md.traj", ":")
    assert ((last.positions == first.positions) == np.tile(HELD, (2, 1))).all()
    assert (fixed_coordinates(last.constraints, last) == np.tile(HELD, (2, 1))).all()


def test_in_a_tilted_cell_the_commands_name_the_constraint(small_model, poscar, capsys):
    poscar(TILTED)
    for words, status in [("md POSCAR", 1), ("relax POSCAR -o out.xyz", 3)]:
        assert command(words, small_model) == status
        assert "FixScaled (selective dynamics T T F)" in capsys.readouterr().err
    failed = ase.io.read("out.xyz")
    assert [each["name"] for each in failed.info["constraints"]] == ["FixScaled"] * 2
    assert failed.constraints[0].index.tolist() == [0]
