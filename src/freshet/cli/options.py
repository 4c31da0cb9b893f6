"""Options and checks that the subcommands share."""

import argparse
import math
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from freshet.core.energy_units import ENERGY_UNITS
from freshet.errors import FreshetError
from freshet.models.potential import PotentialChoice

MODEL_HELP = "a MACE, SevenNet, NequIP, Allegro, Nequix, UMA, eSEN or .freshet file, or a name such as 7net-0"


def add_head(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--head", help="the head to use, for a model that has several")


def add_types(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--types",
        metavar="ELEMENT=TYPE,...",
        type=_parse_types,
        help="for a NequIP model whose atom types are not named after elements: the type of each element",
    )


def _parse_types(text: str) -> dict[str, str]:
    types: dict[str, str] = {}
    for entry in text.split(","):
        element, _, name = (word.strip() for word in entry.partition("="))
        if not (element and name):
            raise argparse.ArgumentTypeError(f"must be like O=oxygen,H=hydrogen, not {text!r}")
        if element in types:
            raise argparse.ArgumentTypeError(f"names {element} twice, but an element can have only one type")
        types[element] = name
    return types


def add_energy_unit(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--energy-unit", metavar="UNIT", help=f"of a NequIP model: {', '.join(ENERGY_UNITS)}")


def add_models(parser: argparse.ArgumentParser) -> None:
    """Adds the options that `chosen_model` reads."""
    parser.add_argument("--model", action="append", required=True, help=f"{MODEL_HELP}; repeat it for a committee")
    add_head(parser)
    add_types(parser)
    add_energy_unit(parser)
    add_dispersion(parser)


def add_dispersion(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dispersion", choices=["d3bj", "d3zero"], type=str.lower, help="add D3; needs --xc")
    parser.add_argument("--xc", help="the functional that the model was trained on, such as pbe")


def chosen_model(options: argparse.Namespace) -> PotentialChoice:
    model = options.model if len(options.model) > 1 else options.model[0]
    return PotentialChoice(model, options.head, options.dispersion, options.xc, options.types, options.energy_unit)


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
    """Refuse to replace an input, or any other file without --overwrite."""
    if not os.path.lexists(path):
        return
    if path.is_dir():
        raise FreshetError(f"{path} is a folder. Give --output the name of a file.")
    if path.exists() and any(source.exists() and source.samefile(path) for source in map(user_path, inputs)):
        raise FreshetError(f"{path} is also an input. Choose another name with --output.")
    if not overwrite:
        raise FreshetError(f"{path} exists already. Choose another name with --output, or add --overwrite.")
