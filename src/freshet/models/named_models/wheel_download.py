"""Downloads one pinned wheel with pip, which knows the user's index, certificates and proxies. Nothing is installed."""

import contextlib
import hashlib
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from freshet.models.named_models.errors import DownloadError

_STANDARD_ERROR = 2


@dataclass(frozen=True)
class Wheel:
    project: str
    version: str
    sha256: str

    @property
    def requirement(self) -> str:
        return f"{self.project}=={self.version}"


@contextlib.contextmanager
def downloaded(wheel: Wheel, parent: Path) -> Iterator[Path]:
    """The checked wheel, in a folder under `parent` that is removed afterwards."""
    with tempfile.TemporaryDirectory(prefix=".download-", dir=parent) as scratch:
        _run_pip(wheel, Path(scratch))
        path = next(Path(scratch).glob("*.whl"), None)
        if path is None:
            raise DownloadError(f"pip saved no wheel of {wheel.requirement}. Check pip's configuration.")
        found = hashlib.sha256(path.read_bytes()).hexdigest()
        if found != wheel.sha256:
            raise DownloadError(
                f"the package index served a {path.name} with sha256 {found}, but the published one has "
                f"{wheel.sha256}. It was discarded. Check the index that `pip config list` shows."
            )
        yield path


def _run_pip(wheel: Wheel, folder: Path) -> None:
    # Without --only-binary, pip would run a source distribution's code to read its metadata.
    options = ["--no-deps", "--only-binary=:all:", "--disable-pip-version-check", "--dest", str(folder)]
    try:
        result = subprocess.run(
            [*_pip(), "download", "--quiet", *options, wheel.requirement],
            env=_environment(),
            stdin=subprocess.DEVNULL,
            stdout=_STANDARD_ERROR,  # whatever pip prints must stay out of the program's output
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise DownloadError(f"pip could not be started ({error}).") from error
    if result.returncode:
        said = "\n".join(f"    {line}" for line in result.stderr.strip().splitlines()[-6:])
        raise DownloadError(f"pip could not get {wheel.requirement}. Check the network and pip's index.\n{said}")


def _environment() -> dict[str, str]:
    # These are about what may be installed, and would reject a wheel that is only read.
    irrelevant = ("PIP_CONSTRAINT", "PIP_REQUIREMENT", "PIP_REQUIRE_HASHES")
    environment = {name: value for name, value in os.environ.items() if name not in irrelevant}
    uv_index = environment.get("UV_DEFAULT_INDEX") or environment.get("UV_INDEX_URL")
    if uv_index and not importlib.util.find_spec("pip"):
        environment.setdefault("PIP_INDEX_URL", re.sub(r"^[\w.-]+=", "", uv_index))  # uv allows "name=url"
    return environment


def _pip() -> list[str]:
    if (installed := importlib.util.find_spec("pip")) and installed.origin:
        # By path, since `-m pip` would prefer a pip.py in the working directory.
        return [sys.executable, str(Path(installed.origin).parent)]
    # uv's environments have no pip, but Python comes with a wheel of it that runs as it is.
    for folder in (sysconfig.get_config_var("WHEEL_PKG_DIR"), f"{sysconfig.get_path('stdlib')}/ensurepip/_bundled"):
        if folder and (bundled := next(Path(folder).glob("pip-*.whl"), None)):
            return [sys.executable, str(bundled / "pip")]
    if other := shutil.which("pip3") or shutil.which("pip"):
        return [other]
    raise DownloadError("this Python has no pip. Install it, for instance with `uv pip install pip`.")
