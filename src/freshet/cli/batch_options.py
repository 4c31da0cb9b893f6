"""The options that `freshet relax` and `freshet eval` share."""

import argparse

from freshet.cli.options import MODEL_HELP, add_dispersion, add_head, add_overwrite, user_path, whole_number


def add_batch_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", metavar="INPUT", nargs="+", help="files that ASE reads (all their frames), or folders of them")
    add("--model", required=True, help=MODEL_HELP)
    add_head(parser)
    add_dispersion(parser)
    add("-o", "--output", metavar="OUT", type=user_path, required=True, help="the .extxyz file to write or resume")
    add_overwrite(parser)
    add("--device", default="auto", help="auto (default), cpu, cuda, cuda:N or reference")
    add("--dtype", choices=["float32", "float64"], default="float32", help="default: float32")
    add("--threads", metavar="N", type=whole_number(1), help="default: OMP_NUM_THREADS, or else all cores")
    add("--deterministic", action="store_true", help="give the same bits in every run, at some cost in time")
    add("--scheduler", metavar="ADDRESS", help="compute on the workers of this Dask scheduler")
