"""Where the LAMMPS plugin is. The PyPI `lmp` imports this at every start, so it loads nothing heavy."""

import contextlib
import ctypes
import importlib.util
import os
from pathlib import Path

from freshet.errors import FreshetError

_MPI_LIBRARY = "libmpi.so.12"  # what the PyPI LAMMPS is linked to


def plugin_folder() -> str:
    """The `lammps.plugins` entry point, which `import lammps` calls before it opens its library."""
    _load_mpi()
    return str(_compiled_folder())


def _load_mpi() -> None:
    """Lets the `lammps` module find the MPI that `lmp` runs with.

    It adds the mpich package's folder to LD_LIBRARY_PATH, which only the programs that it starts will read.
    """
    with contextlib.suppress(OSError):
        ctypes.CDLL(_MPI_LIBRARY, os.RTLD_NOLOAD)
        return
    for folder in filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)):
        with contextlib.suppress(OSError):
            ctypes.CDLL(os.path.join(folder, _MPI_LIBRARY))
            return


def _compiled_folder() -> Path:
    """In an editable install, compiled files are not beside the Python ones."""
    core = importlib.util.find_spec("freshet._core")
    return Path(core.origin).parent if core and core.origin else Path(__file__).parents[1]


def plugin_path() -> Path:
    path = _compiled_folder() / "freshetplugin.so"
    if not path.is_file():
        raise FreshetError(f"The LAMMPS plugin {path} is missing. Install Freshet again.")
    return path
