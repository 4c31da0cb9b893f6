"""Where Freshet keeps converted models, downloads and compiled kernels. Anything there may be deleted at any time."""

import os
import sys
import uuid
from collections.abc import Iterable
from pathlib import Path


def cache_root() -> Path:
    """FRESHET_CACHE, or else a folder in the user's cache."""
    if chosen := os.environ.get("FRESHET_CACHE"):
        root = chosen
    elif shared := os.environ.get("XDG_CACHE_HOME"):
        root = os.path.join(shared, "freshet")
    else:
        root = "~/Library/Caches/freshet" if sys.platform == "darwin" else "~/.cache/freshet"
    # Unlike Path.expanduser, this does not raise in a container whose user has no home.
    return Path(os.path.expanduser(root)).absolute()


def cache_folder(kind: str) -> Path:
    """The folder for one kind of file. It may not exist yet: a cache that is only read needs no write access."""
    return cache_root() / kind


def write_atomically(path: Path, content: bytes | Iterable[bytes]) -> None:
    """Write a file and its folders so that other processes see all of it or none. Raises OSError."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # tempfile would ignore the umask, and so hide a shared cache from the rest of the group.
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
            file.flush()
            os.fsync(file.fileno())  # or else a crash of the machine could leave half of it under its name
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
