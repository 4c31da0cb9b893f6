"""An output file that can be truncated to an earlier length, to discard a half-written end."""

import contextlib
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple


class Mark(NamedTuple):
    """A length of the file. The checksum of the `tail` bytes before it identifies the file."""

    size: int = 0
    tail: int = 0
    crc32: int = 0


class GrowingFile:
    """Nothing is buffered, so a failed write raises OSError at once, and closing writes nothing."""

    def __init__(self, path: Path, stay_open: bool) -> None:
        self.path = path
        self.mark = Mark()
        self._descriptor = self._open() if stay_open else None

    def is_empty(self) -> bool:
        with self._opened() as descriptor:
            return os.fstat(descriptor).st_size == 0

    def reaches(self, mark: Mark) -> bool:
        with self._opened() as descriptor, open(descriptor, "rb", closefd=False) as file:
            file.seek(mark.size - mark.tail)
            tail = file.read(mark.tail)
        return len(tail) == mark.tail and zlib.crc32(tail) == mark.crc32

    def append(self, content: bytes) -> None:
        self.patch(self.mark.size, content)
        self.mark = Mark(self.mark.size + len(content), len(content), zlib.crc32(content))

    def patch(self, offset: int, content: bytes) -> None:
        with self._opened() as descriptor:
            written = 0
            while written < len(content):
                written += os.pwrite(descriptor, content[written:], offset + written)

    def rewind(self, mark: Mark) -> None:
        with self._opened() as descriptor:
            os.ftruncate(descriptor, mark.size)
        self.mark = mark

    def sync(self) -> None:
        with self._opened() as descriptor:
            os.fsync(descriptor)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)

    def _open(self) -> int:
        return os.open(self.path, os.O_RDWR | os.O_CREAT, 0o666)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[int]:
        if self._descriptor is not None:
            yield self._descriptor
            return
        descriptor = self._open()
        try:
            yield descriptor
        finally:
            os.close(descriptor)
