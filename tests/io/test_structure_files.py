"""Structure files as people save them."""

import bz2
import gzip
import lzma
import re
import tempfile
import tracemalloc

import ase.build
import ase.io
import numpy as np
import pytest
from calculator_helpers import perovskite

from freshet import StructureError
from freshet.io.structure_files import read_structure, structures_in

SAVINGS = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CRLF, converted twice": lambda text: text.replace("\n", "\r\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "blank last lines": lambda text: (text + "\n  \n\n").encode(),
    "no last line end": lambda text: text.rstrip().encode(),
    "tabs": lambda text: re.sub("  +", "\t", text).encode(),
    "lower-case symbols": lambda text: re.sub(r"\b(Sr|Ti|O)\b", lambda symbol: symbol[0].lower(), text).encode(),
    "upper-case symbols": lambda text: re.sub(r"\b(Sr|Ti)\b", lambda symbol: symbol[0].upper(), text).encode(),
    "gz": lambda text: gzip.compress(text.encode("utf-8-sig")),
    "bz2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode("utf-16")),
    "UTF-16, big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
}


def clean_text(path):
    perovskite().write(path)
    return path.read_text()


def assert_same(atoms, expected):
    assert list(atoms.numbers) == list(expected.numbers)
    assert list(atoms.pbc) == list(expected.pbc)
    np.testing.assert_allclose(atoms.cell, expected.cell, atol=1e-7)
    np.testing.assert_allclose(atoms.get_all_distances(mic=True), expected.get_all_distances(mic=True), atol=1e-7)


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("name", ["crystal.xyz", "POSCAR", "crystal.cif"])
def test_a_resaved_file_gives_the_same_structure(tmp_path, name, saving):
    path = tmp_path / (f"{name}.{saving}" if saving in ("gz", "bz2", "xz") else name)
    path.write_bytes(SAVINGS[saving](clean_text(tmp_path / name)))
    assert_same(read_structure(path), perovskite())


@pytest.mark.parametrize("name", ["run@300K é.traj", "mysql.xyz", "CRYSTAL.XYZ", "rows.db"])
def test_the_last_frame_is_read_whatever_the_name(tmp_path, name):
    plain = tmp_path / f"plain.{name.rpartition('.')[2].lower()}"
    ase.io.write(plain, [perovskite(seed=1), perovskite()])
    assert_same(read_structure(plain.rename(tmp_path / name)), perovskite())


