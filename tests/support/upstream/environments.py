"""Runs scripts with the real upstream packages. They need different e3nn versions, so each has its own environment."""

import fcntl
import functools
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

REQUIREMENTS = {
    # MACE takes its reduced coupling tensors from cuequivariance, which is plain Python.
    "mace": ["torch==2.13.0", "mace-torch==0.3.17", "cuequivariance==0.14.0"],
    # NequIP and Allegro take the same e3nn as SevenNet, and share its environment.
    "sevenn": [
        "torch==2.13.0",
        "sevenn==0.13.0",
        "nequip==0.19.1",
        "nequip-allegro==0.8.3",
        "torch-sim-atomistic==0.3.0; python_version >= '3.11'",
    ],
}


def cache_folder() -> Path:
    folder = Path(os.environ.get("FRESHET_TEST_ENVIRONMENTS") or "~/.cache/freshet-tests").expanduser().resolve()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def run(family: str, script, *arguments) -> str:
    """Run a script in the family's environment, which is installed on first use, and return what it prints."""
    return call(interpreter(family), script, *arguments)


def cached(name: str, family: str, recipe: list[Path], generate) -> Path:
    """A folder that `generate` fills once for these source files and this environment."""
    content = b"".join(path.read_bytes() for path in recipe) + repr(REQUIREMENTS[family]).encode()
    folder = cache_folder() / f"{name}-{hashlib.sha256(content).hexdigest()[:12]}"
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            partial = Path(f"{folder}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            generate(partial)
            partial.rename(folder)
    return folder


@functools.cache
def interpreter(family: str) -> Path:
    requirements = REQUIREMENTS[family]
    digest = hashlib.sha256(repr((requirements, sys.version, sys.base_prefix)).encode()).hexdigest()[:12]
    folder = cache_folder() / f"{family}-{digest}"
    return installed(folder, [sys.executable, "-m", "venv", "--clear", folder], requirements)


def installed(folder: Path, creation: list, requirements: list[str]) -> Path:
    """The interpreter of the environment that the command `creation` makes."""
    python, finished = folder / "bin" / "python", folder / "finished"
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # An environment can't be renamed into place, so a mark tells it from an interrupted install.
        if not (finished.exists() and python.exists()):
            call(*creation)
            call(python, "-m", "pip", "install", "--disable-pip-version-check", "--no-compile", *requirements)
            finished.touch()
    return python


def call(*command) -> str:
    # Nothing is compiled at install time, so with no bytecode kept, every script would compile torch again.
    unwanted = ("PYTHONPATH", "PYTHONHOME", "PYTHONDONTWRITEBYTECODE")
    environment = {name: value for name, value in os.environ.items() if name not in unwanted}
    # Other tests run meanwhile, and torch's threads are very slow when they must share cores.
    environment["OMP_NUM_THREADS"] = "1"
    words = [str(word) for word in command]
    result = subprocess.run(words, env=environment, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"{' '.join(words)} failed:\n{result.stdout[-2000:]}\n{result.stderr[-6000:]}")
    return result.stdout
