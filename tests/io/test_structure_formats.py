"""Formats that ASE would read as something else: with other elements, another cell, or fewer atoms or frames."""

import io

import ase.build
import ase.io
import numpy as np
import pytest
from ase import units
from ase.data import atomic_masses, chemical_symbols
from calculator_helpers import perovskite
from test_structure_files import SAVINGS

from freshet import StructureError
from freshet.io.structure_files import read_structure, structures_in

BOX = "CRYST1   10.000   11.000   12.000  90.00  90.00  90.00 P 1           1\n"


def pdb_site(name, residue="LIG", x=-11.5, element="", location=" "):
    return f"ATOM      1 {name:4}{location}{residue:4}A   1    {x:8.3f}   2.000   3.000  1.00  0.00{'':10}{element}\n"


def gro_frame(names, residue="LIG", decimals=3, box="1 1.1 1.2"):
    numbers = "".join(f"{value:{decimals + 5}.{decimals}f}" for value in (0.123456, -1.2, 10.3))
    numbers += "".join(f"{value:{decimals + 5}.{decimals + 1}f}" for value in (0.5, -0.25, 0))
    sites = "".join(f"    1{residue:5}{name:>5}    1{numbers}\n" for name in names)
    return f"title\n{len(names)}\n{sites}{box}\n"


@pytest.fixture
def read(tmp_path):
    def read(name, text, every=False):
        (tmp_path / name).write_text(text)
        return [each() for each in structures_in(tmp_path / name)] if every else read_structure(tmp_path / name)

    return read


@pytest.mark.parametrize("saving", ["CRLF", "byte-order mark", "UTF-16", "blank last lines", "lower-case symbols"])
@pytest.mark.parametrize("name", ["a.pdb", "a.gro"])
@pytest.mark.parametrize("is_crystal", [True, False])
def test_what_ase_writes_is_read_back(tmp_path, name, saving, is_crystal):
    atoms = perovskite() if is_crystal else ase.build.molecule("SiCl4")
    atoms.write(path := tmp_path / name)
    path.write_bytes(SAVINGS[saving](path.read_text()))
    if name == "a.gro" and is_crystal and saving == "lower-case symbols":
        with pytest.raises(StructureError, match="could be S or Sr"):
            read_structure(path)
        return
    found = read_structure(path)
    assert (list(found.symbols), list(found.pbc)) == (list(atoms.symbols), list(atoms.pbc))
    np.testing.assert_allclose(found.get_all_distances(mic=True), atoms.get_all_distances(mic=True), atol=0.02)


@pytest.mark.parametrize("kind", ["pdb", "gro"])
@pytest.mark.parametrize(
    ("residue", "names", "expected"),
    [
        ("ARG", "CA CD NE HE HG2 1HH1 NH1", "C C N H H H N"),
        ("NSER", "OG HG CA", "O H C"),
        ("DA", "HO5' C1' OP1", "H C O"),
        ("SOL", "OW HW1 OH2", "O H O"),
        ("CA", "CA", "Ca"),
        ("CL-", "CL", "Cl"),
        ("SOD", "SOD", "Na"),
        ("LIG", "Cl1 Si ZN C12 o", "Cl Si Zn C O"),
        ("LIG", "O CA", "line . could be C or Ca"),
        ("A", "SI O", "could be S or Si"),
        ("CO2", "CO", "could be C or Co"),
        ("ION", "SOD", "could be S or Na"),
        ("SOL", "OW MW", "'MW' on line . names no element"),
        ("DUM", "LIG", "names no element"),
        ("MMT", "ob st", "'st' on line . names no element"),
        ("MMT", "ob at", "'at' on line . names no element"),
        ("W", "W", "'W' on line . names no element"),
        ("WO3", "W O", "W O"),
        ("ALA", "BB", "'BB' on line . names no element"),
        ("LYS", "NZ MNZ1", "'MNZ1' on line . names no element"),
        ("ETH", "CH3 CH3", "united atom"),
    ],
)
def test_names_give_elements_only_where_they_are_clear(read, kind, residue, names, expected):
    sites = "".join(pdb_site(name, residue) for name in names.split())
    text = gro_frame(names.split(), residue) if kind == "gro" else sites
    if expected[0].isupper():
        assert list(read(f"a.{kind}", text).symbols) == expected.split()
    else:
        with pytest.raises(StructureError, match=expected):
            read(f"a.{kind}", text)


@pytest.mark.parametrize(
    ("names", "gap", "message"),
    [
        (["Oh", "Ho"], 0.96, "too close for O and Ho"),
        (["OH2", "OM"], 0.15, "virtual site"),
        (["C1", "C2"], 4.7, "bead"),
    ],
)
def test_the_geometry_may_belie_the_names(read, names, gap, message):
    with pytest.raises(StructureError, match=message):
        read("a.pdb", pdb_site(names[0], x=0) + pdb_site(names[1], x=gap))


