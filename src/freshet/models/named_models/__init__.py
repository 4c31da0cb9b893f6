"""Published models by name: from Freshet's cache, from the upstream package's, or else from their publisher."""

import contextlib
import difflib
import fcntl
import hashlib
import sys
from collections.abc import Iterator
from pathlib import Path

from freshet.cache import cache_folder, write_atomically
from freshet.errors import ModelError
from freshet.models.named_models.architecture import architecture_of
from freshet.models.named_models.catalogue import ALIASES, MODELS, NamedModel
from freshet.models.named_models.errors import DownloadError
from freshet.models.named_models.hub import HubFile
from freshet.models.named_models.sources import Source


def find(text: str) -> NamedModel | None:
    name = text.lower().replace("sevennet-", "7net-", 1)
    return MODELS.get(ALIASES.get(name, name))


def is_name(text: str) -> bool:
    return find(text) is not None


def hint(text: str) -> str:
    """For an error about a text that is not a name."""
    lower = text.lower()
    close = [name for name in MODELS if lower and lower in name] or difflib.get_close_matches(lower, MODELS)
    similar = f" Similar names: {', '.join(close)}." if close else ""
    return f"Give the path of a model file, or a name such as 7net-0, which `freshet models` lists.{similar}"


def fetch(name: str) -> Path:
    """The model's file, downloaded first if no cache has a valid copy."""
    model = find(name)
    if model is None:
        raise ModelError(f"No model is called {name!r}. {hint(name)}")
    if path := local_copy(model):
        return path
    path = cache_path(model)
    try:
        if isinstance(model.source, HubFile):
            _announce(model)
            return model.source.download()
        with _download_lock(path.parent):
            if not _is_valid(path, model):
                _download(model, model.source)
    except DownloadError as error:
        raise ModelError(
            f"Can't download {name}: {error}\nTo use a file instead, {model.source.manual_steps}."
        ) from error
    except OSError as error:
        raise ModelError(
            f"Can't store {name} in {path.parent} ({error}). Set FRESHET_CACHE to a writable folder with room."
        ) from error
    return path


def local_copy(model: NamedModel) -> Path | None:
    """A copy that passes its check, in Freshet's cache or in upstream's, which is never written to."""
    if isinstance(model.source, HubFile):
        return next(model.source.upstream_copies(), None)
    return next((path for path in _candidate_paths(model) if _is_valid(path, model)), None)


def cache_path(model: NamedModel) -> Path:
    prefix = f"{model.sha256[:16]}-" if model.sha256 else ""
    return cache_folder("downloads") / f"{prefix}{model.source.file_name}"


def _candidate_paths(model: NamedModel) -> Iterator[Path]:
    yield cache_path(model)
    yield cache_folder("downloads") / model.source.file_name  # from before its hash was pinned
    yield from model.source.upstream_copies()


def _is_valid(path: Path, model: NamedModel) -> bool:
    try:
        return _mismatch(path.read_bytes(), model) is None
    except OSError:
        return False


def _mismatch(content: bytes, model: NamedModel) -> str | None:
    found = hashlib.sha256(content).hexdigest()
    if model.sha256:
        return None if found == model.sha256 else f"has sha256 {found}, but the published one has {model.sha256}"
    if other := next((each.name for each in MODELS.values() if each.sha256 == found), None):
        return f"is that of {other}"
    architecture = architecture_of(content)
    if architecture is None:
        return "is damaged, or is something else, such as a proxy's error page"
    return (
        None if architecture == model.architecture else f"has {architecture}, but {model.name} has {model.architecture}"
    )


def _announce(model: NamedModel) -> None:
    print(f"Downloading {model.name} from {model.source.origin}. Licence: {model.licence.name}.", file=sys.stderr)
    if not model.licence.allows_commerce:
        # Not Python's warning, which many scripts filter out. The LAMMPS plugin passes on a line that starts so.
        print(f"freshet: warning: {model.name} is under the licence {model.licence}.", file=sys.stderr)
    sys.stderr.flush()


def _download(model: NamedModel, source: Source) -> None:
    _announce(model)
    path = cache_path(model)
    partial = path.with_name(f".{path.name}.partial")
    # A partial file from an earlier run may belong to another download. If the result is bad, start afresh once.
    for _ in range(1 + partial.exists()):
        files = source.download(partial)
        partial.unlink(missing_ok=True)
        if not (mismatch := _mismatch(files[source], model)):
            break
    else:
        raise DownloadError(f"the file that came {mismatch}. It was discarded.")
    # A wheel holds several models. Keeping them all avoids downloading it again.
    for each in MODELS.values():
        if not isinstance(each.source, HubFile) and each.source in files:
            write_atomically(cache_path(each), files[each.source])


@contextlib.contextmanager
def _download_lock(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / ".lock", "a") as lock:
        # Some cluster file systems have no locks. Writes are atomic, so the only cost is a repeated download.
        with contextlib.suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield
