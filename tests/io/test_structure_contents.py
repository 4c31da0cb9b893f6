"""What files hold besides positions: cells, units, masses, velocities and constraints."""

import gzip

import ase.io
import numpy as np
import pytest
from ase import Atoms, units

from freshet import StructureError
from freshet.io.structure_files import read_structure, structures_in
from freshet.structures.constraints import fixed_coordinates

BOX = 'Lattice="4 0 0 1 5 0 0 0 6"'
CELL = [[4, 0, 0], [1, 5, 0], [0, 0, 6]]
PAIR = "N 0 0 0\nN 0 0 1.1\n"
VASP_HEADER = "title\n2\n2 0 0\n0 2.5 0\n0 0 3\n"
POSCAR = VASP_HEADER + "O H\n1 1\nDirect\n0 0 0\n0 0 .2\n"
SELECTIVE = VASP_HEADER + "O H\n1 1\nselective\nDirect\n0 0 0 f f f\n0 0 .2 T T .false.\n"
HELD = [[True, True, True], [False, False, True]]
OUTCAR = (
    " POTCAR:    PAW_PBE O 08Apr2002\n POTCAR:    PAW_PBE H 15Jun2001\n" * 2
    + " k-points           NKPTS =      1   k-points in BZ     NKDIM =      1   number of bands    NBANDS=     8\n"
    + " ions per type = 1 1\n ISPIN  = 1\n POMASS =   16.000; ZVAL   =    6.000\n POMASS =  16.00  2.01\n"
    + " k-points in reciprocal lattice and weights: mesh\n 0 0 0 1\n\n--- Iteration 1( 1) ---\n"
    + " direct lattice vectors\n 4 0 0 0 0 0\n 0 5 0 0 0 0\n 0 0 6 0 0 0\n"
    + " POSITION          TOTAL-FORCE (eV/Angst)\n ---\n 0 0 0 0 0 0\n 0 0 1.2 0 0 0\n ---\n"
    + "  FREE ENERGIE OF THE ION-ELECTRON SYSTEM (eV)\n ---\n free  energy   TOTEN  = -9.8 eV\n\n"
    + " energy  without entropy= -9.8  energy(sigma->0) = -9.8\n"
)


@pytest.fixture
def read(tmp_path):
    def read(name, text):
        (tmp_path / name).write_text(text)
        return read_structure(tmp_path / name)

    return read


def held(atoms):
    return fixed_coordinates(atoms.constraints, atoms).tolist()


def speeds(atoms):
    """In A/fs."""
    return atoms.get_velocities() * units.fs


@pytest.mark.parametrize(
    ("comment", "pbc"),
    [
        (BOX.lower(), "TTT"),
        (BOX.upper() + ' PBC = "F F F"', "FFF"),
        (BOX + ' pbc="t t f"', "TTF"),
        (BOX + ' Pbc=".true. .FALSE. 1"', "TFT"),
        (BOX + " pbc=[T, F, F] lattice=fcc", "TFF"),
        ("Lattice=[[4, 0, 0], [1, 5, 0], [0, 0, 6]] pbc=f", "FFF"),
        ('jmolscript: load "" {1 1 1} spacegroup "x,y,z" unitcell [{ 4 0 0 }, { 1.0 5 0 }, { 0 0 6 }]', "TTT"),
    ],
)
def test_an_xyz_cell_in_any_spelling(read, comment, pbc):
    atoms = read("a.xyz", f"2\n{comment}\n{PAIR}")
    assert (atoms.cell.tolist(), "".join("FT"[int(flag)] for flag in atoms.pbc)) == (CELL, pbc)


def test_xyz_columns_in_any_case(read):
    comment = f"{BOX} CHARGE=1 properties=Species:s:1:forces:r:3:POS:R:3:Move_Mask:l:3"
    atoms = read("a.xyz", f"2\n{comment}\nn 9 9 9 0 0 0 f F false\nN 9 9 9 0 0 1.1 t TRUE .f.\n")
    assert (atoms.positions[1, 2], held(atoms), atoms.info["charge"]) == (1.1, HELD, 1)
    assert atoms.get_forces(apply_constraint=False).min() == 9