def test_deuterium_keeps_its_mass(read):
    sdf = molfile([0, 0]).replace(" O ", " H ")
    for name, text in [
        ("a.pdb", pdb_site(" H") + pdb_site(" X", element=" D")),
        ("a.gro", gro_frame(["H", "D1"])),
        ("a.sdf", sdf.replace("M  END", "M  ISO  1   2   2\nM  END")),
        ("a.sdf", " D ".join(sdf.rsplit(" H ", 1))),
    ]:
        atoms = read(name, text)
        assert list(atoms.symbols) == ["H", "H"]
        np.testing.assert_allclose(atoms.get_masses(), [1.008, 2.014], atol=1e-3)


def test_a_pdb_files_atoms_keep_their_order(read):
    sites = [pdb_site(name, residue) for name, residue in [(" O", "AAA"), (" N", "BBB"), (" H", "AAA")]]
    atoms = read("a.pdb", "".join(sites))
    assert (list(atoms.symbols), list(atoms.arrays["residuenames"])) == (["O", "N", "H"], ["AAA", "BBB", "AAA"])


def test_a_pdb_names_column_counts_where_the_file_keeps_that_rule(read):
    assert list(read("a.pdb", "".join(map(pdb_site, [" CA", "CA", "CL1", " O"]))).symbols) == ["C", "Ca", "Cl", "O"]
    for names in [[" CL", " O"], [" CA", "CL", "O"], ["  CL", "   O"], ["HG11", " O", "ZN"]]:
        with pytest.raises(StructureError, match="could be"):
            read("a.pdb", "".join(map(pdb_site, names)))


@pytest.mark.parametrize("shift", [-1, 0, 1])
def test_the_element_column_decides_even_if_it_is_one_off(read, shift):
    sites = [pdb_site("X", element=element) for element in ["SI", "Zn", " O", "CL1-"]]
    text = "".join(site[: 75 + min(shift, 0)] + " " * max(shift, 0) + site[75:] for site in sites)
    assert list(read("a.pdb", text).symbols) == ["Si", "Zn", "O", "Cl"]


@pytest.mark.parametrize(
    "respell",
    [
        lambda site: "  " + site,
        lambda site: "\ufeff" + site,
        lambda site: site.replace("ATOM  ", "hetatm"),
        lambda site: site.replace("ATOM      1", "ATOM 123456"),
        lambda site: site.replace("A   1", "A271f"),
        lambda site: "ORIGX1      0.000000  1.000000  0.000000        5.00000\n" + site,
    ],
)
def test_no_atom_is_dropped_or_moved(read, respell):
    assert read("a.pdb", pdb_site(" O") + respell(pdb_site(" H"))).positions.tolist() == [[-11.5, 2, 3]] * 2


@pytest.mark.parametrize(("start", "end"), [("MODEL\n", "ENDMDL\n"), ("", "END\n")])
def test_every_model_has_the_files_cell(read, start, end):
    text = BOX + "".join(start + pdb_site(" O", x=x) + end for x in (1, 2, 3)) + "END\n"
    frames = read("a.pdb", text, every=True)
    assert [(atoms.positions[0, 0], atoms.cell[2, 2], atoms.pbc.all()) for atoms in frames] == [
        (x, 12, True) for x in (1, 2, 3)
    ]
    assert read("a.pdb", text) == frames[-1]


def test_a_molecule_after_a_crystal_takes_no_cell_from_it(read):
    assert not read("a.pdb", f"{BOX}{pdb_site(' O')}END\n{pdb_site(' H')}END\n").pbc.any()


@pytest.mark.parametrize("length", [0, 1])
def test_a_placeholder_is_no_cell(read, length):
    atoms = read("a.pdb", "CRYST1" + f"{length:9.3f}" * 3 + BOX[33:] + pdb_site(" O"))
    assert not atoms.pbc.any() and not atoms.cell.any()


def scale_lines(matrix):
    return "".join(f"SCALE{i}    {x:10.6f}{y:10.6f}{z:10.6f}        0.00000\n" for i, (x, y, z) in enumerate(matrix, 1))


