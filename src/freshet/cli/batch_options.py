"""The options that the batch commands share."""

import argparse
import contextlib
import re
from collections.abc import Iterator
from typing import Any

from freshet.batches.task import EQUILIBRIUM_FMAX, EQUILIBRIUM_STEPS, SYMPREC
from freshet.cli.options import add_models, add_overwrite, real_number, user_path, whole_number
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


def add_equilibrium_options(parser: argparse.ArgumentParser) -> None:
    """Adds the options that `equilibrium_options` reads."""
    add, positive = parser.add_argument, real_number(allow_zero=False)
    add("--no-relax", dest="relax", action="store_false", help="take each structure as it is")
    add("--no-cell", dest="cell", action="store_false", help="first relax only the atoms")
    add("--pressure", metavar="GPA", type=float, default=0.0, help="on the cell, in GPa (default: 0)")
    add("--fmax", metavar="F", type=positive, default=EQUILIBRIUM_FMAX, help="in eV/A (default: %(default)s)")
    add("--steps", metavar="N", type=whole_number(0), default=EQUILIBRIUM_STEPS, help="default: %(default)s")
    add("--symprec", metavar="D", type=positive, default=SYMPREC, help="of the symmetry, in A (default: %(default)s)")


def equilibrium_options(options: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in ("relax", "cell", "pressure", "fmax", "steps", "symprec")}


@contextlib.contextmanager
def in_terms_of_options() -> Iterator[None]:
    """Rewords a ValueError about a function's arguments, whose text starts with the name of one."""
    try:
        yield
    except ValueError as error:
        text = re.sub(r"\b(constant_volume|constant_shape)\b", _as_option, str(error))
        text = text.replace("cell=True", "--cell").replace("Use cell=False", "Leave out --cell")
        raise FreshetError(f"--{text.removeprefix('--')}") from None


def _as_option(name: re.Match[str]) -> str:
    return "--" + name[0].replace("_", "-")
