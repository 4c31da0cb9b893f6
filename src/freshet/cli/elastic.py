"""Compute the elastic constants of many crystals."""

import argparse

from freshet.batches.task import STRAIN
from freshet.cli.batch_options import (
    add_batch_options,
    add_equilibrium_options,
    equilibrium_options,
    in_terms_of_options,
)
from freshet.cli.options import real_number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_batch_options(parser, "float64", "the bulk and shear moduli")
    add = parser.add_argument
    add("--strain", metavar="E", type=real_number(allow_zero=False), default=STRAIN, help=f"default: {STRAIN}")
    add("--no-relax-ions", dest="relax_ions", action="store_false", help="clamp the atoms in the strained cells")
    add_equilibrium_options(parser)


def run(options: argparse.Namespace) -> int:
    from freshet.batches.elasticity import ElasticStudy  # slow to import
    from freshet.cli.batch_plots import draw_moduli, run_and_draw
    from freshet.cli.study_work import ElasticWork

    with in_terms_of_options():
        study = ElasticStudy(**equilibrium_options(options), strain=options.strain, relax_ions=options.relax_ions)
    return run_and_draw(options, ElasticWork(study), draw_moduli)
