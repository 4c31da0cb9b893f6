"""The options that the batch commands share."""

import argparse
import contextlib
import re
from collections.abc import Iterator

from freshet.cli.options import add_models, add_overwrite, user_path, whole_number
from freshet.errors import FreshetError


def add_batch_options(parser: argparse.ArgumentParser, automatic_dtype: str, plot: str) -> None:
    """The last two arguments are for the help."""
    add = parser.add_argument
    add("inputs", metavar="INPUT", nargs="+", help="files that ASE reads (all their frames), or folders of them")
    add_models(parser)
    add(
        "-o",
        "--output",
        metavar="OUT",
        type=user_path,
        required=True,
        help="such as out.extxyz, out.csv, out.db or CONTCAR",
    )
    add("--table", metavar="FILE", type=user_path, help="also write a row for each result, as .csv or .db")
    add("--plot", metavar="FILE", nargs="?", const="", help=f"draw {plot} (default: the output's name, as .png)")
    add_overwrite(parser)
    add("--device", default="auto", help="auto (default), cpu, cuda, cuda:N or reference")
    add("--dtype", choices=["auto", "float32", "float64"], default="auto", help=f"auto: {automatic_dtype}")
    add("--threads", metavar="N", type=whole_number(1), help="default: OMP_NUM_THREADS, or else all cores")
    add("--deterministic", action="store_true", help="give the same bits in every run, at some cost in time")


@contextlib.contextmanager
def in_terms_of_options() -> Iterator[None]:
    """Rewords a ValueError about a function's arguments, whose text starts with the name of one."""
    try:
        yield
    except ValueError as error:
        text = re.sub(r"\b(constant_volume|constant_shape|min_length)\b", _as_option, str(error))
        text = text.replace("cell=True", "--cell").replace("Use cell=False", "Leave out --cell")
        raise FreshetError(f"--{text.removeprefix('--')}") from None


def _as_option(name: re.Match[str]) -> str:
    return "--" + name[0].replace("_", "-")