@pytest.mark.parametrize("is_placeholder", [True, False])
def test_scale_lines_that_agree_with_a_slanted_cell(read, is_placeholder):
    box = BOX.replace("  90.00  90.00  90.00", "  80.00 100.00 120.00")
    plain = read("a.pdb", box + pdb_site(" O"))
    scale = np.eye(3) if is_placeholder else np.linalg.inv(plain.cell.T)
    assert read("a.pdb", box + scale_lines(scale) + pdb_site(" O")) == plain


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BOX.replace("P 1      ", "P 21 21 2") + pdb_site(" O"), "space group is P 21 21 2,"),
        (BOX.replace("P 1 ", "P -1") + pdb_site(" O"), "space group is P -1,"),
        (BOX + scale_lines(np.diag([1 / 10, 1 / 11, 1 / 12])[::-1]) + pdb_site(" O"), "SCALE lines"),
        (" ".join(BOX.split()) + "\n" + pdb_site(" O"), "line 1 should have its numbers in columns 7 to 54"),
        (pdb_site(" O", location="A") + pdb_site(" O", location="B"), "line 2 .* alternate location"),
        ("MODEL\n" + pdb_site(" O"), "may be cut short"),
        (pdb_site(" O") + "END\n" + pdb_site(" O"), "from line 3 .* may be cut short"),
        (pdb_site(" O")[:50], "columns 31 to 54"),
        (pdb_site(" O")[:52], "columns 31 to 54"),
        (pdb_site(" O").replace("LIG A", "LIG"), "columns 31 to 54"),
        (pdb_site(" O").replace("      ", "\t"), "tab"),
        (pdb_site(" O") + pdb_site(" H").replace("ATOM", "\x1b[31m\x1b[KATOM\x1b[m"), "line 2 .* control code"),
        (pdb_site(" O", element="EP"), "element 'Ep'"),
        (scale_lines(-np.eye(3)).replace("SCALE", "MTRIX") + pdb_site(" O"), "MTRIX lines"),
        ("REMARK nothing\nEND\n", "no atom sites"),
    ],
)
def test_a_pdb_file_that_would_take_a_guess(read, text, message):
    with pytest.raises(StructureError, match=message):
        read("a.pdb", text)


@pytest.mark.parametrize("decimals", [3, 4, 6])
def test_a_gro_trajectory_of_any_precision(read, decimals):
    text = gro_frame(["O"], box="0 0 0") + gro_frame(["O", "H"], decimals=decimals, box="1 2 3 0 0 .4 0 .5 .6")
    first, last = read("a.gro", text, every=True)
    assert not first.pbc.any() and last.pbc.all()
    np.testing.assert_allclose(last.cell, [[10, 0, 0], [4, 20, 0], [5, 6, 30]])
    np.testing.assert_allclose(last.positions, [[10 * round(0.123456, decimals), -12, 103]] * 2)
    np.testing.assert_allclose(last.get_velocities() * units.fs, [[0.005, -0.0025, 0]] * 2)


def test_a_gro_velocity_goes_with_the_right_mass(read):
    atoms = read("a.gro", gro_frame(["CL"], "CL"))
    np.testing.assert_allclose(atoms.get_momenta()[0, 0] * units.fs, 35.45 * 0.005)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text.replace("\n2\n", "\n1\n"), "line 6 should give the number of atoms"),
        (lambda text: text.replace("\n2\n", "\n3\n"), "announces 3 atoms"),
        (lambda text: text.replace("\n2\n", "\n4\n"), "announces 4 atoms"),
        (lambda text: text.removeprefix("title\n"), "line 2 should give the number of atoms"),
        (lambda text: text.removesuffix("1 1.1 1.2\n"), "announces 2 atoms and a box"),
        (lambda text: text.removesuffix(" 1.2\n"), "line 5 should give the box"),
        (lambda text: text.replace("    1LIG", "1LIG"), "read by columns"),
        (lambda text: text + text[:-30], "line 7 announces 2 atoms"),
    ],
)
def test_a_faulty_gro_file(read, spoil, message):
    with pytest.raises(StructureError, match=message):
        read("a.gro", spoil(gro_frame(["O", "H"])))


@pytest.mark.parametrize(
    ("title", "counts", "formula"),
    [
        ("Ti O", "1 2", "TiO2"),
        ("O Ti relaxed, U = 4", "2 1 ! O and Ti", "O2Ti"),
        ("Ti2O4", "1 2", "TiO2"),
        ("TiO2_rutile", "1 2", "TiO2"),
        ("Si bulk", "3", "Si3"),
        ("TiO2", "2 1", None),
        ("Ti O N", "3", None),
        ("TiO", "3", None),
        ("Bulk of Si", "3", None),
    ],
)
def test_the_title_of_a_vasp_4_poscar(read, title, counts, formula):
    text = f"{title}\n1\n3 0 0\n0 3 0\n0 0 3\n{counts}\nselective\ndirect\n" + "0 0 0 f f f\n" * 3
    if formula:
        atoms = read("POSCAR", text)
        assert (str(atoms.symbols), len(atoms.constraints[0].index)) == (formula, 3)
    else:
        with pytest.raises(StructureError, match="Add a line of symbols"):
            read("POSCAR", text)


