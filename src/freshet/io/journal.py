"""The results of an unfinished run. Later releases must read this format: see docs/internals/stored-files.md."""

import contextlib
import io
import itertools
import json
import os
import re
import sys
import time
import zlib
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from freshet.cache import write_atomically
from freshet.errors import FreshetError
from freshet.io.lock_file import has_name, open_locked

_FORMAT, _VERSION = "freshet-run", 1
_MARK = re.compile(rb"freshet_record=([0-9]{1,12}):([a-z]+):([0-9a-f]{8})(?::([0-9]{1,12}))? ")
_SYNC_SECONDS = 30.0  # the most that a crash of the whole machine can cost
_MISSING = -1
_READ_AT_ONCE = 1 << 18  # bytes
_OTHER = {
    "input": "other input files",
    "beside": "another CONTCAR, POSCAR, POTCAR or OUTCAR beside an input",
    "model": "another model",
}


class Record(NamedTuple):
    label: int
    status: str
    frame: bytes  # as it will appear in the output
    path: tuple[bytes, ...] = ()  # more frames: the steps of a relaxation, or the images of a band

    def checksum(self) -> int:
        checksum = zlib.crc32(self.frame, zlib.crc32(f"{self.label}:{self.status}:".encode()))
        for frame in self.path:
            checksum = zlib.crc32(frame, checksum)
        return checksum


Records = Callable[[], Iterable[Record]]  # may be called for several passes


def journal_paths(output: Path) -> tuple[Path, Path, Path]:
    """The records, the description of the run, and the output while it is being put in order."""
    return Path(f"{output}.partial"), Path(f"{output}.partial.json"), Path(f"{output}.partial.sorted")


def is_from_first_release(run: dict[str, Any]) -> bool:
    return "types" not in run


