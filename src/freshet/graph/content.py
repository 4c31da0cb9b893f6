"""The bytes of a model's file. UMA's take gigabytes, so a large file is read a part at a time."""

import os
import tempfile
import weakref
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from freshet.errors import ModelError

MOST_BYTES_IN_MEMORY = 256 << 20
_BLOCK, _PIECE = 64 << 10, 4 << 20


class LargeFile:
    """An open file that is sliced like bytes. It may be deleted or replaced meanwhile.

    Each block must match its first reading, so a file that is overwritten raises ModelError.
    """

    def __init__(self, file: IO[bytes], name: str) -> None:
        self.descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self.descriptor).atexit = False
        self._name, self._size = name, os.fstat(self.descriptor).st_size
        self._checksums: dict[int, int] = {}
        # It has a .freshet file's checksum. So if it reads the same after the core's loading, the core has this file.
        self._block(0)

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, span: slice) -> bytes:
        start, stop, _ = span.indices(self._size)
        firsts = range(start - start % _BLOCK, stop, _BLOCK)
        return b"".join(self._block(first)[max(start - first, 0) : stop - first] for first in firsts)

    def _block(self, first: int) -> bytes:
        try:
            block = os.pread(self.descriptor, _BLOCK, first)
        except OSError as error:
            raise ModelError(f"The model {self._name} can't be read: {error.strerror}.") from None
        checksum = zlib.crc32(block)
        if len(block) != min(_BLOCK, self._size - first) or self._checksums.setdefault(first, checksum) != checksum:
            raise ModelError(f"{self._name} has been overwritten since it was loaded. Load it again.")
        return block

    def __reduce__(self) -> tuple[object, ...]:
        # A copy must not depend on the file, which may have changed or be on another machine.
        return bytes, (self[:],)


Content = bytes | LargeFile


def content_of(file: IO[bytes], name: str) -> Content:
    return LargeFile(file, name) if os.fstat(file.fileno()).st_size > MOST_BYTES_IN_MEMORY else file.read()


def pieces_of(content: Content, start: int = 0) -> Iterator[bytes]:
    return (content[first : first + _PIECE] for first in range(start, len(content), _PIECE))


def joined(make_pieces: Callable[[], Iterator[bytes]]) -> Content:
    """In a temporary file if they are large, and there is room for one."""
    pieces, held, size = make_pieces(), [], 0
    for piece in pieces:
        held.append(piece)
        if (size := size + len(piece)) > MOST_BYTES_IN_MEMORY:
            break
    else:
        return b"".join(held)
    try:
        with tempfile.TemporaryFile() as file:
            file.writelines(held)
            held.clear()
            file.writelines(pieces)
            file.flush()
            return LargeFile(file, "The model's temporary file")
    except OSError:
        return b"".join(make_pieces())


class Deferred:
    """An array that is read from its file whenever it is needed."""

    def __init__(self, shape: tuple[int, ...], read: Callable[[], NDArray[Any]]) -> None:
        self.shape, self.read = shape, read

    def view(self, select: Callable[[NDArray[Any]], NDArray[Any]]) -> "Deferred":
        """`select` slices or transposes."""
        return Deferred(select(np.broadcast_to(0, self.shape)).shape, lambda: select(self.read()))

    def __setstate__(self, state: Any) -> None:
        raise ValueError("a tensor has no state")  # which a crafted pickle could give it

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.read(), dtype) if copy else np.asarray(self.read(), dtype)
