"""Print the folder of the C library's CMake package, for -Dfreshet_DIR, and of lammps.cmake."""

import argparse
from pathlib import Path

from freshet import _core


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """This command takes no options."""


def run(options: argparse.Namespace) -> None:
    # In an editable install, the compiled files are not beside the Python ones.
    print(Path(_core.__file__).parent / "cmake")
