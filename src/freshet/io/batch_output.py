"""The finished files of a batch. Each is written atomically, and replaces another only with --overwrite."""

import contextlib
import itertools
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from xopen import xopen

from freshet.errors import FreshetError
from freshet.io.journal import Record, Records
from freshet.io.output_formats import OutputFormat, UnfitFormatError, ase_format
from freshet.io.xyz_writer import frame_atoms


class OutputFile:
    """One file, in the format that its name asks for."""

    def __init__(self, path: Path, pick: Callable[[Record], Iterable[bytes]]) -> None:
        self.path = path
        self.format = OutputFormat.of(path)
        self.pick = pick

    def check_format(self, records: Iterable[Record], option: str) -> None:
        """Refuses a format that can't hold records like these."""
        try:
            if self.format.name not in ("extxyz", "csv"):
                self.format.check_format(map(frame_atoms, self._frames(records)))
        except UnfitFormatError as error:
            raise FreshetError(f"{self.refusal(error)} Let {option} end in .extxyz.") from None

    def refusal(self, error: UnfitFormatError) -> str:
        return f"{self.path} can't be written in the format {self.format.name!r}, because {error}."

    def write(self, records: Records, target: Path) -> None:
        """Under a temporary name. Raises UnfitFormatError."""
        with xopen(target, "wb", threads=0, format=self.format.compression) as file:
            if self.format.name == "extxyz":
                file.writelines(self._frames(records()))
            else:
                with tempfile.TemporaryDirectory(prefix=".freshet-", dir=target.parent) as folder:
                    plain = self.format.write(lambda: map(frame_atoms, self._frames(records())), Path(folder))
                    with plain.open("rb") as source:
                        shutil.copyfileobj(source, file)
        with target.open("rb+") as written:
            os.fsync(written.fileno())

    def _frames(self, records: Iterable[Record]) -> Iterator[bytes]:
        return itertools.chain.from_iterable(map(self.pick, records))


class BatchOutput:
    """Only extended XYZ holds all results, so an output in any other format has such a file beside it.

    With `whole_paths`, the structures in these two are those of each record's path, if it has one.
    """

    def __init__(
        self,
        path: Path,
        overwrite: bool,
        table: Path | None = None,
        trajectory: Path | None = None,
        whole_paths: bool = False,
    ) -> None:
        self.path = path
        self.format = OutputFormat.of(path)
        self.results = path if self.format.name == "extxyz" else _results_beside(path, self.format.compression)
        self._overwrite = overwrite
        pick = _path_or_result if whole_paths else _result
        self._files = [OutputFile(self.results, pick)]
        if self.is_converted:
            self._files.append(OutputFile(path, _result if self.format.name == "csv" else pick))
        self.extras = [extra for extra in (table, trajectory) if extra is not None]
        if table is not None:
            self._files.append(_extra("--table", table, _result, {"csv": ".csv", "db": ".db"}))
        if trajectory is not None:
            self._files.append(_extra("--trajectory", trajectory, _path, {"extxyz": ".extxyz", "traj": ".traj"}))
        if len({each.resolve() for each in self.paths()}) < len(self._files):
            raise FreshetError(f"Two of the outputs {', '.join(map(str, self.paths()))} are one file. Rename one.")

    @property
    def is_converted(self) -> bool:
        return self.results != self.path

    def paths(self) -> list[Path]:
        return [self.path, *([self.results] if self.is_converted else []), *self.extras]

    def check_format(self, records: Records) -> None:
        for file in self._files:
            file.check_format(records(), "its name" if file.path in self.extras else "--output")

    def write(self, records: Records, staging: Path) -> str | None:
        """If `results` was written but another file can't be, returns why. `staging` is a temporary path beside it."""
        refusals = []
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(staging.unlink, missing_ok=True)
            self._files[0].write(records, staging)
            ready = {self.results: staging}
            for file in self._files[1:]:
                file.path.parent.mkdir(parents=True, exist_ok=True)
                folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix=".freshet-", dir=file.path.parent))
                try:
                    file.write(records, Path(folder, "ready"))
                    ready[file.path] = Path(folder, "ready")
                except UnfitFormatError as error:
                    if file.pick is _path:  # which only the journal has, so it must stay
                        raise FreshetError(f"{file.refusal(error)} Repeat the command with an .extxyz file.") from None
                    refusals.append(file.refusal(error))
            for name, source in ready.items():
                self._publish(source, name)
        return f"{' '.join(refusals)} No result is lost: all are in {self.results}." if refusals else None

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


def _result(record: Record) -> Iterable[bytes]:
    return [record.frame]


def _path(record: Record) -> Iterable[bytes]:
    return record.path


def _path_or_result(record: Record) -> Iterable[bytes]:
    return record.path or [record.frame]


def _extra(option: str, path: Path, pick: Callable[[Record], Iterable[bytes]], endings: dict[str, str]) -> OutputFile:
    with contextlib.suppress(FreshetError):
        if (file := OutputFile(path, pick)).format.name in endings:
            return file
    raise FreshetError(f"{option} needs a file that ends in {' or '.join(endings.values())}, not {path}.")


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