class Journal:
    """Frames are appended as they come, and each carries a checksum, so a write may be cut off anywhere."""

    def __init__(self, output: Path) -> None:
        self._output = output
        self.path, self._description, self._sorted = journal_paths(output)
        self._offsets, self._sizes = array("q"), array("q")  # by label
        self._end = 0
        self.count = 0  # of labels that have a record
        self._synced = time.monotonic()
        self._run: dict[str, Any] = {}
        with self._writing():
            output.parent.mkdir(parents=True, exist_ok=True)
            try:
                # The lock reserves the output's name until this process ends. With no locks, `append` keeps watch.
                self._file = open_locked(self.path, refuse_in_doubt=False)
            except BlockingIOError:
                raise self._taken() from None

    def __contains__(self, label: object) -> bool:
        return isinstance(label, int) and label < len(self._offsets) and self._offsets[label] != _MISSING

    def earlier_attempt(self, run: dict[str, Any]) -> dict[str, Any] | None:
        """The whole stored description, if there are records and it agrees with all that `run` says."""
        if not os.fstat(self._file.fileno()).st_size or self._why_not_resumable(run):
            return None
        return dict(json.loads(self._description.read_bytes()))

    def start(
        self,
        run: dict[str, Any],
        overwrite: bool,
        is_still_valid: Callable[[Record], bool],
        is_intact: Callable[[Record], bool] = lambda _: True,
        notes: dict[str, Any] | None = None,
    ) -> Iterator[Record]:
        """Yield what an earlier attempt at the same run has left. Exhaust this before appending.

        A record is kept only if `is_intact` accepts it; and if the first release wrote it, `is_still_valid` too.
        A new run stores `notes` beside its description. They are never compared.
        """
        self._run = run
        obstacle = self._why_not_resumable(run)
        if obstacle and self.path.stat().st_size and not overwrite:
            raise FreshetError(
                f"{self.path} can't be resumed, because {obstacle}. Repeat the first command exactly, choose another "
                "--output, or add --overwrite to start again."
            )
        stored: dict[str, Any] = {"format": _FORMAT, "version": _VERSION, "run": run, **(notes or {})}
        if not obstacle:
            stored = json.loads(self._description.read_bytes())
        doubtful = stored.get("first_release_bytes", sys.maxsize) if is_from_first_release(stored["run"]) else 0
        with self._reading() as file:
            while not obstacle and (record := _read_record(file)) is not None:
                if not is_intact(record) or (self._end < doubtful and not is_still_valid(record)):
                    self._end = file.tell()
                    continue
                if record.label not in self:
                    yield record
                self._note(record.label, file.tell())
        with self._writing():
            self._file.truncate(self._end)
            if doubtful > self._end:
                stored["first_release_bytes"] = self._end  # or each attempt would compute the same records again
            if obstacle or doubtful > self._end:
                # In this order, a crash can't leave old records with a new description.
                os.fsync(self._file.fileno())
                write_atomically(self._description, json.dumps(stored).encode())

    def append(self, records: Sequence[Record]) -> None:
        """In one write. If that is cut off, the records that are whole still count."""
        parts = list(map(_marked, records))
        content, written = memoryview(b"".join(parts)), 0
        with self._writing():
            # On a file system with no locks, this detects a second run.
            if os.fstat(self._file.fileno()).st_size != self._end or (
                not self._end and self._why_not_resumable(self._run)
            ):
                raise self._taken()
            try:
                while written < len(content):
                    written += self._file.write(content[written:])
            finally:
                end = self._end + written
                for record, part in zip(records, parts, strict=True):
                    if self._end + len(part) > end:
                        break
                    self._note(record.label, self._end + len(part))
            if time.monotonic() - self._synced > _SYNC_SECONDS:
                os.fsync(self._file.fileno())
                self._synced = time.monotonic()

    def finish(self, write: Callable[[Records, Path], str | None]) -> str | None:
        """Calls `write` with the records and a temporary path, removes the journal, and returns what `write` did."""
        with self._writing():
            refusal = write(self._records, self._sorted)
        self._remove()
        return refusal

    def close(self) -> None:
        """A journal with no results is removed."""
        with self._file, contextlib.suppress(OSError):
            if not os.fstat(self._file.fileno()).st_size:
                self._remove()

    def _taken(self) -> FreshetError:
        return FreshetError(f"Another run is writing {self._output}. Stop it, or choose another --output.")

    def _remove(self) -> None:
        if has_name(self._file, self.path):
            # The journal goes last, because the next run may start as soon as it is gone.
            self._description.unlink(missing_ok=True)
            self.path.unlink()

    def _records(self) -> Iterator[Record]:
        """In input order."""
        label = 0
        for offset, sizes in self._runs():
            # With pread, two passes don't share a file position.
            content = b"" if offset == _MISSING else self._bytes_at(offset, sum(sizes))
            for start, end in itertools.pairwise(itertools.accumulate(sizes, initial=0)):
                record = _whole_record(content[start:end])
                if record is None or record.label != label:
                    raise FreshetError(
                        f"{self.path} was changed or damaged during the run. Repeat the command to repair it."
                    )
                yield record
                label += 1

    def _runs(self) -> Iterator[tuple[int, list[int]]]:
        """The offset and the sizes of records that follow each other both in the input and in the file."""
        start = end = 0
        sizes: list[int] = []
        for offset, size in zip(self._offsets, self._sizes, strict=True):
            if offset != end or end - start > _READ_AT_ONCE:
                yield start, sizes
                start, sizes = offset, []
            sizes.append(size)
            end = offset + size
        yield start, sizes

    def _bytes_at(self, offset: int, size: int) -> bytes:
        content = b""
        while len(content) < size and (
            more := os.pread(self._file.fileno(), size - len(content), offset + len(content))
        ):
            content += more
        return content

    def _note(self, label: int, end: int) -> None:
        if (gap := label + 1 - len(self._offsets)) > 0:
            self._offsets.extend([_MISSING] * gap)
            self._sizes.extend([0] * gap)
        self.count += self._offsets[label] == _MISSING
        self._offsets[label], self._sizes[label], self._end = self._end, end - self._end, end

    def _why_not_resumable(self, run: dict[str, Any]) -> str | None:
        try:
            stored = json.loads(self._description.read_bytes())
            kind, version = stored["format"], stored["version"]
            if (kind, version) != (_FORMAT, _VERSION):
                return "a later release of Freshet wrote it, so upgrade first"
            earlier = dict(stored["run"])
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return f"its description {self._description} is missing or damaged"
        earlier.setdefault("beside", run.get("beside"))  # the first release did not record it
        differences = [
            _OTHER.get(name, f"{name} {old}")
            for name, new in run.items()
            if (old := json.dumps(earlier.get(name))) != json.dumps(new)
        ]
        return f"it was started with {' and '.join(differences)}" if differences else None

    def _reading(self) -> BinaryIO:
        # Through the locked handle, which stays valid whatever becomes of the name.
        self._file.seek(0)
        return open(self._file.fileno(), "rb", closefd=False)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise FreshetError(
                f"{self._output} can't be written: {error.strerror or error}. Put that right and repeat the command, "
                "which keeps the results so far."
            ) from None


def _marked(record: Record) -> bytes:
    more = f":{len(record.path)}" if record.path else ""
    mark = f"\nfreshet_record={record.label}:{record.status}:{record.checksum():08x}{more} ".encode()
    return b"".join([record.frame.replace(b"\n", mark, 1), *record.path])


def _whole_record(content: bytes) -> Record | None:
    """As `_read_record`, but the record's size is known, so the lines of a single frame need no counting."""
    comment = content.find(b"\n") + 1
    mark = _MARK.match(content, comment)
    if mark is None or mark[4]:
        return _read_record(io.BytesIO(content))
    record = Record(int(mark[1]), mark[2].decode(), content[:comment] + content[mark.end() :])
    return record if record.checksum() == int(mark[3], 16) else None


def _read_record(file: BinaryIO) -> Record | None:
    """None at the end, or where a record is cut off or damaged."""
    count, comment = file.readline(), file.readline()
    mark = _MARK.match(comment)
    if mark is None or not count.rstrip().isdigit():
        return None
    frames = [_with_rows(count, comment[mark.end() :], file)]
    for _ in range(int(mark[4] or 0)):
        if not (count := file.readline()).rstrip().isdigit():
            return None
        frames.append(_with_rows(count, file.readline(), file))
    record = Record(int(mark[1]), mark[2].decode(), frames[0], tuple(frames[1:]))
    return record if record.checksum() == int(mark[3], 16) else None


def _with_rows(count: bytes, comment: bytes, file: BinaryIO) -> bytes:
    return b"".join([count, comment, *itertools.islice(file, min(int(count), sys.maxsize))])
