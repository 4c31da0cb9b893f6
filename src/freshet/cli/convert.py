"""Convert a model to a .freshet file."""

import argparse

from freshet.cache import write_atomically
from freshet.cli.options import (
    MODEL_HELP,
    add_dispersion,
    add_energy_unit,
    add_head,
    add_overwrite,
    add_types,
    check_output,
    user_path,
)
from freshet.errors import FreshetError
from freshet.graph.content import pieces_of
from freshet.models.loading import ModelChoice


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="FILE", help=MODEL_HELP)
    parser.add_argument("-o", "--output", metavar="OUT", type=user_path, required=True, help="the file to write")
    add_head(parser)
    add_types(parser)
    add_energy_unit(parser)
    add_dispersion(parser)
    parser.add_argument("--charge", metavar="Q", type=float, help="fix the total charge of a model that reads it")
    parser.add_argument("--spin", metavar="S", type=float, help="fix its spin multiplicity")
    add_overwrite(parser)


def run(options: argparse.Namespace) -> None:
    check_output(options.output, [options.model], options.overwrite)
    choice = ModelChoice(
        options.model, options.head, options.dispersion, options.xc, options.types, options.energy_unit
    )
    model = choice.load()
    pieces = pieces_of(model.content)
    if options.charge is not None or options.spin is not None:
        if model.states is None:
            raise FreshetError(f"{options.model} does not depend on charge or spin. Leave --charge and --spin out.")
        pieces = model.pieces_fixed_at(model.states.stated(options.charge, options.spin))
    try:
        write_atomically(options.output, pieces)
    except OSError as error:
        raise FreshetError(f"{options.output} can't be written: {error.strerror}.") from None
    print(f"Wrote {options.output} ({options.output.stat().st_size:,} bytes).")
