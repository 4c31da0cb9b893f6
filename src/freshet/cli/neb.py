"""Find the barriers of many paths, by climbing-image nudged elastic bands."""

import argparse

from freshet.cli.batch_options import add_batch_options, in_terms_of_options
from freshet.cli.options import real_number, whole_number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_batch_options(parser, "float64 only for --fmax below 1e-3", "the energy along each path")
    add, flag = parser.add_argument, argparse.BooleanOptionalAction
    add("--frames", metavar="N", type=whole_number(2), help="every N structures are a path (default: each file's)")
    add("--images", metavar="N", type=whole_number(3), default=7, help="for a path of two ends, with them (default: 7)")
    add("--fmax", metavar="F", type=real_number(allow_zero=True), default=0.05, help="in eV/A (default: 0.05)")
    add("--steps", metavar="N", type=whole_number(0), default=500, help="the most for each band (default: 500)")
    add("--spring", metavar="K", type=real_number(allow_zero=False), default=0.1, help="in eV/A^2 (default: 0.1)")
    add("--no-climb", dest="climb", action="store_false", help="keep the highest image from climbing")
    add("--relax-ends", action=flag, help="first relax the ends (default: if only they are given)")
    add("--reorder", action=flag, help="renumber like atoms of the last end (default: fail if that seems needed)")


def run(options: argparse.Namespace) -> int:
    from freshet.batches.barriers import NebStudy  # slow to import
    from freshet.cli.batch_plots import draw_bands, run_and_draw
    from freshet.cli.study_work import NebWork

    with in_terms_of_options():
        study = NebStudy(
            options.fmax,
            options.steps,
            options.images,
            options.climb,
            options.spring,
            options.relax_ends,
            options.reorder,
        )
    return run_and_draw(options, NebWork(study, options.frames), draw_bands)
