"""Reads structure files as people save them, and refuses those that ASE would read as something else."""

import bz2
import codecs
import gzip
import lzma
import re
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ase.io
import numpy as np
from ase import Atoms
from ase.data import atomic_numbers
from ase.io.formats import UnknownFileTypeError, filetype, ioformats

from freshet.errors import StructureError

_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_COMPRESSED_SUFFIX = re.compile(r"\.(gz|bz2|xz)$", re.IGNORECASE)
_START = 4096  # bytes, enough to tell text from binary
_FULL_OCCUPANCY = 0.999


def read_structure(path: Path) -> Atoms:
    """The last structure in a file of any format that ASE reads."""
    try:
        with tempfile.TemporaryDirectory() as folder:
            tidy = _tidy_copy(path, Path(folder))
            kind = filetype(str(tidy))
            atoms = _read_as(tidy, kind)
    except UnknownFileTypeError:
        raise StructureError(
            f"The format of {path} is unknown. Give it its usual name or ending, such as POSCAR, .xyz or .cif."
        ) from None
    except (StructureError, MemoryError):
        raise
    except Exception as error:  # ASE's readers fail in every way
        raise StructureError(f"{path} can't be read as a structure: {_explain(error)}.") from None
    _check(atoms, path, kind)
    return atoms


def _tidy_copy(path: Path, folder: Path) -> Path:
    """A plain UTF-8 copy with Unix line ends and no blank tail, or the file itself if it is binary."""
    with path.open("rb") as file:
        start = file.read(_START)
    utf16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    opener = next((opener for magic, opener in _DECOMPRESSORS.items() if start.startswith(magic)), None)
    if opener is None and _is_binary(start) and not start.startswith(utf16):
        return path.absolute()
    with (opener or open)(path, "rb") as source:
        content = source.read()
    if content.startswith(utf16):
        content = content.decode("utf-16").encode()
    if not _is_binary(content):
        # Other encodings differ from UTF-8 only in comments.
        text = re.sub(r"\r+\n|\r", "\n", content.decode("utf-8-sig", errors="replace")).rstrip()
        if not text:
            raise ValueError("the file is empty")
        content = (text.replace("\N{NO-BREAK SPACE}", " ") + "\n").encode()
    copy = folder / _COMPRESSED_SUFFIX.sub("", path.name)
    copy.write_bytes(content)
    return copy


def _read_as(tidy: Path, kind: str) -> Atoms:
    if kind not in ioformats:
        raise UnknownFileTypeError(kind)
    if kind == "cif":
        return _read_cif(tidy)
    if repair := {"extxyz": _xyz_last_frame, "vasp": _capitalise_poscar}.get(kind):
        content = tidy.read_bytes()
        if _is_binary(content):  # and so the user's own file, not a copy
            raise ValueError("it is not text")
        tidy.write_bytes(repair(content.decode()).encode())
    atoms = ase.io.read(tidy, format=kind, do_not_split_by_at_sign=True)
    assert isinstance(atoms, Atoms)
    return atoms


def _is_binary(content: bytes) -> bool:
    return b"\0" in content[:_START]


def _read_cif(path: Path) -> Atoms:
    from ase.io.cif import CIFBlock, parse_cif  # slow to import

    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Wrong number")  # of values in a row, which ASE would leave out
        blocks = list(parse_cif(str(path)))
    for block in reversed(blocks):
        tag = "_atom_site_type_symbol" if "_atom_site_type_symbol" in block else "_atom_site_label"
        if tag in block:
            sites = np.atleast_1d(block[tag]).astype(str).tolist()
            capitalise = _capitalise_label if tag == "_atom_site_label" else str.capitalize
            # ASE would read SI as sulphur.
            return CIFBlock(block.name, {**block, tag: list(map(capitalise, sites))}).get_atoms()
    raise ValueError("it lists no atom sites")


def _capitalise_label(label: str) -> str:
    first, both = label[:1].upper(), label[:2].capitalize()
    if first not in atomic_numbers:
        return label.capitalize()
    if len(both) == 2 and both in atomic_numbers and label[:2] != both:
        raise ValueError(f"the site {label} could be {first} or {both}. Add an _atom_site_type_symbol column")
    return first + label[1:]


def _xyz_last_frame(text: str) -> str:
    """ASE takes a blank line for the end of the file, and would return an earlier frame."""
    lines = text.split("\n")[:-1]
    start = end = 0
    while end < len(lines):
        line = lines[end].strip()
        if line.isdecimal():
            start, end = end, end + int(line) + 2
        elif not line or (end and line.startswith("VEC")):
            end += 1
        else:
            raise ValueError(f"line {end + 1} should give the number of atoms, but is {line[:40]!r}")
    if end > len(lines):
        raise ValueError(f"line {start + 1} announces {lines[start].strip()} atoms, but the file ends before the last")
    if set(re.findall(r"\blattice(?=\s*=\s*[\"'\[{])", lines[start + 1], re.IGNORECASE)) - {"Lattice"}:
        raise ValueError(f"line {start + 2} must spell the key of the cell 'Lattice'")
    return "\n".join(lines[start:]) + "\n"


def _capitalise_poscar(text: str) -> str:
    lines = text.split("\n")
    lines[5:6] = [re.sub(r"(?<!\S)[A-Za-z]{1,2}\b", lambda symbol: symbol[0].capitalize(), line) for line in lines[5:6]]
    return "\n".join(lines)


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    if isinstance(error, KeyError):
        return f"{error} is not a known element or keyword"
    if isinstance(error, IndexError | StopIteration | AssertionError) or not str(error):
        return "it is incomplete, or not in the format that its name suggests"
    return str(error).rstrip(".")


def _check(atoms: Atoms, path: Path, kind: str) -> None:
    if len(atoms) == 0:
        raise StructureError(f"{path} holds no atoms.")
    if _has_partial_occupancy(atoms):
        raise StructureError(
            f"{path} has partial occupancies, so it describes no single arrangement of atoms. "
            "Make an ordered supercell with one element on each site."
        )
    if kind.startswith("lammps") and _has_types_for_elements(atoms):
        raise StructureError(f"{path} gives atom types but no elements. Add the masses, or save it as extended XYZ.")


def _has_types_for_elements(atoms: Atoms) -> bool:
    """Given nothing better, ASE reads LAMMPS's type 1 as hydrogen, type 2 as helium, and so on."""
    if atoms.has("masses"):
        return False
    if atoms.has("type"):
        return np.array_equal(atoms.numbers, atoms.arrays["type"])
    return bool(len(set(atoms.numbers)) == atoms.numbers.max())  # an older ASE drops a dump's types


def _has_partial_occupancy(atoms: Atoms) -> bool:
    sites = atoms.info.get("occupancy")  # CIF: for each site, the share of each element
    if isinstance(sites, dict):
        # A CIF writes "?" or "." for a share that is not given.
        shares = [share for site in sites.values() for share in site.values() if not isinstance(share, str)]
        return any(len(site) > 1 for site in sites.values()) or any(share < _FULL_OCCUPANCY for share in shares)
    # Many programs fill a PDB file's column with zeros.
    return any(0 < share < _FULL_OCCUPANCY for share in atoms.arrays.get("occupancy", ()))
