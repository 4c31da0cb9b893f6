"""Print the path of the LAMMPS plugin, for `plugin load`."""

import argparse
import sys

from freshet.cli.options import user_path
from freshet.errors import FreshetError
from freshet.lammps import plugin_path
from freshet.lammps.build import build_pair_style
from freshet.lammps.makefiles import add_to_makefiles


def add_arguments(parser: argparse.ArgumentParser) -> None:
    action = parser.add_mutually_exclusive_group()
    action.add_argument(
        "--build",
        metavar="LAMMPS_SOURCE",
        type=user_path,
        help="first compile the pair style for the LAMMPS whose source, build or installation is in this folder",
    )
    action.add_argument(
        "--add-to",
        metavar="LAMMPS_SOURCE",
        type=user_path,
        help="instead, add the pair style to this source tree, so that make compiles it into LAMMPS",
    )
    parser.add_argument(
        "--sizes",
        choices=["smallbig", "bigbig", "smallsmall"],
        help="with --build, the integer sizes that `lmp -h` lists (default: the installation's, or smallbig)",
    )


def run(options: argparse.Namespace) -> None:
    if options.sizes and options.build is None:
        raise FreshetError("--sizes only says how to compile. Add --build LAMMPS_SOURCE.")
    if options.add_to is not None:
        print(f"Added the pair style to {add_to_makefiles(options.add_to)}. Now run make there.", file=sys.stderr)
        return
    if options.build is not None:
        path, headers = build_pair_style(options.build, options.sizes)
        print(
            f"{path} is compiled for LAMMPS {headers.version}, from the headers in {headers.folder}.", file=sys.stderr
        )
    print(plugin_path())
