"""Runs scripts with the real upstream packages. They need different e3nn versions, so each has its own environment."""

import fcntl
import functools
import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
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
    # All that nequix's calculator imports. This JAX needs Python 3.11.
    "nequix": ["jax==0.10.2", "e3nn-jax==0.21.0", "equinox==0.13.8", "jraph", "ase", "matscipy", "pyyaml", "tqdm"],
    # All that fairchem's calculator imports, for the long tests. It needs Python 3.11.
    "fairchem": [
        *("torch==2.13.0", "e3nn==0.6.0", "ase", "ase-db-backends", "backoff", "clusterscope==0.0.18"),
        *("huggingface-hub", "hydra-core", "monty", "numba", "orjson", "requests", "setuptools<81", "submitit"),
        *("torchtnt", "wandb", "websockets"),
    ],
    # Programs that drive a calculator, for the long tests. They need Python 3.11.
    "programs": [
        "matcalc==0.8.0",
        "janus-core==0.9.8",
        "atomate2==0.1.5",
        "torch==2.13.0",
        "quacc==1.8.2",
        "ipi==3.3.1",
        "plumed==2.10.0",
        "openmm==8.6.1",
        "openmmml==1.8",
    ],
}
# Installed with --no-deps: these ask for several gigabytes of CUDA libraries.
WITHOUT_DEPENDENCIES = {"nequix": ["nequix==0.4.5"], "fairchem": ["fairchem-core==2.24.0"]}


def cache_folder() -> Path:
    folder = Path(os.environ.get("FRESHET_TEST_ENVIRONMENTS") or "~/.cache/freshet-tests").expanduser().resolve()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def run(family: str, script, *arguments) -> str:
    """Run a script in the family's environment, which is installed on first use, and return what it prints."""
    return call(interpreter(family), script, *arguments)


def cached(name: str, family: str, recipe: list[Path], generate) -> Path:
    """A folder that `generate` fills once for these source files and this environment."""
    content = b"".join(path.read_bytes() for path in recipe) + repr(_packages(family)).encode()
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
    digest = hashlib.sha256(repr((_packages(family), sys.version, sys.base_prefix)).encode()).hexdigest()[:12]
    folder = cache_folder() / f"{family}-{digest}"
    creation = [sys.executable, "-m", "venv", "--clear", folder]
    return installed(folder, creation, REQUIREMENTS[family], WITHOUT_DEPENDENCIES.get(family, ()))


def _packages(family: str) -> list[str]:
    return REQUIREMENTS[family] + WITHOUT_DEPENDENCIES.get(family, [])


def installed(folder: Path, creation: list, requirements: list[str], without_dependencies: Sequence[str] = ()) -> Path:
    """The interpreter of the environment that the command `creation` makes."""
    python, finished = folder / "bin" / "python", folder / "finished"
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # An environment can't be renamed into place, so a mark tells it from an interrupted install.
        if not (finished.exists() and python.exists()):
            call(*creation)
            install = python, "-m", "pip", "install", "--disable-pip-version-check", "--no-compile"
            call(*install, *requirements)
            if without_dependencies:
                call(*install, "--no-deps", *without_dependencies)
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
