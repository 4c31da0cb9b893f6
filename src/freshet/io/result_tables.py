"""A row for each result: as CSV, or in an ASE database. Both take the frames of a batch's extended XYZ."""

import csv
import numbers
import re
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms, units

from freshet.io.xyz_reader import Spelling
from freshet.structures.electric import BORN_CHARGES

_FIRST_COLUMNS = ["source", "formula", "natoms", "status"]
_STRUCTURE_COLUMNS = [
    "energy",
    "energy_per_atom",
    "fmax",
    "pressure",
    "volume",
    "a",
    "b",
    "c",
    "alpha",
    "beta",
    "gamma",
]
_DIPOLE_COLUMNS = ["dipole_x", "dipole_y", "dipole_z"]
_OURS = "freshet_"
# A spreadsheet runs a cell that starts in this way as a formula, even in quotes.
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@]")


def write_csv(path: Path, frames: Callable[[], Iterable[Atoms]]) -> None:
    """Our own values come first, and then those in `info` that are one number or text."""
    keys: dict[str, None] = {}
    has_dipoles = False
    for atoms in frames():
        keys |= dict.fromkeys(key for key, value in atoms.info.items() if _is_scalar(value))
        has_dipoles |= atoms.calc is not None and "dipole" in atoms.calc.results
    ours = [key.removeprefix(_OURS) for key in keys if key.startswith(_OURS)]
    columns = list(dict.fromkeys([*_FIRST_COLUMNS, *(name for name in ours if name != "error"), *_STRUCTURE_COLUMNS]))
    columns += [*_DIPOLE_COLUMNS * has_dipoles, "error"]
    theirs = [key for key in keys if not key.startswith(_OURS)]
    headings = columns.copy()
    for key in theirs:
        while key in headings:
            key = f"input_{key}"
        headings.append(key)
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_cell, headings))
        for atoms in frames():
            values = _summary(atoms)
            row = [values.get(name, atoms.info.get(_OURS + name)) for name in columns]
            writer.writerow(map(_cell, row + [atoms.info.get(key) for key in theirs]))


def write_database(path: Path, frames: Iterable[Atoms]) -> None:
    """What ASE can search by becomes a key. The rest of `info`, and the columns that it would drop, are in `data`."""
    from ase.db import connect  # slow to import

    kept_by_ase = ("numbers", "positions", "initial_magmoms", "initial_charges", "masses", "tags", "momenta")
    with connect(path, type="db", serial=True) as database:
        for atoms in frames:
            keys: dict[str, Any] = {}
            data: dict[str, Any] = {name: array for name, array in atoms.arrays.items() if name not in kept_by_ase}
            if atoms.calc is not None and BORN_CHARGES in atoms.calc.results:
                data[BORN_CHARGES] = atoms.calc.results[BORN_CHARGES]
            for key, value in atoms.info.items():
                # A number with a point, such as 1.50, is hardly a name, as 007 may be.
                plain = float(value) if isinstance(value, Spelling) and _is_decimal(value) else _plain(value)
                (keys if _is_searchable(key, plain) else data)[key] = plain
            database.write(atoms, keys, {name: _storable(value) for name, value in data.items()})


def _summary(atoms: Atoms) -> dict[str, Any]:
    values: dict[str, Any] = {"formula": atoms.get_chemical_formula(), "natoms": len(atoms)}
    if atoms.calc is None or not len(atoms):
        return values
    results = atoms.calc.results
    if "dipole" in results:
        values |= zip(_DIPOLE_COLUMNS, results["dipole"], strict=True)
    if "energy" not in results:
        return values
    values |= {"energy": results["energy"], "energy_per_atom": results["energy"] / len(atoms)}
    values["fmax"] = np.linalg.norm(atoms.get_forces(), axis=1).max()
    if atoms.pbc.any():
        values |= zip(("a", "b", "c", "alpha", "beta", "gamma"), atoms.cell.cellpar(), strict=True)
    if atoms.pbc.all():
        values |= {"volume": atoms.get_volume(), "pressure": -results["stress"][:3].mean() / units.GPa}
    return values


def _cell(value: object) -> object:
    if not _is_scalar(value):
        return None
    is_text = isinstance(value, str) and not isinstance(value, Spelling)
    return f"'{value}" if is_text and _FORMULA.match(str(value)) else _plain(value)


def _is_scalar(value: object) -> bool:
    return isinstance(value, str | numbers.Real | np.bool_)


def _is_decimal(text: str) -> bool:
    return re.fullmatch(r"[+-]?[0-9]*\.[0-9]*([eE][+-]?[0-9]+)?", text) is not None


def _plain(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else str(value) if isinstance(value, str) else value


def _storable(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray) and value.dtype.kind in "OU" else value


def _is_searchable(key: str, value: object) -> bool:
    from ase.db.core import check

    if key == "external_tables" or (isinstance(value, float) and not np.isfinite(value)):
        return False
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")  # a key that is a formula could not be searched by
            check({key: value})
    except (ValueError, Warning):
        return False
    return not isinstance(value, int) or abs(value) < 2**63