def test_a_blank_line_between_frames_hides_none(tmp_path):
    path = tmp_path / "frames.xyz"
    path.write_text("1\n\nH 0 0 0\n\n" + clean_text(path))
    assert_same(read_structure(path), perovskite())


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("a.xyz", lambda text: "", "empty"),
        ("a.xyz", lambda text: text[: len(text) // 2], "announces 10 atoms"),
        ("a.xyz", lambda text: "9" + text[2:], "line 12 should give the number of atoms"),
        ("a.xyz", lambda text: "My crystal\n" + text, "line 1 should give the number of atoms"),
        ("a.xyz", lambda text: text.replace('Lattice="', 'lattice="1 '), "nine numbers"),
        ("a.xyz", lambda text: text.replace("Ti ", "Tx "), "'Tx' on line 4 names no element"),
        ("a.xyz", lambda text: "0\n\n\n0\nnothing\n", "no atoms"),
        ("POSCAR", lambda text: text[: len(text) // 2], "can't be read"),
        ("a.cif", lambda text: re.sub(r"1\.0000\n", "0.5000\n", text, count=1), "partial occupancies"),
        ("a.cif", lambda text: re.sub(r"1\.0000\n", "0,5\n", text, count=1), "occupancy is '0,5'"),
        (
            "a.cif",
            lambda text: re.sub(r"_cell_length_c.*\n", "", text),
            "fractional coordinates, but no _cell_length_c",
        ),
        ("a.cif", lambda text: re.sub(r"1\.0000\n", "'0.5'\n", text, count=1), "partial occupancies"),
        ("a.cif", lambda text: text[:-30], "can't be read"),
        ("a.xyz", lambda text: text + "\0", "not text"),
        ("a.pdb", lambda text: text.replace("  1.00  0.00", "  0.50  0.00", 1), "partial occupancies"),
    ],
)
def test_a_faulty_file_is_named_with_the_cause(tmp_path, name, spoil, message):
    path = tmp_path / name
    path.write_text(spoil(clean_text(path)))
    with pytest.raises(StructureError, match=f"{name}.*{message}"):
        read_structure(path)


def test_two_elements_on_one_site_are_refused(tmp_path):
    path = tmp_path / "mixed.cif"
    text = clean_text(path)
    site = re.search(r" *Ti +Ti1 .*\n", text)[0]
    half = site.replace("1.0000\n", "0.5000\n")
    path.write_text(text.replace(site, half + half.replace("Ti", "Zr")))
    with pytest.raises(StructureError, match="partial occupancies"):
        read_structure(path)


@pytest.mark.parametrize(("label", "symbol"), [("Si1", "Si"), ("TI1", "Ti"), ("o1", "O"), ("OW", "O"), ("SI1", None)])
def test_a_cif_label_names_the_element_unless_it_is_ambiguous(tmp_path, label, symbol):
    path = tmp_path / "labels.cif"
    columns = "\n".join(f"_atom_site_{name}" for name in ["label", "Cartn_x", "Cartn_y", "Cartn_z"])
    path.write_text(f"data_one\nloop_\n{columns}\n{label} 0 0 0\n")
    if symbol:
        assert read_structure(path).get_chemical_formula() == symbol
    else:
        with pytest.raises(StructureError, match="could be S or Si"):
            read_structure(path)


@pytest.mark.parametrize(("free", "fixed"), [("T", "F"), ("t", "f"), (".T.", ".F."), (".true.", "False"), ("1", "0")])
@pytest.mark.parametrize("zero", ["0", "0."])
def test_selective_dynamics_in_any_of_fortrans_spellings(tmp_path, free, fixed, zero):
    sites = f"{zero} 0 0 {fixed} {fixed} {fixed} ! first\n.5 .5 .5 {free} {free} {free}\n"
    path = tmp_path / "POSCAR"
    path.write_text(f"title\n1\n3 0 0\n0 3 0\n0 0 3\nTi O\n1 1\nselective dynamics\ndirect\n{sites}")
    if free == "1":
        with pytest.raises(StructureError, match="line 10 should have T or F"):
            read_structure(path)
    else:
        assert [list(constraint.index) for constraint in read_structure(path).constraints] == [[0]]


def test_an_unknown_format(tmp_path):
    (tmp_path / "notes.docx").write_text("Sr, Ti and O")
    with pytest.raises(StructureError, match=r"format .* is unknown"):
        read_structure(tmp_path / "notes.docx")


@pytest.mark.parametrize("name", ["crystal.data", "data.crystal", "crystal.lmp"])
def test_a_lammps_data_file_of_any_name(tmp_path, name):
    atoms = ase.build.bulk("NaCl", "rocksalt", 5.6, cubic=True)
    ase.io.write(tmp_path / name, atoms, "lammps-data", masses=True)
    read = read_structure(tmp_path / name)
    assert list(read.symbols) == list(atoms.symbols)
    np.testing.assert_allclose(read.positions, atoms.positions)
    ase.io.write(tmp_path / name, atoms, "lammps-data")
    with pytest.raises(StructureError, match="types but no elements"):
        read_structure(tmp_path / name)


@pytest.mark.parametrize("columns", ["type", "type element"])
def test_lammps_types_are_not_taken_for_elements(tmp_path, columns):
    path = tmp_path / "run.lammpstrj"
    header = "ITEM: TIMESTEP\n0\nITEM: NUMBER OF ATOMS\n1\nITEM: BOX BOUNDS pp pp pp\n" + "0 4\n" * 3
    path.write_text(f"{header}ITEM: ATOMS id x y z {columns}\n1 0 0 0 1{' Ti' * ('element' in columns)}\n")
    if "element" in columns:
        assert read_structure(path).get_chemical_formula() == "Ti"
    else:
        with pytest.raises(StructureError, match="types but no elements"):
            read_structure(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_comment_keeps_its_letters(tmp_path, encoding):
    (tmp_path / "a.xyz").write_bytes("1\nMüller's cell, 4 Å\nH 0 0 0\n".encode(encoding))
    assert read_structure(tmp_path / "a.xyz").info["comment"] == "Müller's cell, 4 Å"


@pytest.mark.parametrize("encoding", ["gbk", "shift_jis", "koi8_r"])
def test_a_title_in_any_encoding_spoils_no_number(tmp_path, encoding):
    title = "Кремний" if encoding == "koi8_r" else "構造"
    (tmp_path / "a.xyz").write_bytes(f"1\n{title}\nH 0 0 1.5\n".encode(encoding))
    assert read_structure(tmp_path / "a.xyz").positions.tolist() == [[0, 0, 1.5]]


@pytest.mark.parametrize("name", ["unpacked.xyz.gz", "POSCAR.xyz"])
def test_a_misleading_name(tmp_path, name):
    (tmp_path / name).write_text(clean_text(tmp_path / "a.xyz"))
    assert_same(read_structure(tmp_path / name), perovskite())


@pytest.mark.parametrize("name", ["a.traj", "a.db", "a.xsf", "a.cube", "a.json", "a.res", "XDATCAR"])
def test_no_temporary_file_exists_between_frames(tmp_path, monkeypatch, name):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    ase.io.write(tmp_path / name, [perovskite()] * (1 if name in ("a.res", "a.cube") else 2))
    (packed := tmp_path / f"{name}.gz").write_bytes(gzip.compress((tmp_path / name).read_bytes()))
    for read in structures_in(packed):
        assert not list(scratch.iterdir())
        np.testing.assert_allclose(
            read().get_all_distances(mic=True), perovskite().get_all_distances(mic=True), atol=1e-4
        )


def test_an_interrupt_removes_the_temporary_copy(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    perovskite().write(tmp_path / "a.res")

    def interrupt(copy, *_, **__):
        assert copy.is_relative_to(scratch)
        raise KeyboardInterrupt

    monkeypatch.setattr(ase.io, "iread", interrupt)
    with pytest.raises(KeyboardInterrupt):
        read_structure(tmp_path / "a.res")
    assert not list(scratch.iterdir())


TRAJECTORIES = {
    "XDATCAR": ("Cu\n1\n9 0 0\n0 9 0\n0 0 9\nCu\n50\n", "Direct configuration= 1\n" + "0.12345678 0.5 0.5\n" * 50),
    "a.lammpstrj": (
        "",
        "ITEM: TIMESTEP\n0\nITEM: NUMBER OF ATOMS\n50\nITEM: BOX BOUNDS pp pp pp\n0 9\n0 9\n0 9\n"
        "ITEM: ATOMS element x y z\n" + "Cu 1.2345678 4.5 4.5\n" * 50,
    ),
}


@pytest.mark.parametrize("name", TRAJECTORIES)
def test_a_trajectory_is_read_frame_by_frame(tmp_path, name):
    header, frame = TRAJECTORIES[name]
    (path := tmp_path / name).write_text(header + frame * 2 + frame[:-100])
    first, second, cut = structures_in(path)
    assert len(first()) == len(second()) == 50
    with pytest.raises(StructureError, match=r"ends after|cut short|three numbers"):
        cut()
    path.write_text(header + frame * 1500)
    tracemalloc.start()
    try:
        assert len(read_structure(path)) == 50
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 2
    finally:
        tracemalloc.stop()