def test_gpumds_masses_and_velocities(read):
    comment = "properties=species:S:1:pos:R:3:vel:R:3:mass:R:1"
    atoms = read("model.xyz", f"2\n{comment}\nH 0 0 0 .01 0 0 2.014\nH 0 0 1 0 0 -.02 3\n")
    assert atoms.get_masses().tolist() == [2.014, 3]
    np.testing.assert_allclose(speeds(atoms), [[0.01, 0, 0], [0, 0, -0.02]])


@pytest.mark.parametrize(
    ("comment", "length", "side"),
    [
        ("coordinates in Bohr", units.Bohr, 0),
        ("gradient in Hartree/Bohr", 1, 0),
        (f"{BOX} units=bohr", units.Bohr, 4 * units.Bohr),
        (f"{BOX} Length_Unit=nm", 10, 40),
        (f"{BOX} units=metal", 1, 4),
        ("# CELL(abcABC): 4 5 6 90 90 90 Step: 0 Bead: 0 positions{atomic_unit} cell{angstrom}", units.Bohr, 4),
    ],
)
def test_the_unit_that_an_xyz_file_states(read, comment, length, side):
    atoms = read("a.xyz", f"2\n{comment}\n{PAIR}")
    np.testing.assert_allclose([atoms.positions[1, 2], atoms.cell[0, 0]], [1.1 * length, side])
    assert length == 1 or not atoms.info


@pytest.mark.parametrize("labels", ["8 1 1", "O1 H1 H2", "o_1 h_2 h_3", "OW HW1 HW2", "O D T"])
def test_xyz_labels(read, labels):
    atoms = read("a.xyz", "3\n\n{} 0 0 0\n{} 0 .76 .6\n{} 0 -.76 .6\n".format(*labels.split()))
    assert str(atoms.symbols) == "OH2"
    np.testing.assert_allclose(atoms.get_masses()[1:], [2.014, 3.016] if "D" in labels else 1.008, atol=1e-3)


def test_chargemols_notes_are_no_frames(tmp_path):
    (tmp_path / "a.xyz").write_text(f"2\nNonperiodic system\n{PAIR}\nNotes\n12\n1 N 0 0 0\n")
    assert [len(each()) for each in structures_in(tmp_path / "a.xyz")] == [2]


@pytest.mark.parametrize("between", ["\n", "Cartesian\n", "Lattice velocities and vectors\n1\n" + "0 0 0\n" * 6 + "\n"])
def test_a_contcars_velocities(read, between):
    atoms = read("CONTCAR", f"{POSCAR}{between}0.1D-01 0 0\n0 0 -.02\n\n1\n2.0\n")
    np.testing.assert_allclose(speeds(atoms), [[0.01, 0, 0], [0, 0, -0.02]])


@pytest.mark.parametrize("species", ["O H\n1 1", "O_s/0a1b H/\n1 1 ! water", "O\nH\n1\n1", "o1 D # heavy\n1 1"])
def test_vasps_lists_of_species(read, species):
    for name, mode in [("POSCAR", "Direct"), ("XDATCAR", "Direct configuration= 1")]:
        atoms = read(name, f"{VASP_HEADER}{species}\n{mode}\n0 0 0\n0 0 .2\n")
        assert list(atoms.symbols) == ["O", "H"]
        assert atoms.positions[1, 2] == pytest.approx(1.2)


@pytest.mark.parametrize("scale", ["2", "-120", "2 2 2"])
def test_a_poscars_scale(read, scale):
    atoms = read("POSCAR", POSCAR.replace("\n2\n", f"\n{scale}\n").replace("Direct", "cart"))
    np.testing.assert_allclose([*atoms.cell.lengths(), atoms.positions[1, 2]], [4, 5, 6, 0.4])


@pytest.mark.parametrize("start", ["Direct configuration= 1", ""])
def test_an_xdatcar_whose_cell_changes(tmp_path, start):
    frame = POSCAR.replace("Direct", start)
    (tmp_path / "XDATCAR").write_text(frame + frame.replace("title\n2", "\n3") + f"{start}\n0 0 0\n0 0 .3\n")
    np.testing.assert_allclose(
        [each().positions[1, 2] for each in structures_in(tmp_path / "XDATCAR")], [1.2, 1.8, 2.7]
    )


