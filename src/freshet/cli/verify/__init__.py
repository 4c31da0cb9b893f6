"""Compare Freshet with the upstream package on one structure. This runs upstream's loader, and so code from MODEL."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from ase import Atoms

from freshet.calculator import FreshetCalculator
from freshet.cli.examples import EXAMPLES, structure_named
from freshet.cli.options import add_energy_unit, add_head, add_types
from freshet.cli.verify.agreement import Results, differences, trial_structure
from freshet.cli.verify.upstream_process import upstream_results
from freshet.core.energy_units import ENERGY_UNITS, unit_named
from freshet.errors import FreshetError
from freshet.graph.content import pieces_of
from freshet.graph.model_file import read_outline
from freshet.models.loaded import LoadedModel, UpstreamFile
from freshet.models.loading import ModelChoice, load_unverified, own_code
from freshet.models.verified import record_verdict


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "model",
        metavar="MODEL",
        help="a MACE, SevenNet, NequIP, Allegro, Nequix, UMA or eSEN file that you trust, or a name such as 7net-0",
    )
    add(
        "structure",
        metavar="STRUCTURE",
        nargs="?",
        help=f"a file that ASE reads (its last frame), or {' or '.join(EXAMPLES)} (default: a small rattled crystal)",
    )
    add("--python", default=sys.executable, help="the Python, or its environment's folder, with the upstream package")
    add_head(parser)
    add_types(parser)
    add_energy_unit(parser)
    add("--device", default="auto", help="Freshet's: auto (default), cpu, cuda, cuda:N or reference")
    add("--dtype", choices=["float32", "float64"], default="float32", help="Freshet's (default: float32)")


def run(options: argparse.Namespace) -> None:
    model = load_unverified(
        ModelChoice(options.model, options.head, types=options.types, energy_unit=options.energy_unit)
    )
    if not isinstance(origin := model.origin, UpstreamFile):
        raise FreshetError(
            f"Upstream can't read {options.model}, which is converted. Give the file that it was made from."
        )
    structures = {} if options.structure is None else {options.structure: structure_named(options.structure)}
    # The user's structure may be too simple to show what a changed layer does.
    if not structures or own_code(model):
        structures["a rattled crystal"] = trial_structure(model)
    for label, atoms in structures.items():
        if failed := _compare(model, Path(origin.path), atoms, label, options):
            remedy = (
                "Report this output"
                if _is_double(options)
                else "Try --dtype float64, and report it if they still differ"
            )
            if own_code(model):
                record_verdict(origin.digest, origin.head, passed=False)
                remedy = f"Its code differs from the known releases in {own_code(model)}. Run it with nequip"
            raise FreshetError(
                f"Freshet and upstream differ in {', '.join(failed)}, so do not rely on it here. {remedy}."
            )
        print("\nFreshet agrees with upstream on this structure.")
    if own_code(model):
        record_verdict(origin.digest, origin.head, passed=True)
        print("The file has code of its own, and loads from now on. `freshet convert` makes a copy for other machines.")


def _compare(model: LoadedModel, path: Path, atoms: Atoms, label: str, options: argparse.Namespace) -> list[str]:
    """Prints the comparison, and returns the quantities that differ."""
    ours = _our_results(model, atoms, options)
    family = read_outline(model.content)["about"]["family"]
    print(f"Loading {path} with {family}'s own loader, which runs code from that file.", flush=True)
    theirs = upstream_results(options.python, family, path, options.head, options.types, atoms)
    if options.energy_unit is not None:
        unit = ENERGY_UNITS[unit_named(options.energy_unit)]
        theirs = theirs._replace(values={name: unit * np.array(value) for name, value in theirs.values.items()})

    print(f"{'structure':11}{atoms.get_chemical_formula()}, {label}")
    print(f"{'Freshet':11}{ours.maker}\n{'upstream':11}{theirs.maker}\n")
    rows = differences(ours, theirs, len(atoms))
    width = max(11, *(len(row.name) for row in rows))
    print(f"{'':{width}}{'upstream':>12}{'difference':>12}{'allowed':>10}")
    for row in rows:
        print(f"{row.name:{width}}{row.size:12.6g}{row.difference:12.1e}{row.allowed:10.1e}  {row.unit}")
    return [row.name for row in rows if not row.difference <= row.allowed]


def _is_double(options: argparse.Namespace) -> bool:
    return bool(options.dtype == "float64" or options.device == "reference")


def _our_results(model: LoadedModel, atoms: Atoms, options: argparse.Namespace) -> Results:
    # Through a file, since the calculator refuses the upstream one until it is verified.
    with tempfile.NamedTemporaryFile(suffix=".freshet") as converted:
        converted.writelines(pieces_of(model.content))
        converted.flush()
        try:
            calculator = FreshetCalculator(converted.name, options.device, options.dtype)
        except FreshetError:
            raise
        except ValueError as error:
            raise FreshetError(f"--{error}") from None
    wanted = ["energy", "forces", *["stress"] * bool(atoms.pbc.all()), "charges", "dipole", "polarizability"]
    names = [name for name in wanted if name in calculator.implemented_properties]
    values = {name: calculator.get_property(name, atoms) for name in names}
    maker = repr(calculator).rpartition(" on ")[2].removesuffix(">")
    return Results(maker, _is_double(options), values)
