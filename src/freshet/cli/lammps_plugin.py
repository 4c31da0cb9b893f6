"""Print the path of the LAMMPS plugin, for `plugin load`."""

import argparse
import sys

from freshet.cli.options import user_path
from freshet.lammps import plugin_path
from freshet.lammps.build import build_pair_style


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--build",
        metavar="LAMMPS_SOURCE",
        type=user_path,
        help="first compile the pair style for the LAMMPS whose source or installation is in this folder",
    )


def run(options: argparse.Namespace) -> None:
    if options.build is not None:
        print(f"Wrote {build_pair_style(options.build)}, where the plugin finds it.", file=sys.stderr)
    print(plugin_path())
