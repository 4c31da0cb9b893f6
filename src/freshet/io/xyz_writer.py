"""Writes extended XYZ that ASE reads back whole.

ASE's own writer rounds columns to eight decimals, drops what it has no form for, and writes files that it can't read
if a value holds a line end or a column holds a space.
"""

import contextlib
import functools
import itertools
import json
import operator
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import orjson
from ase import Atoms
from ase.constraints import FixAtoms, FixCartesian, FixScaled
from ase.data import chemical_symbols
from ase.spacegroup import Spacegroup
from numpy.typing import NDArray

from freshet.errors import StructureError
from freshet.io.xyz_constraints import describe, restore_constraints
from freshet.io.xyz_reader import Spelling, xyz_frames
from freshet.structures.constraints import acts_as, fixed_coordinates
from freshet.structures.electric import BORN_CHARGES
from freshet.structures.input_values import set_aside

_SYMBOLS = dict(enumerate(chemical_symbols))
_VOIGT_PLACES = np.array([0, 5, 4, 5, 1, 3, 4, 3, 2])
_COLUMN_TYPES = {"f": "R", "i": "I", "u": "I", "b": "L", "U": "S", "O": "S"}
_RESERVED_COLUMNS = ("species", "pos", "Z", "move_mask")
_FORM = operator.attrgetter("dtype", "shape")
_WORD = re.compile(r"[^\s\"'{}\[\]\\=]+")
_COLUMN_NAME = re.compile(r"[^\s\"'{}\[\]\\=:]+")
_NUMBERS = (float, int, Spelling, np.integer, np.floating, np.bool_)
_BOOLEANS = frozenset(["T", "F", "true", "false", "True", "False", "TRUE", "FALSE"])


def frame_text(atoms: Atoms, notes: dict[str, Any]) -> str:
    """One frame with its calculator's results. Keys of its own that `notes` would hide become `input_KEY`."""
    info, arrays = dict(atoms.info), dict(atoms.arrays)
    numbers, positions = arrays.pop("numbers"), arrays.pop("positions")
    set_aside(info, ["Lattice", "Properties", "pbc", "constraints", *notes])
    set_aside(arrays, _RESERVED_COLUMNS)
    _add_constraints(atoms, info, arrays)
    info |= {key: value for key, value in notes.items() if value is not None}
    if atoms.calc is not None:
        _add_results(atoms.calc.results, info, arrays)

    arrays = {"pos": positions, **arrays}
    properties = _real_properties(tuple(arrays), tuple(map(_FORM, arrays.values())), len(numbers))
    tables = [array if array.ndim > 1 else array[:, None] for array in arrays.values()] if properties else []
    if text := properties and _float_text(np.concatenate(tables, axis=1)):
        columns: Iterable[list[str]] = [_rows_of(text)]
    else:
        properties, tables = _any_columns(arrays, info, len(numbers))
        columns = _column_texts(tables)

    lattice = atoms.cell.array.ravel()
    cell = {"Lattice": lattice} if np.count_nonzero(lattice) else {}
    pairs = {**cell, "Properties": properties, **info, "pbc": atoms.pbc}
    comment = " ".join(map(_pair, map(str, pairs), pairs.values()))
    symbols = map(_SYMBOLS.get, numbers.tolist(), itertools.repeat("X"))
    rows = map(" ".join, zip(symbols, *columns, strict=True)) if len(numbers) else ()
    return "\n".join([str(len(numbers)), comment, *rows, ""])


def frame_atoms(frame: bytes) -> Atoms:
    """The structure that `frame_text` was given, with its notes in `info` and all of its constraints."""
    atoms: Atoms = next(xyz_frames(frame.decode().split("\n"))).atoms(keep_spelling=True)
    restore_constraints(atoms)
    if atoms.calc is not None and BORN_CHARGES in atoms.calc.results:
        atoms.calc.results[BORN_CHARGES] = atoms.calc.results[BORN_CHARGES].reshape(-1, 3, 3)
    return atoms


def caveats(frame: bytes) -> Iterator[str]:
    """Warnings about what the frame can't hold. Each is a clause that follows the file's name."""
    comment = frame.split(b"\n", 2)[1]
    if b":move_mask:L:3" in comment:
        yield (
            "fixes some atoms along only some axes. ASE reads that, but then frees all atoms when it writes a POSCAR. "
            "For VASP, use -o CONTCAR, which keeps them fixed."
        )
    if b' constraints="_JSON ' in comment:
        yield (
            "can only describe some of the constraints, under the key constraints, so ASE will not apply them. "
            "Freshet's commands will. To keep them in force everywhere, use an output that ends in .traj."
        )


def _add_results(results: dict[str, Any], info: dict[str, Any], arrays: dict[str, Any]) -> None:
    if "dipole" in results:
        info["dipole"] = results["dipole"]
    if "charges" in results:
        arrays["charges"] = results["charges"]
    if BORN_CHARGES in results:
        arrays[BORN_CHARGES] = results[BORN_CHARGES].reshape(-1, 9)
    if "energy" not in results:
        return
    info["energy"] = info["free_energy"] = results["energy"]
    if "stress" in results:
        info["stress"] = results["stress"][_VOIGT_PLACES]
    arrays["forces"], arrays["energies"] = results["forces"], results["energies"]


def _add_constraints(atoms: Atoms, info: dict[str, Any], arrays: dict[str, Any]) -> None:
    """The format can hold fixed coordinates. Of other constraints it keeps a description."""
    if not atoms.constraints:
        return
    fixing, fixed = _fixing(atoms)
    if fixed is not None:
        arrays["move_mask"] = ~fixed[:, 0] if (fixed == fixed[:, :1]).all() else ~fixed
    if len(fixing) < len(atoms.constraints):
        info["constraints"] = [describe(each) for each in atoms.constraints if each not in fixing]


