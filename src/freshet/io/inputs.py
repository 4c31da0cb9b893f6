"""The files and folders that `freshet relax` and `freshet eval` read, as one numbered sequence of structures."""

import contextlib
import functools
import hashlib
import itertools
import os
import re
import time
import warnings
from collections.abc import Container, Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ase import Atoms
from ase.io.trajectory import TrajectoryReader

from freshet.errors import FreshetError, StructureError
from freshet.file_stamps import Stamp, file_digest
from freshet.io.structure_files import Reader, UnknownFormatError, file_format, structures_in
from freshet.io.vasp_reader import files_beside
from freshet.io.xyz_reader import count_frames

_Structure = Atoms | StructureError | None

_NAMED_AT_MOST = 3
_GROUP_ATOMS = 1000
_REMEDY = "Put it back as it was and repeat the command, or add --overwrite to start again."


class _File(NamedTuple):
    name: str
    structures: int  # as far as is known without reading them
    digest: bytes
    stamp: Stamp | None  # from before the digest was taken
    kind: str  # ASE's name for its format, if that could be found
    beside: dict[Path, bytes]  # the digests of the files that its reader looks into as well


class Inputs:
    """The constructor reads every file once, to count its structures and to hash it.

    If a file changes after that, no more of its structures are returned.
    """

    def __init__(self, names: Sequence[str], ignored: Iterable[Path]) -> None:
        self._files: list[_File] = []
        self.expected = 0  # structures; it grows when a file turns out to hold more
        self._sources: dict[int, str] = {}
        ignored = {path.resolve() for path in ignored}
        for path in map(Path, map(os.path.expanduser, names)):
            if path.is_dir():
                self._add_folder(path, ignored)
            elif path.is_file():
                self._add(path)
            elif path.exists():
                raise FreshetError(f"{path} is a pipe or a device, which can't be read twice. Save it as a file.")
            else:
                raise FreshetError(f"There is no file or folder {path}.")

    def names(self) -> Iterator[str]:
        return (file.name for file in self._files)

    def formats(self) -> dict[str, str]:
        """ASE's name for the format of each file."""
        return {file.name: file.kind for file in self._files}

    def fingerprint(self) -> str:
        """A hash of the names, order and content of the files."""
        digest = hashlib.sha256()
        for file in self._files:
            digest.update(os.fsencode(file.name) + b"\0" + file.digest)
        return digest.hexdigest()

    def fingerprint_beside(self) -> str:
        """The same for the files that readers take from beside their inputs, such as an OUTCAR's CONTCAR."""
        parts = (os.fsencode(path) + b"\0" + digest for file in self._files for path, digest in file.beside.items())
        return hashlib.sha256(b"".join(parts)).hexdigest()

    def structures(self, skipped: Container[int]) -> Generator[tuple[int, Atoms | StructureError], None, None]:
        """Numbers the structures. Unreadable ones count too, so the numbers are the same in a resumed run."""
        label = 0
        for file in self._files:
            for frame, structure in enumerate(_structures(file, label, skipped)):
                self.expected += frame >= file.structures
                if structure is not None:
                    self._sources[label] = f"{file.name}@{frame}"
                    yield label, structure
                label += 1

    def preview(self) -> Generator[tuple[str, Atoms | StructureError], None, None]:
        """All structures, each with its source."""
        for file in self._files:
            for frame, structure in enumerate(_structures(file, 0, ())):
                assert structure is not None
                yield f"{file.name}@{frame}", structure

    def take_source(self, label: int) -> str:
        """Where a structure came from, as ASE writes it: FILE@FRAME. It is removed from the table."""
        return self._sources.pop(label)

    def _add_folder(self, folder: Path, ignored: set[Path]) -> None:
        before, unknown = len(self._files), []
        ignored_names = {path.name for path in ignored}
        for path in _files_below(folder, set()):
            if path.name not in ignored_names or path.resolve() not in ignored:
                try:
                    self._add(path)
                except UnknownFormatError:
                    unknown.append(str(path))
        if unknown:
            names = ", ".join(unknown[:_NAMED_AT_MOST]) + ", ..." * (len(unknown) > _NAMED_AT_MOST)
            warnings.warn(f"Files of no known format are left out ({len(unknown)}): {names}", stacklevel=1)
        if len(self._files) == before:
            raise FreshetError(f"The folder {folder} holds no structure files.")

    def _add(self, path: Path) -> None:
        count = 1
        try:
            kind = file_format(path)
        except UnknownFormatError:
            raise
        except StructureError:  # it is reported when the file is read
            kind = ""
        with contextlib.suppress(Exception):  # as above; the count is only for showing progress
            count = max(1, _count(path, kind))
        stamp = _stable_stamp(path)
        self._files.append(_File(str(path), count, _digest_or_zeros(path), stamp, kind, _digests_beside(path, kind)))
        self.expected += count


