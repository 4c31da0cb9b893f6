"""The format that an output's name asks for, and writing it through ASE with nothing changed on the way.

ASE's writers silently drop what the format can't hold, so every file is read back and compared.
"""

import contextlib
import itertools
import os
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ase.io
import numpy as np
from ase import Atoms
from ase.constraints import FixCartesian, FixScaled
from ase.io.formats import UnknownFileTypeError, filetype, ioformats
from numpy.typing import NDArray

from freshet.errors import FreshetError, StructureError
from freshet.io.result_tables import write_csv, write_database
from freshet.structures.constraints import fixed_coordinates

_COMPRESSIONS = (".gz", ".bz2", ".xz")
_OTHER_ARCHIVES = (".zst", ".zip", ".lz4", ".7z", ".tar", ".tgz")
_NOT_FILES = ("bundletrajectory", "mysql", "postgresql")
_TAKE_ITERATORS = ("traj", "cif")  # the other writers need all frames in memory
_WRITER_OPTIONS: dict[str, dict[str, Any]] = {"lammps-data": {"masses": True}}  # only masses show the elements
_ROUNDING = 0.01  # in A; the coarsest format, .gro, rounds to this
_CHECKED_AT_ONCE = 100  # frames


class UnfitFormatError(FreshetError):
    """The text is a clause that says what the format would lose."""


@dataclass(frozen=True)
class OutputFormat:
    name: str  # ASE's, or "csv"
    compression: str | None  # as xopen names it

    @classmethod
    def of(cls, path: Path) -> "OutputFormat":
        compressed = path.suffix.lower() in _COMPRESSIONS
        plain = Path(path.stem if compressed else path.name)
        if plain.suffix.lower() in _OTHER_ARCHIVES:
            raise FreshetError(f"{path} can't be packed in that way. Let --output end in {', '.join(_COMPRESSIONS)}.")
        if plain.suffix.lower() == ".data" and plain.name != "input.data":
            raise FreshetError(
                f"{path} could be for LAMMPS or for RuNNer. Let --output end in .lammps-data or .runnerdata."
            )
        name = "csv" if plain.suffix.lower() == ".csv" else _format_name(plain)
        if name is None:
            raise FreshetError(
                f"The name {path} shows no format that ASE can write and read back. Give --output a name such as "
                "out.extxyz, out.csv, out.db, out.cif, out.traj or CONTCAR."
            )
        return cls(name, path.suffix[1:].lower() if compressed else None)

    @property
    def has_status(self) -> bool:
        return self.name in ("extxyz", "traj", "db", "csv")

    def check_format(self, frames: Iterator[Atoms]) -> None:
        """Raises UnfitFormatError if these frames would not survive. Memory use is constant."""
        first = list(itertools.islice(frames, 1))  # in every block, as some formats take the elements or cell from it
        while True:
            block = list(itertools.islice(frames, _CHECKED_AT_ONCE))
            with tempfile.TemporaryDirectory() as folder:
                self.write((first + block).__iter__, Path(folder))
            if len(block) < _CHECKED_AT_ONCE:
                return

    def write(self, frames: Callable[[], Iterable[Atoms]], folder: Path) -> Path:
        """Returns the uncompressed file, which is made in this empty folder. Raises UnfitFormatError."""
        path = folder.absolute() / f"structures.{self.name}"
        if self.name == "csv":  # it is not meant to hold the structures
            write_csv(path, frames)
            return path
        with _ase_errors("ASE can't write these structures in it"):
            self._check_capacity(frames())
            self._write_structures(path, frames())
        if os.listdir(folder) != [path.name]:
            raise UnfitFormatError("it is not a single file")
        with _ase_errors("ASE can't read these structures back from it"):
            copies = ase.io.iread(path, format=self.name, parallel=False, do_not_split_by_at_sign=True)
            for atoms, copy in itertools.zip_longest(frames(), copies):
                if atoms is None or copy is None:
                    raise UnfitFormatError("it would change the number of structures")
                if lost := _difference(atoms, copy):
                    raise UnfitFormatError(f"it would not keep the {lost} of {_source(atoms)}")
        return path

    def _write_structures(self, path: Path, frames: Iterable[Atoms]) -> None:
        if self.name == "db":
            write_database(path, frames)
            return
        images: Any = map(_with_selective_dynamics, frames) if self.name == "vasp" else frames
        images = images if self.name in _TAKE_ITERATORS else list(images)
        ase.io.write(path, images, self.name, parallel=False, **_WRITER_OPTIONS.get(self.name, {}))

    def _check_capacity(self, frames: Iterable[Atoms]) -> None:
        for number, atoms in enumerate(frames):
            if number and ioformats[self.name].single:
                raise UnfitFormatError("it holds only one structure, and there are several")
            if "freshet_error" in atoms.info and not self.has_status:
                cause = str(atoms.info["freshet_error"]).rstrip(".")
                raise UnfitFormatError(f"it can't mark a structure as failed, and {_source(atoms)} fails: {cause}")


