"""A file beside an output, whose lock says that a run is writing that output."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from freshet.errors import FreshetError


@contextlib.contextmanager
def claiming(path: Path, note: bytes = b"") -> Iterator[None]:
    """Inside, no other process or thread can claim `path`. They can read the note with `note_of_claim`."""
    lock = _lock_of(path)
    with contextlib.ExitStack() as stack:
        try:
            lock.parent.mkdir(parents=True, exist_ok=True)
            while (file := _locked(lock)) is None:
                pass
            stack.enter_context(file)
            stack.callback(lock.unlink, missing_ok=True)  # while it is still locked
            file.truncate(0)
            file.write(note)
        except BlockingIOError:
            raise FreshetError(f"Another run is writing {path}. Stop it, or choose another output.") from None
        except OSError as error:
            raise FreshetError(
                f"{error.filename or lock} can't be written: {error.strerror}. Put that right, and try again."
            ) from None
        yield


def note_of_claim(path: Path) -> bytes:
    """Empty if no run has claimed `path`."""
    try:
        file = _lock_of(path).open("rb")
    except FileNotFoundError:
        return b""
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError:
            return file.read()
    return b""


def _lock_of(path: Path) -> Path:
    # An output can't hold a lock itself, because it may be replaced.
    return Path(f"{path}.lock")


def _locked(lock: Path) -> BinaryIO | None:
    """None if its last holder removed the file meanwhile. Raises BlockingIOError if it is held."""
    with contextlib.ExitStack() as stack:
        try:
            file, is_new = stack.enter_context(lock.open("xb", buffering=0)), True
        except FileExistsError:
            file, is_new = stack.enter_context(lock.open("ab", buffering=0)), False
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise
        except OSError:  # some cluster file systems have no locks, so there whoever created the file holds it
            if not is_new:
                raise FreshetError(
                    f"{lock} says that another run is writing this output, and the file system has no locks to tell "
                    "whether it still does. If that run has ended, delete the file."
                ) from None
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(file.fileno()), lock.stat()):
                stack.pop_all()
                return file
    return None