def _digest_or_zeros(path: Path) -> bytes:
    try:
        return file_digest(path)
    except OSError:
        return bytes(32)


def _digests_beside(path: Path, kind: str) -> dict[Path, bytes]:
    return {other: _digest_or_zeros(other) for other in files_beside(path, kind)}


def _files_below(folder: Path, visited: set[Path]) -> Iterator[Path]:
    visited.add(folder.resolve())
    for name in sorted(os.listdir(folder), key=_by_number):
        path = folder / name
        if name.startswith("."):
            continue
        if path.is_dir():
            yield from () if path.resolve() in visited else _files_below(path, visited)
        elif path.is_file() or not path.exists():  # a broken link is a structure that fails
            yield path


def _by_number(name: str) -> tuple[list[str | int], str]:
    """Puts 2.cif before 10.cif."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split("([0-9]+)", name))], name


def _count(path: Path, kind: str) -> int:
    """The number of structures in a file, or 1 if counting would take as long as reading them."""
    if kind == "extxyz":
        return count_frames(path)
    if kind == "traj":
        with TrajectoryReader(str(path)) as trajectory:
            return len(trajectory)
    if kind == "db":
        from ase.db import connect  # slow to import

        return int(connect(path.absolute(), serial=True).count())
    return 1


def _stable_stamp(path: Path) -> Stamp | None:
    """Waits for the clock to pass the file's timestamp, since two writes in one tick get the same one."""
    if (stamp := Stamp.of(path)) and 0 <= (age := stamp.age()) < stamp.tick:
        time.sleep(stamp.tick - age)
    return stamp


def _structures(file: _File, first_label: int, skipped: Container[int]) -> Iterator[_Structure]:
    """None for those that are skipped. Each is given out only if the file is still untouched after it was read."""
    path, stamp, given = Path(file.name), file.stamp, 0
    while True:
        readers = enumerate(itertools.islice(_readers(file), given, None), first_label + given)
        for group in _groups(None if label in skipped else _attempt(read) for label, read in readers):
            if Stamp.of(path) != stamp:
                break
            if not given:  # the reader has now looked into them
                _check_beside(file)
            yield from group
            given += len(group)
        else:
            if Stamp.of(path) == stamp:
                return
        # It may have been only touched, or saved again as it was. Even so, what was read meanwhile is not trusted.
        stamp = _stable_stamp(path)
        _check_content(file)


def _groups(structures: Iterator[_Structure]) -> Iterator[list[_Structure]]:
    """Small structures share one look at the file's stamp, which is slow on a network's file system."""
    group, atoms = [], 0
    for structure in structures:
        group.append(structure)
        atoms += len(structure) if isinstance(structure, Atoms) else 1
        if atoms >= _GROUP_ATOMS:
            yield group
            group, atoms = [], 0
    if group:
        yield group


def _check_content(file: _File) -> None:
    if _digest_or_zeros(Path(file.name)) != file.digest:
        raise FreshetError(f"{file.name} was changed or removed during the run. {_REMEDY}")


def _check_beside(file: _File) -> None:
    now = _digests_beside(Path(file.name), file.kind)
    for path in file.beside | now:
        if now.get(path) != file.beside.get(path):
            raise FreshetError(
                f"{path}, which is read with {file.name}, was added, changed or removed during the run. {_REMEDY}"
            )


def _readers(file: _File) -> Iterator[Reader]:
    path, started = Path(file.name), False
    try:
        for read in structures_in(path):
            started = True
            yield read
    except StructureError as error:
        # A transient error must not get a number, or a resumed run would number the later structures differently.
        _check_content(file)
        yield functools.partial(_fail, str(error) + " The rest of the file was not read." * started)


def _fail(message: str) -> Atoms:
    raise StructureError(message)


def _attempt(read: Reader) -> Atoms | StructureError:
    try:
        return read()
    except StructureError as error:
        return error
