"""Compare Freshet with the upstream package on one structure. This runs upstream's loader, and so code from MODEL."""

import argparse
import sys
import tempfile
from pathlib import Path

from ase import Atoms

from freshet.calculator import FreshetCalculator
from freshet.cli.convert import add_types
from freshet.cli.examples import EXAMPLES, structure_named
from freshet.cli.options import add_head
from freshet.cli.verify.agreement import Results, differences, trial_structure
from freshet.cli.verify.upstream_process import upstream_results
from freshet.errors import FreshetError
from freshet.loading import LoadedModel, load_model, model_path
from freshet.model_file import is_model_file, read_outline


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "model",
        metavar="MODEL",
        help="a MACE, SevenNet, NequIP or Allegro file that you trust, or a name such as 7net-0",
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
    add("--device", default="auto", help="Freshet's: auto (default), cpu, cuda, cuda:N or reference")
    add("--dtype", choices=["float32", "float64"], default="float32", help="Freshet's (default: float32)")


def run(options: argparse.Namespace) -> None:
    model = load_model(options.model, options.head, options.types, with_states=True)
    path = Path(model_path(options.model))
    if is_model_file(path.read_bytes()):
        raise FreshetError(f"Upstream can't read {path}, which is converted. Give the file that it was made from.")
    atoms = trial_structure(model) if options.structure is None else structure_named(options.structure)
    ours = _our_results(model, atoms, options)

    family = read_outline(model.content)["about"]["family"]
    print(f"Loading {path} with {family}'s own loader, which runs code from that file.", flush=True)
    theirs = upstream_results(options.python, family, path, options.head, options.types, atoms)

    print(f"{'structure':11}{atoms.get_chemical_formula()}, {options.structure or 'a rattled crystal'}")
    print(f"{'Freshet':11}{ours.maker}\n{'upstream':11}{theirs.maker}\n")
    print(f"{'':11}{'upstream':>12}{'difference':>12}{'allowed':>10}")
    rows = differences(ours, theirs, len(atoms))
    for row in rows:
        print(f"{row.name:11}{row.size:12.6g}{row.difference:12.1e}{row.allowed:10.1e}  {row.unit}")
    if failed := [row.name for row in rows if not row.difference <= row.allowed]:
        remedy = "Report this output" if ours.is_double else "Try --dtype float64, and report it if they still differ"
        raise FreshetError(f"Freshet and upstream differ in {', '.join(failed)}, so do not rely on it here. {remedy}.")
    print("\nFreshet agrees with upstream on this structure.")


def _our_results(model: LoadedModel, atoms: Atoms, options: argparse.Namespace) -> Results:
    # Through a file, since only that can carry a NequIP model's types to the calculator.
    with tempfile.NamedTemporaryFile(suffix=".freshet") as converted:
        Path(converted.name).write_bytes(model.content)
        try:
            calculator = FreshetCalculator(converted.name, options.device, options.dtype)
        except FreshetError:
            raise
        except ValueError as error:
            raise FreshetError(f"--{error}") from None
    names = ["energy", "forces", "stress"] if atoms.pbc.all() else ["energy", "forces"]
    values = {name: calculator.get_property(name, atoms) for name in names}
    maker = repr(calculator).rpartition(" on ")[2].removesuffix(">")
    return Results(maker, options.dtype == "float64" or options.device == "reference", values)
