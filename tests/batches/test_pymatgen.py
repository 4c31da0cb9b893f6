"""pymatgen's structures give what the same Atoms do."""

import ase.io
import numpy as np
import pytest
from batch_helpers import EXACT, assert_same_frame, assert_same_results, sheared, slab
from calculator_helpers import water
from synthetic import write_charged_model

import freshet

core = pytest.importorskip("pymatgen.core")


def structure_of(atoms, **options):
    lattice = core.Lattice(atoms.cell.array, tuple(atoms.pbc))
    return core.Structure(lattice, atoms.numbers, atoms.positions, coords_are_cartesian=True, **options)


def molecule_of(atoms, **options):
    return core.Molecule(atoms.numbers, atoms.positions, **options)


def test_one_or_many_and_mixed_with_atoms(small_model):
    options = {"cell": True, "steps": 3, **EXACT}
    expected = freshet.relax([sheared(), slab(), water(), sheared()], small_model, **options)
    given = [structure_of(sheared()), structure_of(slab()), molecule_of(water()), sheared()]
    assert_same_results(freshet.relax(given, small_model, **options), expected)
    assert_same_results(freshet.relax(iter(given), small_model, **options), expected)
    for one, result in zip(given, expected, strict=True):
        assert_same_results(freshet.relax(one, small_model, **options), [result])
    assert given[0] == structure_of(sheared())


def test_md_takes_one_or_many(small_model):
    options = {"steps": 2, "temperature": 300, "seed": 0, **EXACT}
    expected = freshet.md([sheared(), water()], small_model, **options)
    given = [structure_of(sheared()), molecule_of(water())]
    ends = [*freshet.md(iter(given), small_model, **options), freshet.md(given[0], small_model, **options)]
    for ours, theirs in zip(ends, [*expected, expected[0]], strict=True):
        assert_same_frame(ours, theirs)


def test_properties_come_along_and_results_are_set_aside(small_model):
    sites = {"magmom": [None, 1, 0, 0, 0], "forces": np.ones((5, 3)), "note": ["a", None, [1, 2], "b", "c"]}
    structure = structure_of(sheared(), site_properties=sites, properties={"id": "007", "energy": 3.0})
    atoms = freshet.evaluate(structure, small_model, **EXACT)[0].atoms
    assert atoms.info == {"id": "007", "input_energy": 3.0}
    assert list(atoms.get_initial_magnetic_moments()) == [0, 1, 0, 0, 0]
    assert (atoms.arrays["input_forces"] == 1).all()
    assert list(atoms.arrays["note"]) == sites["note"]
    heavy = core.Molecule(["O", "D", "H"], water().positions)
    assert list(freshet.evaluate(heavy, small_model)[0].atoms.get_masses().round()) == [16, 2, 1]


@pytest.mark.parametrize(("make", "applies"), [(slab, True), (sheared, False)])
def test_selective_dynamics_act_as_in_the_poscar(small_model, tmp_path, make, applies):
    atoms = make()
    atoms.pbc = True
    flags = [[False] * 3, [True, True, False], *[[True] * 3] * (len(atoms) - 2)]
    structure = structure_of(atoms, site_properties={"selective_dynamics": flags})
    structure.to(tmp_path / "POSCAR")
    ours, theirs = freshet.relax([structure, ase.io.read(tmp_path / "POSCAR")], small_model, steps=3, **EXACT)
    assert_same_results([ours], [theirs])
    assert (ours.error is None) == applies
    moved = np.abs(ours.atoms.positions - atoms.positions) > 1e-10
    assert not applies or moved[:2].tolist() == flags[:2]


def test_charge_and_spin_are_read_or_refused(small_model, tmp_path):
    charged = write_charged_model(tmp_path / "charged.freshet")
    states = [(0, 1), (1, 2), (0, 3)]
    molecules = [molecule_of(water(), charge=charge, spin_multiplicity=spin) for charge, spin in states]
    stated = [water() for _ in states]
    for atoms, (charge, spin) in zip(stated, states, strict=True):
        atoms.info = {"charge": charge, "spin": spin}
    expected = freshet.evaluate(stated, charged, **EXACT)
    assert len({result.energy for result in expected}) == 3
    assert_same_results(freshet.evaluate(molecules, charged, **EXACT), expected)

    oxide = structure_of(sheared())
    oxide.add_oxidation_state_by_element({"Sr": 2, "Ti": 4, "O": -2})
    given = [*molecules, structure_of(sheared(), charge=-1), molecule_of(water()[:2]), oxide]
    neutral, *refused, radical, decorated = freshet.evaluate(given, small_model, **EXACT)
    assert neutral.error is radical.error is decorated.error is None
    assert all("has no input for" in result.error and "set_charge" in result.error for result in refused)


def test_sites_that_hold_no_whole_atom_fail_their_structure_alone(small_model):
    mixed, partial, dummy, whole = (structure_of(sheared()) for _ in range(4))
    mixed[1], partial[2], dummy[0] = {"Ti": 0.5, "Sr": 0.5}, {"O": 0.9}, "X"
    errors = [result.error for result in freshet.evaluate([mixed, partial, dummy, whole], small_model, **EXACT)]
    assert "Site 1 is disordered" in errors[0] and "Site 2 is disordered" in errors[1] and "no element" in errors[2]
    assert errors[3] is None
