"""Where the LAMMPS plugin is. The PyPI `lmp` imports this at every start, so it loads nothing heavy."""

import importlib.util
from pathlib import Path

from freshet.errors import FreshetError


def plugin_folder() -> str:
    """The `lammps.plugins` entry point. In an editable install, compiled files are not beside the Python ones."""
    core = importlib.util.find_spec("freshet._core")
    return str(Path(core.origin).parent if core and core.origin else Path(__file__).parents[1])


def plugin_path() -> Path:
    path = Path(plugin_folder(), "freshetplugin.so")
    if not path.is_file():
        raise FreshetError(f"The LAMMPS plugin {path} is missing. Install Freshet again.")
    return path
