"""Finds the cell, the units and the standard keys in the comment line of an XYZ frame, however they are spelled."""

import functools
import re
from typing import Any

import numpy as np
from ase import units
from ase.cell import Cell

from freshet.io.xyz_pairs import parse_pairs

_LENGTHS = {"angstrom": 1.0, "ang": 1.0, "a": 1.0, "å": 1.0, "bohr": units.Bohr, "nm": 10.0, "nanometer": 10.0}
_ATOMIC_UNITS = ("au", "a.u.", "atomic", "atomic_unit")
_LENGTH_KEYS = ("length_unit", "length_units", "position_unit", "position_units", "pos_unit", "pos_units")
_UNIT_KEYS = frozenset([*_LENGTH_KEYS, "unit", "units"])
_STANDARD_KEYS = {key.lower(): key for key in ("Lattice", "Properties", "pbc", "charge", "spin")}
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_NESTED_LATTICE = re.compile(r"(?<!\S)(lattice\s*=\s*)\[\s*(\[[^=]*?\])\s*\]", re.IGNORECASE)
_TITLE_IN_BOHR = re.compile(r"(?:^|\b(?:coordinates|positions|geometry|units?)\W+)(?:in )?\W*bohrs?\W*$", re.IGNORECASE)
_FLAGS = {"t": True, "true": True, "1": True, "f": False, "false": False, "0": False}


def parse_comment(line: str) -> dict[str, Any]:
    # ASE would make a flag of each word in a plain title, and a result of the word "energy".
    return parse_pairs(line) if "=" in line else {"comment": line.strip()} if line.strip() else {}


def flag_of(word: object, line: int) -> bool:
    if (flag := _FLAGS.get(str(word).strip(".").lower())) is None:
        raise ValueError(f"line {line} has {str(word)!r} where it should have T or F")
    return flag


def standard_keys(comment: str, line: int) -> tuple[dict[str, Any], float]:
    """The keys as ASE spells them, with the cell in Angstrom, and the positions' unit in Angstrom."""
    if comment.lstrip().lower().startswith("jmolscript:"):
        return _jmol_keys(comment, line), 1.0
    if "CELL(" in comment or "CELL{" in comment:
        return _ipi_keys(comment, line)
    info = parse_comment(_NESTED_LATTICE.sub(_flattened, comment) if "[" in comment else comment)
    misspelt, unit_keys = _keys_to_look_at(tuple(info))
    for key in misspelt:
        name, value = key.lower(), info[key]
        if name == "lattice" and "Lattice" not in info and np.ndim(value) and np.size(value):
            if np.size(value) != 9:
                raise ValueError(f"line {line} should give {key} as the nine numbers of three vectors")
            info["Lattice"] = np.array(info.pop(key), float).reshape(3, 3).T
        elif name == "properties" and "Properties" not in info and ":" in str(value):
            info["Properties"] = info.pop(key)
        elif name in ("pbc", "charge", "spin") and name not in info:
            info[name] = info.pop(key)
    if "pbc" in info:
        info["pbc"] = _periodicity(info["pbc"], line)
    if "Lattice" not in info and re.search(r"\blattice\s*=\s*\S?[-+.\d]+[\s,]+[-+.\d]", comment, re.IGNORECASE):
        raise ValueError(f'line {line} should give the cell as Lattice="...", with nine numbers in straight quotes')
    length = _take_length(info, unit_keys, line) if "=" in comment else _length_in_title(info, line)
    if length != 1 and "Lattice" in info:
        info["Lattice"] = info["Lattice"] * length
    return info, length


@functools.lru_cache(maxsize=256)
def _keys_to_look_at(keys: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """The standard keys that are spelled otherwise, and those that may name a unit of length."""
    misspelt = [key for key in keys if _STANDARD_KEYS.get(key.lower(), key) != key]
    return misspelt, [key for key in keys if key.lower() in _UNIT_KEYS]


def _flattened(lattice: re.Match[str]) -> str:
    return f'{lattice[1]}"{re.sub(r"[][]", " ", lattice[2])}"'


def _periodicity(value: Any, line: int) -> list[bool]:
    if isinstance(value, list) and list(map(type, value)) == [bool] * 3:
        return value
    words = value.replace(",", " ").split() if isinstance(value, str) else np.ravel(value)
    if len(words) not in (1, 3):
        raise ValueError(f"line {line} should give pbc as three flags, such as T T F")
    return [flag_of(word, line) for word in words] * (3 // len(words))


def _take_length(info: dict[str, Any], keys: list[str], line: int) -> float:
    """A key that is applied is removed, or the output would be converted again when it is read."""
    for key in keys:
        value = info[key]
        if _LENGTHS.get(unit := str(value).lower().removesuffix("s")) == 1:
            continue
        if unit in _LENGTHS or (key.lower() in _LENGTH_KEYS and unit in _ATOMIC_UNITS):
            del info[key]
            return float(_LENGTHS.get(unit, units.Bohr))
        if key.lower() in _LENGTH_KEYS or unit in _ATOMIC_UNITS:
            raise ValueError(f"line {line} has {key}={value}. Write length_unit=angstrom, bohr or nm in its place")
    return 1.0


def _length_in_title(info: dict[str, Any], line: int) -> float:
    title = info.get("comment", "")
    if _TITLE_IN_BOHR.search(title):
        del info["comment"]
        return float(units.Bohr)
    if re.search(r"(?<!/)\bbohrs?\b", title, re.IGNORECASE) and not re.search("angstr|Å", title, re.IGNORECASE):
        raise ValueError(f"line {line} speaks of Bohr. Write length_unit=bohr or length_unit=angstrom in its place")
    return 1.0


def _jmol_keys(comment: str, line: int) -> dict[str, Any]:
    """Chargemol writes a vector of zeros for a direction that is not periodic."""
    script, found, rest = comment.lower().partition("unitcell")
    if not found:
        return {"comment": comment}
    numbers = re.findall(_NUMBER, rest.partition("]")[0])
    if len(numbers) != 9 or ("spacegroup" in script and '"x,y,z"' not in script):
        raise ValueError(f'line {line} is a Jmol script whose cell is not three vectors with the spacegroup "x,y,z"')
    cell = np.array(numbers, float).reshape(3, 3)
    return {"Lattice": cell.T, "pbc": cell.any(axis=1)}


def _ipi_keys(comment: str, line: int) -> tuple[dict[str, Any], float]:
    """i-PI writes `# CELL(abcABC): a b c alpha beta gamma ... positions{atomic_unit} cell{atomic_unit}`."""
    parameters = re.search(rf"CELL[({{]abcABC[)}}]:((?:\s+{_NUMBER}){{6}})", comment)
    stated = {"cell": "atomic_unit"} | dict(re.findall(r"\b([a-z_]+)\{(\w+)\}", comment))
    lengths = {**_LENGTHS, "atomic_unit": units.Bohr}
    position_unit = stated.get("positions", stated.get("x_centroid"))
    if not parameters or position_unit not in lengths or stated["cell"] not in lengths:
        raise ValueError(f"line {line} is i-PI's, but lacks CELL(abcABC) or positions{{UNIT}}. Save it as extended XYZ")
    cell = Cell.new(list(map(float, parameters[1].split()))).array * lengths[stated["cell"]]
    return {"Lattice": cell.T}, float(lengths[position_unit])
