"""Options and checks that the subcommands share."""

import argparse
import math
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from freshet.errors import FreshetError
from freshet.loading import ModelChoice

MODEL_HELP = "a MACE, SevenNet, NequIP, Allegro or .freshet file, or a name such as 7net-0"


def add_head(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--head", help="the head to use, for a model that has several")


def add_dispersion(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dispersion", choices=["d3bj", "d3zero"], type=str.lower, help="add D3; needs --xc")
    parser.add_argument("--xc", help="the functional that the model was trained on, such as pbe")


def chosen_model(options: argparse.Namespace) -> ModelChoice:
    return ModelChoice(options.model, options.head, options.dispersion, options.xc)


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace output files that exist")


def user_path(text: str) -> Path:
    return Path(os.path.expanduser(text))


def whole_number(minimum: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and int(text) >= minimum):
            raise argparse.ArgumentTypeError(f"must be a whole number of at least {minimum}, not {text!r}")
        return int(text)

    return parse


def real_number(*, allow_zero: bool) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not (0 < value < math.inf or (allow_zero and value == 0)):
            wanted = "zero or a positive number" if allow_zero else "a positive number"
            raise argparse.ArgumentTypeError(f"must be {wanted}, not {text!r}")
        return value

    return parse


def check_output(path: Path, inputs: Iterable[str], overwrite: bool) -> None:
    """Refuse to replace an input, or any other file without leave."""
    if not path.exists():
        return
    if path.is_dir():
        raise FreshetError(f"{path} is a folder. Give --output the name of a file.")
    if any(source.exists() and source.samefile(path) for source in map(user_path, inputs)):
        raise FreshetError(f"{path} is also an input. Choose another name with --output.")
    if not overwrite:
        raise FreshetError(f"{path} exists already. Choose another name with --output, or add --overwrite.")
