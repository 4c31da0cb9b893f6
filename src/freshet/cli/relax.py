"""Relax many structures."""

import argparse

from freshet.batches.task import OPTIMIZERS, Relaxation, strain_mask
from freshet.cli.batch_options import add_batch_options
from freshet.cli.options import real_number, whole_number
from freshet.errors import FreshetError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_batch_options(parser)
    add = parser.add_argument
    add("--fmax", metavar="F", type=real_number(allow_zero=True), default=0.05, help="in eV/A (default: 0.05)")
    add("--steps", metavar="N", type=whole_number(0), default=500, help="the most for each structure (default: 500)")
    add("--optimizer", choices=OPTIMIZERS, type=str.lower, default="lbfgs", help="default: lbfgs")
    add("--cell", action="store_true", help="also relax the cell of periodic structures")
    add("--pressure", metavar="GPA", type=float, default=0.0, help="on the cell, in GPa (default: 0)")
    add(
        "--mask",
        metavar=("XX", "YY", "ZZ", "YZ", "XZ", "XY"),
        type=int,
        choices=[0, 1],
        nargs=6,
        help="1 for each strain that may change, and 0 for the rest",
    )


def run(options: argparse.Namespace) -> int:
    from freshet.cli import batch_command  # slow to import

    if not options.cell and (options.pressure or options.mask):
        raise FreshetError("--pressure and --mask act only on a cell that relaxes. Add --cell, or leave them out.")
    try:
        mask = strain_mask(options.mask)
        task = Relaxation(options.fmax, options.cell, options.steps, options.optimizer, options.pressure, mask)
    except ValueError as error:
        raise FreshetError(f"--{error}") from None
    return batch_command.run(options, task)