def _fixing(atoms: Atoms) -> tuple[list[Any], NDArray[np.bool_] | None]:
    """The constraints that a mask of Cartesian coordinates can stand for, and that mask."""
    for kinds in ((FixAtoms, FixCartesian, FixScaled), (FixAtoms, FixCartesian)):
        fixing = [each for each in atoms.constraints if any(acts_as(each, kind) for kind in kinds)]
        with contextlib.suppress(StructureError):
            return fixing, fixed_coordinates(fixing, atoms)
    return [], None


@functools.lru_cache(maxsize=1024)
def _real_properties(names: tuple[str, ...], forms: tuple[tuple[Any, tuple[int, ...]], ...], count: int) -> str | None:
    """The value of Properties if all arrays are columns of floats, as in most frames."""
    if any(dtype.kind != "f" for dtype, _ in forms):
        return None
    arrays = {name: np.empty(shape, dtype) for name, (dtype, shape) in zip(names, forms, strict=True)}
    properties, tables = _any_columns(arrays, {}, count)
    return properties if len(tables) == len(arrays) else None


def _any_columns(arrays: dict[str, Any], info: dict[str, Any], count: int) -> tuple[str, list[NDArray[Any]]]:
    """The value of Properties, and its tables. Arrays that can't be columns go to `info`."""
    properties, tables = ["species:S:1"], []
    for name, array in arrays.items():
        if _fits_columns(name, array, count):
            tables.append(table := array if array.ndim == 2 else array[:, None])
            properties.append(f"{name}:{_COLUMN_TYPES[array.dtype.kind]}:{table.shape[1]}")
        else:
            set_aside(info, [name])
            info[name] = array
    return ":".join(properties), tables


def _fits_columns(name: str, array: NDArray[Any], count: int) -> bool:
    kind = array.dtype.kind
    if not (_COLUMN_NAME.fullmatch(name) and kind in _COLUMN_TYPES and array.shape[:1] == (count,)):
        return False
    if array.ndim > 2 or 0 in array.shape[1:]:
        return False
    if kind in "iu":  # ASE reads 32 bits
        return not count or (array.min() >= -(2**31) and array.max() < 2**31)
    return kind in "fb" or all(isinstance(item, str) and item.split() == [item] for item in array.flat)


def _column_texts(tables: list[NDArray[Any]]) -> Iterator[list[str]]:
    """For each group of columns, the text of every row. Neighbouring floats are printed together."""
    for is_float, group in itertools.groupby(tables, lambda table: table.dtype.kind == "f"):
        for table in [np.concatenate(list(group), axis=1)] if is_float else group:
            if is_float and (text := _float_text(table)):
                yield _rows_of(text)
            else:
                yield from map(_words, table.T)


def _rows_of(text: str) -> list[str]:
    return text[2:-2].split("] [")


def _float_text(values: NDArray[Any]) -> str | None:
    """Nested in brackets, with the fewest digits that give each back exactly. None unless all are finite doubles."""
    if values.itemsize > 8:
        return None
    text = orjson.dumps(np.ascontiguousarray(values, float), option=orjson.OPT_SERIALIZE_NUMPY).decode()
    return None if "n" in text else text.replace(",", " ")  # JSON has null for NaN and infinity


def _words(values: NDArray[Any]) -> list[str]:
    return list(map("FT".__getitem__ if values.dtype.kind == "b" else str, values.tolist()))


def _pair(key: str, value: Any) -> str:
    kind = type(value)
    if kind is float or kind is np.float64:
        return f"{_key(key)}={float.__repr__(value)}"
    if not isinstance(value, str):
        return f"{_key(key)}={_value(value)}"
    # ASE never interprets a uid.
    return f"{_key(key)}={value if key.lower() == 'uid' and _WORD.fullmatch(value) else _value(value)}"


@functools.lru_cache(maxsize=1024)
def _key(key: str) -> str:
    return _quoted(" ".join(key.split()) or "_")


def _value(value: Any) -> str:
    if type(value) is str:
        return _text(value)
    if isinstance(value, np.ndarray) and value.ndim == 1 and value.size > 1 and value.dtype.kind in "fiub":
        text = _float_text(value) if value.dtype.kind == "f" else None
        return f'"{text[1:-1] if text else " ".join(_words(value))}"'
    if isinstance(value, _NUMBERS):
        return ("T" if value else "F") if isinstance(value, (bool, np.bool_)) else str(value)
    if isinstance(value, Spacegroup):
        value = value.symbol
    return _text(value) if isinstance(value, str) else _quoted(f"_JSON {_json(value)}")


@functools.lru_cache(maxsize=64)
def _text(text: str) -> str:
    return _quoted(text if _reads_as_text(text) else f"_JSON {_json(text)}")


def _reads_as_text(text: str) -> bool:
    if not text.isprintable() or text.startswith("_JSON "):
        return False
    if "@" in text:  # as in every freshet_source; no number or flag has one
        return True
    parts = text.replace(",", " ").split()
    try:
        list(map(float, parts))
    except ValueError:
        return not _BOOLEANS.issuperset(parts)
    return False


def _json(value: Any) -> str:
    try:
        text = json.dumps(value, default=lambda other: other.tolist() if hasattr(other, "tolist") else str(other))
    except (TypeError, ValueError):
        return json.dumps(str(value))
    try:
        np.array(json.loads(text))  # as ASE will, which fails for a ragged list
    except ValueError:
        return json.dumps(text)
    return text


def _quoted(text: str) -> str:
    return text if _WORD.fullmatch(text) else '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
