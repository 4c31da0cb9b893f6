"""Reads structure files as people save them, and refuses those that ASE would read as something else."""

import collections
import contextlib
import errno
import functools
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

from ase import Atoms
from ase.io.formats import PEEK_BYTES, UnknownFileTypeError, filetype, ioformats

from freshet.errors import StructureError
from freshet.io.ase_formats import Reader as Reader
from freshet.io.ase_formats import ase_readers, constant_reader
from freshet.io.dft_inputs import INPUT_READERS
from freshet.io.gro_reader import gro_frames
from freshet.io.lammps_reader import dump_frames, read_data_file
from freshet.io.masses import set_unusual_masses
from freshet.io.sdf_reader import sdf_records
from freshet.io.structure_checks import check_structure
from freshet.io.text_files import open_text, plain_name, tidy_lines
from freshet.io.vasp_reader import outcar_frames, read_poscar, vasprun_masses, xdatcar_readers
from freshet.io.xyz_reader import xyz_frames

# These have no usual name, and ASE takes the endings .data and .in for other formats.
_BY_CONTENT = {
    "lammps-data": re.compile(r".*\n(?:[ \t]*(?:\d+[ \t]+[a-z].*|#.*)?\n){0,40}[ \t]*\d+[ \t]+atom[ \t]+types\b"),
    "lammps-dump-text": re.compile(r"\s*ITEM:\s+(UNITS|TIME)"),
    "espresso-in": re.compile(r"(?:\s*[!#].*\n)*\s*&(control|system)\b", re.IGNORECASE),
}
# ASE would go by a word in a comment, or by the POSCAR in POSCAR.cif.
_BY_ENDING = {".xyz": "extxyz", ".extxyz": "extxyz", ".cif": "cif", ".pdb": "proteindatabank", ".traj": "traj"}
_ALWAYS_PERIODIC = ("eon", "sys")  # though ASE reads only their cell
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
    """ASE's name for the file's format."""
    with _explained(path):
        text, name = _start_of(path), plain_name(path)
        for kind, pattern in _BY_CONTENT.items():
            if pattern.match(text):
                return kind
        if (ending := Path(name).suffix.lower()) in _BY_ENDING:
            return _BY_ENDING[ending]
        start: Any = io.BytesIO(text.encode() or b"\n")
        start.name = str(path.absolute().with_name(name))
        with contextlib.suppress(UnknownFileTypeError):
            kind = filetype(start)
            if kind in ioformats and ioformats[kind].can_read:
                return kind
    raise UnknownFormatError(
        f"The format of {path} is unknown. Give it its usual name or ending, such as POSCAR, .xyz or .cif."
    )


def _start_of(path: Path) -> str:
    with open_text(path) as text:
        return text.read(PEEK_BYTES)


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ASE's readers raise many kinds of exception
        _raise_explained(error, path)


def _raise_explained(error: Exception, path: Path) -> NoReturn:
    is_passing = isinstance(error, OSError) and error.errno in _PASSING_FAULTS
    if is_passing or isinstance(error, StructureError | MemoryError):
        raise error
    raise StructureError(f"{path} can't be read as a structure: {_explain(error)}.") from None


def _read_checked(read: Reader, path: Path, kind: str) -> Atoms:
    try:
        atoms = read()
    except Exception as error:
        _raise_explained(error, path)
    if kind in _ALWAYS_PERIODIC:
        atoms.pbc = atoms.cell.rank == 3
    check_structure(atoms, path)
    return atoms


def _readers(path: Path, kind: str, only_last: bool) -> Iterator[Reader]:
    """A reader for each structure in the file, and never none."""
    if not _start_of(path).strip():
        raise ValueError("the file is empty")
    found = False
    for read in _format_readers(path, kind, only_last):
        found = True
        yield read
    if not found:
        raise ValueError(f"it lists no atom sites in the format that its name suggests, ASE's {kind!r}")


def _format_readers(path: Path, kind: str, only_last: bool) -> Iterator[Reader]:
    lines = tidy_lines(path)
    match kind:
        case "extxyz":
            for frame in xyz_frames(lines):
                if only_last:  # a wrong count may hide the true last frame
                    frame.check()
                yield functools.partial(frame.structure, keep_spelling=not only_last)
        case "cif":
            from freshet.io.cif_reader import cif_readers  # gemmi is slow to import

            yield from cif_readers(lines)
        case "proteindatabank":
            from freshet.io.pdb_reader import pdb_frames  # likewise

            yield from (frame.atoms for frame in pdb_frames(lines))
        case "gromacs":
            yield from (frame.atoms for frame in gro_frames(lines))
        case "sdf" | "mol":
            yield from (record.atoms for record in sdf_records(lines))
        case "lammps-dump-text":
            yield from (frame.atoms for frame in dump_frames(lines))
        case "lammps-data":
            yield constant_reader(read_data_file(list(lines)))
        case "vasp":
            yield constant_reader(read_poscar(path))
        case "vasp-xdatcar":
            yield from xdatcar_readers(path)
        case "vasp-out":
            yield from map(constant_reader, outcar_frames(path))
        case "vasp-xml":
            masses = vasprun_masses(lines)
            for read in ase_readers(path, kind, only_last):
                if len(masses) == len(atoms := read()):
                    set_unusual_masses(atoms, masses)
                yield constant_reader(atoms)
        case _ if kind in INPUT_READERS:
            yield constant_reader(INPUT_READERS[kind](list(lines)))
        case _:
            yield from ase_readers(path, kind, only_last)


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    if isinstance(error, KeyError):
        return f"{error} is not a known element or keyword"
    if isinstance(error, IndexError | StopIteration | AssertionError) or not str(error):
        return "it is incomplete, or not in the format that its name suggests"
    return str(error).rstrip(".")
