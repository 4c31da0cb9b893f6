"""Two ways to tell whether a file has changed: its metadata, which is quick, and its content, which is sure."""

import hashlib
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

# In seconds: the resolution of timestamps, on file systems with and without fractions of a second.
_FINE_TICK, COARSE_TICK = 0.02, 2.0


class Stamp(NamedTuple):
    """Metadata that changes with any write, and that no program can set back. Writes within a tick may share one."""

    device: int
    inode: int
    size: int
    modified: int
    changed: int

    @classmethod
    def of(cls, path: Path) -> "Stamp | None":
        try:
            status = path.stat()
        except OSError:
            return None
        return cls(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    @property
    def tick(self) -> float:
        return _FINE_TICK if self.changed % 10**9 else COARSE_TICK

    def age(self) -> float:
        """In seconds. It is negative if the file server's clock is ahead."""
        return time.time() - self.changed / 1e9


def digest_of(pieces: Iterable[bytes]) -> bytes:
    """Their SHA-256."""
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.digest()


def file_digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return digest_of(iter(lambda: file.read(1 << 20), b""))
