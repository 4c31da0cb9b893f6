"""Describe a model."""

import argparse
import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

from ase.data import chemical_symbols

from freshet.cli.options import MODEL_HELP, add_energy_unit, add_head, add_types, user_path
from freshet.graph.model_file import read_outline
from freshet.models import named_models
from freshet.models.loaded import LoadedModel
from freshet.models.loading import load_model
from freshet.structures import electric


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="FILE", help=MODEL_HELP)
    add_head(parser)
    add_types(parser)
    add_energy_unit(parser)
    parser.add_argument("--plan", action="store_true", help="also print the passes, steps and buffers that run it")
    parser.add_argument(
        "--device", choices=("cpu", "cuda"), default="cpu", help="whose plan to print; no GPU is needed (default: cpu)"
    )


def _electric_rows(model: LoadedModel, outline: dict[str, Any]) -> Iterator[tuple[str, str]]:
    if properties := [name for output, name in electric.PROPERTIES.items() if model.core.output_width(output)]:
        born_charges = ["Born charges"] * ("dipole" in properties)
        yield "gives", ", ".join(["energy"] * model.has_energy + properties + born_charges)
    if sums := [operator for operator in outline["operators"] if operator["kind"] == "Coulomb"]:
        sources = ("charges", "charges and dipoles", "charges, dipoles and quadrupoles")
        degrees = max(len(outline["values"][each["output"]]) for each in sums)
        cutoff = max(each["wave_cutoff"] for each in sums)
        yield "long range", f"Gaussian {sources[degrees - 1]}, with wave vectors up to {cutoff:.3g} 1/A"


def run(options: argparse.Namespace) -> None:
    model = load_model(options.model, options.head, options.types, options.energy_unit)
    outline = read_outline(model.content)
    symbols = [chemical_symbols[number] for number in sorted(model.core.elements)]
    operators = Counter(operator["kind"] for operator in outline["operators"])
    rows = [
        *outline["about"].items(),
        ("cutoff", f"{model.core.cutoff:g} A"),
        ("elements", f"{len(symbols)}: {' '.join(symbols)}"),
        *_electric_rows(model, outline),
        ("operators", ", ".join(f"{count} {kind}" for kind, count in operators.items())),
        ("weights", f"{sum(map(math.prod, outline['shapes'].values())):,} after conversion"),
        ("format", f"version {outline['version']}, {len(model.content):,} bytes"),
    ]
    if not user_path(options.model).is_file() and (named := named_models.find(options.model)):
        rows.append(("licence", str(named.licence)))
    for label, text in rows:
        print(f"{label:<11} {text}")
    if options.plan:
        print(f"\nplan for {options.device}, float32\n{model.core.plan(options.device)}", end="")
