"""The finished files of a batch. Each is written atomically, and replaces another only with --overwrite."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from ase import Atoms
from xopen import xopen

from freshet.errors import FreshetError
from freshet.io.output_formats import OutputFormat, UnfitFormatError, ase_format
from freshet.io.xyz_writer import frame_atoms


class BatchOutput:
    """Only extended XYZ holds all results, so an output in any other format has such a file beside it."""

    def __init__(self, path: Path, overwrite: bool) -> None:
        self.path = path
        self.format = OutputFormat.of(path)
        self.results = path if self.format.name == "extxyz" else _results_beside(path, self.format.compression)
        self._overwrite = overwrite

    @property
    def is_converted(self) -> bool:
        return self.results != self.path

    def paths(self) -> list[Path]:
        return [self.path, self.results] if self.is_converted else [self.path]

    def check_format(self, frames: Iterable[bytes]) -> None:
        """Refuses a format that can't hold frames like these."""
        try:
            self.format.check_format(map(frame_atoms, frames))
        except UnfitFormatError as error:
            raise FreshetError(f"{self._refusal(error)} Let --output end in .extxyz.") from None

    def write(self, frames: Callable[[], Iterable[bytes]], staging: Path) -> str | None:
        """If `results` was written but `path` can't be, returns why. `staging` is a temporary path beside them."""
        refusal = None
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(staging.unlink, missing_ok=True)
            with self._packing(staging) as file:
                file.writelines(frames())
            ready = {self.results: staging}
            if self.is_converted:
                folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix=".freshet-", dir=staging.parent))
                try:
                    ready[self.path] = self._convert(lambda: map(frame_atoms, frames()), Path(folder))
                except UnfitFormatError as error:
                    refusal = f"{self._refusal(error)} No result is lost: all are in {self.results}."
            for name, source in ready.items():
                self._publish(source, name)
        return refusal

    def _refusal(self, error: UnfitFormatError) -> str:
        return f"{self.path} can't be written in the format {self.format.name!r}, because {error}."

    def _convert(self, frames: Callable[[], Iterator[Atoms]], folder: Path) -> Path:
        plain, packed = self.format.write(frames, folder), folder / "packed"
        with plain.open("rb") as source, self._packing(packed) as target:
            shutil.copyfileobj(source, target)
        return packed

    @contextlib.contextmanager
    def _packing(self, path: Path) -> Iterator[BinaryIO]:
        with xopen(path, "wb", threads=0, format=self.format.compression) as file:
            yield file
        with path.open("rb+") as written:
            os.fsync(written.fileno())

    def _publish(self, source: Path, name: Path) -> None:
        try:
            if self._overwrite:
                source.replace(name)
            else:
                _rename_no_replace(source, name)
        except FileExistsError:
            raise FreshetError(
                f"{name} has appeared during the run. Move it away or add --overwrite, and repeat the command, which "
                "keeps the results so far."
            ) from None


def _results_beside(path: Path, compression: str | None) -> Path:
    name = f"{path.stem}.extxyz.{compression}" if compression else f"{path.name}.extxyz"
    # ASE takes every name with CONTCAR in it for a POSCAR, whatever its ending.
    return path.with_name(name if ase_format(name) == "extxyz" else name.lower())


def _rename_no_replace(source: Path, name: Path) -> None:
    """Unlike a rename, this raises FileExistsError if the name is taken."""
    try:
        os.link(source, name)
    except OSError:  # the name exists (checked next), or the file system has no hard links
        name.touch(exist_ok=False)
        source.replace(name)