def test_vasp_4_takes_its_species_from_the_potcar_beside_it(read, tmp_path):
    (tmp_path / "POTCAR").write_text(" TITEL  = PAW_PBE Ti_sv 26Sep2005\n TITEL  = PAW_PBE O 08Apr2002\n")
    text = POSCAR.replace("O H\n", "")
    assert list(read("POSCAR", text).symbols) == ["Ti", "O"]
    with pytest.raises(StructureError, match="give different elements"):
        read("POSCAR", text.replace("title", "O Ti"))


@pytest.mark.parametrize("sibling", ["POSCAR", "CONTCAR", "CONTCAR.gz"])
def test_an_outcar_has_the_constraints_of_the_file_beside_it(read, tmp_path, monkeypatch, sibling):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/CONTCAR").write_text(SELECTIVE)
    monkeypatch.chdir(tmp_path / "elsewhere")
    assert not read("OUTCAR", OUTCAR).constraints
    (tmp_path / sibling).write_bytes(gzip.compress(SELECTIVE.encode("utf-8-sig")))
    atoms = read("OUTCAR", OUTCAR)
    assert (held(atoms), atoms.get_masses().tolist(), atoms.get_potential_energy()) == (HELD, [15.999, 2.01], -9.8)
    (tmp_path / sibling).write_text(SELECTIVE.replace("O H", "O O"))
    with pytest.raises(StructureError, match="for other atoms"):
        read("OUTCAR", OUTCAR)


def test_a_vaspruns_masses_and_constraints(read):
    basis = '<crystal><varray name="basis"><v>4 0 0</v><v>0 5 0</v><v>0 0 6</v></varray></crystal>'
    flags = '<varray name="selective"><v>F F F</v><v>T T F</v></varray>'
    sites = f'{basis}<varray name="positions"><v>0 0 0</v><v>0 0 .2</v></varray>'
    energy = '<energy><i name="e_fr_energy">-1</i><i name="e_0_energy">-1</i></energy>'
    atoms = read(
        "vasprun.xml",
        '<?xml version="1.0" encoding="ISO-8859-1"?>\n<modeling>\n'
        '<kpoints><varray name="kpointlist"><v>0 0 0</v></varray><varray name="weights"><v>1</v></varray></kpoints>\n'
        "<atominfo>\n"
        '<array name="atoms"><set><rc><c>O </c><c>1</c></rc><rc><c>H </c><c>2</c></rc></set></array>\n'
        '<array name="atomtypes"><set><rc><c> 1</c><c>O </c><c> 16.000</c></rc>\n'
        "<rc><c> 1</c><c>H </c><c> 2.014</c></rc></set></array>\n</atominfo>\n"
        f'<structure name="initialpos">{sites}{flags}</structure>\n'
        f"<calculation><scstep>{energy}</scstep><structure>{sites}</structure>{energy}</calculation></modeling>\n",
    )
    assert (held(atoms), atoms.get_masses().tolist()) == (HELD, [15.999, 2.014])


def dump(columns, *rows, header=""):
    box = "ITEM: BOX BOUNDS pp pp ff\n0 4\n0 5\n0 6\n"
    lines = "".join(f"{row}\n" for row in rows)
    return f"{header}ITEM: TIMESTEP\n0\nITEM: NUMBER OF ATOMS\n{len(rows)}\n{box}ITEM: ATOMS {columns}\n{lines}"


def data(masses, title="title", sites="1 1 0 0 0\n2 2 0 0 1\n", labels=""):
    box = "0 4 xlo xhi\n0 5 ylo yhi\n0 6 zlo zhi\n"
    return f"{title}\n\n2 atoms\n2 atom types\n{box}\n{labels}Masses\n\n{masses}\nAtoms # atomic\n\n{sites}"


