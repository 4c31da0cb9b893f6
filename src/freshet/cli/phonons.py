"""Compute the phonons of many crystals, with phonopy."""

import argparse
import functools

from freshet.batches.task import DISPLACEMENT, MIN_LENGTH
from freshet.cli.batch_options import (
    add_batch_options,
    add_equilibrium_options,
    equilibrium_options,
    in_terms_of_options,
)
from freshet.cli.options import real_number, whole_number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_batch_options(parser, "float64", "the bands of the first crystals")
    add, size, length = parser.add_argument, parser.add_mutually_exclusive_group(), real_number(allow_zero=False)
    size.add_argument("--supercell", metavar=("A", "B", "C"), type=whole_number(1), nargs=3, help="repeats of the cell")
    size.add_argument(
        "--min-length",
        metavar="L",
        type=length,
        default=MIN_LENGTH,
        help=f"or its least length in A (default: {MIN_LENGTH:g})",
    )
    add("--displacement", metavar="D", type=length, default=DISPLACEMENT, help=f"in A (default: {DISPLACEMENT})")
    add("--no-primitive", dest="primitive", action="store_false", help="give the phonons of the cell as it is")
    add("--no-symmetry", dest="symmetry", action="store_false", help="displace all atoms, which is faster on a GPU")
    add("--temperature", metavar="T", type=real_number(allow_zero=True), default=300.0, help="in K (default: 300)")
    add_equilibrium_options(parser)


def run(options: argparse.Namespace) -> int:
    from freshet.batches.vibrations import PhononStudy, supercell_matrix  # slow to import
    from freshet.cli.batch_plots import draw_phonons, run_and_draw
    from freshet.cli.study_work import PhononWork

    with in_terms_of_options():
        study = PhononStudy(
            **equilibrium_options(options),
            supercell=supercell_matrix(options.supercell),
            min_length=options.min_length,
            displacement=options.displacement,
            primitive=options.primitive,
            symmetry=options.symmetry,
        )
    work = PhononWork(study, options.temperature, options.output, options.overwrite)
    return run_and_draw(options, work, functools.partial(draw_phonons, options.output.parent))