def _format_name(plain: Path) -> str | None:
    # ASE would take CONTCAR.cif for a POSCAR, so the ending comes first, unless the whole name is a format's own.
    by_name, by_ending = ase_format(plain.name), ase_format(f"name{plain.suffix.lower()}")
    is_own_name = by_name is not None and plain.name in ioformats[by_name].globs
    return by_name if is_own_name or by_ending is None else by_ending


def ase_format(file_name: str) -> str | None:
    """The format that ASE sees in this name, if it can write that as a file and read it."""
    with contextlib.suppress(UnknownFileTypeError):
        # A path that can't exist, so that ASE goes by the name alone and does not read it as a database's URL.
        name: str = filetype(os.path.join(os.devnull, file_name), read=False)
        if name in ioformats and name not in _NOT_FILES and ioformats[name].can_write and ioformats[name].can_read:
            return name
    return None


@contextlib.contextmanager
def _ase_errors(clause: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the file is checked by reading it back
            yield
    except (FreshetError, MemoryError):
        raise
    except Exception as error:  # ASE raises many kinds of exception
        if isinstance(error, OSError) and error.errno:
            raise
        raise UnfitFormatError(f"{clause} ({str(error).rstrip('.') or type(error).__name__})") from None


def _source(atoms: Atoms) -> str:
    return str(atoms.info["freshet_source"])


def _with_selective_dynamics(atoms: Atoms) -> Atoms:
    """ASE's POSCAR writer skips FixCartesian, so each becomes the FixScaled that acts alike, if there is one."""
    rows = {}
    for row in itertools.product([False, True], repeat=3):
        with contextlib.suppress(StructureError):
            fixed = fixed_coordinates([FixScaled([0], row)], atoms)
            rows[(False,) * 3 if fixed is None else tuple(fixed[0])] = row
    copy: Atoms = atoms.copy()
    copy.constraints = [
        FixScaled(each.index, rows[tuple(each.mask)])
        if isinstance(each, FixCartesian) and tuple(each.mask) in rows
        else each
        for each in copy.constraints
    ]
    return copy


def _difference(atoms: Atoms, copy: Atoms) -> str | None:
    """A format may round, turn the whole structure, and wrap atoms into a periodic cell."""
    if not np.array_equal(atoms.numbers, copy.numbers):
        return "elements or their order"
    if not np.array_equal(atoms.pbc, copy.pbc):
        return f"periodicity (pbc {' '.join('T' if flag else 'F' for flag in atoms.pbc)})"
    rotation = np.eye(3)
    if atoms.cell.rank == 3:
        left, _, right = np.linalg.svd(atoms.cell.array.T @ copy.cell.array)
        rotation = left @ right
    if not _close(atoms.cell.array @ rotation, copy.cell.array):
        return "cell"
    if np.linalg.det(rotation) < 0:
        return "left-handed cell"
    cell = copy.cell.complete()
    shifts = cell.scaled_positions(copy.positions - atoms.positions @ rotation)
    if not _close(shifts @ cell.array, (shifts.round() * atoms.pbc) @ cell.array):
        return "positions"
    # Formats name one constraint in different ways, so it is their effect that is compared.
    forces = np.random.default_rng(0).normal(size=(len(atoms), 3))
    if not np.allclose(_constrained(atoms, forces) @ rotation, _constrained(copy, forces @ rotation), atol=1e-4):
        return f"constraints ({', '.join(sorted({type(each).__name__ for each in atoms.constraints}))})"
    return None


def _close(first: NDArray[np.float64], second: NDArray[np.float64]) -> bool:
    return np.allclose(first, second, rtol=0, atol=_ROUNDING, equal_nan=True)


def _constrained(atoms: Atoms, forces: NDArray[np.float64]) -> NDArray[np.float64]:
    forces = forces.copy()
    for constraint in atoms.constraints:
        constraint.adjust_forces(atoms, forces)
    return forces
