"""Compute the energy, forces and stress of many structures, and compare them with reference values."""

import argparse

from freshet.cli.batch_options import add_batch_options
from freshet.cli.comparison import QUANTITIES, Comparison
from freshet.cli.parity_plot import draw_parity
from freshet.cli.plots import plot_path
from freshet.cli.scheduler import add_scheduler
from freshet.errors import FreshetError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_batch_options(parser, "float32", "a parity plot")
    add_scheduler(parser)
    add = parser.add_argument
    for name in QUANTITIES:
        add(f"--{name}-key", metavar="KEY", help=f"of the reference {name} (default: REF_{name}, or else {name})")
    add(
        "--descriptors",
        nargs="?",
        const="atoms",
        choices=["atoms", "mean"],
        help="also write the invariant features: of all atoms (default), or their mean",
    )
    add("--born-charges", action="store_true", help="also write the Born effective charges")


def run(options: argparse.Namespace) -> int:
    from freshet.cli import batch_command  # slow to import
    from freshet.cli.structure_work import StructureWork

    plot = plot_path(options.plot, options.output, options.overwrite)
    comparison = Comparison({name: getattr(options, f"{name}_key") for name in QUANTITIES})
    work = StructureWork(options, None, options.descriptors, options.born_charges)
    status, _ = batch_command.run(options, work, comparison, also_written=[plot] if plot else [])
    print(comparison.report(), flush=True)
    if plot is not None:
        if not comparison.found():
            raise FreshetError(f"There are no reference values to draw in {plot}. Name them with --energy-key.")
        plot_path(options.plot, options.output, options.overwrite)  # another run may have drawn it meanwhile
        draw_parity(comparison.found(), plot)
        print(f"Wrote {plot}.")
    return status