@pytest.mark.parametrize(
    ("style", "length", "speed"),
    [("metal", 1, 1e-3), ("real", 1, 1), ("nano", 10, 1e-5), ("electron", units.Bohr, units.Bohr)],
)
def test_lammps_units(read, style, length, speed):
    masses = [each * (1e21 * units._amu if style == "nano" else 1) for each in (15.999, 2.014)]
    rows = [f"2 {masses[1]} 0 0 1 0 0 2", f"1 {masses[0]} 0 0 0 0 0 0"]
    columns = "id mass x y z vx vy vz"
    frames = dump(columns, *rows, header=f"ITEM: UNITS\n{style}\n") + dump(columns, *rows, header="ITEM: TIME\n0.5\n")
    text = data("1 {}\n2 {}\n".format(*masses), f"LAMMPS data file, timestep = 5, units = {style}")
    for atoms in read("a.dump", frames), read("a.data", text + "\nVelocities\n\n1 0 0 0\n2 0 0 2\n"):
        assert list(atoms.symbols) == ["O", "H"]
        found = [*atoms.get_masses(), atoms.positions[1, 2], atoms.cell[2, 2], speeds(atoms)[1, 2]]
        np.testing.assert_allclose(found, [15.999, 2.014, length, 6 * length, 2 * speed], rtol=1e-6)


def test_velocities_that_are_far_too_slow_for_metal_units_start_no_run(read):
    atoms = read("a.dump", dump("element x y z vx vy vz fx fy fz", "Cu 0 0 0 .003 0 0 1 0 0"))
    assert not atoms.has("momenta")
    assert atoms.arrays["velocities_in_unknown_units"][0, 0] == pytest.approx(0.003)
    assert list(atoms.calc.results) == ["forces"]


def test_a_lammps_types_label_names_the_element_that_its_mass_does_not(read):
    atoms = read("a.data", data("1 1.0 # Si\n2 17.999 # O\n"))
    assert list(atoms.symbols) == ["Si", "O"]
    np.testing.assert_allclose(atoms.get_masses(), [28.085, 17.999], rtol=1e-6)
    labels = "Atom Type Labels\n\n1 Ca\n2 O\n\n"
    atoms = read("a.data", data("1 12.011\n2 16\n", sites="2 O 0 0 1\n1 Ca 0 0 0\n", labels=labels))
    assert (list(atoms.symbols), atoms.positions[:, 2].tolist()) == (["C", "O"], [0, 1])


def test_aims_flags_in_any_case(read):
    cell = "lattice_vector 4 0 0\nlattice_vector 0 5 0\nlattice_vector 0 0 6\n"
    sites = "atom 0 0 0 o\nconstrain_relaxation .TRUE.\nvelocity 0 0 0\nATOM 0 0 1 H\nconstrain_relaxation Z\n"
    atoms = read("geometry.in", f"{cell}{sites}velocity 2 0 0\n")
    assert (held(atoms), speeds(atoms)[1, 0]) == (HELD, pytest.approx(0.002))


ESPRESSO = """ &control
 /
 &system
 ibrav=0, nat=2, ntyp=2, tot_charge=-1
 /
atomic_species
O 1.0 O.upf
H1 2.014 H.upf
Cell_Parameters {bohr}
8 0 0
0 9 0
0 0 10
atomic_positions angstrom ! not crystal
O 0 0 0 0 0 0
H1 0 0 1 1 1 0
"""


def test_an_espresso_input(read):
    atoms = read("scf.in", ESPRESSO)
    assert (held(atoms), atoms.get_masses().tolist(), atoms.info["charge"]) == (HELD, [15.999, 2.014], -1)
    np.testing.assert_allclose([atoms.positions[1, 2], atoms.cell[2, 2]], [1, 10 * units.Bohr], rtol=1e-6)


def castep(**blocks):
    blocks = {"lattice_cart": "a0\n8 0 0\n0 9 0\n0 0 10", "positions_abs": "o 0 0 0\nH 0 0 1", **blocks}
    return "".join(f"%BLOCK {name}\n{text}\n%ENDBLOCK {name}\n" for name, text in blocks.items())


