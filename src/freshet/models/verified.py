"""Remembers the model files on which `freshet verify` has passed. One with code of its own runs only after that."""

import hashlib
import shlex
from pathlib import Path

from freshet.cache import cache_folder, write_atomically
from freshet.errors import FreshetError, ModelError
from freshet.models.named_models.catalogue import MODELS


def require_verified(name: str, digest: bytes, head: str | None, own_code: str) -> None:
    # The makers' own foundation models may have been packaged between two releases.
    if _record(digest, head).exists() or any(model.sha256 == digest.hex() for model in MODELS.values()):
        return
    command = shlex.join(["freshet", "verify", name, *(["--head", head] if head else [])])
    raise ModelError(
        f"{name} carries source code that differs from every release that Freshet knows ({own_code}), so it may "
        f"compute something else than Freshet would. If you trust the file, run `{command} --python ENVIRONMENT` once, "
        "with an environment that has nequip. When that has passed, the file loads."
    )


def record_verdict(digest: bytes, head: str | None, passed: bool) -> None:
    record = _record(digest, head)
    try:
        if passed:
            write_atomically(record, b"")
        else:
            record.unlink(missing_ok=True)
    except OSError as error:
        raise FreshetError(
            f"The result can't be kept in {record.parent} ({error.strerror}). Set FRESHET_CACHE to a folder that you "
            "can write to, and verify again."
        ) from None


def _record(digest: bytes, head: str | None) -> Path:
    return cache_folder("verified") / hashlib.sha256(digest + ascii(head).encode()).hexdigest()
