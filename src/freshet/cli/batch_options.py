"""The options that `freshet relax` and `freshet eval` share."""

import argparse

from freshet.cli.options import add_models, add_overwrite, user_path, whole_number
from freshet.cli.scheduler import add_scheduler


def add_batch_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", metavar="INPUT", nargs="+", help="files that ASE reads (all their frames), or folders of them")
    add_models(parser)
    add(
        "-o", "--output", metavar="OUT", type=user_path, required=True, help="such as out.extxyz, out.cif.gz or CONTCAR"
    )
    add_overwrite(parser)
    add("--device", default="auto", help="auto (default), cpu, cuda, cuda:N or reference")
    add(
        "--dtype",
        choices=["auto", "float32", "float64"],
        default="auto",
        help="auto: float64 only for --fmax below 1e-3",
    )
    add("--threads", metavar="N", type=whole_number(1), help="default: OMP_NUM_THREADS, or else all cores")
    add("--deterministic", action="store_true", help="give the same bits in every run, at some cost in time")
    add_scheduler(parser)
