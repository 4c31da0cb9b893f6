"""Files beside an output, whose lock says that a run is writing that output."""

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
            file = stack.enter_context(open_locked(lock, refuse_in_doubt=True))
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


def open_locked(path: Path, refuse_in_doubt: bool) -> BinaryIO:
    """For reading and appending, with no buffer. It is created if need be. Raises BlockingIOError if it is held.

    Some cluster file systems have no locks. There, `refuse_in_doubt` takes a file that exists already to be held.
    """
    while True:
        with contextlib.ExitStack() as stack:
            try:
                file, is_new = stack.enter_context(open(path, "a+b", buffering=0, opener=_create)), True
            except FileExistsError:
                file, is_new = stack.enter_context(path.open("a+b", buffering=0)), False
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise
            except OSError:
                if refuse_in_doubt and not is_new:
                    raise FreshetError(
                        f"{path} says that another run is writing this output, and the file system has no locks to "
                        "tell whether it still does. If that run has ended, delete the file."
                    ) from None
            if has_name(file, path):  # its last holder may have removed it before we had the lock
                stack.pop_all()
                return file


def has_name(file: BinaryIO, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False


def _create(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_EXCL, 0o666)
