"""CIF files in every setting of every space group, and with the faults that real ones have."""

import ase.io
import gemmi
import numpy as np
import pytest
from ase.build import bulk
from ase.cell import Cell

from freshet import StructureError
from freshet.io.structure_files import read_structure, structures_in

SETTINGS = list(gemmi.spacegroup_table())
GENERAL = np.array([0.0713, 0.1937, 0.3461])
CUBE = "5.431 5.431 5.431 90 90 90"
HEXAGONAL = "3.209 3.209 5.211 90 90 120"
SALT = ("Na 0 0 0", "Cl .5 .5 .5")


def named(name):
    return f"_space_group_name_H-M_alt '{name}'\n"


def listed(operators):
    if isinstance(operators, str):
        operators = gemmi.SpaceGroup(operators).operations()
    return "loop_\n_space_group_symop_operation_xyz\n" + "".join(f"'{each.triplet()}'\n" for each in operators)


def cif(symmetry, cell, *sites, columns=""):
    tags = [f"length_{axis}" for axis in "abc"] + [f"angle_{name}" for name in ("alpha", "beta", "gamma")]
    lines = ["data_a", *(f"_cell_{tag} {value}" for tag, value in zip(tags, cell.split(), strict=True)), symmetry]
    lines += [
        "loop_",
        *(f"_atom_site_{name}" for name in f"label type_symbol fract_x fract_y fract_z {columns}".split()),
    ]
    return "\n".join([*lines, *(f"site{number} {site}" for number, site in enumerate(sites, 1)), ""])


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "a.cif").write_text(text)
        return read_structure(tmp_path / "a.cif")

    return read


def cell_for(rotations):
    """A general metric, averaged over the group."""
    general = Cell.new([61, 67, 73, 80, 75, 100]).array
    metric = np.mean(rotations.transpose(0, 2, 1) @ general @ general.T @ rotations, axis=0)
    return " ".join(f"{value:.8f}" for value in Cell(np.linalg.cholesky(metric)).cellpar())


def assert_sites(atoms, expected):
    steps = atoms.get_scaled_positions()[:, None] - expected
    is_same = abs(steps - np.rint(steps)).max(axis=2) < 1e-9
    assert len(atoms) == len(expected) and is_same.any(axis=0).all()


@pytest.mark.filterwarnings("ignore:.*OLD_ERROR_HANDLING")
@pytest.mark.parametrize("statement", ["name", "Hall symbol", "operators"])
def test_every_setting(read, statement):
    """The settings of the International Tables are compared with spglib's, and the other 34 with gemmi's own."""
    spglib = pytest.importorskip("spglib")
    for index, setting in enumerate(SETTINGS, 1):
        if index <= 530:
            table = spglib.get_symmetry_from_database(index)
            rotations, translations = table["rotations"], table["translations"]
        else:
            matrices = np.array([each.float_seitz() for each in setting.operations()])
            rotations, translations = matrices[:, :3, :3], matrices[:, :3, 3]
        symmetry = {
            "name": named(setting.xhm()),
            "Hall symbol": f"_space_group_name_Hall '{setting.hall}'",
            "operators": listed(setting.operations()),
        }[statement]
        atoms = read(cif(symmetry, cell_for(rotations), "C {} {} {}".format(*GENERAL)))
        assert_sites(atoms, rotations @ GENERAL + translations)


@pytest.mark.parametrize(
    ("spelling", "setting"),
    [
        ("P2_1/c", "P 1 21/c 1"),
        ("P2(1)/n", "P 1 21/n 1"),
        ("P 21/n", "P 1 1 21/n"),
        ("P 21/b", "P 21/b 1 1"),
        ("P 21/n 21/m 21/a", "P n m a"),
        ("P b n m (62)", "P b n m"),
        ("Cmce", "C m c a"),
        ("P 63/m 2/m 2/c", "P 63/m m c"),
        ("F 4/m -3 2/m", "F m -3 m"),
        ("FM3M", "F m -3 m"),
        ("F d -3 m Z", "F d -3 m:2"),
        ("F d -3 m S", "F d -3 m:1"),
        ("I41/amd O2", "I 41/a m d:2"),
        ("P4/nmm (origin choice 2)", "P 4/n m m:2"),
        ("R -3 m", "R -3 m:R"),
        ("R-3m", "R -3 m:H"),
        ("R -3 c H", "R -3 c:H"),
        ("R -3 m R", "R -3 m:R"),
    ],
)
def test_a_name_as_databases_spell_it(read, spelling, setting):
    matrices = np.array([each.float_seitz() for each in gemmi.SpaceGroup(setting).operations()])
    atoms = read(cif(named(spelling), cell_for(matrices[:, :3, :3]), "C {} {} {}".format(*GENERAL)))
    assert_sites(atoms, matrices[:, :3, :3] @ GENERAL + matrices[:, :3, 3])


