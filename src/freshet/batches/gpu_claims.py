"""Spreads the workers of one machine over its GPUs, although they know nothing of each other."""

import fcntl
import itertools
import os
import re
import tempfile
from pathlib import Path


class GpuClaim:
    """One of `count` GPUs that has the fewest claims. It lasts as long as this object, or until the process dies."""

    def __init__(self, count: int) -> None:
        self._lock: int | None = None
        try:
            self.gpu = self._claim(count) if count > 1 else 0
        except OSError:
            self.gpu = os.getpid() % count

    def __del__(self) -> None:
        if self._lock is not None:
            os.close(self._lock)

    def _claim(self, count: int) -> int:
        folder = Path(tempfile.gettempdir(), f"freshet-gpus-{os.getuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        # Workers may see the same GPUs under different indices.
        visible = re.findall(r"[\w-]+", os.environ.get("CUDA_VISIBLE_DEVICES", ""))
        names = visible[:count] if len(visible) >= count else list(map(str, range(count)))
        places = ((gpu, folder / f"{name}.{turn}") for turn in itertools.count() for gpu, name in enumerate(names))
        return next(gpu for gpu, path in places if self._take(path))

    def _take(self, path: Path) -> bool:
        lock = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            os.close(lock)
            if isinstance(error, BlockingIOError):
                return False
            raise
        self._lock = lock
        return True
