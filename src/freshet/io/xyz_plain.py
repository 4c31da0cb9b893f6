"""A fast path for the XYZ frames that programs write. It gives what ASE's reader gives, or leaves the frame to it."""

import functools
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from ase.calculators.calculator import all_properties
from ase.constraints import FixAtoms, FixCartesian
from ase.data import atomic_numbers
from numpy.typing import NDArray

from freshet.io.xyz_columns import PLAIN_PROPERTIES, standard_fields
from freshet.io.xyz_pairs import parse_floats
from freshet.structures.copies import atoms_from, attach_results

_FLAGS = {"T": True, "F": False}
_RESULTS = frozenset(all_properties)
_VOIGT = np.array([0, 4, 8, 5, 2, 1])  # of a flattened 3 x 3 matrix
# ASE's names for the columns that it treats specially, with the one type and width that are taken here.
_SPECIAL = {
    "symbols": ("S", 1),
    "numbers": ("I", 1),
    "positions": ("R", 3),
    "initial_charges": ("R", 1),
}


class _Layout(NamedTuple):
    columns: list[tuple[str, str, int, int]]  # ASE's name, the type (R, I, S or L), the first word and the width
    width: int  # the words in a row
    is_all_real: bool  # after the symbols, which come first
    result_keys: frozenset[str]  # those of the comment that go to the calculator


def plain_atoms(info: dict[str, Any], rows: list[str]) -> Atoms | None:
    """None if anything is unusual or wrong. `info` holds the comment's keys, and is not changed."""
    properties = info.get("Properties", PLAIN_PROPERTIES)
    if not (rows and isinstance(properties, str) and (layout := _layout(properties))):
        return None
    try:
        return _assemble(dict(info), _read_columns(rows, layout), layout.result_keys)
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError):
        return None


@functools.lru_cache(maxsize=256)
def _layout(properties: str) -> _Layout | None:
    from ase.io import extxyz  # slow to import

    try:
        fields = standard_fields(properties)
        columns = extxyz.parse_properties(properties)[0]
    except ValueError:
        return None
    found, start = {}, 0
    for (name, width), kind in zip(columns.values(), fields[1::3], strict=False):
        if not name or not width or _SPECIAL.get(name, (kind, width)) != (kind, width):
            return None
        found[name] = (name, kind, start, width)
        start += width
    if ":".join(fields) != properties or 3 * len(found) != len(fields) or "species" not in columns:
        return None
    is_all_real = next(iter(found)) == "symbols" and set(fields[4::3]) == {"R"}
    return _Layout(list(found.values()), start, is_all_real, frozenset(extxyz.per_config_properties))


def _read_columns(rows: list[str], layout: _Layout) -> dict[str, NDArray[Any]]:
    count, stride = len(rows), layout.width + 1
    words = " \0 ".join([*rows, ""]).split()  # with a mark after each row, to show that all have the right width
    if len(words) != count * stride or words[layout.width :: stride] != ["\0"] * count or "\0" in "".join(rows):
        raise ValueError
    if layout.is_all_real:
        return _read_table(words, count, layout)
    arrays = {}
    for name, kind, start, width in layout.columns:
        if width == 1:
            arrays[name] = _convert(words[start::stride], name, kind)
        else:
            own = [""] * (count * width)
            for index in range(width):
                own[index::width] = words[start + index :: stride]
            arrays[name] = _convert(own, name, kind).reshape(count, width)
    return arrays


def _read_table(words: list[str], count: int, layout: _Layout) -> dict[str, NDArray[Any]]:
    """Converts all numbers at once. It uses up `words`, in which a mark follows each row."""
    del words[layout.width :: layout.width + 1]
    arrays = {"symbols": _convert(words[:: layout.width], "symbols", "S")}
    del words[:: layout.width]
    table = parse_floats(words).reshape(count, -1)
    for name, _, start, width in layout.columns[1:]:
        arrays[name] = (table[:, start - 1] if width == 1 else table[:, start - 1 : start - 1 + width]).copy()
    return arrays


def _convert(words: list[str], name: str, kind: str) -> NDArray[Any]:
    if kind == "R":
        return parse_floats(words)
    if name == "symbols":
        return np.fromiter(map(atomic_numbers.__getitem__, words), int, len(words))
    if kind == "I":
        integers = np.array(list(map(int, words)), int)
        if (integers != (narrow := integers.astype(np.intc))).any():  # ASE reads 32 bits
            raise OverflowError
        return integers if name == "numbers" else narrow
    return np.array(list(map(_FLAGS.__getitem__, words))) if kind == "L" else np.array(words, object)


def _assemble(info: dict[str, Any], columns: dict[str, NDArray[Any]], result_keys: frozenset[str]) -> Atoms:
    info.pop("Properties", None)
    pbc = info.pop("pbc", "Lattice" in info)
    cell = info.pop("Lattice").T if "Lattice" in info else np.zeros((3, 3))
    arrays = {"numbers": columns.pop("numbers", columns.pop("symbols")), "positions": columns.pop("positions")}
    if "initial_charges" in columns:
        arrays["initial_charges"] = columns.pop("initial_charges")
    move_mask = columns.pop("move_mask", None)
    results = {name: columns.pop(name) for name in list(filter(_RESULTS.__contains__, columns))}
    for key in list(filter(result_keys.__contains__, info)):
        results[key] = info.pop(key)
    if "stress" in results and results["stress"].shape == (3, 3):
        results["stress"] = results["stress"].take(_VOIGT)
    atoms = atoms_from(arrays | columns, cell, pbc, info)
    if move_mask is not None:
        atoms.constraints = _constraints(~move_mask.astype(bool))
    if results:
        attach_results(atoms, results)
    return atoms


def _constraints(fixed: NDArray[np.bool_]) -> list[Any]:
    if fixed.ndim == 1:
        return [FixAtoms(mask=fixed)]
    if fixed.shape[1] != 3:
        raise ValueError
    return [FixCartesian(index, mask=row) for index, row in enumerate(fixed)]