@pytest.mark.parametrize(
    ("facts", "site", "columns"),
    [
        ("_space_group_IT_coordinate_system_code 2", "Si .125 .125 .125", ""),
        ("_chemical_formula_sum Si\n_cell_formula_units_Z 8", "Si .125 .125 .125", ""),
        ("", "Si 0 0 0 8", "symmetry_multiplicity"),
        ("", "Si .125 .125 .125 8a", "Wyckoff_symbol"),
        (listed("F d -3 m:2"), "Si .125 .125 .125", ""),
    ],
)
def test_other_facts_settle_the_origin(read, facts, site, columns):
    atoms = read(cif(named("Fd-3m") + facts, CUBE, site, columns=columns))
    np.testing.assert_allclose(
        np.sort(atoms.get_all_distances(mic=True)), np.sort(bulk("Si", a=5.431, cubic=True).get_all_distances(mic=True))
    )


SHIFT = gemmi.Op("x+1/8,y,z+1/4")


@pytest.mark.parametrize(
    ("symmetry", "sites"),
    [
        ("_space_group_IT_number 225", SALT),
        ("_symmetry_space_group_name_H-M F m -3 m", SALT),
        ("_SPACE_GROUP.NAME_H-M_ALT Fm-3m\n_space_group_name_Hall ?", SALT),
        (named("P 1") + listed("Fm-3m"), SALT),
        (listed("Fm-3m").replace("'", "").replace(",", ", "), SALT),
        (named("Fm-3m"), (*SALT, "Na .5 .5 0", "Na 1 0 0")),
        (named("Fm-3m"), ("Na1+ 0 0 0", "CL-1 '.5' 0.500(2) .5")),
        (named("Fm-3m") + "_chemical_formula_sum 'Cl Na'\n_cell_formula_units_Z 4\n_journal_title Ångström", SALT),
        (
            named("Fm-3m") + listed([SHIFT * each * SHIFT.inverse() for each in gemmi.SpaceGroup(225).operations()]),
            ("Na .125 0 .25", "Cl .625 .5 .75"),
        ),
        (
            named("Fm-3m") + listed("P 1"),
            [f"{a.symbol} {a.a} {a.b} {a.c}" for a in bulk("NaCl", "rocksalt", 1, cubic=True)],
        ),
    ],
    ids=range(10),
)
def test_ways_to_write_rock_salt(read, symmetry, sites):
    atoms = read(cif(symmetry, CUBE, *sites))
    assert atoms.get_chemical_formula() == "Cl4Na4"
    distances = atoms.get_all_distances(mic=True)[atoms.symbols == "Na"][:, atoms.symbols == "Cl"]
    np.testing.assert_allclose(np.sort(distances), 5.431 / 2 * np.sqrt([[1, 1, 1, 3]] * 4))


