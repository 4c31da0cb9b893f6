"""Compute the energy, forces and stress of many structures, and compare them with reference values."""

import argparse
from pathlib import Path

from freshet.cli.batch_options import add_batch_options
from freshet.cli.comparison import QUANTITIES, Comparison
from freshet.cli.options import user_path
from freshet.cli.parity_plot import PLOT_SUFFIXES, draw_parity
from freshet.errors import FreshetError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_batch_options(parser)
    add = parser.add_argument
    for name in QUANTITIES:
        add(f"--{name}-key", metavar="KEY", help=f"of the reference {name} (default: REF_{name}, or else {name})")
    add("--plot", metavar="FILE", nargs="?", const="", help="draw a parity plot (default: the output's name, as .png)")


def run(options: argparse.Namespace) -> int:
    from freshet.cli import batch_command  # slow to import

    plot = _plot_path(options)
    comparison = Comparison({name: getattr(options, f"{name}_key") for name in QUANTITIES})
    status = batch_command.run(options, None, comparison, also_written=[plot] if plot else [])
    print(comparison.report(), flush=True)
    if plot is not None:
        if not comparison.found():
            raise FreshetError(f"There are no reference values to draw in {plot}. Name them with --energy-key.")
        draw_parity(comparison.found(), plot)
        print(f"Wrote {plot}.")
    return status


def _plot_path(options: argparse.Namespace) -> Path | None:
    if options.plot is None:
        return None
    path = user_path(options.plot or f"{options.output.parent / options.output.stem}.png")
    if path.suffix.lower() not in PLOT_SUFFIXES or path.is_dir():
        raise FreshetError(f"--plot needs a file that ends in {', '.join(PLOT_SUFFIXES)}, not {path}.")
    if path.exists() and not options.overwrite:
        raise FreshetError(f"{path} exists already. Give --plot another name, or add --overwrite.")
    return path
