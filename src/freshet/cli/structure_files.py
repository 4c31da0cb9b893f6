"""Reads structure files as people save them, and refuses those that ASE would read as something else."""

import contextlib
import errno
import functools
import io
import re
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import ase.io
import numpy as np
from ase import Atoms
from ase.data import atomic_numbers
from ase.io.formats import UnknownFileTypeError, filetype, ioformats

from freshet.cli.structure_checks import check_structure
from freshet.cli.text_files import is_binary, is_plain_binary, plain_name, tidy_blocks, tidy_lines
from freshet.cli.xyz_reader import xyz_frames
from freshet.errors import StructureError

Reader = Callable[[], Atoms]

# Such files have no usual name, and ASE takes the ending .data for another format.
_LAMMPS_DATA = re.compile(rb".*\n(?:[ \t]*(?:\d+[ \t]+[a-z].*|#.*)?\n){0,40}[ \t]*\d+[ \t]+atom types\b")
_DATABASE_PAGE = 1000  # rows
# Failures of the machine, for which the file is not to blame.
_PASSING_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO, errno.ESTALE, errno.EMFILE)


class UnknownFormatError(StructureError):
    pass


def read_structure(path: Path) -> Atoms:
    """The last structure in a file of any format that ASE reads."""
    kind = file_format(path)
    with _explained(path):
        *_, read = _readers(path, kind, only_last=True)
    return _read_checked(read, path, kind)


def structures_in(path: Path) -> Iterator[Reader]:
    """For each structure in a file, a function that reads it or raises StructureError. Call it before going on.

    A fault that hides the rest of the file is raised by the iterator itself.
    """
    kind = file_format(path)
    with _explained(path):
        for read in _readers(path, kind, only_last=False):
            yield functools.partial(_read_checked, read, path, kind)


def file_format(path: Path) -> str:
    """ASE's name for it."""
    with _explained(path):
        start: Any = io.BytesIO(next(tidy_blocks(path), b"\n"))
        start.name = str(path.absolute().with_name(plain_name(path)))
        if _LAMMPS_DATA.match(start.getvalue()):
            return "lammps-data"
        with contextlib.suppress(UnknownFileTypeError):
            kind = filetype(start)
            if kind in ioformats and ioformats[kind].can_read:
                return kind
    raise UnknownFormatError(
        f"The format of {path} is unknown. Give it its usual name or ending, such as POSCAR, .xyz or .cif."
    )


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (StructureError, MemoryError):
        raise
    except Exception as error:  # ASE's readers fail in every way
        if isinstance(error, OSError) and error.errno in _PASSING_FAULTS:
            raise
        raise StructureError(f"{path} can't be read as a structure: {_explain(error)}.") from None


def _read_checked(read: Reader, path: Path, kind: str) -> Atoms:
    with _explained(path):
        atoms = read()
    check_structure(atoms, path, kind)
    return atoms


def _readers(path: Path, kind: str, only_last: bool) -> Iterator[Reader]:
    """At least one."""
    if not any(tidy_blocks(path)):
        raise ValueError("the file is empty")
    found = False
    for read in _xyz_readers(path, only_last) if kind == "extxyz" else _ase_readers(path, kind, only_last):
        found = True
        yield read
    if not found:
        raise ValueError(f"it lists no atom sites in the format that its name suggests, ASE's {kind!r}")


def _xyz_readers(path: Path, only_last: bool) -> Iterator[Reader]:
    frames = xyz_frames(tidy_lines(path))
    if only_last:
        for frame in frames:
            frame.check()
        yield frame.atoms
    else:
        yield from (functools.partial(frame.atoms, keep_spelling=True) for frame in frames)


def _ase_readers(path: Path, kind: str, only_last: bool) -> Iterator[Reader]:
    with _tidy_copy(path, kind) as tidy:
        if kind == "cif":
            yield from _cif_readers(tidy)
        elif only_last:
            yield _holding(ase.io.read(tidy, format=kind, do_not_split_by_at_sign=True))
        elif kind == "db":
            yield from _database_readers(tidy)
        else:
            yield from map(_holding, ase.io.iread(tidy, format=kind, parallel=False, do_not_split_by_at_sign=True))


def _holding(atoms: object) -> Reader:
    assert isinstance(atoms, Atoms)
    return lambda: atoms