def test_a_castep_cell(read):
    constraints = "1 O 1 1 0 0\n2 O 1 0 1 0\n3 O 1 0 0 1\n4 H 1 0 0 1"
    text = castep(ionic_constraints=constraints, species_mass="H 2.014", ionic_velocities="ang/ps\n0 0 0\n2 0 0")
    atoms = read("a.cell", text)
    assert (held(atoms), atoms.get_masses().tolist()) == (HELD, [15.999, 2.014])
    np.testing.assert_allclose([speeds(atoms)[1, 0], atoms.cell[2, 2]], [0.002, 10 * units.Bohr], rtol=1e-6)


GAUSSIAN = "#p b3lyp/sto-3g\n\ntitle\n\n-1 3\nO 0.0 0.0 0.0\nH 0.0 0.0 1.0\n"


def test_a_gaussian_inputs_charge_and_spin(read):
    assert read("a.gjf", GAUSSIAN).info == {"charge": -1, "spin": 3}


def test_an_old_gpumd_files_open_direction(tmp_path):
    ase.io.write(tmp_path / "xyz.in", Atoms("Cu", cell=[4, 5, 6], pbc=[1, 1, 0]), cutoff=3, maximum_neighbors=9)
    assert read_structure(tmp_path / "xyz.in").pbc.tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.xyz", f'2\n{BOX} pbc="p p f"\n{PAIR}', "'p' where it should have T or F"),
        ("a.xyz", f"2\nLattice=“4 0 0 0 4 0 0 0 4”\n{PAIR}", "Lattice"),
        ("a.xyz", f"2\na box of 20 bohr\n{PAIR}", "speaks of Bohr"),
        ("a.xyz", f"2\nunits=au\n{PAIR}", "Write length_unit"),
        ("a.xyz", "1\nProperties=species:S:1:xyz:R:3\nH 0 0 1\n", "species and pos"),
        ("a.xyz", "1\nProperties=species:S:1:pos:R:3:mass:R:1\nH 0 0 1 0\n", "not a positive number"),
        ("a.xyz", "2\n\n1 0 0 0\n2 0 0 2\n", "look like types"),
        ("a.xyz", "2\n\n1 0 0 0\n1 0 0 2.5\n", "look like types"),
        ("a.xyz", "1\nAtoms. Timestep: 0\n3 0 0 0\n", "look like types"),
        ("a.xyz", "2\n\nCA 0 0 0\nHA1 0 0 1\n", "could be C or Ca"),
        ("POSCAR", POSCAR + "Direct\n.1 0 0\n0 0 0\n", "velocities Direct"),
        ("POSCAR", POSCAR + "\n.1 0 0\n", "not for all atoms"),
        ("POSCAR", POSCAR + ".5 .5 .5\n", "line 11 gives another"),
        ("POSCAR", POSCAR.replace("Direct\n", ""), "line 8 should say Direct or Cartesian"),
        ("POSCAR", POSCAR.replace("1 1", "1 1 1"), "atoms of 2 species"),
        ("POSCAR", SELECTIVE.replace(" f f f", ""), "line 10 should have T or F"),
        ("a.dump", dump("element x y z", "Cu 0 0 0", header="ITEM: UNITS\nlj\n"), "units are lj"),
        ("a.dump", dump("mass x y z", "40 0 0 0"), "mass of 40"),
        ("a.data", data("1 14.027 # C\n2 16\n"), "mass of 14.027"),
        ("a.data", data("1 4.0026 # O\n2 16\n"), "mass of 4.0026"),
        ("geometry.in", "atom 0 0 0 H\nlattice_vector 4 0 0\nconstrain_relaxation z\n", "on a lattice_vector"),
        ("a.pwi", ESPRESSO + "CONSTRAINTS\n1\n'distance' 1 2\n", "CONSTRAINTS card"),
        ("a.cell", castep(positions_abs="inch\nH 0 0 1"), "invalid unit"),
        ("a.cell", castep(ionic_constraints="1 O 1 1 0 0\n1 H 1 -1 0 0"), "joins several atoms"),
        ("a.gjf", GAUSSIAN.replace("#p", "#p units=au"), "atomic units"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_what_would_take_a_guess(read, name, text, message):
    with pytest.raises(StructureError, match=message):
        read(name, text)
