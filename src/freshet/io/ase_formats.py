"""Gives ASE's readers their files decompressed and decoded. Temporary files never outlive a call."""

import contextlib
import functools
import io
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import ase.io
from ase import Atoms
from ase.io.formats import ioformats

from freshet.io.text_files import NamedText, open_bytes, open_text, plain_name, tidy_lines
from freshet.structures.copies import full_copy

Reader = Callable[[], Atoms]

_BINARY_BY_NAME = ("db", "gpw", "netcdftrajectory", "abinit-gsr")
_TAKES_A_STREAM = ("aims-output",)  # though ASE's table says that it needs a name
_DATABASE_PAGE = 1000  # rows
_SMALL = 1 << 20  # bytes. Larger files of many frames come from programs, and need no tidying.


def ase_readers(path: Path, kind: str, only_last: bool) -> Iterator[Reader]:
    form = ioformats[kind]
    frames = slice(-1, None) if only_last else slice(None)
    if kind in _BINARY_BY_NAME and not _is_compressed(path):
        yield from _readers_by_name(path.absolute(), kind, frames)
    elif not form.acceptsfd and kind not in _TAKES_A_STREAM:
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, plain_name(path))
            with copy.open("wb") as file, open_bytes(path) if kind in _BINARY_BY_NAME else _tidy_bytes(path) as content:
                shutil.copyfileobj(content, file)
            readers = list(_readers_by_name(copy, kind, frames))
        yield from readers
    else:
        with _stream(path, kind) as stream:
            for found in form.read(stream) if form.single else form.read(stream, frames):
                yield constant_reader(found["atoms"] if isinstance(found, dict) else found)


def constant_reader(atoms: object) -> Reader:
    """It gives a copy. A batch changes what it is given, and ASE's readers may build on their last frame."""
    assert isinstance(atoms, Atoms)

    def read() -> Atoms:
        copy = full_copy(atoms)
        copy.calc = atoms.calc
        return copy

    return read


@contextlib.contextmanager
def _stream(path: Path, kind: str) -> Iterator[Any]:
    form = ioformats[kind]
    if form.isbinary and _is_compressed(path):
        # These readers need a real file. It is anonymous, so it is removed even after kill -9.
        with open_bytes(path) as content, tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(content, copy)
            copy.seek(0)
            yield copy
    elif form.isbinary:
        with path.open("rb") as file:
            yield file
    elif form.single or path.stat().st_size < _SMALL:
        with NamedText(_tidy_bytes(path), "utf-8") as text:
            text.name = str(path.absolute())
            yield text
    else:
        with open_text(path) as text:
            yield text


def _tidy_bytes(path: Path) -> io.BytesIO:
    content = io.BytesIO()
    content.writelines(f"{line}\n".encode() for line in tidy_lines(path))
    content.seek(0)
    return content


def _is_compressed(path: Path) -> bool:
    with path.open("rb") as file, open_bytes(path) as content:
        return file.read(16) != content.read(16)


def _readers_by_name(path: Path, kind: str, frames: slice) -> Iterator[Reader]:
    if kind != "db":
        yield from map(constant_reader, ase.io.iread(path, frames, kind, parallel=False, do_not_split_by_at_sign=True))
        return
    from ase.db import connect  # slow to import

    # ASE's reader would hold all rows at once, and drop their keys.
    database = connect(path, serial=True)
    rows = range(database.count())[frames]
    for offset in rows[::_DATABASE_PAGE]:
        for row in database.select(offset=offset, limit=_DATABASE_PAGE):
            yield functools.partial(_row_atoms, row)


def _row_atoms(row: Any) -> Atoms:
    atoms: Atoms = row.toatoms()
    atoms.info |= {**row.data, **row.key_value_pairs}
    return atoms