@contextlib.contextmanager
def _tidy_copy(path: Path, kind: str) -> Iterator[Path]:
    """A copy in the form that ASE expects, or the file itself if it is binary."""
    if kind != "vasp" and is_plain_binary(path):
        yield path.absolute()
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, plain_name(path))
        with copy.open("wb") as file:
            file.writelines([_tidy_poscar(b"".join(tidy_blocks(path)))] if kind == "vasp" else tidy_blocks(path))
        yield copy


def _database_readers(path: Path) -> Iterator[Reader]:
    """ASE's reader would hold all rows at once, and drop their keys."""
    from ase.db import connect  # slow to import

    database = connect(path, serial=True)
    for offset in range(0, database.count(), _DATABASE_PAGE):
        for row in database.select(offset=offset, limit=_DATABASE_PAGE):
            yield functools.partial(_row_atoms, row)


def _row_atoms(row: Any) -> Atoms:
    atoms: Atoms = row.toatoms()
    atoms.info |= {**row.data, **row.key_value_pairs}
    return atoms


def _cif_readers(path: Path) -> Iterator[Reader]:
    from ase.io.cif import parse_cif  # slow to import

    blocks = parse_cif(str(path))
    while True:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Wrong number")  # of values in a row, which ASE would leave out
            block = next(blocks, None)
        if block is None:
            return
        tag = "_atom_site_type_symbol" if "_atom_site_type_symbol" in block else "_atom_site_label"
        if tag in block:
            yield functools.partial(_cif_atoms, block, tag)


def _cif_atoms(block: Any, tag: str) -> Atoms:
    from ase.io.cif import CIFBlock

    sites = np.atleast_1d(block[tag]).astype(str).tolist()
    capitalise = _capitalise_label if tag == "_atom_site_label" else str.capitalize
    # ASE would read SI as sulphur.
    return CIFBlock(block.name, {**block, **_cif_numbers(block), tag: list(map(capitalise, sites))}).get_atoms()


def _cif_numbers(block: Any) -> dict[str, Any]:
    """Those of the geometry. ASE keeps as text what is quoted or is no number."""
    if "_atom_site_fract_x" in block and (missing := [tag for tag in block.cell_tags if tag not in block]):
        raise ValueError(f"it has fractional coordinates, but no {missing[0]}")  # ASE would take them for Angstrom

    def number(tag: str, value: Any) -> Any:
        if isinstance(value, list):
            return [number(tag, each) for each in value]
        try:
            return value if tag.endswith("occupancy") and value in ("?", ".") else float(value)
        except ValueError:
            raise ValueError(f"its {tag} is {value!r}, which is not a number") from None

    tags = [*block.cell_tags, *(f"_atom_site_{name}" for name in ("fract_x", "fract_y", "fract_z", "occupancy"))]
    return {tag: number(tag, block[tag]) for tag in tags if tag in block}


def _capitalise_label(label: str) -> str:
    first, both = label[:1].upper(), label[:2].capitalize()
    if first not in atomic_numbers:
        return label.capitalize()
    if len(both) == 2 and both in atomic_numbers and label[:2] != both:
        raise ValueError(f"the site {label} could be {first} or {both}. Add an _atom_site_type_symbol column")
    return first + label[1:]


def _tidy_poscar(content: bytes) -> bytes:
    if is_binary(content):
        raise ValueError("it is not text")
    lines = content.decode().split("\n")
    lines[5:6] = [re.sub(r"(?<!\S)[A-Za-z]{1,2}\b", lambda symbol: symbol[0].capitalize(), line) for line in lines[5:6]]
    if any(line.lstrip()[:1] in ("s", "S") for line in lines[6:8]):  # selective dynamics
        lines[7:] = [_tidy_flags(line, number) for number, line in enumerate(lines[7:], 8)]
    return "\n".join(lines).encode()


def _tidy_flags(line: str, number: int) -> str:
    """VASP reads Fortran's logicals, such as f and .FALSE., but ASE frees a coordinate for all but F."""
    words = line.split()
    if len(words) < 6 or not words[0].removesuffix(".")[-1:].isdigit():
        return line
    flags = [word.removeprefix(".")[:1].upper() for word in words[3:6]]
    if not set(flags) <= {"T", "F"}:
        raise ValueError(f"line {number} should have T or F for each coordinate, but has {' '.join(words[3:6])!r}")
    return " ".join(words[:3] + flags)


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    if isinstance(error, KeyError):
        return f"{error} is not a known element or keyword"
    if isinstance(error, IndexError | StopIteration | AssertionError) or not str(error):
        return "it is incomplete, or not in the format that its name suggests"
    return str(error).rstrip(".")
