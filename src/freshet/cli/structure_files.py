"""Reads structure files as people save them, and refuses those that ASE would read as something else."""

import collections
import contextlib
import errno
import functools
import io
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import ase.io
from ase import Atoms
from ase.io.formats import UnknownFileTypeError, filetype, ioformats

from freshet.cli.cif_reader import cif_readers
from freshet.cli.gro_reader import gro_frames
from freshet.cli.pdb_reader import pdb_frames
from freshet.cli.poscar_text import tidy_poscar
from freshet.cli.sdf_reader import sdf_records
from freshet.cli.structure_checks import check_structure
from freshet.cli.text_files import is_plain_binary, plain_name, tidy_blocks, tidy_lines
from freshet.cli.xyz_reader import xyz_frames
from freshet.errors import StructureError

Reader = Callable[[], Atoms]

# Such files have no usual name, and ASE takes the ending .data for another format.
_LAMMPS_DATA = re.compile(rb".*\n(?:[ \t]*(?:\d+[ \t]+[a-z].*|#.*)?\n){0,40}[ \t]*\d+[ \t]+atom types\b")
_NOT_A_MOLECULE_IN_BOHR = re.compile(r"\s*\$(periodic\s+[123]|coord\s+(frac|angs))")
_ALWAYS_PERIODIC = ("eon", "sys")  # though ASE reads only their cell
_DATABASE_PAGE = 1000  # rows
# Failures of the machine, for which the file is not to blame.
_PASSING_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO, errno.ESTALE, errno.EMFILE)


class UnknownFormatError(StructureError):
    pass


def read_structure(path: Path) -> Atoms:
    """The last structure in a file of any format that ASE reads."""
    kind = file_format(path)
    with _explained(path):
        [read] = collections.deque(_readers(path, kind, only_last=True), maxlen=1)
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
    if kind in _ALWAYS_PERIODIC:
        atoms.pbc = atoms.cell.rank == 3
    check_structure(atoms, path, kind)
    return atoms


def _readers(path: Path, kind: str, only_last: bool) -> Iterator[Reader]:
    """At least one."""
    if not any(tidy_blocks(path)):
        raise ValueError("the file is empty")
    found = False
    for read in _format_readers(path, kind, only_last):
        found = True
        yield read
    if not found:
        raise ValueError(f"it lists no atom sites in the format that its name suggests, ASE's {kind!r}")


def _format_readers(path: Path, kind: str, only_last: bool) -> Iterator[Reader]:
    if kind == "extxyz":
        return _xyz_readers(path, only_last)
    if kind == "proteindatabank":
        return (frame.atoms for frame in pdb_frames(tidy_lines(path)))
    if kind == "gromacs":
        return (frame.atoms for frame in gro_frames(tidy_lines(path)))
    if kind in ("sdf", "mol"):
        return (record.atoms for record in sdf_records(tidy_lines(path)))
    if kind == "turbomole" and any(map(_NOT_A_MOLECULE_IN_BOHR.match, tidy_lines(path))):
        raise ValueError("ASE reads such a file only as a molecule in Bohr. Save it as extended XYZ")
    return _ase_readers(path, kind, only_last)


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
            yield from cif_readers(tidy)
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
            file.writelines([tidy_poscar(b"".join(tidy_blocks(path)))] if kind == "vasp" else tidy_blocks(path))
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


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    if isinstance(error, KeyError):
        return f"{error} is not a known element or keyword"
    if isinstance(error, IndexError | StopIteration | AssertionError) or not str(error):
        return "it is incomplete, or not in the format that its name suggests"
    return str(error).rstrip(".")