def lammps_data(masses):
    table = "".join(f"{number} {mass}\n" for number, mass in enumerate(masses, 1))
    sites = "".join(f"{number} {number} 0 0 {number}\n" for number in range(1, len(masses) + 1))
    box = "".join(f"0 100 {axis}lo {axis}hi\n" for axis in "xyz")
    return (
        f"title\n\n{len(masses)} atoms\n{len(masses)} atom types\n{box}\nMasses\n\n{table}\nAtoms # atomic\n\n{sites}"
    )


@pytest.mark.parametrize("decimals", [2, 3, 8])
def test_every_elements_mass_is_known(read, decimals):
    # Polonium's mass is bismuth's to two decimals.
    numbers = [number for number in range(1, 96) if number != 84]
    atoms = read("a.data", lammps_data(np.round(atomic_masses[numbers], decimals)))
    assert list(atoms.symbols) == [chemical_symbols[number] for number in numbers]


@pytest.mark.parametrize(
    ("masses", "formula"),
    [
        ([1.008, 16, 28, 56], "HOSiFe"),
        ([2.014, 15.9994, 58.71, 65.39, 72.64, 95.94, 6.941], "HONiZnGeMoLi"),
        ([1], None),
        ([1, 1], None),
        ([16, 40], None),
        ([16, 3.016], None),
        ([1.008, 17.999], None),
        ([15.035], None),
        ([14.027], None),
    ],
)
def test_a_mass_must_show_its_element(read, masses, formula):
    if formula:
        assert str(read("a.data", lammps_data(masses)).symbols) == formula
    else:
        with pytest.raises(StructureError, match=f"mass of {masses[-1]}, which"):
            read("a.data", lammps_data(masses))


def test_a_dump_with_lammpss_default_for_elements(read):
    header = "ITEM: TIMESTEP\n0\nITEM: NUMBER OF ATOMS\n2\nITEM: BOX BOUNDS pp pp pp\n" + "0 4\n" * 3
    text = f"{header}ITEM: ATOMS id type x y z element\n1 1 0 0 0 C\n2 2 1 1 1 C\n"
    if not ase.io.read(io.StringIO(text), format="lammps-dump-text").has("type"):
        pytest.skip("this ASE drops a dump's types")
    with pytest.raises(StructureError, match="all of its atom types"):
        read("a.lammpstrj", text)


def molfile(codes, properties="", dimensions="3D"):
    sites = "".join(f"{x:10.4f}    0.0000    0.0000 O   0{code:3}  0\n" for x, code in enumerate(codes))
    return f"\n{dimensions:>22}\n\n{len(codes):3}  0  0  0  0  0  0  0  0  0999 V2000\n{sites}{properties}M  END\n"


def test_every_molecule_of_an_sd_file_is_read_with_its_charge(read):
    molecules = [molfile([0]), molfile([5, 5]), molfile([5, 0, 0], "M  CHG  2   1  -1   3   4\n"), molfile([4, 3])]
    found = read("a.sdf", "".join(f"{molecule}> <ID>\n7\n\n$$$$\n" for molecule in molecules), every=True)
    assert [(len(atoms), atoms.info.get("charge")) for atoms in found] == [(1, None), (2, -2), (3, 3), (2, 1)]
    assert len(read("a.mol", molecules[1])) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (molfile([0, 0], dimensions="2D"), "2D drawing"),
        (molfile([]).replace("V2000", "V3000"), "V3000"),
        (molfile([0, 0, 0])[:-60], "ends before its last atom"),
        (molfile([0, 0]).lstrip(), "line 4 should start with the number of atoms"),
    ],
)
def test_a_faulty_molfile(read, text, message):
    with pytest.raises(StructureError, match=message):
        read("a.sdf", text)


@pytest.mark.parametrize(("name", "kind"), [("a.con", "eon"), ("a.sys", "sys")])
def test_a_format_of_crystals_gives_a_crystal(tmp_path, name, kind):
    ase.build.bulk("Cu", cubic=True).write(tmp_path / name, kind)
    assert read_structure(tmp_path / name).pbc.all()


def test_turbomoles_cell_and_units_are_not_ignored(read):
    assert len(read("coord", "$coord\n0 0 0 h\n$periodic 0\n$end\n")) == 1
    for text in ["$coord\n0 0 0 h\n$periodic 3\n$cell\n5 5 5 90 90 90\n$end\n", "$coord angs\n0 0 1 h\n$end\n"]:
        with pytest.raises(StructureError, match="only as a molecule in Bohr"):
            read("coord", text)
