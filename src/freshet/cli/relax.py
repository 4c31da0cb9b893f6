"""Relax many structures."""

import argparse

from freshet.batches.task import OPTIMIZERS, SYMPREC, Relaxation, strain_mask
from freshet.cli.batch_options import add_batch_options, in_terms_of_options
from freshet.cli.options import real_number, user_path, whole_number
from freshet.cli.scheduler import add_scheduler
from freshet.errors import FreshetError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_batch_options(parser, "float64 only for --fmax below 1e-3", "the energies and the steps")
    add_scheduler(parser)
    add = parser.add_argument
    add("--fmax", metavar="F", type=real_number(allow_zero=True), default=0.05, help="in eV/A (default: 0.05)")
    add("--steps", metavar="N", type=whole_number(0), default=500, help="the most for each structure (default: 500)")
    add("--optimizer", choices=OPTIMIZERS, type=str.lower, default="lbfgs", help="default: lbfgs")
    add("--cell", action="store_true", help="also relax the cell of periodic structures")
    add("--constant-volume", action="store_true", help="relax only the cell's shape")
    add("--constant-shape", action="store_true", help="relax only the cell's size")
    pressure = parser.add_mutually_exclusive_group().add_argument
    pressure("--pressure", metavar="GPA", type=float, default=0.0, help="on the cell, in GPa (default: 0)")
    pressure("--pressure-key", metavar="KEY", help="under which each structure has its own pressure, in GPa")
    add(
        "--mask",
        metavar=("XX", "YY", "ZZ", "YZ", "XZ", "XY"),
        type=int,
        choices=[0, 1],
        nargs=6,
        help="1 for each strain that may change, and 0 for the rest",
    )
    add("--symmetry", action="store_true", help="find each structure's symmetry, make it exact, and keep it")
    add("--symprec", metavar="D", type=real_number(allow_zero=False), help=f"its tolerance in A (default: {SYMPREC})")
    add("--trajectory", metavar="FILE", type=user_path, help="also write every step, as .extxyz or .traj")


def run(options: argparse.Namespace) -> int:
    from freshet.cli.batch_plots import draw_relaxations, run_and_draw  # slow to import
    from freshet.cli.structure_work import StructureWork

    pressure = options.pressure if options.pressure_key is None else options.pressure_key
    if not options.cell and (pressure or options.mask):
        raise FreshetError("--pressure and --mask act only on a cell that relaxes. Add --cell, or leave them out.")
    if options.symprec and not options.symmetry:
        raise FreshetError("--symprec acts only with --symmetry. Add that, or leave it out.")
    with in_terms_of_options():
        task = Relaxation(
            options.fmax,
            options.cell,
            options.steps,
            options.optimizer,
            pressure,
            strain_mask(options.mask),
            options.constant_volume,
            options.constant_shape,
            symprec=(options.symprec or SYMPREC) if options.symmetry else None,
            trajectory=options.trajectory is not None,
        )
    return run_and_draw(options, StructureWork(options, task), draw_relaxations)