@pytest.mark.parametrize("site", [".33 .67 .25", ".333 .667 .25", ".3333 .6666 .25", ".33333 -.33333 .25"])
@pytest.mark.parametrize("cell", [HEXAGONAL, "21 21 5 90 90 120"])
def test_a_rounded_site_moves_onto_its_special_position(read, cell, site):
    assert_sites(read(cif(named("P 63/m m c"), cell, f"Mg {site}")), [[1 / 3, 2 / 3, 1 / 4], [2 / 3, 1 / 3, 3 / 4]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (cif(named("Fd-3m"), CUBE, "Si 0 0 0"), r"origin.*'F d -3 m:1' \(Si8\) or 'F d -3 m:2' \(Si16\)"),
        (cif("_space_group_IT_number 62", "5 6 7 90 90 90", "Si .1 .15 .2"), "origin or axes"),
        (cif(named("Fm-3m") + listed("Pm-3m"), CUBE, *SALT), "disagree, P m -3 m and F m -3 m"),
        (cif(named("Fm-3m") + listed("P 1"), CUBE, *SALT), "disagree"),
        (cif(named("Pm-3m") + "_space_group_IT_number 225", CUBE, *SALT), "disagree"),
        (cif(listed(list(gemmi.SpaceGroup(225).operations())[:-1]), CUBE, *SALT), "do not form a group"),
        (cif("_symmetry_equiv_pos_as_xyz 'x,y'", CUBE, *SALT), "operator 'x,y'"),
        (cif("_space_group_symop_magn_operation.xyz -x,-y,-z,+1", CUBE, *SALT), "magnetic"),
        (cif(named("P 43") + listed("P 41"), CUBE, "Si .1 .2 .3"), "disagree"),
        (cif("", CUBE, "T 0 0 0"), "names no element"),
        (cif(named("Q 5"), CUBE, *SALT), "'Q 5' is not known"),
        (cif(named("Fm-3m"), HEXAGONAL, *SALT), "cell does not have the symmetry"),
        (cif(named("R -3 m :R"), HEXAGONAL, *SALT), "cell does not have the symmetry"),
        (cif("", "5 5 5 90 90 0", *SALT), "make no cell"),
        (cif(named("P -1"), CUBE, "O .0300 0 0"), "0.33 A apart"),
        (cif(named("Fm-3m"), CUBE, "Na 0 0 0", "K .5 .5 0"), "partial occupancies"),
        (cif("", CUBE, "'0.6Cu + 0.4Ni' 0 0 0"), "partial occupancies"),
        (cif("", CUBE, "N 0 0 0 4", columns="attached_hydrogens"), "hydrogens with no positions"),
        (cif("", CUBE, "OH- 0 0 0"), "hydrogens with no positions"),
        (cif("", CUBE, "Wat 0 0 0"), "hydrogens with no positions"),
        (cif("_chemical_formula_sum 'H2 O'", CUBE, "O 0 0 0"), "formula is 'H2 O'"),
        (cif("_chemical_formula_sum 'Cl Na'\n_cell_formula_units_Z 4", CUBE, *SALT), "with Z = 4"),
        (cif(named("Pm-3m"), CUBE, "Na 0 0 0 4", columns="symmetry_multiplicity"), "multiplicity 4"),
        (cif("_cell_length_a 6", CUBE, *SALT), "_cell_length_a twice"),
        (cif("", CUBE, "Na 0 0 0", "Cl ? ? ?"), "site2 is '\\?'"),
        (cif("", CUBE, "Na 0 0 0", "Cl 0 0"), "line 9: Wrong number of values"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_a_crystal_that_would_take_a_guess(read, text, message):
    with pytest.raises(StructureError, match=message):
        read(text)


def test_facts_that_programs_state_in_their_own_way(read):
    order = cif(named("P -1"), CUBE, "Na 0 0 0 2", "Cl .2 .3 .4 1", columns="symmetry_multiplicity")
    assert read(order).get_chemical_formula() == "Cl2Na"
    whole_cell = "_chemical_formula_sum Na2\n_cell_formula_units_Z 2"
    assert len(read(cif(whole_cell, CUBE, "Na 0 0 0", "Na .5 .5 .5"))) == 2
    assert len(read(cif("", CUBE, "Na 0 0 0 d", "? .5 .5 .5 dum", columns="calc_flag"))) == 1


def test_deuterium(read):
    atoms = read(cif(named("Fm-3m") + "_chemical_formula_sum 'D Li'", CUBE, "Li 0 0 0", "D1- .5 .5 .5"))
    assert str(atoms.symbols) == "Li4H4"
    np.testing.assert_allclose(atoms.get_masses(), [6.94] * 4 + [2.014] * 4, atol=1e-3)


def test_each_block_with_sites_is_a_structure_and_fails_alone(tmp_path):
    salt = cif(named("Fm-3m"), CUBE, *SALT)
    notes = "data_global\n_publ_section_comment\n;\ndata_collection was slow\n;\n"
    (tmp_path / "a.cif").write_text(notes + salt + cif("", CUBE, "? ? ? ?") + cif("", CUBE, "Na 0 0") + salt)
    first, faulty, last = structures_in(tmp_path / "a.cif")
    assert len(first()) == len(last()) == 8
    with pytest.raises(StructureError, match="not valid CIF"):
        faulty()


@pytest.mark.parametrize(
    "symmetry", [named("P 1 21/c 1") + "_space_group_IT_number 14", named("P 21/c") + listed("P21/c")]
)
def test_atoms_have_the_indices_that_ase_gives_them(read, tmp_path, symmetry):
    atoms = read(cif(symmetry, "5.12 5.18 5.29 90 99.2 90", "Hf .276 .04 .208", "O .074 .332 .347"))
    np.testing.assert_allclose(atoms.positions, ase.io.read(tmp_path / "a.cif").positions, atol=1e-10)
